"""The programs that are timed, and how each is built and started.

A program stays alive for a whole session. For each trial it reads one line of JSON with mode, servers, topic,
partitions, group, records and concurrency. It makes a new client, does the work, closes the client, and prints one
line of JSON with the records that it saw and the seconds from the first to the last.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benches" / "peers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
BUILT = TARGET / "peers"

Command = tuple[str | Path, ...]


class BenchError(Exception):
    """A run that cannot give an honest figure."""


@cache
def run_once(command: Command) -> None:
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode != 0:
        raise BenchError(f"this failed: {' '.join(map(str, command))}")


@dataclass(frozen=True)
class Contender:
    name: str
    build_steps: Sequence[Command]
    command: Command
    needs_warm_up: bool = False

    def missing_tools(self) -> list[str]:
        return [str(step[0]) for step in self.build_steps if not shutil.which(step[0])]

    def build(self) -> None:
        for step in self.build_steps:
            run_once(step)


def rust_program(name: str) -> Contender:
    # --workspace settles the same features as other release builds, so they share their dependencies.
    build = ("cargo", "build", "--quiet", "--release", "--workspace", "--bin", f"bench-{name}")
    return Contender(name, (build,), (TARGET / "release" / f"bench-{name}",))


def jvm_program(name: str) -> Contender:
    source, jars, classes = PEERS / "jvm" / name, BUILT / name / "jars", BUILT / name / "classes"
    copy_jars = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
    resolve = ("mvn", "--quiet", "--batch-mode", "--file", source / "pom.xml", f"-DoutputDirectory={jars}", copy_jars)
    sources = [*source.glob("*.java"), *source.parent.glob("*.java")]
    javac: Command = ("javac", "-proc:none", "-parameters", "-cp", jars / "*", "-d", classes, *sources)
    flags = ("-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
    return Contender(name, (resolve, javac), ("java", *flags, "-cp", f"{classes}:{jars}/*", "Main"), needs_warm_up=True)


OURS = rust_program("ours")
RDKAFKA = rust_program("rdkafka")
IDEAL = rust_program("ideal")
TOPICS = rust_program("topics")
SPRING = jvm_program("spring")
PARALLEL_CONSUMER = jvm_program("parallel-consumer")

FRANZ_GO = Contender(
    "franz-go",
    (("go", "build", "-C", PEERS / "franz-go", "-buildvcs=false", "-o", BUILT / "franz-go"),),
    (BUILT / "franz-go",),
)

RUSTSTREAM = Contender(
    "ruststream",
    (
        (
            "cargo",
            "build",
            "--quiet",
            "--release",
            "--manifest-path",
            PEERS / "ruststream" / "Cargo.toml",
            "--target-dir",
            BUILT / "ruststream",
        ),
    ),
    (BUILT / "ruststream" / "release" / "bench-ruststream",),
)
