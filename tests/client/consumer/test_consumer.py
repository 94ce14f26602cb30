"""The consumer and its fetcher, while topics lose records and are deleted."""

import asyncio

import pytest

from client.consumer.batches import BatchIterator
from client.consumer.consumer import Consumer
from client.consumer.fetcher import Fetcher, FetchPosition
from client.consumer.group_consumer import GroupConsumer
from client.network.cluster import METADATA_MAX_AGE_MS
from protocol.errors import KafkaError
from protocol.messages.log_offsets import LATEST
from protocol.names import TopicPartition
from tests.harness.client.stories import (
    ALONE,
    TOPIC,
    delete,
    grow,
    read,
    reader,
    send,
    with_two_replicas,
)
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios.stage import (
    NAME,
    alone,
    place,
    scenario,
    shut_down,
)


@scenario()
async def test_readers_notice_a_truncated_log_that_has_grown_past_them():
    world, stop_follower, elect_follower = await with_two_replicas()
    await send(world, "ab")
    member = GroupConsumer(world.client("member"), "group", [TOPIC])
    assert await read(member) == "ab"
    await stop_follower()
    await send(world, "cde")
    (lenient, reports), (strict, _) = reader(world), reader(world, reset=None)
    idle, _ = reader(world, LATEST)
    assert [await read(each) for each in (lenient, strict, idle)] == ["abcde", "abcde", ""]
    assert await read(member) == "cde"
    await member.commit()
    await member.close()

    await elect_follower()
    await send(world, "VWXYZ")
    successor = GroupConsumer(world.client("successor"), "group", [TOPIC], reset=LATEST)
    assert [await read(each) for each in (lenient, idle, successor)] == ["VWXYZ"] * 3
    lost = "topic-0 was truncated, and has lost its records at offsets 2 to 4."
    assert reports == [f"{lost} Reading goes on at offset 2."]
    with pytest.raises(KafkaError, match=lost):
        await read(strict)


@scenario()
async def test_clean_elections_repeat_nothing_and_report_nothing():
    world, only = await alone()
    consumer, reports = reader(world)
    for text in "", "ab", "", "", "c":
        await send(world, text)
        assert await read(consumer) == text
        await shut_down(world, only)
        only.start()
        await converged(world)
    assert reports == []


@scenario()
async def test_an_offset_from_an_epoch_that_the_log_never_reached_is_not_trusted():
    """As after the whole cluster has been restored from a backup."""
    world, only = await alone()
    await send(world, "ab")
    await shut_down(world, only)
    only.start()
    await converged(world)
    await send(world, "XYZ")
    consumer, reports = reader(world)
    consumer.assign({NAME: 4}, {NAME: 9})
    assert (await read(consumer), len(reports)) == ("XYZ", 1)


@scenario()
async def test_a_topic_that_is_created_again_is_read_from_its_start():
    world, only = await alone(properties=ALONE)
    await send(world, "ab")
    (consumer, reports), cluster = reader(world), world.client("member")
    member = GroupConsumer(cluster, "group", [TOPIC])
    assert [await read(each) for each in (consumer, member)] == ["ab"] * 2
    await delete(world)
    await place(world, TOPIC, [only])
    await send(world, "XYZ")
    await asyncio.sleep(METADATA_MAX_AGE_MS / 1000)
    await member.commit({NAME: 2})
    assert await member.committed([NAME]) == {}
    assert [await read(each) for each in (consumer, member)] == ["XYZ"] * 2
    assert reports == ["Topic 'topic' was deleted and created again. Reading goes on at offset 0."]


@scenario()
async def test_an_error_in_one_partition_costs_no_record_of_another():
    world, _ = await alone()
    await grow(world, 2)
    await send(world, "ab")
    consumer, beyond = Consumer(world.client("reader"), reset=None), TopicPartition(TOPIC, 1)
    consumer.assign({NAME: 0, beyond: 5})
    assert [record.value for record in (await consumer.poll(5000))[NAME]] == [b"a", b"b"]
    with pytest.raises(KafkaError, match="topic-1 ends at offset 0, before the position 5"):
        await consumer.poll(5000)
    assert consumer.positions == {NAME: 2, beyond: 5}


async def fetch(fetcher, position):
    while not (fetches := await fetcher.poll({NAME: position})):
        pass
    return fetches[NAME]


@scenario()
async def test_what_was_read_ahead_is_dropped_if_the_position_has_changed():
    world, _ = await alone()
    for text in "ab":
        await send(world, text)
    cluster = world.client("reader")
    await cluster.refresh([TOPIC])
    fetcher = Fetcher(cluster, lambda error: None, read_committed=True)
    fetcher.send({NAME: FetchPosition(1)})
    fetched = await fetch(fetcher, FetchPosition(0))
    assert [header.base_offset for header, _, _ in BatchIterator(fetched.data)] == [0, 1]


@scenario()
async def test_a_caller_that_stays_with_a_deleted_topic_gets_no_batch_and_does_not_spin():
    world, _ = await alone()
    await send(world, "ab")
    fetcher = Fetcher(world.client("reader"), lambda error: None, read_committed=True)
    began_s = world.loop.now
    for _ in range(20):
        fetched = await fetch(fetcher, FetchPosition(0, topic_id=b"an earlier topic"))
        assert not fetched.data
        assert fetched.reset_cause == "Topic 'topic' was deleted and created again."
    assert world.loop.now - began_s > 1
