"""The commands of the two binaries, which the sweep times at two sizes. Each size gets a new broker-sim cluster."""

import subprocess
import time

from clusters import ONE_SIM, THREE_SIMS, Cluster
from contenders import BROKER_SIM, KAFKA_LISTEN, OURS, BenchError, Command
from growth import Feature
from session import TRIAL_DEADLINE_S, Load, Session, expect


def time_command(command: Command, lines_in: bytes = b"", least_lines_out: int = 0) -> float:
    start = time.monotonic()
    result = subprocess.run(command, input=lines_in, capture_output=True, timeout=TRIAL_DEADLINE_S, check=False)
    seconds = time.monotonic() - start
    shown = " ".join(map(str, command))
    if result.returncode != 0:
        raise BenchError(f"{shown} failed: {result.stderr.decode(errors='replace')}")
    if (lines := result.stdout.count(b"\n")) < least_lines_out:
        raise BenchError(f"{shown} printed {lines:,} lines, where {least_lines_out:,} were due")
    return seconds


def control(cluster: Cluster, *words: str, lines: int = 0) -> float:
    return time_command((*BROKER_SIM.command, *words, "--control", cluster.control), least_lines_out=lines)


def client(cluster: Cluster, words: str, lines: int = 0, lines_in: bytes = b"") -> float:
    return time_command((*KAFKA_LISTEN.command, *words.split(), "--bootstrap-server", cluster.servers), lines_in, lines)


def on_records(_: Session, records: int) -> dict[str, float]:
    with Session() as session:
        cluster = session.cluster(ONE_SIM)
        topic = session.create(ONE_SIM, Load(records), "lines")
        seconds = {"produce": client(cluster, "produce --topic lines", lines_in=(b"x" * 100 + b"\n") * records)}
        expect("produce stored", session.stored(topic), topic.load)
        consume = f"consume --topic lines --from-beginning --max-messages {records}"
        return seconds | {
            "consume": client(cluster, consume, records),
            "consume --json": client(cluster, f"{consume} --json", records),
            "consume --group": client(cluster, f"{consume} --group readers", records),
            # A fifth of them, since it refuses more than 64 MiB.
            "broker-sim records": control(cluster, "records", "lines", f"--limit={records // 5}", lines=records // 5),
        }


def on_dead_letters(_: Session, records: int) -> dict[str, float]:
    with Session() as session:
        cluster = session.cluster(ONE_SIM)
        topic = session.create(ONE_SIM, Load(records), "orders")
        session.fill(topic)
        session.time(OURS, "dead-letters", topic, "failed")
        seconds = {
            "dlt list": client(cluster, "dlt list --topic failed-out", records),
            "dlt show": client(cluster, "dlt show --topic failed-out", records),
            "dlt replay": client(cluster, "dlt replay --topic failed-out --execute"),
        }
        expect("dlt replay added", session.stored(topic) - records, topic.load)
        return seconds


def on_partitions(_: Session, partitions: int) -> dict[str, float]:
    with Session() as session:
        cluster = session.cluster(THREE_SIMS)
        reset = "groups --reset-offsets --group readers --topic wide --execute"
        return {
            "topics --create": client(cluster, f"topics --create --topic wide --partitions {partitions // 2}"),
            "topics --alter": client(cluster, f"topics --alter --topic wide --partitions {partitions}"),
            "topics --describe": client(cluster, "topics --describe", partitions),
            "brokers": client(cluster, "brokers", 3),
            "groups --reset-offsets": client(cluster, f"{reset} --to-earliest", partitions),
            "groups --describe": client(cluster, "groups --describe --group readers", partitions),
            "broker-sim status": control(cluster, "status", lines=3),
            "broker-sim topic": control(cluster, "topic", "wide", lines=partitions),
            "broker-sim group": control(cluster, "group", "readers", lines=partitions),
            "broker-sim kill": control(cluster, "kill", "0"),
            "broker-sim restart": control(cluster, "restart", "0"),
            "broker-sim stop": control(cluster, "stop", "1"),
            "topics --delete": client(cluster, "topics --delete --topic wide"),
        }


def on_topics(_: Session, count: int) -> dict[str, float]:
    """As many topics as groups."""
    with Session() as session:
        cluster = session.cluster(ONE_SIM)
        for number in range(count):
            control(cluster, "create-topic", f"topic-{number}", "1", "1")
        groups = " ".join(f"--group group-{number}" for number in range(count))
        client(cluster, f"groups --reset-offsets {groups} --topic topic-0 --to-earliest --execute", count)
        return {
            "topics --list": client(cluster, "topics --list", count),
            "topics --describe, many topics": client(cluster, "topics --describe", count),
            "groups --list": client(cluster, "groups --list", count),
            "groups --describe --all-groups": client(cluster, "groups --describe --all-groups", count),
            "broker-sim groups": control(cluster, "groups", lines=count),
            "groups --delete": client(cluster, f"groups --delete {groups}"),
        }


COMMANDS = [
    Feature("record-commands", 50_000, "records", (BROKER_SIM, KAFKA_LISTEN), on_records),
    Feature("dlt-commands", 2_000, "dead letters", (BROKER_SIM, KAFKA_LISTEN, OURS), on_dead_letters),
    Feature("partition-commands", 100, "partitions", (BROKER_SIM, KAFKA_LISTEN), on_partitions),
    Feature("list-commands", 50, "topics or groups", (BROKER_SIM, KAFKA_LISTEN), on_topics),
]
