"""One Apache Kafka broker and the running programs: prepares each trial, runs it and checks it with the broker."""

import itertools
import json
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from contenders import RDKAFKA, ROOT, TOPICS, BenchError, Contender
from workloads import Load, Trial

KAFKA = ROOT / "tests" / "kafka" / "kafka"
# What kafka-server-start.sh passes.
KAFKA_JVM = (
    "-Xms1g -Xmx1g -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 "
    "-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)
TRIAL_DEADLINE_S = 120
# The clients are being timed, so the disk is kept out of it where the system has a place for that.
IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Session:
    def __init__(self) -> None:
        self.cleanup = ExitStack()
        self.programs: dict[Contender, subprocess.Popen[str]] = {}
        self.backlogs: dict[tuple[int, int], str] = {}
        self.names = (f"bench-{number}" for number in itertools.count())
        self.servers = ""

    def __enter__(self) -> Self:
        TOPICS.build()
        RDKAFKA.build()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the broker is stopped then too
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-kafka.", dir=IN_MEMORY))
            cleanup.callback(lambda: subprocess.run([KAFKA, "stop", folder], check=True))
            started = subprocess.run(
                [KAFKA, "start", folder, "--jvm", KAFKA_JVM], check=False, stdout=subprocess.PIPE, text=True
            )
            if started.returncode != 0:
                raise BenchError("Apache Kafka did not start")
            self.servers = started.stdout.strip().removeprefix("bootstrap.servers=")
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def warm_up(self, trial: Trial) -> None:
        """Fills the trial's topic, which warms the broker, and gives a JIT compiler one untimed run."""
        if trial.load.access == "read":
            self.backlog(trial.load)
        if trial.contender.needs_warm_up:
            self.time(trial)

    def time(self, trial: Trial) -> float:
        """Returns records a second, once the program and the broker agree that all records arrived."""
        load = trial.load
        topic = self.backlog(load) if load.access == "read" else next(self.names)
        group = next(self.names)
        if load.access == "write":
            self.ask(TOPICS, "create", load, topic)

        outcome = self.ask(trial.contender, trial.mode, load, topic, group)
        counts = {"counted": outcome["records"]}
        if load.access == "read":
            counts["committed"] = self.ask(TOPICS, "committed", load, topic, group)["records"]
        if load.access == "write":
            counts["stored"] = self.ask(TOPICS, "stored", load, topic)["records"]
            self.ask(TOPICS, "delete", load, topic)
        for what, count in counts.items():
            if count != load.records:
                raise BenchError(f"{trial.label()} {what} {count:,} of {load.records:,} records")
        return load.records / float(outcome["seconds"])

    def backlog(self, load: Load) -> str:
        shape = load.records, load.partitions
        if shape not in self.backlogs:
            topic = self.backlogs[shape] = next(self.names)
            self.ask(TOPICS, "create", load, topic)
            self.ask(RDKAFKA, "send-threaded", load, topic)
        return self.backlogs[shape]

    def ask(self, contender: Contender, mode: str, load: Load, topic: str, group: str = "") -> Any:
        program = self.program(contender)
        assert program.stdin and program.stdout
        request = {
            "mode": mode,
            "servers": self.servers,
            "topic": topic,
            "partitions": load.partitions,
            "group": group,
            "records": load.records,
            "concurrency": load.concurrency,
        }
        print(json.dumps(request), file=program.stdin, flush=True)
        if not select.select([program.stdout], [], [], TRIAL_DEADLINE_S)[0]:
            raise BenchError(f"{contender.name} did not finish {mode} in {TRIAL_DEADLINE_S} s")
        if not (reply := program.stdout.readline()):
            raise BenchError(f"{contender.name} ended during {mode}")
        return json.loads(reply)

    def program(self, contender: Contender) -> subprocess.Popen[str]:
        if contender not in self.programs:
            program = subprocess.Popen(contender.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.programs[contender] = self.cleanup.enter_context(program)
            self.cleanup.callback(program.kill)
        return self.programs[contender]
