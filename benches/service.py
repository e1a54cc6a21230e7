"""A running bench-service. rust/src/bin/service.rs says what it does."""

import subprocess
import time
from typing import Self

from clusters import Cluster
from contenders import SERVICE, TARGET, BenchError
from session import Session, Topic

DEADLINE_S = 60
LOG = TARGET / "bench-service.log"


class Service:
    def __init__(self, role: str, cluster: Cluster, topics: list[Topic], pace: int = 1) -> None:
        self.topics = topics
        command = (*SERVICE.command, role, str(pace), cluster.servers, *(topic.name for topic in topics))
        with LOG.open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.pid = self.process.pid

    def __enter__(self) -> Self:
        assert self.process.stdout
        if not self.process.stdout.readline():
            raise BenchError(f"the service did not start; see {LOG}")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def expect_alive(self) -> None:
        if self.process.poll() is not None:
            raise BenchError(f"the service ended by itself, with status {self.process.returncode}; see {LOG}")

    def stop_sending(self) -> None:
        print(file=self.process.stdin, flush=True)

    def await_commits(self, session: Session) -> None:
        """Waits until each listener has committed all of its topic."""
        deadline = time.monotonic() + DEADLINE_S
        for topic in self.topics:
            while session.committed(topic, topic.name) != session.stored(topic):
                if time.monotonic() > deadline:
                    raise BenchError(f"the listener of {topic.name} has not caught up in {DEADLINE_S} s; see {LOG}")

    def shut_down(self) -> int:
        """Returns how often its listeners were given partitions."""
        output, _ = self.process.communicate(timeout=DEADLINE_S)
        if self.process.returncode != 0:
            raise BenchError(f"the service did not shut down cleanly; see {LOG}")
        return int(output)
