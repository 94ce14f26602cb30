"""Consumers that share topics in a group."""

import asyncio
from contextlib import closing

import confluent_kafka
import pytest

from client.admin.admin import Admin, Committed
from client.consumer.assignment import assign_ranges
from client.consumer.group_consumer import GroupConsumer
from protocol.errors import Code, KafkaError
from protocol.messages.admin import log_admin
from protocol.messages.log_offsets import LATEST
from tests.harness.client.running import on_cluster
from tests.harness.client.stories import (
    ALONE,
    TOPIC,
    grow,
    read,
    send,
)
from tests.harness.simulation.scenarios.stage import (
    NAME,
    alone,
    heal,
    scenario,
)


def test_the_first_subscribers_get_the_longer_ranges():
    shares = assign_ranges({"b": ["t"], "a": ["t", "u"], "c": []}, {"t": 3, "u": 1})
    assert shares == {"a": [("t", 0), ("t", 1), ("u", 0)], "b": [("t", 2)], "c": []}


@on_cluster
async def test_a_group_is_shared_with_another_librarys_member(cluster, topic):
    await Admin(cluster).create_topic(topic, 4)
    settings = {"bootstrap.servers": str(*cluster.brokers.values()), "group.id": topic}
    with closing(confluent_kafka.Consumer(settings)) as theirs:
        ours = GroupConsumer(cluster, topic, [topic], session_timeout_ms=6000)
        while len(ours.positions) < 4:
            await ours.poll(100)
        theirs.subscribe([topic])
        while len(ours.positions) != 2 or len(theirs.assignment()) != 2:
            await ours.poll(50)
            theirs.poll(0)
        name = min(ours.positions)
        assert name.partition not in {held.partition for held in theirs.assignment()}
        await ours.commit({name: 7})
        assert theirs.committed([confluent_kafka.TopicPartition(*name)], 10)[0].offset == 7
        await ours.close()


@scenario()
async def test_a_member_that_starts_at_the_end_skips_nothing_later():
    world, _ = await alone(properties=ALONE)
    await send(world, "abcd")
    cluster = world.client("member")
    await Admin(cluster).commit_offsets("group", {NAME: Committed(1)})
    trim = log_admin.DeleteRecordsTopic(
        name=TOPIC, partitions=[log_admin.DeleteRecordsPartition(partition_index=0, offset=2)]
    )
    await cluster.call_any(log_admin.DeleteRecordsRequest(topics=[trim], timeout_ms=1000))
    member = GroupConsumer(cluster, "group", [TOPIC], reset=LATEST)
    assert await read(member) == "cd"
    await member.commit()
    await grow(world, 2)
    await send(world, "e", partition=1)
    assert await read(member) == "e"


async def two_members():
    world, only = await alone(properties=ALONE)
    await grow(world, 2)
    members = [
        GroupConsumer(world.client(name), "group", [TOPIC], session_timeout_ms=6000)
        for name in ("one", "two")
    ]
    await asyncio.gather(*map(read, members))
    assert sorted(name.partition for each in members for name in each.positions) == [0, 1]
    return world, only, *sorted(members, key=lambda each: list(each.positions))


@scenario()
async def test_a_member_goes_on_where_one_that_left_had_committed():
    world, _, first, second = await two_members()
    await send(world, "ab")
    assert await read(first) == "ab"
    await first.commit()
    await send(world, "c")
    await first.close()
    assert await read(second) == "c"


@scenario()
async def test_a_member_that_was_put_out_cannot_commit_and_joins_again():
    world, only, first, second = await two_members()
    world.wires.cuts["one", only.name] = world.wires.cuts["two", only.name] = True
    await asyncio.sleep(10)
    heal(world)
    with pytest.raises(KafkaError) as refusal:
        await first.commit({NAME: 7})
    assert refusal.value.code == Code.UNKNOWN_MEMBER_ID
    await send(world, "a")
    assert "".join(await asyncio.gather(read(first), read(second))) == "a"
