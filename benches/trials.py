"""The ways to run a trial. Each checks with the broker that all records arrived, and returns its figures."""

import itertools
import tempfile
import time
from collections.abc import Callable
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
MEMORY = Measure("peak", "MB")
WRITE_CPU = Measure("writing", "CPU s/GB")
READ_CPU = Measure("reading", "CPU s/GB")

Figures = dict[Measure, float]

# Reading is cheap, so one pass would be lost in what a broker spends anyway.
READ_PASSES = 2
# About what a record's key and framing add to its value.
RECORD_OVERHEAD = 25
# For `prepare_memory`.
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

    def run(self, session: Session) -> Figures:
        return self.method(session, self)

    def label(self) -> str:
        who = self.layout.name if self.method is serve else self.contender.name
        concurrency = f" at {self.load.concurrency}" if self.load.concurrency else ""
        return " ".join([who, self.mode + concurrency, *(f"{name}={value}" for name, value in self.load.properties)])

    def time(self, session: Session, topic: Topic, group: str = "") -> float:
        return session.time(self.contender, self.mode, topic, group)


def rate(load: Load, seconds: float) -> Figures:
    # The clock starts at the first record.
    return {RATE: (load.records - 1) / seconds}


def prepare_memory(trial: Trial) -> None:
    """Touches and frees as much memory as the trial will take in the page cache.

    A virtual machine may hand free pages back to its host, and the first touch of such a page is many times slower.
    Without this, a trial's speed would depend on what the trial before it had freed. Linux hands pages back 2 s after
    the first of them is freed, so the memory is held until that has passed for earlier frees. Pages may go back at once
    when over 1 GiB is freed, so a trial should write less than that.
    """
    stored_bytes = trial.load.records * (trial.load.size + RECORD_OVERHEAD) * trial.layout.brokers
    if trial.is_timed and stored_bytes >= LEAST_PREPARED_BYTES:
        # A file beside the brokers' own, written in pieces like theirs, draws on the same lists of free pages.
        with tempfile.TemporaryFile(dir=trial.layout.parent, buffering=0) as file:
            file.writelines(itertools.repeat(bytes(PIECE_BYTES), round(stored_bytes * 1.15 / PIECE_BYTES)))
            time.sleep(HAND_BACK_S)


def time_and_check_commits(session: Session, trial: Trial, topic: Topic, group: str = "") -> float:
    group = group or new_name()
    seconds = trial.time(session, topic, group)
    expect(f"{trial.label()} committed", session.committed(topic, group), trial.load)
    return seconds


def read(session: Session, trial: Trial) -> Figures:
    return rate(trial.load, time_and_check_commits(session, trial, session.backlog(trial.layout, trial.load)))


def read_and_publish(session: Session, trial: Trial) -> Figures:
    """The program writes each record to <group>-out."""
    group = new_name()
    output = session.create(trial.layout, trial.load, f"{group}-out")
    seconds = time_and_check_commits(session, trial, session.backlog(trial.layout, trial.load), group)
    check_readable_and_delete(session, output)
    return rate(trial.load, seconds)


def read_in_new_process(session: Session, trial: Trial) -> Figures:
    """The peak of a process that has done nothing else."""
    session.end_program(trial.contender)
    figures = read(session, trial) | {MEMORY: usage.peak_mb([session.program(trial.contender).pid])}
    session.end_program(trial.contender)
    return figures


def write(session: Session, trial: Trial) -> Figures:
    topic = session.create(trial.layout, trial.load)
    prepare_memory(trial)
    seconds = trial.time(session, topic)
    expect(f"{trial.label()} stored", session.stored(topic), trial.load)
    session.delete(topic)
    return rate(trial.load, seconds)


def write_in_transactions(session: Session, trial: Trial) -> Figures:
    topic = session.create(trial.layout, trial.load)
    seconds = trial.time(session, topic)
    check_readable_and_delete(session, topic)
    return rate(trial.load, seconds)


def check_readable_and_delete(session: Session, topic: Topic) -> None:
    """End offsets count markers and aborted records too, so a read_committed consumer does the counting."""
    session.time(RDKAFKA, "listen", topic)
    session.delete(topic)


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
    return {DURATION: trial.time(session, Topic("cycle", trial.layout, trial.load)) / trial.load.records * 1000}


def serve(session: Session, trial: Trial) -> Figures:
    """Measures the cluster while rdkafka writes a topic, and then while it reads it."""
    cluster = session.cluster(trial.layout)
    topic = session.create(trial.layout, trial.load)
    cluster.settle()
    gigabytes = trial.load.records * trial.load.size / 1e9

    prepare_memory(trial)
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
