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
    SPRING_OWN_HEAP,
    SPRING_SMALL_HEAP,
    Contender,
)
from session import Load
from trials import DURATION, MEMORY, P99, RATE, READ_CPU, THROUGHPUT, WRITE_CPU, Measure, Trial

NO_LINGER = {"linger.ms": "0"}
# A trial makes only a few hundred requests, far too few for the brokers' JIT compiler.
MANY_REQUESTS = Load(300_000, size=1024).with_properties({"batch.num.messages": "10"})


def against(
    ours: Trial,
    peer: str,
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
    return Comparison(workload or ours.mode, peer, goal, measure, ((ours, theirs),), unit)


def listen(load: Load) -> list[Comparison]:
    ours = Trial(trials.read, OURS, "listen", load)
    return [against(ours, "spring", 2, SPRING), against(ours, "rdkafka", 1.5, RDKAFKA)]


def listen_in_other_ways(load: Load) -> list[Comparison]:
    plain, json, manual = (Trial(trials.read, OURS, mode, load) for mode in ("listen", "listen-json", "listen-manual"))
    return [
        against(plain, "franz-go", 1, FRANZ_GO),
        against(json, "spring", 2, SPRING),
        against(json, "ruststream", 2, RUSTSTREAM),
        against(json, "rdkafka", 1.5, RDKAFKA),
        against(manual, "spring", 2, SPRING),
    ]


def listen_slow() -> list[Comparison]:
    def load(concurrency: int, calls_each: int = 250) -> Load:
        return Load(concurrency * calls_each, partitions=1, concurrency=concurrency)

    ours = [Trial(trials.read, OURS, "listen-slow", load(concurrency)) for concurrency in (16, 256, 2048)]
    pairs = tuple((each, Trial(trials.run_alone, IDEAL, each.mode, each.load, NO_CLUSTER)) for each in ours)
    return [
        Comparison("listen-slow", "ideal", 0.9, RATE, pairs),
        # These two get loads that they can finish. Spring handles one partition on one thread whatever its concurrency.
        against(ours[-1], "spring", 1000, SPRING, load=load(1)),
        against(ours[-1], "parallel-consumer", 2, PARALLEL_CONSUMER, load=load(2048, 25)),
    ]


def our_send(load: Load) -> Trial:
    return Trial(trials.write, OURS, "send", load, primer=Trial(trials.write, RDKAFKA, "send-threaded", MANY_REQUESTS))


def send(load: Load) -> list[Comparison]:
    ours = our_send(load)
    return [against(ours, "spring", 2, SPRING), against(ours, "threaded-producer", 0.9, RDKAFKA, mode="send-threaded")]


def send_await() -> list[Comparison]:
    ours = Trial(trials.write, OURS, "send-await", Load(10_000))
    # On their defaults, each send waits out a linger of 5 ms.
    lingering, tuned = Load(150), ours.load.with_properties(NO_LINGER)
    return [
        against(ours, "spring", 5, SPRING, load=lingering),
        against(ours, "rdkafka", 5, RDKAFKA, load=lingering),
        against(ours, "spring-tuned", 1, SPRING, load=tuned, warm_ups=4),
        against(ours, "rdkafka-tuned", 1, RDKAFKA, load=tuned),
    ]


def latency() -> list[Comparison]:
    ours = Trial(trials.write_and_read, OURS, "latency", Load(30_000))
    return [against(ours, "spring", 2, SPRING, measure=P99, warm_ups=3)]


def transactions() -> list[Comparison]:
    ours = Trial(trials.write_in_transactions, OURS, "transactions", Load(1_000))
    return [
        against(ours, "spring", 1, SPRING, warm_ups=6, unit="transactions/s"),
        against(ours, "rdkafka", 10, RDKAFKA, load=Load(10), unit="transactions/s"),
    ]


def footprint(load: Load) -> list[Comparison]:
    ours = Trial(trials.read_in_new_process, OURS, "listen-json", load)
    return [
        against(ours, peer, goal, contender, measure=MEMORY, warm_ups=0, workload="footprint")
        for peer, goal, contender in (("spring", 5, SPRING_OWN_HEAP), ("spring-small-heap", None, SPRING_SMALL_HEAP))
    ]


def embedded() -> list[Comparison]:
    cycle, start = (
        Trial(trials.run_cycles, OURS_EMBEDDED, mode, Load(20, partitions=1), NO_CLUSTER)
        for mode in ("test-cycle", "broker-start")
    )
    once = replace(cycle.load, records=1)
    return [
        against(cycle, "embedded-kafka", 50, EMBEDDED_KAFKA, measure=DURATION, load=once),
        against(cycle, "mock-cluster", 30, RDKAFKA, measure=DURATION, load=once),
        against(start, "embedded-kafka", 200, EMBEDDED_KAFKA, measure=DURATION, load=once),
    ]


def broker(load: Load) -> list[Comparison]:
    # A linger only makes the client wait for its queue, unless it is needed to fill the batches of many partitions.
    tuned = load if load.partitions > 100 else load.with_properties(NO_LINGER)
    ours = Trial(trials.serve, RDKAFKA, "send-threaded", tuned, THREE_SIMS)
    primer = Trial(trials.serve, RDKAFKA, "send-threaded", MANY_REQUESTS, THREE_KAFKAS)
    pairs = ((ours, replace(ours, layout=THREE_KAFKAS, warm_ups=5, primer=primer)),)
    return [
        Comparison("broker-write", "kafka", 2, THROUGHPUT, pairs),
        Comparison("broker-cpu", "kafka", 2, WRITE_CPU, pairs),
        Comparison("broker-read", "kafka", 1.2, READ_CPU, pairs),
        Comparison("broker-memory", "kafka", 20, MEMORY, pairs),
    ]


BACKLOG = Load(4_000_000)
BURST = Load(2_000_000)

# Each stage has a session of its own, so that no idle JVM of another takes CPU from it.
STAGES = [
    [
        *listen(BACKLOG),
        *listen_in_other_ways(BACKLOG),
        *listen_slow(),
        *send(BURST),
        against(our_send(BURST), "rdkafka", 3, RDKAFKA),
        *send_await(),
        *latency(),
        *transactions(),
        *footprint(BACKLOG),
    ],
    embedded(),
    broker(Load(200_000, size=1024)),
]
