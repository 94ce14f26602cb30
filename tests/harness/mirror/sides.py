"""One side of a mirror, as its users see it through librdkafka."""

import asyncio
import time
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource

from client.admin.admin import Admin, Committed
from client.network.config import open_cluster
from host.real import real_host
from protocol.messages.admin import log_admin
from tests.harness.requests import create_topic
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TIMEOUT_S = 90

# Quick rounds, and nothing that a test has not asked for.
BRISK = {
    "refresh.topics.interval.seconds": 0,
    "refresh.groups.interval.seconds": 0,
    "sync.group.offsets.interval.seconds": 0,
    "offset.flush.interval.ms": 0,
    "emit.heartbeats.enabled": False,
}
SMALL = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}


class Seen(NamedTuple):
    offset: int
    value: bytes
    key: bytes
    timestamp: int
    headers: list


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def until(condition):
    __tracebackhide__ = True
    return eventually(condition, TIMEOUT_S, interval_s=0.05)


class Side:
    def __init__(self, server, settings=None):
        self.server = server
        self.address = server.address
        self.common = {
            "bootstrap.servers": server.address,
            "log_level": 0,
            "reconnect.backoff.max.ms": 200,
            **(settings or {}),
        }
        self.admin = AdminClient(self.common)

    def create(self, topic, partitions=1, **settings):
        settings = {name.replace("_", "."): value for name, value in settings.items()}
        create_topic(self.address, topic, partitions, settings=settings)

    def topics(self):
        found = self.admin.list_topics(timeout=TIMEOUT_S).topics
        return {name: len(topic.partitions) for name, topic in found.items()}

    def settings(self, topic):
        [future] = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in future.result().items() if entry.source == 1}

    def producer(self, **settings):
        named = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer({**self.common, "enable.idempotence": False, **named})

    def write(self, topic, values, partition=0, **settings):
        """As one batch, if they fit."""
        with closing(self.producer(linger_ms=1000, **settings)) as producer:
            producer.list_topics(topic, TIMEOUT_S)
            errors = []
            for value in values:
                producer.produce(
                    topic, value, partition=partition, on_delivery=lambda e, _: errors.append(e)
                )
            assert producer.flush(TIMEOUT_S) == 0
            assert not any(errors)

    def consumer(self, group="nobody", **settings):
        usual = {"enable.auto.commit": False, "fetch.wait.max.ms": 10, "group.id": group}
        return closing(Consumer({**self.common, **usual, **settings}))

    def read(self, topic, count, partition=0, start=OFFSET_BEGINNING):
        """The committed records up to the end of the log, once there are `count` or more."""
        until(lambda: self.topics().get(topic, 0) > partition)
        seen, deadline = [], time.monotonic() + TIMEOUT_S
        with self.consumer(**{"enable.partition.eof": True}) as consumer:
            consumer.assign([TopicPartition(topic, partition, start)])
            while time.monotonic() < deadline:
                if (message := consumer.poll(0.5)) is None:
                    continue
                if not message.error():
                    fields = message.value(), message.key(), message.timestamp()[1]
                    seen.append(Seen(message.offset(), *fields, message.headers()))
                elif message.error().code() == KafkaError._PARTITION_EOF and len(seen) >= count:
                    return seen
        raise AssertionError(f"{topic} has only {len(seen)} of {count} records.")

    def values(self, topic, count, partition=0):
        return [seen.value for seen in self.read(topic, count, partition)]

    def commit(self, group, topic, offset):
        async def through_our_client():  # librdkafka's admin gives up on a coordinator that loads
            properties = {"bootstrap.servers": self.address}
            with closing(open_cluster(real_host(), properties, "test")) as cluster:
                await Admin(cluster).commit_offsets(group, {(topic, 0): Committed(offset)})

        asyncio.run(through_our_client())

    def committed(self, group, topic, partition=0):
        wanted = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition)])
        [result] = self.admin.list_consumer_group_offsets([wanted])[group].result().topic_partitions
        return result.offset if result.offset >= 0 else None

    def delete_records(self, topic, before):
        partitions = [log_admin.DeleteRecordsPartition(partition_index=0, offset=before)]
        topics = [log_admin.DeleteRecordsTopic(name=topic, partitions=partitions)]
        with Wire(self.address) as wire:
            response = wire.call(log_admin.DeleteRecordsRequest(topics=topics, timeout_ms=30_000))
        assert response.topics[0].partitions[0].low_watermark == before

    def consume(self, group, topic, count):
        """Join a group, take `count` records, commit and leave."""
        with self.consumer(group, **{"auto.offset.reset": "earliest"}) as consumer:
            consumer.subscribe([topic])
            messages = consumer.consume(count, TIMEOUT_S)
            assert [message.error() for message in messages] == [None] * count
            consumer.commit(asynchronous=False)
            return [message.value() for message in messages]
