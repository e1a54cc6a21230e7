"""What is compared. A new workload or peer is one entry here, and a mode in the programs that it names."""

from dataclasses import replace

import trials
from clusters import NO_CLUSTER, THREE_KAFKAS, THREE_SIMS
from comparison import Comparison
from contenders import (
    EMBEDDED_KAFKA,
    FRANZ_GO,
    IDEAL,
    OURS,
    OURS_EMBEDDED,
    PARALLEL_CONSUMER,
    RDKAFKA,
    RUSTSTREAM,
    SPRING,
    SPRING_SMALL_HEAP,
    Contender,
)
from session import Load
from trials import DURATION, MEMORY, P99, RATE, READ_CPU, START, THROUGHPUT, WRITE_CPU, Measure, Trial

NO_LINGER = {"linger.ms": "0"}
# A trial makes only a few hundred requests, far too few for the brokers' JIT compiler.
MANY_REQUESTS = Load(300_000, size=1024).with_properties({"batch.num.messages": "10"})
# Spring's loopback tuning would exhaust its buffer here. This was the quickest of four that were tried.
SPRING_ON_LONG_LINK = {"batch.size": str(64 << 10), "buffer.memory": str(128 << 20), "max.request.size": str(4 << 20)}
PRIMER = Trial(trials.write, RDKAFKA, "send-threaded", MANY_REQUESTS)


def against(
    ours: Trial,
    peer: str,
    floor: float | None,
    goal: float | None,
    contender: Contender,
    *,
    measure: Measure = RATE,
    load: Load | None = None,
    warm_ups: int = 1,
    mode: str = "",
    workload: str = "",
    unit: str = "",
) -> Comparison:
    """The peer does what we do, unless `load` or `mode` says otherwise. Only a JVM is warmed up."""
    theirs = replace(
        ours,
        contender=contender,
        mode=mode or ours.mode,
        load=load or ours.load,
        warm_ups=warm_ups if contender.is_jvm() else 0,
        primer=None,
    )
    return Comparison(workload or ours.mode, peer, floor, goal, measure, ((ours, theirs),), unit)


def listen(load: Load) -> list[Comparison]:
    plain, json, manual = (Trial(trials.read, OURS, mode, load) for mode in ("listen", "listen-json", "listen-manual"))
    return [
        against(plain, "spring", 0.7, 2, SPRING),
        against(plain, "franz-go", 0.6, 1, FRANZ_GO),
        against(json, "spring", 1.6, 3, SPRING, warm_ups=2),
        against(json, "ruststream", 1.1, 2, RUSTSTREAM),
        against(json, "rdkafka", 1.1, 2, RDKAFKA),
        against(manual, "spring", 0.7, 2, SPRING),
    ]


def listen_slow() -> list[Comparison]:
    def load(concurrency: int, calls_each: int = 160) -> Load:
        return Load(concurrency * calls_each, partitions=1, concurrency=concurrency)

    ours = [Trial(trials.read, OURS, "listen-slow", load(concurrency)) for concurrency in (16, 256, 2048)]
    pairs = tuple((each, Trial(trials.run_alone, IDEAL, each.mode, each.load, NO_CLUSTER)) for each in ours)
    return [
        Comparison("listen-slow", "ideal", 0.9, 0.98, RATE, pairs),
        against(ours[-1], "parallel-consumer", 5, 7, PARALLEL_CONSUMER, load=load(2048, 25)),
    ]


def send(load: Load) -> list[Comparison]:
    ours = Trial(trials.write, OURS, "send", load, primer=PRIMER)
    return [
        against(ours, "spring", 0.6, 2, SPRING),
        against(ours, "threaded-producer", 0.7, 1, RDKAFKA, mode="send-threaded"),
    ]


def send_await() -> list[Comparison]:
    ours = Trial(trials.write_little, OURS, "send-await", Load(8_000), primer=PRIMER)
    tuned = ours.load.with_properties(NO_LINGER)
    return [
        against(ours, "spring-tuned", 0.85, 1.5, SPRING, load=tuned, warm_ups=4),
        against(ours, "rdkafka-tuned", 0.85, 1.5, RDKAFKA, load=tuned),
    ]


def latency() -> list[Comparison]:
    ours = Trial(trials.write_and_read, OURS, "latency", Load(20_000), primer=PRIMER)
    return [against(ours, "spring", 0.5, 2, SPRING, measure=P99, warm_ups=3)]


def transactions() -> list[Comparison]:
    ours = Trial(trials.write_in_transactions, OURS, "transactions", Load(600), primer=PRIMER)
    return [against(ours, "spring", 0.4, 2, SPRING, warm_ups=10, unit="transactions/s")]


def footprint(load: Load) -> list[Comparison]:
    ours = Trial(trials.read_in_new_process, OURS, "listen-json", load)
    peer = SPRING_SMALL_HEAP
    return [against(ours, peer.name, 2.5, 4, peer, measure=MEMORY, warm_ups=0, workload="footprint")]


