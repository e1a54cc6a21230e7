"""The clusters that trials run on: Apache Kafka and the broker-sim binary, both on loopback."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import usage
from contenders import BROKER_SIM, LINK, ROOT, TARGET, BenchError

KAFKA_SCRIPT = ROOT / "tests" / "kafka" / "kafka"
# What kafka-server-start.sh passes.
KAFKA_JVM = (
    "-Xms1g -Xmx1g -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 "
    "-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)
# Trials write new topics, and a minute's worth of deleted ones would take gigabytes.
KAFKA_SETTINGS = ("--config", "log.segment.delete.delay.ms=100", "--config", "log.initial.task.delay.ms=100")
# A client goes where the broker tells it to, so each round trip needs a listener of its own.
ROUND_TRIPS_MS = (2, 20)
PROXIED = tuple(word for ms in ROUND_TRIPS_MS for word in ("--proxied", f"LINK_{ms}"))


@dataclass(frozen=True)
class Cluster:
    """A running one."""

    servers: str
    pids: list[int]
    folder: Path
    # broker-sim's control endpoint.
    control: str = ""

    def settle(self) -> None:
        """Gives deleting, compiling and the like some time to end, so that they do not slow the next trial."""
        deadline = time.monotonic() + 3
        while usage.share_of_core(self.pids, 0.15) > 0.2 and time.monotonic() < deadline:
            pass

    @contextmanager
    def link(self, round_trip_ms: int) -> Iterator[str]:
        """Runs a delaying proxy, and gives the bootstrap servers that lead through it."""
        servers = (self.folder / f"LINK_{round_trip_ms}.servers").read_text().strip()
        command = (*LINK.command, str(round_trip_ms), servers)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if not (process.stdout and process.stdout.readline()):
                raise BenchError("the delaying proxy did not start")
            yield servers


@dataclass(frozen=True)
class Layout:
    name: str
    brokers: int
    is_apache: bool
    # Where clients are timed, the disk is kept out of it.
    parent: Path = TARGET
    options: tuple[str, ...] = ()

    def start(self, keep_in: Path | None = None) -> AbstractContextManager[Cluster]:
        return apache_kafka(self, keep_in) if self.is_apache else broker_sim(self)


# For programs that need none, or start their own.
NO_CLUSTER = Layout("none", 0, is_apache=False)
KAFKA = Layout("kafka-1", 1, is_apache=True, parent=Path("/dev/shm"), options=PROXIED)
SECURE_KAFKA = Layout("kafka-tls", 1, is_apache=True, parent=Path("/dev/shm"), options=("--secure",))
THREE_KAFKAS = Layout("kafka-3", 3, is_apache=True)
ONE_SIM = Layout("broker-sim-1", 1, is_apache=False)
THREE_SIMS = Layout("broker-sim-3", 3, is_apache=False)


def kafka_script(*arguments: str | Path) -> str:
    result = subprocess.run([KAFKA_SCRIPT, *arguments], check=False, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchError(f"tests/kafka/kafka {arguments[0]} failed")
    return result.stdout


def find_or_start_kafka(layout: Layout, folder: Path) -> Cluster:
    servers = folder / "bootstrap.servers"
    if not servers.exists():
        options = ("--brokers", str(layout.brokers), "--jvm", KAFKA_JVM, *KAFKA_SETTINGS, *layout.options)
        kafka_script("start", folder, *options)
    pids = [int(pid) for pid in kafka_script("pids", folder).split()]
    if len(pids) != layout.brokers:
        raise BenchError(f"the cluster in {folder} has stopped; delete that folder")
    return Cluster(servers.read_text().strip(), pids, folder)


@contextmanager
def apache_kafka(layout: Layout, keep_in: Path | None) -> Iterator[Cluster]:
    if keep_in:
        yield find_or_start_kafka(layout, keep_in / layout.name)
        return
    with tempfile.TemporaryDirectory(prefix="bench-kafka.", dir=layout.parent) as folder:
        try:
            yield find_or_start_kafka(layout, Path(folder))
        finally:
            subprocess.run([KAFKA_SCRIPT, "stop", folder], check=False)


@contextmanager
def broker_sim(layout: Layout) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="bench-broker-sim.", dir=layout.parent) as folder:
        options = (f"--brokers={layout.brokers}", "--port=0", f"--data-dir={folder}", "--log-level=error")
        command = (*BROKER_SIM.command, "start", *options, *layout.options)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                servers, control = (process.stdout.readline().strip().partition("=")[2] for _ in range(2))
                if not control:
                    raise BenchError("broker-sim did not start")
                yield Cluster(servers, [process.pid], Path(folder), control)
            finally:
                process.kill()
