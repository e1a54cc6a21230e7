"""The options that the table and the sweep share."""

import argparse
from pathlib import Path

from comparison import Comparison, with_tools


def add_to(parser: argparse.ArgumentParser, comparisons: list[Comparison], rounds: int) -> None:
    peers = list(dict.fromkeys(each.peer for each in comparisons))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to FILE")
    parser.add_argument("--rounds", type=int, default=rounds, help="timed rounds (default: %(default)s)")
    parser.add_argument("--peer", action="append", choices=peers, help="only this peer; may be repeated")
    parser.add_argument("--only", choices=("ours", "theirs"), help="run one side, and print no ratios")
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of records by this")
    parser.add_argument("--build", action="store_true", help="build what the run needs, and stop")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="leave Apache Kafka running under DIR, warm and with its backlogs, and use it again next time; "
        "`tests/kafka/kafka stop DIR/NAME` ends it",
    )


def parse(parser: argparse.ArgumentParser, arguments: list[str], what: str, names: list[str]) -> argparse.Namespace:
    """Adds `names`: those that were chosen, or all."""
    listed = ", ".join(dict.fromkeys(names))
    parser.add_argument("names", nargs="*", metavar=what, help=f"{listed} (default: all)")
    chosen = parser.parse_intermixed_args(arguments)
    for name in set(chosen.names) - set(names):
        parser.error(f"no {what.lower()} is named {name}; choose from {listed}")
    if chosen.rounds < 1 or chosen.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    if chosen.only and chosen.json:
        parser.error("--json needs both sides, so it cannot go with --only")
    chosen.names = chosen.names or names
    return chosen


def select(comparisons: list[Comparison], chosen: argparse.Namespace) -> list[Comparison]:
    kept = [each.scaled(chosen.scale) for each in comparisons if not chosen.peer or each.peer in chosen.peer]
    return kept if chosen.only == "ours" else with_tools(kept)
