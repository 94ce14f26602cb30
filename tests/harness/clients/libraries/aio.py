"""aiokafka, on an event loop in a thread of its own."""

import asyncio
import threading
from concurrent.futures import Future

import aiokafka
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import BrokerResponseError

from tests.harness.clients.libraries import common
from tests.harness.clients.libraries.common import Cluster, Receipt, RefusedError, Seen, Setting


class Aiokafka(common.Library):
    def __init__(self):
        super().__init__()
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self.callback(self._loop.close)
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def _start(self, kind, address, **settings):
        async def start():
            client = kind(bootstrap_servers=address, **settings)
            await client.start()
            return client

        client = self._run(start())
        stop = client.close if kind is AIOKafkaAdminClient else client.stop
        self.callback(lambda: self._run(stop()))
        return client

    def producer(self, address, *, acks=-1, codec=None, idempotent=False, linger_ms=5):
        client = self._start(
            aiokafka.AIOKafkaProducer,
            address,
            acks=acks,
            compression_type=codec,
            enable_idempotence=idempotent,
            linger_ms=linger_ms,
        )
        return Producer(self._run, client)

    def consumer(self, address, topic, *, partition=0, offset=0, min_bytes=1, max_wait_ms=50):
        client = self._start(
            aiokafka.AIOKafkaConsumer,
            address,
            auto_offset_reset="none",
            fetch_min_bytes=min_bytes,
            fetch_max_wait_ms=max_wait_ms,
        )
        assigned = aiokafka.TopicPartition(topic, partition)

        async def assign():
            client.assign([assigned])
            client.seek(assigned, offset)

        self._run(assign())
        return Consumer(self._run, client, assigned)

    def admin(self, address):
        return Admin(self._run, self._start(AIOKafkaAdminClient, address))


class Producer(common.Producer):
    def __init__(self, run, client):
        self._run = run
        self._client = client

    def send(self, topic, value, *, key=None, headers=(), partition=0, timestamp=None):
        future = Future()

        def delivered(sent):
            if sent.exception():
                future.set_exception(sent.exception())
            elif result := sent.result():
                future.set_result(Receipt(result.offset, result.timestamp))
            else:
                future.set_result(Receipt(-1, -1))  # acks=0

        async def enqueue():
            sent = await self._client.send(topic, value, key, partition, timestamp, list(headers))
            sent.add_done_callback(delivered)

        self._run(enqueue())
        return future

    def flush(self):
        self._run(self._client.flush())


class Consumer(common.Consumer):
    def __init__(self, run, client, partition):
        self._run = run
        self._client = client
        self._partition = partition

    def poll(self, timeout_s):
        polled = self._run(self._client.getmany(timeout_ms=timeout_s * 1000))
        return [
            Seen(r.offset, r.key, r.value, list(r.headers), r.timestamp, r.timestamp_type)
            for r in polled.get(self._partition, [])
        ]

    def bounds(self):
        return (
            self._run(self._client.beginning_offsets([self._partition]))[self._partition],
            self._run(self._client.end_offsets([self._partition]))[self._partition],
        )

    def offset_for_time(self, timestamp):
        query = self._client.offsets_for_times({self._partition: timestamp})
        found = self._run(query)[self._partition]
        return found and found.offset


def _check(outcomes):
    [(_, code, *_)] = outcomes
    if code:
        raise RefusedError(code)


class Admin(common.Admin):
    def __init__(self, run, client):
        self._run = run
        self._client = client

    def create(self, topic, partitions=1, replicas=1, settings=None, validate_only=False):
        new = NewTopic(topic, partitions, replicas, topic_configs=settings)
        response = self._run(self._client.create_topics([new], validate_only=validate_only))
        _check(response.topic_errors)

    def delete(self, topic):
        _check(self._run(self._client.delete_topics([topic])).topic_error_codes)

    def grow(self, topic, partitions):
        try:
            self._run(self._client.create_partitions({topic: NewPartitions(partitions)}))
        except BrokerResponseError as error:
            raise RefusedError(error.errno) from error

    def partition_counts(self):
        topics = self._run(self._client.describe_topics())
        return {topic["topic"]: len(topic["partitions"]) for topic in topics}

    def cluster(self):
        found = self._run(self._client.describe_cluster())
        addresses = {b["node_id"]: f"{b['host']}:{b['port']}" for b in found["brokers"]}
        return Cluster(found["cluster_id"], found["controller_id"], addresses)

    def settings(self, kind, name):
        resource = ConfigResource(ConfigResourceType[kind], name)
        [response] = self._run(self._client.describe_configs([resource]))
        [(_, _, _, _, entries)] = response.resources
        return {key: Setting(value, source) for key, value, _, source, *_ in entries}
