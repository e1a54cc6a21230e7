"""Runs a service under a light load on three brokers, while a second process keeps joining and leaving its groups.

It fails unless the memory, threads and open files of the service and of the cluster end within 10% of where they stood
after a sixth of the time: after 5 of the 30 minutes.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import usage
from clusters import THREE_SIMS
from contenders import BROKER_SIM, SERVICE, BenchError, build
from report import figure, print_table
from service import Service
from session import HELPERS, Load, Session

# As in Kafka, each past producer is remembered for a day, and some chores first run after five minutes. Both would
# read as leaks, unless they come round before the first reading.
SHORT_CYCLES = (
    "producer.id.expiration.ms=60000",
    "producer.id.expiration.check.interval.ms=10000",
    "log.retention.check.interval.ms=30000",
    "leader.imbalance.check.interval.seconds=30",
)
CLUSTER = replace(THREE_SIMS, options=tuple(f"--config={setting}" for setting in SHORT_CYCLES))
# Each name picks a kind of listener.
TOPICS = ("plain", "flaky", "deferred", "blocking", "transactional")
GAUGES: dict[str, Callable[[int], float]] = {
    "memory in MB": usage.allocated_mb,
    "threads": usage.threads,
    "open files": usage.open_files,
}
TOLERANCE = 0.1
# A member hears of a rebalance at its next heartbeat, within 3 s, and a cooperative one takes two rounds.
VISIT_S = 7
ABSENCE_S = 5
# librdkafka may take a second to send a heartbeat that is due, whatever the pace.
LEAST_WAIT_S = 1.2
# One sample is taken at the end of each absence. The least of this many stands for a moment: chores come and go.
SAMPLES = 5

Sample = dict[tuple[str, str], float]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="benches/run soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="how long it runs (default: %(default)s)")
    parser.add_argument(
        "--pace", type=int, default=1, help="this many times the records, and quicker rebalances, to find a leak sooner"
    )
    parser.add_argument("--build", action="store_true", help="build what the run needs, and stop")
    chosen = parser.parse_args(arguments)
    if not 1 <= chosen.pace <= 20 or chosen.minutes * chosen.pace < 2:
        parser.error("--pace must be from 1 to 20, and --minutes times --pace at least 2")
    build([*HELPERS, BROKER_SIM, SERVICE])
    if not chosen.build:
        judge(soak(chosen.minutes * 60, chosen.pace))


def soak(seconds: float, pace: int) -> list[Sample]:
    samples: list[Sample] = []
    with Session() as session:
        cluster = session.cluster(CLUSTER)
        topics = [session.create(CLUSTER, Load(0), name) for name in TOPICS]
        session.create(CLUSTER, Load(0), "transactional-out")
        with Service("send", cluster, topics, pace) as resident:
            pids = {"service": resident.pid, "cluster": cluster.pids[0]}
            start, handovers = time.monotonic(), 0
            while time.monotonic() - start < seconds:
                with Service("listen", cluster, topics, pace) as visitor:
                    time.sleep(max(VISIT_S / pace, LEAST_WAIT_S))
                    handovers += visitor.shut_down()
                time.sleep(max(ABSENCE_S / pace, LEAST_WAIT_S))
                resident.expect_alive()
                samples.append({(who, name): read(pid) for who, pid in pids.items() for name, read in GAUGES.items()})
                shown = ", ".join(f"{who} {name} {figure(value)}" for (who, name), value in samples[-1].items())
                print(f"{time.monotonic() - start:5.0f} s: {shown}", file=sys.stderr)

            load = usage.cpu_seconds(list(pids.values())) / (time.monotonic() - start)
            resident.stop_sending()
            resident.await_commits(session)
            records = sum(session.stored(topic) for topic in topics)
            resident.shut_down()

    print(f"{records:,} records, {len(samples)} visits, {handovers} handovers, {load:.0%} of a core\n")
    if handovers < len(samples) * len(TOPICS) / 2:
        raise BenchError("most visits caused no rebalance")
    return samples


def judge(samples: list[Sample]) -> None:
    early = samples[: max(len(samples) // 6, 1)][-SAMPLES:]
    rows = []
    for key in samples[0]:
        first, last = (min(sample[key] for sample in some) for some in (early, samples[-SAMPLES:]))
        rows.append((*key, first, last, 100 * (last / first - 1)))
    print_table(("process", "gauge", "after a sixth", "at the end", "change in %"), rows)
    if drifted := [f"{who} {name}" for who, name, _, _, change in rows if abs(change) > 100 * TOLERANCE]:
        raise BenchError(f"these changed by more than {TOLERANCE:.0%}: {', '.join(drifted)}")
