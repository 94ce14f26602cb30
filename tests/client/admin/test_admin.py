"""The Admin, against a real broker."""

import pytest

from client.admin.admin import BROKER, SET_ON_TOPIC, Admin, Committed
from client.consumer.group_consumer import GroupConsumer
from client.producer.producer import Producer
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from tests.harness.client.running import on_cluster


@on_cluster
async def test_topics_are_created_once_grown_and_configured(cluster, topic):
    admin = Admin(cluster)
    assert await admin.create_topic(topic, 2, settings={"retention.ms": "5000"})
    assert not await admin.create_topic(topic)
    await admin.grow_topic(topic, 3)
    assert len((await admin.list_topics())[topic].partitions) == 3
    await admin.alter_configs(topic, {"retention.ms": None, "segment.ms": "9000"})
    [(name, settings)] = (await admin.describe_configs([topic, "missing"])).items()
    own = {s.name: s.value for s in settings if s.config_source == SET_ON_TOPIC}
    assert (name, own) == (topic, {"segment.ms": "9000"})
    with pytest.raises(KafkaError, match=r"segment\.ms"):
        await admin.alter_configs(topic, {"segment.ms": "soon"})


@on_cluster
async def test_a_broker_is_asked_for_its_own_settings(cluster, topic):
    admin = Admin(cluster)
    name = str((await admin.describe_cluster()).brokers[0].node_id)
    settings = (await admin.describe_configs([name], BROKER))[name]
    assert {s.name: s.value for s in settings}["broker.id"] == name


@on_cluster
async def test_offsets_are_listed_by_end_and_by_time(cluster, topic):
    admin, producer = Admin(cluster), Producer(cluster)
    await admin.create_topic(topic, 2)
    await (await producer.send_all(topic, [(b"", None, 1, (), ms) for ms in (10, 20, 30)]))
    names = [TopicPartition(topic, 0), TopicPartition(topic, 1)]
    found = [list((await admin.list_offsets(names, t)).values()) for t in (EARLIEST, LATEST, 15)]
    assert found == [[0, 0], [0, 3], [-1, 1]]


@on_cluster
async def test_a_groups_offsets_can_be_set_until_it_has_members(cluster, topic):
    admin, offsets = Admin(cluster), {TopicPartition(topic, 0): Committed(0, "note")}
    await admin.create_topic(topic)
    await admin.commit_offsets(topic, offsets)
    assert await admin.fetch_offsets(topic) == offsets
    assert topic in await admin.list_groups()
    member = GroupConsumer(cluster, topic, [topic])
    while not member.positions:
        await member.poll(50)
    assert (await admin.describe_group(topic)).state == "Stable"
    with pytest.raises(KafkaError) as refusal:
        await admin.commit_offsets(topic, offsets)
    assert refusal.value.code == Code.UNKNOWN_MEMBER_ID
