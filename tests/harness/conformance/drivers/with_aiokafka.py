"""aiokafka, on a loop that runs during each call."""

import asyncio
import sys

import aiokafka
from aiokafka import TopicPartition, admin, errors
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.harness.conformance.drivers.lines import serve


def check(code):
    if code:
        raise errors.for_code(code)


class Driver:
    def __init__(self, bootstrap, run):
        self._common = {"bootstrap_servers": bootstrap}
        self._run = run
        run(self._start())

    async def _start(self):
        self._admin = admin.AIOKafkaAdminClient(**self._common)
        await self._admin.start()

    def version(self):
        return [aiokafka.__version__]

    def copy(self, source, target, group, codec, count):
        self._run(self._copy(source, target, group, None if codec == "none" else codec, count))

    async def _copy(self, source, target, group, codec, count):
        settings = {"group_id": group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        async with (
            aiokafka.AIOKafkaConsumer(source, **self._common, **settings) as consumer,
            aiokafka.AIOKafkaProducer(**self._common, compression_type=codec) as producer,
        ):
            receipts = [
                await producer.send(target, r.value, r.key, r.partition, r.timestamp, [*r.headers])
                for r in [await consumer.getone() for _ in range(count)]
            ]
            await asyncio.gather(*receipts)
            await consumer.commit()

    def transact(self, topic):
        self._run(self._transact(topic))

    async def _transact(self, topic):
        async with aiokafka.AIOKafkaProducer(**self._common, transactional_id=topic) as producer:
            ends = {b"aborted": producer.abort_transaction, b"kept": producer.commit_transaction}
            for value, end in ends.items():
                await producer.begin_transaction()
                await producer.send_and_wait(topic, value)
                await end()

    def cluster(self):
        found = self._run(self._admin.describe_cluster())
        addresses = sorted(f"{broker['host']}:{broker['port']}" for broker in found["brokers"])
        return [found["cluster_id"], found["controller_id"], *addresses]

    def create_topic(self, topic, partitions, replicas):
        new = admin.NewTopic(topic, partitions, replicas)
        check(self._run(self._admin.create_topics([new])).topic_errors[0][1])

    def grow_topic(self, topic, partitions):
        self._run(self._admin.create_partitions({topic: admin.NewPartitions(partitions)}))

    def delete_topic(self, topic):
        check(self._run(self._admin.delete_topics([topic])).topic_error_codes[0][1])

    def topics(self):
        return self._run(self._admin.list_topics())

    def leaders(self, topic):
        [found] = self._run(self._admin.describe_topics([topic]))
        return [p["leader"] for p in sorted(found["partitions"], key=lambda p: p["partition"])]

    def config(self, kind, resource, name):
        wanted = ConfigResource(ConfigResourceType[kind], str(resource))
        [response] = self._run(self._admin.describe_configs([wanted]))
        return [value for key, value, *_ in response.resources[0][4] if key == name]

    def set_config(self, topic, name, value):
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {name: str(value)})
        [response] = self._run(self._admin.alter_configs([resource]))
        check(response.resources[0][0])

    def delete_records(self, topic, offset):
        before = {TopicPartition(topic, 0): admin.RecordsToDelete(offset)}
        self._run(self._admin.delete_records(before))

    def groups(self):
        return [name for name, _ in self._run(self._admin.list_consumer_groups())]

    def group(self, group):
        [response] = self._run(self._admin.describe_consumer_groups([group]))
        [(_, _, state, _, _, members, *_)] = response.groups
        return [state, *(client_id for _, client_id, *_ in members)]

    def offset(self, group, topic):
        offsets = self._run(self._admin.list_consumer_group_offsets(group))
        return [offsets[TopicPartition(topic, 0)].offset]


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        serve(Driver(sys.argv[1], runner.run), lambda error: getattr(error, "errno", None))
