"""What a client believes of the metadata, and which errors it retries."""

import asyncio
from copy import deepcopy

import pytest

from client.admin.admin import Admin
from client.consumer.consumer import Consumer
from client.network.cluster import ClusterClient
from client.network.errors import check_response
from protocol.errors import Code, KafkaError
from protocol.messages.groups import group_offsets
from protocol.messages.metadata import MetadataRequest
from tests.harness.client.stories import (
    TOPIC,
    grow,
    read,
    send,
)
from tests.harness.simulation.scenarios.stage import (
    NAME,
    alone,
    scenario,
)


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
async def test_retries_do_not_keep_meeting_the_one_broker_that_is_down():
    world, _ = await alone()
    known = world.client("client")
    await known.refresh()
    [live] = known.brokers.values()
    dead = live._replace(port=live.port + 1)
    for addresses in (live, dead), (dead, live):
        cluster = ClusterClient(known.host, addresses, "client")
        assert (await Admin(cluster, 5000).describe_cluster()).brokers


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
async def test_only_retriable_errors_are_retried_and_only_until_the_timeout():
    world, _ = await alone()
    cluster = world.client("client")

    async def times_of_attempts(code):
        times_s = []

        async def attempt():
            times_s.append(world.loop.now)
            raise KafkaError(code)

        with pytest.raises(KafkaError, match=code.name):
            await cluster.retry(attempt, 2000)
        return [time_s - times_s[0] for time_s in times_s]

    assert await times_of_attempts(Code.TOPIC_AUTHORIZATION_FAILED) == [0]
    for _ in range(2):  # a later outage begins with short pauses again
        _, second_s, *_, before_last_s, last_s = await times_of_attempts(Code.NOT_CONTROLLER)
        assert second_s < 0.1 <= last_s - before_last_s < 0.2
        assert 1.99 <= last_s < 2.2
        await asyncio.sleep(1)


def committed_with(*codes):
    partitions = [
        group_offsets.OffsetCommitResponsePartition(partition_index=index, error_code=code)
        for index, code in enumerate(codes)
    ]
    topic = group_offsets.OffsetCommitResponseTopic(name="t", partitions=partitions)
    return group_offsets.OffsetCommitResponse(topics=[topic])


def test_the_error_deep_in_a_response_that_names_the_cause_is_raised():
    response = committed_with(0, Code.OPERATION_NOT_ATTEMPTED, Code.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(KafkaError, match="TOPIC_AUTHORIZATION_FAILED"):
        check_response(response)
    check_response(response, [Code.TOPIC_AUTHORIZATION_FAILED])
