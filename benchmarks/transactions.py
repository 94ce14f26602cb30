"""Commits a second, on one broker and on three, beside Apache Kafka.

A librdkafka producer puts ten small records in each transaction, spread over three partitions.
With offsets, it also commits a group's offset in each, as a read-process-write application does.
Kafka answers CONCURRENT_TRANSACTIONS while it writes the last transaction's markers, and the
client's pause before it retries counts against Kafka's rate. Broker CPU shows the work alone.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.brokers import PARTITIONS, RIVALS_3_9, cluster, passing_topic
from benchmarks.frame import Figures, Run, Table, cpu_s
from benchmarks.loads import HEADER, SMALL
from tests.harness.servers.server import Server

ROUNDS = 3
DURATION_S = 3
RECORDS = 10
UNTIMED_COMMITS = 5
REPLICATED = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "min.insync.replicas": 2,
}


def measure(run: Run) -> Table:
    table = Table(*RIVALS_3_9)
    with ExitStack() as running:
        alone = {
            name: [running.enter_context(make(run.directory / make.__name__, {}, None))]
            for name, make in run.sides(RIVALS_3_9).items()
        }
        run.alternate(table, alone, lambda side: under_load(run, side), warm_ups=2)
    with ExitStack() as running:
        clusters = {
            name: running.enter_context(
                cluster(make, run.directory / f"{make.__name__}-cluster", REPLICATED)
            )[1]
            for name, make in run.sides(RIVALS_3_9).items()
        }
        run.alternate(table, clusters, lambda side: under_load(run, side), warm_ups=2)
    return table


def under_load(run: Run, brokers: Sequence[Server]) -> Figures:
    place = "one broker" if len(brokers) == 1 else "three brokers"
    duration_s = DURATION_S * run.scale
    with passing_topic(brokers) as topic:
        plain, _ = commit(brokers, topic, duration_s, offsets=False)
        full, used_ms = commit(brokers, topic, duration_s, offsets=True)
    return {
        f"{place}, commits/s": plain,
        f"{place}, with offsets, commits/s": full,
        f"{place}, broker CPU for those, ms/commit": used_ms,
    }


def commit(
    brokers: Sequence[Server], topic: str, duration_s: float, *, offsets: bool
) -> tuple[float, float]:
    """Commits a second, and the brokers' CPU milliseconds for each."""
    common = {"bootstrap.servers": brokers[0].address, "socket.nagle.disable": True}
    producer = Producer({**common, "transactional.id": topic})
    consumer = Consumer({**common, "group.id": topic})

    def transact(number: int) -> None:
        producer.begin_transaction()
        for index in range(RECORDS):
            key, value = SMALL.events[(number * RECORDS + index) % len(SMALL.events)]
            producer.produce(topic, value, key, index % PARTITIONS, headers=[HEADER])
        if offsets:
            producer.send_offsets_to_transaction([TopicPartition(topic, 0, number)], group, 60)
        producer.commit_transaction(60)

    with closing(producer), closing(consumer):
        group = consumer.consumer_group_metadata()
        producer.init_transactions(60)
        producer.list_topics(topic, 60)
        for number in range(UNTIMED_COMMITS):
            transact(number)
        count, cpu_before_s, started = 0, cpu_s(brokers), time.perf_counter()
        while not count or time.perf_counter() - started < duration_s:
            transact(UNTIMED_COMMITS + count)
            count += 1
        elapsed_s = time.perf_counter() - started
        return count / elapsed_s, (cpu_s(brokers) - cpu_before_s) / count * 1000
