"""Times kafka-listen and broker-sim beside their peers. docs/performance.md explains the method."""

import argparse
from dataclasses import asdict, astuple

import comparison
import options
from contenders import build
from report import print_table, save
from session import Session
from workloads import STAGES

EPILOG = "Other commands, each with its own --help: sweep, idle, soak."


def main(arguments: list[str]) -> None:
    everything = [each for stage in STAGES for each in stage]
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__, epilog=EPILOG)
    options.add_to(parser, everything, rounds=5)
    chosen = options.parse(parser, arguments, "WORKLOAD", [each.workload for each in everything])

    stages = [options.select([each for each in stage if each.workload in chosen.names], chosen) for stage in STAGES]
    comparisons = [each for stage in stages for each in stage]
    if not comparisons:
        parser.error("none of those workloads has one of those peers")
    build(comparison.contenders_of(comparison.trials_of(comparisons, chosen.only)))
    if chosen.build:
        return

    medians: comparison.Medians = {}
    for stage in stages:
        trials = comparison.trials_of(stage, chosen.only)
        with Session(chosen.keep) as session:
            comparison.warm_up(session, trials)
            medians |= comparison.measure(session, trials, chosen.rounds)

    if chosen.only:
        comparison.print_medians(medians)
        return
    rows = [each.row(medians) for each in comparisons]
    lines = [(*astuple(row), each.goal, each.verdict(row)) for each, row in zip(comparisons, rows, strict=True)]
    print_table(("workload", "peer", "unit", "ours", "theirs", "ratio", "goal", ""), lines)
    save(chosen.json, [asdict(row) for row in rows])
