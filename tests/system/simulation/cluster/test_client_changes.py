"""Our own client while its topics grow, lose records, and are deleted."""

import asyncio
from copy import deepcopy
from functools import partial

import pytest

from client.admin.admin import Admin, Committed
from client.consumer.consumer import Consumer
from client.consumer.group_consumer import GroupConsumer
from client.network.cluster import METADATA_MAX_AGE_MS, ClusterClient
from client.network.errors import DeletedError
from client.producer.partitioner import partition_of
from client.producer.producer import Outgoing, Producer
from client.table import TopicTable
from protocol.errors import KafkaError
from protocol.messages.admin import log_admin, topics
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.messages.metadata import MetadataRequest
from protocol.names import TopicPartition
from tests.harness.simulation.run import converged, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    allow_losses,
    alone,
    controller_of,
    isr_is,
    leads,
    place,
    scenario,
    shut_down,
)
from tests.harness.simulation.workload import to_controller

TOPIC = NAME.topic
ALONE = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}
UNCLEAN = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}


async def send(world, text, partition=0):
    """One record for each character."""
    records = [Outgoing(letter.encode(), partition=partition) for letter in text]
    await (await Producer(world.client(f"writer {text}")).send_all(TOPIC, records))


async def read(consumer):
    """All that comes in the next ten seconds."""
    loop, text = asyncio.get_running_loop(), b""
    deadline_s = loop.time() + 10
    while loop.time() < deadline_s:
        text += b"".join(r.value for each in (await consumer.poll(500)).values() for r in each)
    return text.decode()


def reader(world, position=EARLIEST, **options):
    """With the list of what it reports."""
    reports = []
    consumer = Consumer(
        world.client("reader"), on_reset=lambda *each: reports.append(each[2]), **options
    )
    consumer.assign({NAME: position})
    return consumer, reports


async def delete(world, topic=TOPIC):
    request = topics.DeleteTopicsRequest(
        topics=[topics.DeleteTopicState(name=topic)], timeout_ms=5000
    )
    assert not (await to_controller(world.client("admin"), request)).responses[0].error_code
    await converged(world)


async def grow(world, count):
    await Admin(world.client("admin")).grow_topic(TOPIC, count)
    await converged(world)


async def with_two_replicas(settings=None):
    """Returns the world, and functions that stop the follower and elect it uncleanly."""
    world = await started(0, 3, {"offsets.topic.replication.factor": 3})
    first, second = (m for m in world.brokers.values() if m is not controller_of(world))
    await place(world, TOPIC, [first, second], UNCLEAN | (settings or {}))
    allow_losses(world)

    async def stop_follower():
        await shut_down(world, second)
        await isr_is(world, first)

    async def elect_follower():
        await shut_down(world, first)
        second.start()
        await leads(world, second)
        first.start()
        await isr_is(world, first, second)

    return world, stop_follower, elect_follower


@scenario()
async def test_a_producer_that_was_idle_places_its_next_key_among_added_partitions():
    world, _ = await alone()
    producer, admin = Producer(world.client("writer")), Admin(world.client("asker"))
    key = next(key for key in (b"%d" % n for n in range(99)) if partition_of(key, 4) == 3)
    await (await producer.send(TOPIC, b"", key))
    await grow(world, 4)
    await asyncio.sleep(METADATA_MAX_AGE_MS / 1000)
    await (await producer.send(TOPIC, b"", key))
    ends = await admin.list_offsets([TopicPartition(TOPIC, n) for n in range(4)], LATEST)
    assert list(ends.values()) == [1, 0, 0, 1]


@scenario()
async def test_a_broker_that_lags_does_not_take_partitions_away():
    world, _ = await alone()
    cluster = world.client("client")
    earlier = await cluster.call_any(MetadataRequest())
    await grow(world, 4)
    assert await cluster.partition_count(TOPIC) == 4
    cluster._learn(earlier)
    assert await cluster.partition_count(TOPIC) == 4


@scenario()
async def test_a_producer_creates_a_topic_once_and_never_after_its_deletion():
    world = await started(0, 1, {"auto.create.topics.enable": "true"})
    cluster = world.client("writer", partial(ClusterClient, create_topics=True))
    producer = Producer(cluster, delivery_timeout_ms=10**9)
    await (await producer.send(TOPIC, b"first"))
    await delete(world)
    queued = await producer.send(TOPIC, b"queued", partition=0)
    await (await producer.send("other", b"elsewhere"))
    async with asyncio.timeout(30):
        with pytest.raises(DeletedError, match="Topic 'topic' has been deleted"):
            await queued
        with pytest.raises(DeletedError):
            await producer.send(TOPIC, b"later")
    assert list(await Admin(cluster).list_topics()) == ["other"]
    await place(world, TOPIC, [world.brokers[1]])
    assert await (await producer.send(TOPIC, b"anew")) == 0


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
async def test_a_leader_epoch_that_has_really_gone_down_is_believed_in_the_end():
    world, _ = await alone()
    await send(world, "ab")
    cluster = world.client("reader")
    before_the_restore = deepcopy(await cluster.call_any(MetadataRequest()))
    before_the_restore.topics[0].partitions[0].leader_epoch = 9
    cluster._learn(before_the_restore)
    consumer = Consumer(cluster)
    consumer.assign({NAME: 0})
    assert await read(consumer) + await read(consumer) == "ab"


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


async def opened_table(world, name):
    table = TopicTable(world.client(name), TOPIC)
    await table.open(1, 1)
    return table


def contents(table):
    return {key: row.value for key, row in table.rows.items()}


@scenario()
async def test_connects_tables_agree_after_their_topic_has_grown():
    world, _ = await alone({"cleanup.policy": "compact"})
    early = await opened_table(world, "early")
    await early.put({f"old {n}": {"n": 1} for n in range(8)})
    await grow(world, 4)
    late = await opened_table(world, "late")
    wanted = {f"{age} {n}": {"n": 2} for age in ("old", "new") for n in range(8)}
    await late.put(wanted)
    await early.sync()
    assert contents(early) == wanted
    consumer, _ = reader(world, 8)
    first_partition = {record.key.decode() for record in (await consumer.poll(5000))[NAME]}
    assert first_partition >= {f"old {n}" for n in range(8)}


@scenario()
async def test_connects_tables_agree_after_their_topic_was_truncated():
    compacted = {"cleanup.policy": "compact"}
    world, stop_follower, elect_follower = await with_two_replicas(compacted)
    early = await opened_table(world, "early")
    await early.put({"kept": {}})
    await stop_follower()
    await early.put({"lost": {}, "kept": None})
    await elect_follower()
    late = await opened_table(world, "late")
    await late.put({"new": {}})
    await world.until(lambda: contents(early) != contents(late) and contents(early), 30)
    await early.put({"last": {}})
    assert list(early.rows) == ["kept", "new", "last"]
