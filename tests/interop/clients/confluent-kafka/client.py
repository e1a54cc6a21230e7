"""Puts confluent-kafka to work. The client script describes the arguments."""

import signal
import sys
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def check_delivery(error: KafkaError | None, _message: Message) -> None:
    if error is not None:
        raise KafkaException(error)


def produce(servers: str, topic: str) -> None:
    producer = Producer(
        {"bootstrap.servers": servers, "enable.idempotence": True, "max.in.flight": 1, "compression.type": "zstd"}
    )
    for line in sys.stdin:
        key, value = line.split()
        producer.produce(topic, key=key, value=value, on_delivery=check_delivery)
        producer.poll(0)
    producer.flush()


def consume(servers: str, topic: str, group: str, protocol: str) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda _number, _frame: stopping.set())
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": group,
            "group.protocol": protocol,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 50,
        }
    )
    consumer.subscribe([topic])
    while not stopping.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error() is not None:
            raise KafkaException(message.error())
        key, value = message.key() or b"", message.value() or b""
        print(message.partition(), message.offset(), key.decode(), value.decode(), flush=True)
    consumer.close()


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:])
