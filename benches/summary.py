"""Turns the JSON files of several whole runs into the table of docs/performance.md."""

import json
import statistics
import sys
from pathlib import Path

from comparison import Comparison, Row
from contenders import BenchError
from report import figure


def read(path: Path) -> dict[tuple[str, str], Row]:
    try:
        rows = [Row(**row) for row in json.loads(path.read_text())]
    except (OSError, ValueError, TypeError) as error:
        raise BenchError(f"{path} does not hold the rows of a run: {error}") from error
    return {(row.workload, row.peer): row for row in rows}


def print_markdown(comparisons: list[Comparison], paths: list[Path]) -> None:
    """Each figure is the median of the runs. A ratio below its floor is in bold."""
    runs = [read(path) for path in paths]
    print("| Workload | Unit | Peer | Ours | Theirs | Ratio | Range | Floor | Goal |")
    print("|---|---|---|---:|---:|---:|---:|---:|---:|")
    for each in comparisons:
        rows = [row for run in runs if (row := run.get((each.workload, each.peer)))]
        if len(rows) < len(runs):
            print(f"{each.workload} against {each.peer} is in {len(rows)} of {len(runs)} runs", file=sys.stderr)
        if not rows:
            continue
        ratios = [row.ratio for row in rows]
        ratio = statistics.median(ratios)
        cells = (
            f"`{each.workload}`",
            rows[0].unit,
            f"`{each.peer}`",
            figure(statistics.median(row.ours for row in rows)),
            figure(statistics.median(row.theirs for row in rows)),
            f"**{figure(ratio)}**" if each.is_below_floor(ratio) else figure(ratio),
            f"{figure(min(ratios))} to {figure(max(ratios))}",
            *(figure(limit) if limit else "" for limit in (each.floor, each.goal)),
        )
        print(f"| {' | '.join(cells)} |")
