"""The programs that are timed, and how each is built and started.

A program stays alive for a whole session. For each trial it reads one line of JSON, which rust/src/lib.rs describes. It
makes a new client, does the work, closes the client, and prints one line of JSON with the records that it saw and the
seconds that it measured.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benches" / "peers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
BUILT = TARGET / "peers"
CARGO_BUILD = ("cargo", "build", "--quiet", "--release")

Command = tuple[str | Path, ...]


class BenchError(Exception):
    """A run that cannot give an honest figure."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    # Either a binary of the workspace, or the steps that build it.
    workspace_binary: str = ""
    build_steps: tuple[Command, ...] = ()
    # For steps that cannot tell by themselves that there is nothing to do: what they read, and the folder they fill.
    sources: tuple[Path, ...] = ()
    output: Path | None = None

    def is_jvm(self) -> bool:
        return self.command[0] == "java"

    def missing_tools(self) -> list[str]:
        return [str(step[0]) for step in self.build_steps if not shutil.which(step[0])]


def run(command: Command) -> None:
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode != 0:
        raise BenchError(f"this failed: {' '.join(map(str, command))}")


def build(contenders: Iterable[Contender]) -> None:
    wanted = list(dict.fromkeys(contenders))
    # --workspace settles the same features as `cargo build --release --workspace --bins`, so nothing is built twice.
    run((*CARGO_BUILD, "--workspace", *{f"--bin={each.workspace_binary}" for each in wanted if each.workspace_binary}))
    for contender in {each.build_steps: each for each in wanted}.values():
        stamp = contender.output / "built" if contender.output else None
        if stamp and stamp.exists() and all(each.stat().st_mtime < stamp.stat().st_mtime for each in contender.sources):
            continue
        for step in contender.build_steps:
            run(step)
        if stamp:
            stamp.touch()


def workspace_program(name: str, binary: str, *arguments: str) -> Contender:
    return Contender(name, (TARGET / "release" / binary, *arguments), workspace_binary=binary)


def separate_rust_program(name: str, binary: str, *options: str | Path) -> Contender:
    """One with another build of librdkafka, which therefore gets a target folder of its own."""
    step = (*CARGO_BUILD, *options, "--bin", binary, "--target-dir", BUILT / name)
    return Contender(name, (BUILT / name / "release" / binary,), build_steps=(step,))


def jvm_program(
    name: str, flags: tuple[str, ...] = ("-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"), log_level: str = "error"
) -> Contender:
    source, jars, classes = PEERS / "jvm" / name, BUILT / name / "jars", BUILT / name / "classes"
    copy_jars = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
    resolve = ("mvn", "--quiet", "--batch-mode", "--file", source / "pom.xml", f"-DoutputDirectory={jars}", copy_jars)
    sources = [*source.glob("*.java"), *source.parent.glob("*.java")]
    javac: Command = ("javac", "-proc:none", "-parameters", "-cp", jars / "*", "-d", classes, *sources)
    java = (
        "java",
        *flags,
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-cp",
        f"{classes}:{jars}/*",
        "Main",
    )
    return Contender(
        name, java, build_steps=(resolve, javac), sources=(*sources, source / "pom.xml"), output=BUILT / name
    )


OURS = workspace_program("ours", "bench-ours")
OURS_EMBEDDED = workspace_program("ours", "bench-embedded")
OURS_WITH_EXTRAS = separate_rust_program(
    "ours-extras", "bench-ours", "--package", "kafka-listen-benches", "--no-default-features", "--features", "extras"
)
OURS_WITH_METRICS = replace(OURS_WITH_EXTRAS, command=(*OURS_WITH_EXTRAS.command, "metrics"))
OURS_WITH_SPANS = replace(OURS_WITH_EXTRAS, command=(*OURS_WITH_EXTRAS.command, "spans"))
SERVICE = workspace_program("service", "bench-service")
BROKER_SIM = workspace_program("broker-sim", "broker-sim")
KAFKA_LISTEN = workspace_program("kafka-listen", "kafka-listen")
LINK = workspace_program("link", "bench-link")
TOPICS = workspace_program("topics", "bench-topics")

RDKAFKA = workspace_program("rdkafka", "bench-rdkafka")
IDEAL = workspace_program("ideal", "bench-ideal")
RUSTSTREAM = separate_rust_program(
    "ruststream", "bench-ruststream", "--manifest-path", PEERS / "ruststream" / "Cargo.toml"
)

SPRING = jvm_program("spring")
# The fixed heap that is best for speed would decide the footprint by itself.
SPRING_SMALL_HEAP = replace(jvm_program("spring", ("-Xmx64m", "-XX:+UseSerialGC")), name="spring-small-heap")
# Its nodes log errors at every shutdown.
EMBEDDED_KAFKA = jvm_program("embedded-kafka", log_level="off")
PARALLEL_CONSUMER = jvm_program("parallel-consumer")

FRANZ_GO = Contender(
    "franz-go",
    (BUILT / "franz-go",),
    build_steps=(("go", "build", "-C", PEERS / "franz-go", "-buildvcs=false", "-o", BUILT / "franz-go"),),
)
