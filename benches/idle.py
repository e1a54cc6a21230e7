"""Measures the CPU that an idle 3-broker cluster and an idle app with 20 listeners take. Fails if either takes 1%."""

import argparse
import time

import usage
from clusters import THREE_SIMS
from contenders import BROKER_SIM, SERVICE, BenchError, build
from report import print_table
from service import Service
from session import HELPERS, Load, Session

LISTENERS = 20
LIMIT_PERCENT = 1
# Joining and the first commits are not idling.
SETTLE_S = 5


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="benches/run idle", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long each is watched (default: %(default)s)")
    parser.add_argument("--build", action="store_true", help="build what the run needs, and stop")
    chosen = parser.parse_args(arguments)
    build([*HELPERS, BROKER_SIM, SERVICE])
    if chosen.build:
        return

    with Session() as session:
        cluster = session.cluster(THREE_SIMS)
        topics = [session.create(THREE_SIMS, Load(100), f"idle-{number}") for number in range(LISTENERS)]
        for topic in topics:
            session.fill(topic)
        cluster.settle()
        alone = 100 * usage.share_of_core(cluster.pids, chosen.seconds)

        with Service("listen", cluster, topics) as service:
            service.await_commits(session)
            time.sleep(SETTLE_S)
            before = usage.cpu_seconds(cluster.pids)
            app = 100 * usage.share_of_core([service.pid], chosen.seconds)
            serving = 100 * (usage.cpu_seconds(cluster.pids) - before) / chosen.seconds
            threads = usage.threads(service.pid)

    rows = [
        (f"3 brokers, {LISTENERS} topics of 6 partitions, no client", alone, LIMIT_PERCENT),
        (f"an app with a listener on each, and {threads} threads", app, LIMIT_PERCENT),
        ("the brokers while that app polls them", serving, None),
    ]
    print_table(("idle", "% of a core", "limit"), rows)
    if max(alone, app) >= LIMIT_PERCENT:
        raise BenchError(f"idling takes {LIMIT_PERCENT}% of a core or more")
