"""The clusters and programs of one run, each started at first need and stopped at the end."""

import json
import select
import subprocess
import uuid
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from clusters import Cluster, Layout
from contenders import LINK, RDKAFKA, TOPICS, BenchError, Contender

TRIAL_DEADLINE_S = 120
# What a session runs by itself.
HELPERS = (TOPICS, RDKAFKA, LINK)


@dataclass(frozen=True)
class Load:
    """The records of a trial. rust/src/lib.rs explains the fields."""

    records: int
    partitions: int = 6
    concurrency: int = 0
    size: int = 100
    keys: int = 10_000
    headers: bool = False
    properties: tuple[tuple[str, str], ...] = ()

    def with_properties(self, properties: dict[str, str]) -> "Load":
        return replace(self, properties=(*self.properties, *properties.items()))

    def scaled(self, factor: float) -> "Load":
        lanes = max(self.concurrency, 1)
        return replace(self, records=max(round(self.records * factor / lanes), min(self.records // lanes, 4)) * lanes)


@dataclass(frozen=True)
class Topic:
    name: str
    layout: Layout
    load: Load
    # How far it is from the program that is asked.
    round_trip_ms: int = 0


def new_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def expect(what: str, count: int, load: Load) -> None:
    if count != load.records:
        raise BenchError(f"{what} {count:,} of {load.records:,} records")


class Session(ExitStack):
    def __init__(self, keep_in: Path | None = None) -> None:
        super().__init__()
        self.keep_in = keep_in
        self.clusters: dict[Layout, Cluster] = {}
        self.programs: dict[Contender, subprocess.Popen[str]] = {}
        self.backlogs: dict[str, Topic] = {}
        self.reused: dict[tuple[Layout, int], Topic] = {}
        self.links: dict[tuple[Layout, int], str] = {}
        # The primers that have run.
        self.primers: set[object] = set()

    def cluster(self, layout: Layout) -> Cluster:
        if layout not in self.clusters:
            self.clusters[layout] = self.enter_context(layout.start(self.keep_in))
        return self.clusters[layout]

    def servers(self, topic: Topic) -> str:
        if not topic.layout.brokers:
            return ""
        cluster, key = self.cluster(topic.layout), (topic.layout, topic.round_trip_ms)
        if topic.round_trip_ms and key not in self.links:
            self.links[key] = self.enter_context(cluster.link(topic.round_trip_ms))
        return self.links.get(key, cluster.servers)

    def program(self, contender: Contender) -> subprocess.Popen[str]:
        if contender not in self.programs:
            program = subprocess.Popen(contender.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.programs[contender] = self.enter_context(program)
            self.callback(program.kill)
        return self.programs[contender]

    def end_program(self, contender: Contender) -> None:
        if program := self.programs.pop(contender, None):
            program.kill()

    def ask(self, contender: Contender, mode: str, topic: Topic, group: str = "") -> tuple[int, float]:
        """Returns the records and the seconds of the program's answer."""
        request = asdict(topic.load) | {
            "mode": mode,
            "servers": self.servers(topic),
            "topic": topic.name,
            "replicas": topic.layout.brokers,
            "group": group,
            "properties": dict(topic.load.properties),
        }
        program = self.program(contender)
        assert program.stdin and program.stdout
        print(json.dumps(request), file=program.stdin, flush=True)
        if not select.select([program.stdout], [], [], TRIAL_DEADLINE_S)[0]:
            raise BenchError(f"{contender.name} did not finish {mode} in {TRIAL_DEADLINE_S} s")
        if not (reply := program.stdout.readline()):
            raise BenchError(f"{contender.name} ended during {mode}")
        outcome = json.loads(reply)
        return outcome["records"], outcome["seconds"]

    def time(self, contender: Contender, mode: str, topic: Topic, group: str = "") -> float:
        """Returns the seconds of a program that has seen every record once."""
        records, seconds = self.ask(contender, mode, topic, group or new_name())
        expect(f"in {mode}, {contender.name} counted", records, topic.load)
        return seconds

    def create(self, layout: Layout, load: Load, name: str = "", settings: dict[str, str] | None = None) -> Topic:
        topic = Topic(name or new_name(), layout, load)
        self.ask(TOPICS, "create", replace(topic, load=replace(load, properties=tuple((settings or {}).items()))))
        return topic

    def reuse(self, layout: Layout, load: Load) -> Topic:
        """A topic that trials share if they write little, since many partitions take long to create and delete."""
        key = (layout, load.partitions)
        if key not in self.reused:
            self.reused[key] = self.create(layout, load)
            self.cluster(layout).settle()
        return replace(self.reused[key], load=load)

    def fill(self, topic: Topic) -> float:
        return self.time(RDKAFKA, "send-threaded", topic)

    def delete(self, topic: Topic) -> None:
        self.ask(TOPICS, "delete", topic)
        self.cluster(topic.layout).settle()

    def stored(self, topic: Topic) -> int:
        return self.ask(TOPICS, "stored", topic)[0]

    def committed(self, topic: Topic, group: str) -> int:
        return self.ask(TOPICS, "committed", topic, group)[0]

    def backlog(self, layout: Layout, load: Load) -> Topic:
        """A full topic, named for its load, so that trials share it and a kept cluster still has it."""
        content = (layout.name, replace(load, concurrency=0))
        name = f"backlog-{uuid.uuid5(uuid.NAMESPACE_OID, repr(content)).hex[:12]}"
        if name not in self.backlogs:
            topic = self.backlogs[name] = Topic(name, layout, load)
            if not self.keep_in or self.stored(topic) == 0:
                self.fill(self.create(layout, load, name))
            expect(f"the topic {name} holds", self.stored(topic), load)
        return replace(self.backlogs[name], load=load)

    def delete_backlogs(self) -> None:
        while self.backlogs:
            self.delete(self.backlogs.popitem()[1])
