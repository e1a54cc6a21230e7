"""broker-sim's recovery and compaction, which the sweep times at two sizes."""

import time
from contextlib import suppress

from clusters import ONE_SIM, Cluster
from commands import control
from contenders import BROKER_SIM, BenchError
from growth import Feature
from session import TRIAL_DEADLINE_S, Load, Session, expect

SEGMENT_BYTES = 1 << 20


def time_recovery(load: Load) -> float:
    """A broker that was killed reads its active segments in full."""
    with Session() as session:
        cluster = session.cluster(ONE_SIM)
        topic = session.create(ONE_SIM, load)
        session.fill(topic)
        control(cluster, "kill", "0")
        seconds = control(cluster, "restart", "0")
        expect("after recovery, the topic holds", session.stored(topic), load)
        return seconds


def log_bytes(cluster: Cluster, topic: str) -> int:
    while True:
        with suppress(FileNotFoundError):  # compaction has just replaced the file
            return sum(file.stat().st_size for file in cluster.folder.glob(f"*/{topic}-*/*.log"))


def time_compaction(records: int) -> float:
    """Each key has ten records. The lag keeps compaction off until the clock is moved."""
    settings = {"cleanup.policy": "compact", "segment.bytes": str(SEGMENT_BYTES), "min.compaction.lag.ms": "3600000"}
    with Session() as session:
        cluster = session.cluster(ONE_SIM)
        topic = session.create(ONE_SIM, Load(records, partitions=1, keys=max(records // 10, 1)), settings=settings)
        session.fill(topic)
        compacted = log_bytes(cluster, topic.name) * 0.12 + SEGMENT_BYTES
        start = time.monotonic()
        control(cluster, "advance-time", "2h")
        while log_bytes(cluster, topic.name) > compacted:
            if time.monotonic() - start > TRIAL_DEADLINE_S:
                raise BenchError(f"{records:,} records were not compacted in {TRIAL_DEADLINE_S} s")
            time.sleep(0.005)
        return time.monotonic() - start


STORAGE = [
    Feature("recovery", 200_000, "records", (BROKER_SIM,), lambda _, size: {"recovery": time_recovery(Load(size))}),
    Feature(
        "recovery-of-partitions",
        100,
        "partitions",
        (BROKER_SIM,),
        lambda _, size: {"recovery-of-partitions": time_recovery(Load(100 * size, partitions=size))},
    ),
    Feature("compaction", 200_000, "records", (BROKER_SIM,), lambda _, size: {"compaction": time_compaction(size)}),
]
