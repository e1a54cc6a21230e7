"""Times a feature at a usual size and at ten times that, to find cost that grows faster than the work."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from contenders import Contender
from session import Session
from trials import RATE, Trial

FACTOR = 10
# Single runs on a shared machine differ by up to this much.
NOISE = 1.5


@dataclass(frozen=True)
class Growth:
    feature: str
    unit: str
    size: int
    seconds: float
    tenfold_seconds: float
    # The cost of a unit at ten times the size, over its cost at the usual size.
    growth: float

    def rate(self) -> float:
        return self.size * FACTOR / self.tenfold_seconds

    def verdict(self) -> str:
        return "grows faster than the work" if self.growth > NOISE else ""


@dataclass(frozen=True)
class Feature:
    name: str
    size: int
    unit: str
    contenders: tuple[Contender, ...]
    # Takes the size, and gives the seconds for each of the things that it times.
    time: Callable[[Session, int], dict[str, float]]
    # The trial that it runs, if it is made of one.
    trial: Trial | None = None

    def over(self, round_trip_ms: int) -> "Feature":
        return of_trial(self.name, replace(self.trial, round_trip_ms=round_trip_ms)) if self.trial else self

    def measure(self, session: Session, rounds: int, scale: float) -> list[Growth]:
        size = max(round(self.size * scale), 2)
        print(f"{self.name}: {size:,} and {size * FACTOR:,} {self.unit}", file=sys.stderr)
        runs = [(self.time(session, size), self.time(session, size * FACTOR)) for _ in range(rounds)]
        rows = []
        for name in runs[0][0]:
            usual, tenfold = (statistics.median(run[side][name] for run in runs) for side in (0, 1))
            rows.append(Growth(name, self.unit, size, usual, tenfold, tenfold / usual / FACTOR))
        return rows


def of_trial(name: str, trial: Trial) -> Feature:
    def time(session: Session, records: int) -> dict[str, float]:
        return {name: records / replace(trial, load=replace(trial.load, records=records)).run(session)[RATE]}

    return Feature(name, trial.load.records, "records", (trial.contender,), time, trial)
