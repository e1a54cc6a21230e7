"""The ways to run a trial. Each checks with the broker that all records arrived, and returns its figures."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import usage
from clusters import KAFKA, Layout
from contenders import RDKAFKA, Contender
from session import Load, Session, Topic, expect, new_name


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    more_is_better: bool = False

    def ratio(self, ours: float, theirs: float) -> float:
        """Above 1 if ours is better."""
        return ours / theirs if self.more_is_better else theirs / ours


RATE = Measure("rate", "records/s", more_is_better=True)
THROUGHPUT = Measure("throughput", "MB/s", more_is_better=True)
P99 = Measure("p99", "ms")
DURATION = Measure("each", "ms")
START = Measure("start", "ms")
MEMORY = Measure("peak", "MB")
WRITE_CPU = Measure("writing", "CPU s/GB")
READ_CPU = Measure("reading", "CPU s/GB")

Figures = dict[Measure, float]

# Reading is cheap, so one pass would be lost in what a broker spends anyway.
READ_PASSES = 2
# About what a record's key and framing add to its value.
RECORD_OVERHEAD = 25
# For `touched_memory`.
LEAST_PREPARED_BYTES = 10_000_000
PIECE_BYTES = 600_000
HAND_BACK_S = 2.5


@dataclass(frozen=True)
class Trial:
    method: Callable[[Session, "Trial"], Figures]
    contender: Contender
    mode: str
    load: Load
    layout: Layout = KAFKA
    # Untimed runs, for the JIT compiler of the program or of the brokers.
    warm_ups: int = 0
    # Another trial, which is run once before those.
    primer: "Trial | None" = None
    is_timed: bool = True
    # Of a proxy between the program and the broker. Setting up and checking go around it.
    round_trip_ms: int = 0

    def run(self, session: Session) -> Figures:
        return self.method(session, self)

    def label(self) -> str:
        words = [self.contender.name if self.layout.brokers < 3 else self.layout.name, self.mode]
        words += [f"at {self.load.concurrency}"] if self.load.concurrency else []
        words += [f"over {self.round_trip_ms} ms on {self.load.partitions}"] if self.round_trip_ms else []
        return " ".join([*words, *(f"{name}={value}" for name, value in self.load.properties)])

    def time(self, session: Session, topic: Topic, group: str = "") -> float:
        return session.time(self.contender, self.mode, replace(topic, round_trip_ms=self.round_trip_ms), group)


def rate(load: Load, seconds: float) -> Figures:
    # The clock starts at the first record.
    return {RATE: (load.records - 1) / seconds}


@contextmanager
def hand_back() -> Iterator[None]:
    """Lasts until the pages that were free at its start have gone back to the host.

    A virtual machine may hand free pages back to its host, and the first touch of such a page is many times slower.
    Linux does so 2 s after the first of them is freed.
    """
    deadline = time.monotonic() + HAND_BACK_S
    yield
    time.sleep(max(deadline - time.monotonic(), 0))


@contextmanager
def touched_memory(trial: Trial, wait: bool = True) -> Iterator[None]:
    """Touches as much memory as the trial will take in the page cache, and frees it at the end.

    Without this, a trial's speed would depend on what the trial before it had freed. With `wait`, the memory is held
    until earlier frees can no longer take it along to the host. Pages may go back at once when over 1 GiB is freed, so
    a trial should write less than that.
    """
    stored_bytes = trial.load.records * (trial.load.size + RECORD_OVERHEAD) * trial.layout.brokers
    if not trial.is_timed or stored_bytes < LEAST_PREPARED_BYTES:
        yield
        return
    # A file beside the brokers' own, written in pieces like theirs, draws on the same lists of free pages.
    with tempfile.TemporaryFile(dir=trial.layout.parent, buffering=0) as file, hand_back() if wait else nullcontext():
        file.writelines(itertools.repeat(bytes(PIECE_BYTES), round(stored_bytes * 1.15 / PIECE_BYTES)))
        yield


def time_and_check_commits(session: Session, trial: Trial, topic: Topic, group: str = "") -> float:
    group = group or new_name()
    seconds = trial.time(session, topic, group)
    expect(f"{trial.label()} committed", session.committed(topic, group), trial.load)
    return seconds


def read(session: Session, trial: Trial) -> Figures:
    return rate(trial.load, time_and_check_commits(session, trial, session.backlog(trial.layout, trial.load)))


def read_and_publish(session: Session, trial: Trial) -> Figures:
    """The program writes each record to <group>-out.

    A handler can run ahead of its sends, so the time is at least that from the first output to the last, by the
    broker's clock.
    """
    group, backlog = new_name(), session.backlog(trial.layout, trial.load)
    with touched_memory(trial, wait=False):
        output = session.create(trial.layout, trial.load, f"{group}-out", {"message.timestamp.type": "LogAppendTime"})
    seconds = time_and_check_commits(session, trial, backlog, group)
    if trial.mode != "exactly-once":
        expect(f"{trial.label()} stored", session.stored(output), trial.load)
    return rate(trial.load, max(seconds, check_readable_and_delete(session, output)))


def read_in_new_process(session: Session, trial: Trial) -> Figures:
    """The peak of a process that has done nothing else."""
    session.end_program(trial.contender)
    figures = read(session, trial) | {MEMORY: usage.peak_mb([session.program(trial.contender).pid])}
    session.end_program(trial.contender)
    return figures


def write(session: Session, trial: Trial) -> Figures:
    with touched_memory(trial, wait=not trial.round_trip_ms):
        topic = session.create(trial.layout, trial.load)
    seconds = trial.time(session, topic)
    expect(f"{trial.label()} stored", session.stored(topic), trial.load)
    session.delete(topic)
    return rate(trial.load, seconds)


def write_little(session: Session, trial: Trial) -> Figures:
    """Of the two figures, the one applies that the mode's seconds stand for."""
    topic = session.reuse(trial.layout, trial.load)
    before = session.stored(topic)
    seconds = trial.time(session, topic)
    expect(f"{trial.label()} stored", session.stored(topic) - before, trial.load)
    return {P99: seconds * 1000} if trial.mode == "steady" else rate(trial.load, seconds)


