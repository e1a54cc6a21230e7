"""What is compared. A new workload or peer is one entry in COMPARISONS, and a mode in the programs that it names."""

from dataclasses import dataclass

from contenders import FRANZ_GO, IDEAL, OURS, PARALLEL_CONSUMER, RDKAFKA, RUSTSTREAM, SPRING, Contender


@dataclass(frozen=True)
class Load:
    """The records of a trial, and what it does with them: "read", "write" or "none" (it needs no broker)."""

    access: str
    records: int
    partitions: int = 6
    concurrency: int = 0


@dataclass(frozen=True)
class Trial:
    contender: Contender
    mode: str
    load: Load

    def label(self) -> str:
        concurrency = f" at {self.load.concurrency}" if self.load.concurrency else ""
        return f"{self.contender.name} {self.mode}{concurrency}"


@dataclass(frozen=True)
class Comparison:
    """One row of the result: the pair of trials, ours and theirs, in which we do worst."""

    workload: str
    peer: str
    goal: float
    pairs: list[tuple[Trial, Trial]]


BACKLOG = Load("read", 4_000_000)
BURST = Load("write", 2_000_000)


def slow(concurrency: int, calls_each: int = 250, access: str = "read") -> Load:
    return Load(access, concurrency * calls_each, partitions=1, concurrency=concurrency)


def against(
    workload: str, load: Load, peer: str, goal: float, contender: Contender, mode: str = "", theirs: Load | None = None
) -> Comparison:
    pair = Trial(OURS, workload, load), Trial(contender, mode or workload, theirs or load)
    return Comparison(workload, peer, goal, [pair])


COMPARISONS = [
    against("listen", BACKLOG, "spring", 2, SPRING),
    against("listen", BACKLOG, "rdkafka", 1.5, RDKAFKA),
    against("listen", BACKLOG, "franz-go", 1, FRANZ_GO),
    against("listen-json", BACKLOG, "spring", 2, SPRING),
    against("listen-json", BACKLOG, "ruststream", 2, RUSTSTREAM),
    against("listen-json", BACKLOG, "rdkafka", 1.5, RDKAFKA),
    against("listen-manual", BACKLOG, "spring", 2, SPRING),
    Comparison(
        "listen-slow",
        "ideal",
        0.9,
        [
            (Trial(OURS, "listen-slow", slow(calls)), Trial(IDEAL, "listen-slow", slow(calls, access="none")))
            for calls in (16, 256, 2048)
        ],
    ),
    # These two get loads that they can finish. Spring handles one partition on one thread whatever its concurrency.
    against("listen-slow", slow(2048), "spring", 1000, SPRING, theirs=slow(1)),
    against("listen-slow", slow(2048), "parallel-consumer", 2, PARALLEL_CONSUMER, theirs=slow(2048, 25)),
    against("send", BURST, "spring", 2, SPRING),
    against("send", BURST, "rdkafka", 3, RDKAFKA, "send-futures"),
    against("send", BURST, "threaded-producer", 0.9, RDKAFKA, "send-threaded"),
]