def over_link(
    ours: Trial, round_trip_ms: int, floor: float, goal: float, name: str = "", consumers: int = 0
) -> Comparison:
    """Spring has `consumers`, or else one for each core."""
    workload = (name or ours.mode) + (f"-{round_trip_ms}ms" if round_trip_ms else "")
    load = replace(ours.load, concurrency=consumers)
    comparison = against(ours, "spring", floor, goal, SPRING, load=load, workload=workload)
    return comparison.over(round_trip_ms)


def relay() -> list[Comparison]:
    def compare(mode: str, records: int, round_trip_ms: int) -> Comparison:
        ours = Trial(trials.read_and_publish, OURS, mode, Load(records), primer=PRIMER)
        # Each of Spring's consumers waits for its sends, so it is quickest with one for each partition.
        return over_link(ours, round_trip_ms, 1, 2, consumers=ours.load.partitions)

    return [
        compare("relay", 800_000, 0),
        compare("relay", 800_000, 2),
        compare("relay", 500_000, 20),
        compare("exactly-once", 800_000, 2),
    ]


def steady() -> list[Comparison]:
    ours = [
        Trial(trials.write_little, OURS, "steady", Load(2_400, partitions), primer=PRIMER) for partitions in (6, 60)
    ]
    pairs = tuple((each, replace(each, contender=SPRING, warm_ups=1)) for each in ours)
    return [
        Comparison("steady-2ms", "spring", 1.3, 2, P99, pairs).over(2),
        Comparison("steady-20ms", "spring", 0.4, 1, P99, pairs).over(20),
    ]


def long_link() -> list[Comparison]:
    ours = Trial(trials.write, OURS, "send", Load(1_000_000, partitions=60), primer=PRIMER)
    tuned = ours.load.with_properties(SPRING_ON_LONG_LINK)
    return [
        against(ours, "spring", 0.7, 1.5, SPRING, load=tuned, warm_ups=2, workload="send-20ms").over(20),
        over_link(Trial(trials.read, OURS, "listen-json", Load(2_000_000, partitions=60)), 20, 1, 2, name="listen"),
    ]


def embedded() -> list[Comparison]:
    cycle, start = (
        Trial(trials.run_cycles, OURS_EMBEDDED, mode, Load(20, partitions=1), NO_CLUSTER)
        for mode in ("test-cycle", "broker-start")
    )
    once = replace(cycle.load, records=1)
    spring = Trial(trials.run_cycle_with_start, EMBEDDED_KAFKA, "test-cycle", once, NO_CLUSTER, warm_ups=1)
    return [
        Comparison("test-cycle", "embedded-kafka", 200, 400, DURATION, ((cycle, spring),)),
        against(cycle, "mock-cluster", 5, 15, RDKAFKA, measure=DURATION, load=once),
        Comparison("broker-start", "embedded-kafka", 1000, 2500, START, ((start, spring),)),
    ]


def broker(load: Load) -> list[Comparison]:
    # A linger only makes the client wait for its queue, unless it is needed to fill the batches of many partitions.
    tuned = load if load.partitions > 100 else load.with_properties(NO_LINGER)
    ours = Trial(trials.serve, RDKAFKA, "send-threaded", tuned, THREE_SIMS)
    primer = Trial(trials.serve, RDKAFKA, "send-threaded", MANY_REQUESTS, THREE_KAFKAS)
    pairs = ((ours, replace(ours, layout=THREE_KAFKAS, warm_ups=5, primer=primer)),)
    return [
        Comparison("broker-write", "kafka", 2, 4, THROUGHPUT, pairs),
        Comparison("broker-cpu", "kafka", 6, 15, WRITE_CPU, pairs),
        Comparison("broker-read", "kafka", 1.5, 3, READ_CPU, pairs),
        Comparison("broker-memory", "kafka", 100, 150, MEMORY, pairs),
    ]


def on_untouched_pages(write: Comparison) -> Comparison:
    """It has no floor, because the host's page faults set the pace of both sides."""
    untouched = write.map_trials(lambda trial: replace(trial, method=trials.serve_on_untouched_pages, warm_ups=0))
    return replace(untouched, workload="broker-write-untouched", floor=None, goal=None)


BACKLOG = Load(4_000_000)
BROKER = broker(Load(200_000, size=1024))

# Each stage has a session of its own, so that no idle JVM of another takes CPU from it. Within a stage, each group is
# warmed up, run for all its rounds and saved before the next.
STAGES = [
    [
        listen(BACKLOG),
        send(Load(2_000_000)),
        relay(),
        steady(),
        long_link(),
        send_await(),
        latency(),
        transactions(),
        listen_slow(),
        footprint(BACKLOG),
    ],
    [embedded()],
    [BROKER, [on_untouched_pages(BROKER[0])]],
]
