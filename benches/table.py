"""Times kafka-listen and broker-sim beside their peers. docs/performance.md explains the method."""

import argparse
from dataclasses import asdict, astuple
from pathlib import Path

import comparison
import options
import summary
from comparison import Comparison, Row
from contenders import build
from report import print_table, save
from session import Session
from workloads import STAGES

EPILOG = "Other commands, each with its own --help: sweep, idle, soak."


def main(arguments: list[str]) -> None:
    everything = [each for stage in STAGES for group in stage for each in group]
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__, epilog=EPILOG)
    options.add_to(parser, everything, rounds=5)
    parser.add_argument(
        "--summarize",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="run nothing, and print a Markdown table of the median and range of the runs in these JSON files",
    )
    chosen = options.parse(parser, arguments, "WORKLOAD", [each.workload for each in everything])
    if chosen.summarize:
        summary.print_markdown([each for each in everything if each.workload in chosen.names], chosen.summarize)
        return

    stages = [
        [options.select([each for each in group if each.workload in chosen.names], chosen) for group in stage]
        for stage in STAGES
    ]
    comparisons = [each for stage in stages for group in stage for each in group]
    if not comparisons:
        parser.error("none of those workloads has one of those peers")
    build(comparison.contenders_of(comparison.trials_of(comparisons, chosen.only)))
    if chosen.build:
        return

    medians: comparison.Medians = {}
    results: list[tuple[Comparison, Row]] = []
    for stage in stages:
        with Session(chosen.keep) as session:
            for group in stage:
                trials = comparison.trials_of(group, chosen.only)
                comparison.warm_up(session, trials)
                medians |= comparison.measure(session, trials, chosen.rounds)
                if not chosen.only:
                    results += [(each, each.row(medians)) for each in group]
                    save(chosen.json, [asdict(row) for _, row in results])

    if chosen.only:
        comparison.print_medians(medians)
        return
    lines = [(*astuple(row), each.floor, each.goal, each.verdict(row)) for each, row in results]
    print_table(("workload", "peer", "unit", "ours", "theirs", "ratio", "floor", "goal", ""), lines)
