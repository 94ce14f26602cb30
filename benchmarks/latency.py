"""The time from a producer to a waiting consumer, for 100-byte records at a steady rate.

Records go out on a schedule, whether or not earlier ones have arrived, and each is timed from the
moment that it was due. A stall therefore counts against every record that it holds up. Before the
schedule, untimed records go as fast as they come back, so that a JVM has compiled this path.
"""

import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.replay import Appender, Reader
from protocol.records.record import BatchRecord, build_batch
from tests.harness.wire import Wire

# A sleep ends late by about as long as a trip takes, so the last of each wait is spent awake.
_AWAKE_S = 0.0002
_PATIENCE_S = 30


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
    common = {"bootstrap.servers": address, "socket.nagle.disable": True}
    producer = Producer({**common, "acks": "all", "linger.ms": 0})
    consumer = Consumer({**common, "group.id": "bench", "enable.auto.commit": False})

    def send(number: int) -> None:
        producer.produce(topic, b"%100d" % number, partition=0)

    def arrival(number: int) -> float:
        message = consumer.poll(_PATIENCE_S)
        arrived = time.perf_counter()
        assert message is not None, f"Record {number} never arrived."
        assert message.value() == b"%100d" % number, f"Record {number} came as {message.value()!r}."
        return arrived

    with closing(producer), closing(consumer), ThreadPoolExecutor(1) as thread:
        consumer.list_topics(topic, _PATIENCE_S)
        consumer.assign([TopicPartition(topic, 0, 0)])
        send(-1)
        arrival(-1)
        warm_at = time.perf_counter() + pace.warm_up_s
        while time.perf_counter() < warm_at:
            send(-1)
            arrival(-1)
        arrivals = thread.submit(lambda: [arrival(number) for number in range(pace.records)])
        schedule = pace.schedule()
        for number, due in enumerate(schedule):
            while time.perf_counter() < due:
                select.select([], [], [], _sleep_s(due))  # which lets the other thread run
            send(number)
        return [arrived - due for arrived, due in zip(arrivals.result(), schedule, strict=True)]


def with_replay(address: str, topic: str, pace: Pace) -> list[float]:
    """`address` is that of the leader of partition 0."""
    batch = build_batch([BatchRecord(0, int(time.time() * 1000), None, bytes(100), ())])
    with Wire(address) as producer, Wire(address) as consumer:
        appender, reader = Appender(producer, topic, batch), Reader(consumer, topic, 0)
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
            count = reader.receive()
            arrivals += [reader.arrived] * count
            reader.send()
        if appender.socket in readable:
            appender.receive()
    return [arrived - due for arrived, due in zip(arrivals, schedule, strict=True)]
