"""A consumer in a process of its own, so that a test can kill it. `Member` starts and watches it.

The process prints an event a line, as JSON. It takes `PARTITION OFFSET` lines on its standard
input as seeks, and closes its consumer at the input's end.
"""

import asyncio
import json
import queue
import subprocess
import sys
import threading

from tests.harness.checkout import CHECKOUT
from tests.harness.processes import spawn

SETTINGS = {
    "auto_offset_reset": "earliest",
    "auto_commit_interval_ms": 100,
    "heartbeat_interval_ms": 100,
    "session_timeout_ms": 30_000,
    "metadata_max_age_ms": 300,
    "fetch_max_wait_ms": 50,
}


class Member:
    """`topic` is a name or, if it starts with ^, a pattern. Settings have kafka-python's names."""

    def __init__(self, library, address, group, topic, *, cooperative=False, **settings):
        settings = SETTINGS | {"bootstrap_servers": address, "group_id": group} | settings
        arguments = json.dumps([library, topic, cooperative, settings])
        self.partitions = set()
        self.assignments = 0
        self.revoked = []
        self.values = []
        self._process = spawn(
            [sys.executable, "-m", __name__, arguments],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._reader = threading.Thread(target=self._read_events)
        self._reader.start()

    def seek(self, partition, offset):
        print(partition, offset, file=self._process.stdin, flush=True)

    def close(self):
        self._process.stdin.close()
        assert self._process.wait(30) == 0
        self._reader.join()

    def kill(self):
        with self._process:
            self._process.kill()
            self._reader.join()

    def _read_events(self):
        for kind, content in map(json.loads, self._process.stdout):
            if kind == "value":
                self.values.append(content)
            elif kind == "assigned":
                self.partitions = self.partitions | set(content)
                self.assignments += 1
            else:
                self.revoked += content
                self.partitions = self.partitions - set(content)


def report(kind, content):
    print(json.dumps([kind, content]), flush=True)


def reporter(kind):
    """A rebalance callback for any of the libraries: each passes the partitions last."""
    return lambda *arguments: report(kind, [one.partition for one in arguments[-1]])


def subscribe(consumer, library, topic):
    class Listener(library.ConsumerRebalanceListener):
        on_partitions_assigned = reporter("assigned")
        on_partitions_revoked = reporter("revoked")

    wanted = {"pattern": topic} if topic.startswith("^") else {"topics": [topic]}
    consumer.subscribe(**wanted, listener=Listener())


def report_polled(polled):
    for records in polled.values():
        for record in records:
            report("value", record.value.decode())


def run_kafka_python(topic, cooperative, settings, turns):
    import kafka
    from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

    if cooperative:
        settings["partition_assignment_strategy"] = [CooperativeStickyAssignor]
    consumer = kafka.KafkaConsumer(**settings, reconnect_backoff_max_ms=200)
    subscribe(consumer, kafka, topic)
    for seek in turns:
        if seek:
            consumer.seek(kafka.TopicPartition(topic, seek[0]), seek[1])
        report_polled(consumer.poll(50))
        # kafka-python 3.0 forgets a rejoin that new metadata began and that outlasts its poll,
        # and then reads nothing for good. It does so against Kafka too.
        if consumer._coordinator.rejoining:
            consumer._coordinator.request_rejoin()
            consumer._coordinator.ensure_active_group()
    consumer.close()


def run_confluent(topic, cooperative, settings, turns):
    import confluent_kafka

    settings["fetch_wait_max_ms"] = settings.pop("fetch_max_wait_ms")
    settings["topic_metadata_refresh_interval_ms"] = settings.pop("metadata_max_age_ms")
    settings["reconnect_backoff_max_ms"] = 200
    if cooperative:
        settings["partition_assignment_strategy"] = "cooperative-sticky"
    consumer = confluent_kafka.Consumer({k.replace("_", "."): v for k, v in settings.items()})
    consumer.subscribe([topic], on_assign=reporter("assigned"), on_revoke=reporter("revoked"))
    for seek in turns:
        if seek:
            consumer.seek(confluent_kafka.TopicPartition(topic, *seek))
        for message in consumer.consume(100, 0.05):
            if message.error():
                print(message.error(), file=sys.stderr)
            else:
                report("value", message.value().decode())
    consumer.close()


def run_aiokafka(topic, cooperative, settings, turns):
    import aiokafka

    assert not cooperative, "aiokafka rebalances eagerly."

    async def consume():
        consumer = aiokafka.AIOKafkaConsumer(**settings)
        subscribe(consumer, aiokafka, topic)
        async with consumer:
            for seek in turns:
                if seek:
                    consumer.seek(aiokafka.TopicPartition(topic, seek[0]), seek[1])
                report_polled(await consumer.getmany(timeout_ms=50))

    asyncio.run(consume())


def read_turns():
    """For each turn of the poll loop, a seek or None."""
    lines = queue.SimpleQueue()

    def read():
        for line in sys.stdin:
            lines.put(line)
        lines.put("")

    threading.Thread(target=read, daemon=True).start()
    while (line := None if lines.empty() else lines.get()) != "":
        yield line and [*map(int, line.split())]


LIBRARIES = {
    "kafka-python": run_kafka_python,
    "confluent-kafka": run_confluent,
    "aiokafka": run_aiokafka,
}

if __name__ == "__main__":
    library, *arguments = json.loads(sys.argv[1])
    LIBRARIES[library](*arguments, read_turns())
