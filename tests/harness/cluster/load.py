"""Real clients that keep a cluster busy while a test breaks it, and the check of what they saw."""

import threading
import time
from collections import defaultdict

from confluent_kafka import Consumer, Producer

from tests.harness.segments import stored_batches
from tests.harness.waiting import eventually

IN_FLIGHT = 2000


class Load:
    """An idempotent acks=all producer that numbers each partition's records, and a group."""

    def __init__(self, cluster, topic, partitions):
        self.acknowledged = defaultdict(list)  # (offset, number) by partition
        self.consumed = defaultdict(dict)  # number by offset, by partition
        self.failures = []
        self._cluster = cluster
        self._topic = topic
        self._partitions = partitions
        self._stop_producing = threading.Event()
        self._stop_consuming = threading.Event()
        self._producing = threading.Thread(target=self._produce, daemon=True)
        self._consuming = threading.Thread(target=self._consume, daemon=True)

    def __enter__(self):
        self._producing.start()
        self._consuming.start()
        return self

    def __exit__(self, *exception):
        self._stop_producing.set()
        self._stop_consuming.set()
        self._producing.join()
        self._consuming.join()

    def wait_for_progress(self):
        """Wait until the group has read, from every partition, records sent after this call."""
        marks = {p: len(self.acknowledged[p]) + IN_FLIGHT for p in range(self._partitions)}
        eventually(lambda: all(len(self.consumed[p]) > mark for p, mark in marks.items()), 60)

    def check(self):
        """Stop. Every send succeeded, and is stored once, in order, and alike on every replica."""
        self._stop_producing.set()
        self._producing.join()
        assert self.failures == []
        self._cluster.wait_until_in_sync(self._topic)
        for partition in range(self._partitions):
            count = len(self.acknowledged[partition])
            assert sorted(self.acknowledged[partition]) == [(n, n) for n in range(count)]
            eventually(lambda p=partition, count=count: len(self.consumed[p]) >= count, 60)
            assert self.consumed[partition] == {n: n for n in range(count)}
            brokers = self._cluster.brokers.values()
            logs = [stored_batches(broker, self._topic, partition) for broker in brokers]
            assert all(log == logs[0] for log in logs)
            assert sum(header.count_ for header, _ in logs[0]) == count

    def _client_settings(self):
        return {
            "bootstrap.servers": self._cluster.bootstrap,
            "topic.metadata.refresh.interval.ms": 1000,
            "reconnect.backoff.max.ms": 500,
            "socket.timeout.ms": 4000,
            "log_level": 0,
        }

    def _produce(self):
        settings = {"enable.idempotence": True, "acks": "all", "request.timeout.ms": 4000}
        producer = Producer(self._client_settings() | settings | {"message.timeout.ms": 90_000})
        number = 0
        while not self._stop_producing.is_set():
            if len(producer) < IN_FLIGHT:
                for _ in range(20):
                    for partition in range(self._partitions):
                        value = b"%d" % number
                        producer.produce(
                            self._topic, value, partition=partition, callback=self._sent
                        )
                    number += 1
            producer.poll(0)
            time.sleep(0.005)  # sets the rate
        producer.flush()

    def _sent(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged[message.partition()].append((message.offset(), int(message.value())))

    def _consume(self):
        settings = {
            "group.id": self._topic,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 200,
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 500,
        }
        consumer = Consumer(self._client_settings() | settings)
        consumer.subscribe([self._topic])
        while not self._stop_consuming.is_set():
            for message in consumer.consume(1000, 0.1):
                if message.error():
                    continue
                seen, number = self.consumed[message.partition()], int(message.value())
                if seen.setdefault(message.offset(), number) != number:
                    self.failures.append(f"offset {message.offset()} has held two values")
        consumer.close()
