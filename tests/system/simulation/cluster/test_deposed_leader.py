"""A deposed leader lacks records that its clients have seen, and must not fail them for it."""

from broker.cluster.registration import BrokerRegistration
from client.producer.producer import Producer
from client.producer.sender import Sender
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic
from protocol.messages.log_offsets import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    alone,
    ask,
    cut_from_store,
    hand_lead_to,
    heal,
    part,
    scenario,
    staged,
    values,
    wait,
)


async def believe(*_):
    return {}


def believe_any_leader(monkeypatch):
    monkeypatch.setattr(Sender, "_explain_gaps", believe)


async def outcome(producer, value):
    """The record's offset, or the code of its refusal."""
    try:
        return await (await producer.send(NAME.topic, value))
    except KafkaError as error:
        return Code(error.code).name


def never_doubt(monkeypatch):
    monkeypatch.setattr(BrokerRegistration, "is_current", lambda self: True)


async def misled_producer():
    """The lead goes away and comes back, and the client hears only of its going."""
    world, first, second, third, controller = await staged(STEADY)
    cluster = world.client("producer")
    producer = Producer(cluster)
    assert await outcome(producer, b"a") == 1
    await hand_lead_to(world, second)
    await wait(world, lambda: not first.wiring.replicas.partitions[NAME].is_leader, "two lead")
    cut_from_store(world, second)
    part(world, second, first, third, controller)
    await wait(world, lambda: world.state(*NAME).leader != second.id, "no election")
    await hand_lead_to(world, first)
    assert await outcome(producer, b"b") == 2
    cluster._learn(
        await ask(world, second, MetadataRequest(topics=[MetadataRequestTopic(name=NAME.topic)]))
    )
    assert cluster.leader(NAME)[0] == second.id
    return world, producer, second


async def check_the_next_write_succeeds(world, producer):
    result = await outcome(producer, b"c")
    assert result == 3, result
    heal(world)
    assert await values(world) == [b"first", b"a", b"b", b"c"]


@scenario((believe_any_leader, "OUT_OF_ORDER_SEQUENCE_NUMBER"))
async def test_a_gap_that_only_a_deposed_leader_sees_fails_no_write():
    """Our producer copes with a leader that does not doubt itself, as Kafka's does not."""
    world, producer, deposed = await misled_producer()
    deposed.wiring.registration.is_current = lambda: True
    await check_the_next_write_succeeds(world, producer)


@scenario((never_doubt, "OUT_OF_ORDER_SEQUENCE_NUMBER"))
async def test_a_leader_that_is_out_of_touch_fails_no_trusting_producer():
    world, producer, _ = await misled_producer()
    assert producer._sender._explain_gaps
    producer._sender._explain_gaps = believe
    await check_the_next_write_succeeds(world, producer)


@scenario((never_doubt, "NOT_LEADER_OR_FOLLOWER"))
async def test_a_leader_that_is_out_of_touch_resets_no_consumer():
    world, _, deposed = await misled_producer()
    wanted = OffsetForLeaderPartition(partition=0, leader_epoch=world.state(*NAME).leader_epoch)
    topics = [OffsetForLeaderTopic(topic=NAME.topic, partitions=[wanted])]
    ends = await ask(world, deposed, OffsetForLeaderEpochRequest(replica_id=-1, topics=topics))
    wanted = FetchPartition(partition=0, fetch_offset=3, partition_max_bytes=1000)
    topic_id = deposed.wiring.replicas.partitions[NAME].log.topic_id
    topics = [FetchTopic(topic_id=topic_id, partitions=[wanted])]
    fetched = await ask(world, deposed, FetchRequest(max_wait_ms=0, min_bytes=0, topics=topics))
    codes = {ends.topics[0].partitions[0].error_code, fetched.responses[0].partitions[0].error_code}
    assert codes == {Code.NOT_LEADER_OR_FOLLOWER}, f"{codes} is not NOT_LEADER_OR_FOLLOWER"


@scenario()
async def test_a_gap_that_the_true_leader_sees_fails_the_write_at_once():
    world, _ = await alone()
    producer = Producer(world.client("producer"))
    assert await outcome(producer, b"a") == 0
    producer._accumulator.queue(NAME).sequence += 1
    began = world.loop.now
    assert await outcome(producer, b"b") == "OUT_OF_ORDER_SEQUENCE_NUMBER"
    assert world.loop.now - began < 1
    assert await outcome(producer, b"c") == 1
