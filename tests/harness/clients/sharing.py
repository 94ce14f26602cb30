"""Real consumers that prove that they never own a partition together.

Whoever is given a partition creates a file for it, which fails if the file is there, and deletes
it when it gives the partition up. The group has its topic's name.
"""

import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from confluent_kafka import Consumer, Producer

from tests.harness.checkout import PROGRAMS
from tests.harness.processes import spawn
from tests.harness.servers.kafka import VERSION_4, java_command
from tests.harness.waiting import eventually

QUICK = {
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.assignment.interval.ms": 100,
}


class Sharing(ExitStack):
    def __init__(self, claims, bootstrap, topic):
        super().__init__()
        claims.mkdir()
        self.values = []
        self._claims, self._bootstrap, self._topic = claims, bootstrap, topic
        self._threads = self.enter_context(ThreadPoolExecutor(16))
        self._stoppers = {}
        self.callback(lambda: [self.stop(name) for name in list(self._stoppers)])

    def librdkafka(self, name, subscription=None, settings=None):
        stopping = threading.Event()
        polling = self._threads.submit(self._poll, name, subscription, settings or {}, stopping)
        self._stoppers[name] = lambda: (stopping.set(), polling.result())

    def java(self, version=VERSION_4, rack=""):
        source = str(PROGRAMS / "SharingConsumer.java")
        arguments = self._bootstrap, self._topic, self._claims, rack
        command = java_command(source, *arguments, version=version)
        process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        reading = self._threads.submit(
            lambda: [self.values.append(v.strip()) for v in process.stdout]
        )

        def stop():
            with process:
                with suppress(BrokenPipeError):
                    process.stdin.write(b"\n")
                    process.stdin.flush()
                reading.result()
            assert process.returncode == 0

        self._stoppers["java"] = stop

    def stop(self, name):
        self._stoppers.pop(name)()

    def wait_for(self, **counts):
        """Wait until each consumer owns this many partitions."""

        def owners():
            with suppress(FileNotFoundError):
                return Counter(claim.read_text() for claim in self._claims.iterdir())

        with suppress(AssertionError):
            eventually(lambda: owners() == counts, 90)
            return
        assert owners() == counts

    def pass_through(self, label, partitions):
        """Write a record to each partition, and wait until all of them are consumed."""
        producer = Producer({"bootstrap.servers": self._bootstrap, "log_level": 0})
        values = [f"{label}-{index}".encode() for index in range(partitions)]
        for index, value in enumerate(values):
            producer.produce(self._topic, value, partition=index)
        assert producer.flush(60) == 0
        eventually(lambda: set(values) <= set(self.values), 60)

    def _poll(self, name, subscription, settings, stopping):
        def claim(_, partitions):
            for one in partitions:
                with (self._claims / f"{one.topic}-{one.partition}").open("x") as file:
                    file.write(name)

        def release(_, partitions):
            for one in partitions:
                (self._claims / f"{one.topic}-{one.partition}").unlink()

        defaults = {
            "bootstrap.servers": self._bootstrap,
            "group.id": self._topic,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 100,
            "log_level": 0,
        }
        consumer = Consumer(defaults | settings)
        try:
            consumer.subscribe([subscription or self._topic], on_assign=claim, on_revoke=release)
            while not stopping.is_set():
                if record := consumer.poll(0.05):
                    assert not record.error(), record.error()
                    self.values.append(record.value())
        finally:
            consumer.close()