def write_in_transactions(session: Session, trial: Trial) -> Figures:
    topic = session.create(trial.layout, trial.load)
    seconds = trial.time(session, topic)
    check_readable_and_delete(session, topic)
    return rate(trial.load, seconds)


def check_readable_and_delete(session: Session, topic: Topic) -> float:
    """Returns the seconds between its first and last timestamp.

    End offsets count markers and aborted records too, so a read_committed consumer does the counting.
    """
    seconds = session.time(RDKAFKA, "time-span", topic)
    session.delete(topic)
    return seconds


def write_and_read(session: Session, trial: Trial) -> Figures:
    """Of the two figures, the one applies that the mode's seconds stand for."""
    topic = session.create(trial.layout, trial.load)
    seconds = time_and_check_commits(session, trial, topic)
    session.delete(topic)
    return {P99: seconds * 1000} if trial.mode == "latency" else rate(trial.load, seconds)


def run_alone(session: Session, trial: Trial) -> Figures:
    return rate(trial.load, trial.time(session, Topic("alone", trial.layout, trial.load)))


def run_cycles(session: Session, trial: Trial) -> Figures:
    """The program starts its own cluster, once for each record."""
    seconds = trial.time(session, Topic("cycle", trial.layout, trial.load))
    return {START if trial.mode == "broker-start" else DURATION: seconds / trial.load.records * 1000}


def run_cycle_with_start(session: Session, trial: Trial) -> Figures:
    """For a program that can tell afterwards how long the cycle's cluster took to start."""
    return run_cycles(session, trial) | run_cycles(session, replace(trial, mode="broker-start"))


def serve(session: Session, trial: Trial) -> Figures:
    """Measures the cluster while rdkafka writes a topic, and then while it reads it."""
    cluster = session.cluster(trial.layout)
    with touched_memory(trial):
        topic = session.create(trial.layout, trial.load)
        cluster.settle()
    gigabytes = trial.load.records * trial.load.size / 1e9

    usage.reset_peak(cluster.pids)
    before = usage.cpu_seconds(cluster.pids)
    seconds = trial.time(session, topic)
    figures = {
        THROUGHPUT: gigabytes * 1000 / seconds,
        WRITE_CPU: (usage.cpu_seconds(cluster.pids) - before) / gigabytes,
        MEMORY: usage.peak_mb(cluster.pids),
    }
    expect(f"{trial.label()} stored", session.stored(topic), trial.load)
    cluster.settle()

    before = usage.cpu_seconds(cluster.pids)
    for _ in range(READ_PASSES):
        session.time(RDKAFKA, "listen", topic)
    figures[READ_CPU] = (usage.cpu_seconds(cluster.pids) - before) / gigabytes / READ_PASSES
    session.delete(topic)
    return figures


def serve_on_untouched_pages(session: Session, trial: Trial) -> Figures:
    """The writing of `serve`, once the host has taken back the free pages."""
    with hand_back():
        topic = session.create(trial.layout, trial.load)
        session.cluster(trial.layout).settle()
    seconds = trial.time(session, topic)
    expect(f"{trial.label()} stored", session.stored(topic), trial.load)
    session.delete(topic)
    return {THROUGHPUT: trial.load.records * trial.load.size / 1e6 / seconds}


def read_over_tls(session: Session, trial: Trial) -> Figures:
    topic = session.backlog(trial.layout, trial.load)
    return rate(trial.load, time_and_check_commits(session, trial, replace(topic, load=over_tls(session, trial))))


def write_over_tls(session: Session, trial: Trial) -> Figures:
    return write(session, replace(trial, load=over_tls(session, trial)))


def over_tls(session: Session, trial: Trial) -> Load:
    folder = session.cluster(trial.layout).folder
    servers = (folder / "SSL.servers").read_text().strip()
    return trial.load.with_properties(
        {"bootstrap.servers": servers, "security.protocol": "ssl", "ssl.ca.location": str(folder / "tls" / "ca.pem")}
    )
