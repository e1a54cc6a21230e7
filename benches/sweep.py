"""Repeats the listen, send and broker workloads at other shapes, and times every other feature at two sizes."""

import argparse
from collections.abc import Callable
from dataclasses import asdict, astuple, replace

import comparison
import options
import workloads
from clusters import ROUND_TRIPS_MS
from commands import COMMANDS
from comparison import Comparison
from contenders import OURS, RDKAFKA, SPRING, build
from features import LIBRARY, TELEMETRY, TLS
from growth import Feature
from report import Cell, print_table, save
from session import HELPERS, Load, Session
from storage import STORAGE
from trials import Trial, read

USUAL = Load(500_000)
# Each changes one thing. Large values come to about 200 MB.
SHAPES = {
    "usual": USUAL,
    "10B": replace(USUAL, size=10),
    "10KiB": Load(20_000, size=10 * 1024),
    "900KiB": Load(220, size=900 * 1024),
    "1-partition": replace(USUAL, partitions=1),
    **{codec: USUAL.with_properties({"compression.type": codec}) for codec in ("gzip", "snappy", "lz4", "zstd")},
    "headers": replace(USUAL, headers=True),
    "hot-key": replace(USUAL, keys=1),
    # Last, because a broker is long busy with the files of a deleted topic.
    "1000-partitions": replace(USUAL, partitions=1000),
}


def listen(load: Load) -> list[Comparison]:
    """Small records are read too quickly for so few."""
    ours = Trial(read, OURS, "listen", load.scaled(3) if load.size <= USUAL.size else load)
    return [workloads.against(ours, "spring", None, 2, SPRING), workloads.against(ours, "rdkafka", None, 1.5, RDKAFKA)]


SHAPED: dict[str, Callable[[Load], list[Comparison]]] = {
    "listen": listen,
    "send": workloads.send,
    "broker": workloads.broker,
}
SIZED = {"library": LIBRARY, "telemetry": TELEMETRY, "tls": TLS, "commands": COMMANDS, "storage": STORAGE}
# The parts whose cluster has a delaying proxy.
LINKED = ("listen", "send", "library", "telemetry")
# The parts that share a session, and so a broker.
STAGES = [LINKED, ("tls",), ("broker",), ("commands", "storage")]


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run sweep", description=__doc__)
    options.add_to(parser, [each for make in SHAPED.values() for each in make(USUAL)], rounds=1)
    cases = [*SHAPES, *(feature.name for features in SIZED.values() for feature in features)]
    parser.add_argument(
        "--case", action="append", choices=cases, metavar="CASE", help=f"only this; may be repeated: {', '.join(cases)}"
    )
    parser.add_argument(
        "--round-trip",
        type=int,
        choices=ROUND_TRIPS_MS,
        default=0,
        help=f"put a proxy with a round trip of so many ms before Kafka; for the parts {', '.join(LINKED)}",
    )
    parts = [*SHAPED, *SIZED]
    chosen = options.parse(parser, arguments, "PART", parts)
    if chosen.round_trip and chosen.names == parts:
        chosen.names = LINKED
    if chosen.round_trip and not set(chosen.names) <= set(LINKED):
        parser.error(f"--round-trip goes only with {', '.join(LINKED)}")
    chosen.case = chosen.case or cases
    return chosen


def main(arguments: list[str]) -> None:
    chosen = parse_arguments(arguments)
    shaped = {
        part: {
            shape: [each.over(chosen.round_trip) for each in options.select(make(load), chosen)]
            for shape, load in SHAPES.items()
            if shape in chosen.case
        }
        for part, make in SHAPED.items()
        if part in chosen.names
    }
    sized = {part: [each for each in SIZED[part] if each.name in chosen.case] for part in SIZED if part in chosen.names}

    comparisons = [each for shapes in shaped.values() for some in shapes.values() for each in some]
    timed = [contender for features in sized.values() for feature in features for contender in feature.contenders]
    build([*HELPERS, *comparison.contenders_of(comparison.trials_of(comparisons, chosen.only)), *timed])
    if chosen.build:
        return

    rows: list[dict[str, Cell]] = []
    for stage in STAGES:
        with Session(chosen.keep) as session:
            for part in stage:
                if shaped.get(part):
                    rows += compare_shapes(session, shaped[part], chosen)
                if sized.get(part):
                    rows += compare_sizes(session, sized[part], chosen)
                save(chosen.json, rows)


def compare_shapes(
    session: Session, shapes: dict[str, list[Comparison]], chosen: argparse.Namespace
) -> list[dict[str, Cell]]:
    """Prints the results with the worst first."""
    results = []
    for index, (shape, comparisons) in enumerate(shapes.items()):
        trials = comparison.trials_of(comparisons, chosen.only)
        if index == 0:
            comparison.warm_up(session, trials)
        medians = comparison.measure(session, trials, chosen.rounds, f"{shape}, ")
        session.delete_backlogs()
        if not chosen.only:
            results += [(shape, each, each.row(medians)) for each in comparisons]
    if results:
        results.sort(key=lambda result: result[2].ratio / (result[1].goal or 1))
        print_table(
            ("shape", "workload", "peer", "unit", "ours", "theirs", "ratio", "usual goal"),
            [(shape, *astuple(row), each.goal) for shape, each, row in results],
        )
    return [{"shape": shape, **asdict(row)} for shape, _, row in results]


def compare_sizes(session: Session, features: list[Feature], chosen: argparse.Namespace) -> list[dict[str, Cell]]:
    features = [feature.over(chosen.round_trip) for feature in features]
    rows = [row for feature in features for row in feature.measure(session, chosen.rounds, chosen.scale)]
    print_table(
        ("feature", "unit", "size", "seconds", "at ten times", "growth", "a second", ""),
        [(*astuple(row), row.rate(), row.verdict()) for row in rows],
    )
    return [asdict(row) for row in rows]
