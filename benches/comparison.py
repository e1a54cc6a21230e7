"""Runs ours and a peer in turn, and turns their medians into a row."""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from contenders import BROKER_SIM, Contender
from report import figure, print_table
from session import HELPERS, Session
from trials import Measure, Trial

Medians = dict[tuple[Trial, Measure], float]


@dataclass(frozen=True)
class Row:
    workload: str
    peer: str
    unit: str
    ours: float
    theirs: float
    ratio: float


@dataclass(frozen=True)
class Comparison:
    """One row of the result: the pair of trials, ours and theirs, in which we do worst."""

    workload: str
    peer: str
    # The ratio that must hold, and the one that we aim for.
    floor: float | None
    goal: float | None
    measure: Measure
    pairs: tuple[tuple[Trial, Trial], ...]
    # Where the measure's own would mislead.
    unit: str = ""

    def map_trials(self, change: Callable[[Trial], Trial]) -> "Comparison":
        return replace(self, pairs=tuple((change(ours), change(theirs)) for ours, theirs in self.pairs))

    def scaled(self, factor: float) -> "Comparison":
        return self.map_trials(lambda trial: replace(trial, load=trial.load.scaled(factor)))

    def over(self, round_trip_ms: int) -> "Comparison":
        return self.map_trials(lambda trial: replace(trial, round_trip_ms=round_trip_ms))

    def row(self, medians: Medians) -> Row:
        figures = [(medians[ours, self.measure], medians[theirs, self.measure]) for ours, theirs in self.pairs]
        ours, theirs = min(figures, key=lambda pair: self.measure.ratio(*pair))
        rounded = (float(f"{number:.4g}") for number in (ours, theirs, self.measure.ratio(ours, theirs)))
        return Row(self.workload, self.peer, self.unit or self.measure.unit, *rounded)

    def is_below_floor(self, ratio: float) -> bool:
        return self.floor is not None and ratio < self.floor

    def verdict(self, row: Row) -> str:
        if self.is_below_floor(row.ratio):
            return "BELOW THE FLOOR"
        return "short of the goal" if self.goal and row.ratio < self.goal else ""


def with_tools(comparisons: list[Comparison]) -> list[Comparison]:
    """Those whose peers this machine can build."""
    kept = []
    for comparison in comparisons:
        if missing := sorted({tool for _, theirs in comparison.pairs for tool in theirs.contender.missing_tools()}):
            needs = " and ".join(missing)
            print(f"no row for {comparison.peer} in {comparison.workload}: it needs {needs}", file=sys.stderr)
        else:
            kept.append(comparison)
    return kept


def trials_of(comparisons: Iterable[Comparison], only: str | None = None) -> list[Trial]:
    sides = {"ours": [0], "theirs": [1], None: [0, 1]}[only]
    return list(dict.fromkeys(pair[side] for each in comparisons for pair in each.pairs for side in sides))


def contenders_of(trials: list[Trial]) -> list[Contender]:
    needs_sim = any(trial.layout.brokers and not trial.layout.is_apache for trial in trials)
    return [*HELPERS, *([BROKER_SIM] if needs_sim else []), *(trial.contender for trial in trials)]


def warm_up(session: Session, trials: list[Trial]) -> None:
    for trial in trials:
        if trial.primer and trial.primer not in session.primers:
            session.primers.add(trial.primer)
            replace(trial.primer, is_timed=False).run(session)
        for _ in range(trial.warm_ups):
            replace(trial, is_timed=False).run(session)


def measure(session: Session, trials: list[Trial], rounds: int, prefix: str = "") -> Medians:
    samples: dict[tuple[Trial, Measure], list[float]] = defaultdict(list)
    for number in range(1, rounds + 1):
        for trial in trials:
            start = time.monotonic()
            figures = trial.run(session)
            for kind, value in figures.items():
                samples[trial, kind].append(value)
            shown = ", ".join(f"{kind.name} {figure(value)} {kind.unit}" for kind, value in figures.items())
            took = time.monotonic() - start
            print(f"{prefix}round {number}: {trial.label():<48} {took:4.1f} s  {shown}", file=sys.stderr)
    return {key: statistics.median(values) for key, values in samples.items()}


def print_medians(medians: Medians) -> None:
    rows = [(trial.label(), kind.name, value, kind.unit) for (trial, kind), value in medians.items()]
    print_table(("trial", "measure", "median", "unit"), rows)
