"""The work that more than one benchmark gives its brokers."""

import time
from collections.abc import Sequence
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import kcat
from benchmarks.frame import MB, Figures, cpu_s, latency_figures
from protocol.records import Record, build_batch
from tests.support.requests import append, base_offset, connect_to, describe, produce_request
from tests.support.server import Server
from tests.support.wire import Wire

_REQUESTS_IN_FLIGHT = 16
_UNTIMED_TRIPS = 50


def throughput(brokers: Sequence[Server], topic: str, load: kcat.Load) -> Figures:
    """Produce a load, then consume it. Only the records' values count as bytes."""
    _commit_first_records(brokers[0].address, topic)
    cpu_before_s = cpu_s(brokers)
    produce_s = kcat.produce_s(brokers[0].address, topic, load.path)
    consume_s = kcat.consume_s(brokers[0].address, topic, 1, load.records)
    used_s = cpu_s(brokers) - cpu_before_s
    return {
        f"produce {load.name}, MB/s": load.size_bytes / MB / produce_s,
        f"consume {load.name}, MB/s": load.size_bytes / MB / consume_s,
        f"broker CPU for {load.name}, s/GB in and out": used_s / (load.size_bytes / MB / 1000),
    }


def _commit_first_records(address: str, topic: str) -> None:
    """Followers can take a second to begin on a new partition, which is no part of throughput."""
    with Wire(address) as wire:
        for partition in describe(wire, topic).topics[0].partitions:
            with connect_to(wire, partition.leader_id) as leader:
                append(leader, topic, ready_made_batch(1, 1), partition.partition_index)


def end_to_end(address: str, topic: str, trips: int) -> Figures:
    """One record at a time, from librdkafka's producer to its waiting consumer."""
    common = {"bootstrap.servers": address, "socket.nagle.disable": True}
    producer = Producer({**common, "acks": "all", "linger.ms": 0})
    consumer = Consumer({**common, "group.id": "bench", "enable.auto.commit": False})
    samples_s = []
    with closing(producer), closing(consumer):
        consumer.list_topics(topic, 30)
        consumer.assign([TopicPartition(topic, 0, 0)])
        for number in range(_UNTIMED_TRIPS + trips):
            value = b"%100d" % number
            started = time.perf_counter()
            producer.produce(topic, value, partition=0)
            message = consumer.poll(30)
            samples_s.append(time.perf_counter() - started)
            assert message is not None, f"Record {number} never arrived."
            assert message.value() == value, f"Record {number} came as {message.value()!r}."
            producer.flush(30)
    return latency_figures("end to end", samples_s[_UNTIMED_TRIPS:])


def ready_made_batch(records: int, record_bytes: int, key: bytes | None = None) -> bytearray:
    now_ms = int(time.time() * 1000)
    return build_batch(Record(n, now_ms, key, bytes(record_bytes), ()) for n in range(records))


def pipeline_s(address: str, topic: str, batch: bytearray, count: int) -> float:
    """The time to append one batch many times. The client's cost does not grow with records."""
    request = produce_request(topic, batch)
    with Wire(address) as wire:
        started = time.perf_counter()
        for done in range(0, count, _REQUESTS_IN_FLIGHT):
            burst = range(min(_REQUESTS_IN_FLIGHT, count - done))
            wire.socket.sendall(b"".join(wire.frame(request) for _ in burst))
            for _ in burst:
                base_offset(wire.receive())
        return time.perf_counter() - started
