"""kafka-python 3."""

from concurrent.futures import Future
from contextlib import contextmanager

import kafka
from kafka.admin import ConfigResource, ConfigResourceType, ConfigSourceType
from kafka.errors import BrokerResponseError

from tests.harness.clients.libraries import common
from tests.harness.clients.libraries.common import Cluster, Receipt, RefusedError, Seen, Setting


class KafkaPython(common.Library):
    def producer(self, address, *, acks=-1, codec=None, idempotent=False, linger_ms=5):
        client = kafka.KafkaProducer(
            bootstrap_servers=address,
            acks=acks,
            compression_type=codec,
            enable_idempotence=idempotent,
            linger_ms=linger_ms,
            reconnect_backoff_max_ms=200,
        )
        self.callback(client.close, timeout=5)
        return Producer(client)

    def consumer(self, address, topic, *, partition=0, offset=0, min_bytes=1, max_wait_ms=50):
        client = kafka.KafkaConsumer(
            bootstrap_servers=address,
            auto_offset_reset="none",
            fetch_min_bytes=min_bytes,
            fetch_max_wait_ms=max_wait_ms,
        )
        self.callback(client.close, timeout_ms=100)
        return Consumer(client, kafka.TopicPartition(topic, partition), offset)

    def admin(self, address):
        client = kafka.KafkaAdminClient(bootstrap_servers=address)
        self.callback(client.close)
        return Admin(client)


class Producer(common.Producer):
    def __init__(self, client):
        self._client = client

    def send(self, topic, value, *, key=None, headers=(), partition=0, timestamp=None):
        future = Future()
        sent = self._client.send(topic, value, key, list(headers), partition, timestamp)
        sent.add_callback(
            lambda result: future.set_result(Receipt(result.offset, result.timestamp))
        )
        sent.add_errback(future.set_exception)
        return future

    def flush(self):
        self._client.flush(60)


class Consumer(common.Consumer):
    def __init__(self, client, partition, offset):
        self._client = client
        self._partition = partition
        client.assign([partition])
        client.seek(partition, offset)

    def poll(self, timeout_s):
        records = self._client.poll(timeout_s * 1000).get(self._partition, [])
        return [
            Seen(r.offset, r.key, r.value, list(r.headers), r.timestamp, r.timestamp_type)
            for r in records
        ]

    def bounds(self):
        return (
            self._client.beginning_offsets([self._partition])[self._partition],
            self._client.end_offsets([self._partition])[self._partition],
        )

    def offset_for_time(self, timestamp):
        found = self._client.offsets_for_times({self._partition: timestamp})[self._partition]
        return found and found.offset


@contextmanager
def _refusals():
    try:
        yield
    except BrokerResponseError as error:
        raise RefusedError(error.errno) from error


class Admin(common.Admin):
    def __init__(self, client):
        self._client = client

    @_refusals()
    def create(self, topic, partitions=1, replicas=1, settings=None, validate_only=False):
        options = {
            "num_partitions": partitions,
            "replication_factor": replicas,
            "configs": settings or {},
        }
        self._client.create_topics({topic: options}, validate_only=validate_only)

    @_refusals()
    def delete(self, topic):
        self._client.delete_topics([topic])

    @_refusals()
    def grow(self, topic, partitions):
        self._client.create_partitions({topic: partitions})

    def partition_counts(self):
        return {topic["name"]: len(topic["partitions"]) for topic in self._client.describe_topics()}

    def cluster(self):
        found = self._client.describe_cluster()
        addresses = {b["broker_id"]: f"{b['host']}:{b['port']}" for b in found["brokers"]}
        return Cluster(found["cluster_id"], found["controller_id"], addresses)

    def settings(self, kind, name):
        resource = ConfigResource(ConfigResourceType[kind], name)
        found = self._client.describe_configs([resource], config_filter="all")[kind.lower()][name]
        return {
            key: Setting(entry["value"], ConfigSourceType[entry["config_source"]].value)
            for key, entry in found.items()
        }
