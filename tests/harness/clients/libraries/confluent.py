"""confluent-kafka, which is librdkafka."""

from concurrent.futures import Future

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from tests.harness.clients.libraries import common
from tests.harness.clients.libraries.common import Cluster, Receipt, RefusedError, Seen, Setting


class Confluent(common.Library):
    def producer(self, address, *, acks=-1, codec=None, idempotent=False, linger_ms=5):
        settings = {
            "bootstrap.servers": address,
            "acks": acks,
            "compression.type": codec or "none",
            "enable.idempotence": idempotent,
            "linger.ms": linger_ms,
            "reconnect.backoff.max.ms": 200,
        }
        client = confluent_kafka.Producer(settings)
        self.callback(client.close)
        self.callback(client.purge)
        return Producer(client)

    def consumer(self, address, topic, *, partition=0, offset=0, min_bytes=1, max_wait_ms=50):
        settings = {
            "bootstrap.servers": address,
            "group.id": "never-joined",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "check.crcs": True,
            "fetch.min.bytes": min_bytes,
            "fetch.wait.max.ms": max_wait_ms,
        }
        client = confluent_kafka.Consumer(settings)
        self.callback(client.close)
        client.list_topics(topic, 30)  # or the first fetch waits for a periodic leader query
        client.assign([TopicPartition(topic, partition, offset)])
        return Consumer(client, topic, partition)

    def admin(self, address):
        return Admin(self.enter_context(AdminClient({"bootstrap.servers": address})))


class Producer(common.Producer):
    def __init__(self, client):
        self._client = client

    def send(self, topic, value, *, key=None, headers=(), partition=0, timestamp=None):
        future = Future()

        def delivered(error, message):
            if error:
                future.set_exception(KafkaException(error))
            else:
                future.set_result(Receipt(message.offset(), message.timestamp()[1]))

        self._client.produce(
            topic, value, key, partition, delivered, timestamp=timestamp or 0, headers=list(headers)
        )
        self._client.poll(0)
        return future

    def flush(self):
        assert self._client.flush(60) == 0


class Consumer(common.Consumer):
    def __init__(self, client, topic, partition):
        self._client = client
        self._partition = (topic, partition)

    def poll(self, timeout_s):
        return [_seen(message) for message in self._client.consume(1000, timeout_s)]

    def bounds(self):
        return self._client.get_watermark_offsets(TopicPartition(*self._partition), 30)

    def offset_for_time(self, timestamp):
        [found] = self._client.offsets_for_times([TopicPartition(*self._partition, timestamp)], 30)
        assert found.error is None
        return None if found.offset == confluent_kafka.OFFSET_END else found.offset


def _seen(message):
    if message.error():
        raise KafkaException(message.error())
    kind, timestamp = message.timestamp()
    kind -= confluent_kafka.TIMESTAMP_CREATE_TIME
    headers = message.headers() or []
    return Seen(message.offset(), message.key(), message.value(), headers, timestamp, kind)


def _result(futures):
    [future] = futures.values()
    try:
        return future.result(30)
    except KafkaException as error:
        raise RefusedError(error.args[0].code()) from error


class Admin(common.Admin):
    def __init__(self, client):
        self._client = client

    def create(self, topic, partitions=1, replicas=1, settings=None, validate_only=False):
        new = NewTopic(topic, partitions, replicas, config=settings or {})
        _result(self._client.create_topics([new], validate_only=validate_only))

    def delete(self, topic):
        _result(self._client.delete_topics([topic]))

    def grow(self, topic, partitions):
        _result(self._client.create_partitions([NewPartitions(topic, partitions)]))

    def partition_counts(self):
        topics = self._client.list_topics(timeout=30).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def cluster(self):
        found = self._client.describe_cluster().result(30)
        addresses = {node.id: f"{node.host}:{node.port}" for node in found.nodes}
        return Cluster(found.cluster_id, found.controller.id, addresses)

    def settings(self, kind, name):
        found = _result(self._client.describe_configs([ConfigResource(kind, name)]))
        return {key: Setting(entry.value, entry.source) for key, entry in found.items()}
