"""The time from a producer to a waiting consumer, for records of about 100 bytes at a steady rate.

Records go out on a schedule, whether or not earlier ones have arrived, and each is timed from the
moment that it was due. A stall therefore counts against every record that it holds up. Before the
schedule, untimed records go as fast as they come back, so that a JVM has compiled this path.
"""

import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.brokers import leaders
from benchmarks.loads import SMALL
from benchmarks.replay import Appender, Reader, spread
from tests.harness.wire import Wire

# A sleep ends late by about as long as a trip takes, so the last of each wait is spent awake.
_AWAKE_S = 0.0002
_PATIENCE_S = 30
_DISTINCT_REQUESTS = 60


class Pace(NamedTuple):
    records: int
    per_s: float
    warm_up_s: float

    def schedule(self) -> list[float]:
        """When each record is due, by `time.perf_counter`."""
        start = time.perf_counter() + 0.02
        return [start + number / self.per_s for number in range(self.records)]


def _sleep_s(due: float) -> float:
    return max(0.0, due - time.perf_counter() - _AWAKE_S)


def with_librdkafka(address: str, topic: str, pace: Pace) -> list[float]:
    """It writes to all of the topic's partitions by key, and a header numbers the records."""
    common = {"bootstrap.servers": address, "socket.nagle.disable": True}
    producer = Producer({**common, "acks": "all", "linger.ms": 0})
    consumer = Consumer({**common, "group.id": "bench", "enable.auto.commit": False})
    events = SMALL.events

    def send(number: int, **place: int) -> None:
        key, value = events[number % len(events)]
        producer.produce(topic, value, key, headers=[("number", b"%d" % number)], **place)

    def arrival() -> tuple[int, float]:
        message = consumer.poll(_PATIENCE_S)
        arrived = time.perf_counter()
        assert message is not None, "A record never arrived."
        number = int(dict(message.headers())["number"])
        assert message.value() == events[number % len(events)].value, f"Record {number} changed."
        return number, arrived

    with closing(producer), closing(consumer), ThreadPoolExecutor(1) as thread:
        every = consumer.list_topics(topic, _PATIENCE_S).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, 0) for partition in every])
        for partition in every:
            send(0, partition=partition)
            arrival()
        warm_at, numbers = time.perf_counter() + pace.warm_up_s, count()
        while time.perf_counter() < warm_at:
            send(next(numbers))
            arrival()
        arrivals = thread.submit(lambda: dict(arrival() for _ in range(pace.records)))
        schedule = pace.schedule()
        for number, due in enumerate(schedule):
            while time.perf_counter() < due:
                select.select([], [], [], _sleep_s(due))  # which lets the other thread run
            send(number)
        return [arrivals.result()[number] - due for number, due in enumerate(schedule)]


def with_replay(address: str, topic: str, pace: Pace) -> list[float]:
    """It writes in turn to those partitions that the broker at `address` leads."""
    partitions = [n for n, leader in leaders(address, topic).items() if leader == address]
    writes = spread(SMALL.batches(_DISTINCT_REQUESTS, 1), partitions)
    with Wire(address) as producer, Wire(address) as consumer:
        appender = Appender(producer, topic, writes)
        reader = Reader(consumer, topic, dict.fromkeys(partitions, 0))
        reader.send()
        _trips(appender, reader, [time.perf_counter()])
        warm_at = time.perf_counter() + pace.warm_up_s
        while (now := time.perf_counter()) < warm_at:
            _trips(appender, reader, [now])
        return _trips(appender, reader, pace.schedule())


def _trips(appender: Appender, reader: Reader, schedule: list[float]) -> list[float]:
    """A Fetch is waiting before and after."""
    arrivals: list[float] = []
    sent = 0
    while len(arrivals) < len(schedule) or appender.answered < appender.sent:
        assert time.perf_counter() < schedule[-1] + _PATIENCE_S, "Some records never arrived."
        if sent < len(schedule) and time.perf_counter() >= schedule[sent]:
            appender.send()
            sent += 1
        wait_s = _sleep_s(schedule[sent]) if sent < len(schedule) else 1
        readable, _, _ = select.select([reader.socket, appender.socket], [], [], wait_s)
        if reader.socket in readable:
            records = reader.receive()
            arrivals += [reader.arrived] * records
            reader.send()
        if appender.socket in readable:
            appender.receive()
    return [arrived - due for arrived, due in zip(arrivals, schedule, strict=True)]
