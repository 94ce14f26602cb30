"""What the producer makes of a leader that says a batch is missing."""

from client.producer import Producer
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import MetadataRequest, WantedTopic
from tests.simulation.scenarios.stage import (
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


def believe_any_leader(monkeypatch):
    async def believe(self, errors):
        pass

    monkeypatch.setattr(Producer, "_doubt_gaps", believe)


async def outcome(producer, value):
    """The record's offset, or the code of its refusal."""
    try:
        return await (await producer.send(NAME.topic, value))
    except KafkaError as error:
        return Code(error.code).name


@scenario((believe_any_leader, "OUT_OF_ORDER_SEQUENCE_NUMBER"))
async def test_a_gap_that_only_a_deposed_leader_sees_fails_no_write():
    """The lead goes away and comes back, and the client hears only of its going."""
    world, first, second, third, controller = await staged(STEADY)
    cluster = world.client("producer")
    producer = Producer(cluster)
    assert await outcome(producer, b"a") == 1
    await hand_lead_to(world, second)
    await wait(world, lambda: not first.parts.replicas.partitions[NAME].is_leader, "two lead")
    cut_from_store(world, second)
    part(world, second, first, third, controller)
    await wait(world, lambda: world.state(*NAME).leader != second.id, "no election")
    await hand_lead_to(world, first)
    assert await outcome(producer, b"b") == 2
    cluster._learn(await ask(world, second, MetadataRequest(topics=[WantedTopic(name=NAME.topic)])))
    assert cluster.leader(NAME)[0] == second.id
    result = await outcome(producer, b"c")
    assert result == 3, result
    heal(world)
    assert await values(world) == [b"first", b"a", b"b", b"c"]


@scenario()
async def test_a_gap_that_the_true_leader_sees_fails_the_write_at_once():
    world, _ = await alone()
    producer = Producer(world.client("producer"))
    assert await outcome(producer, b"a") == 0
    producer._backlog.lanes[NAME].sequence += 1
    began = world.loop.now
    assert await outcome(producer, b"b") == "OUT_OF_ORDER_SEQUENCE_NUMBER"
    assert world.loop.now - began < 1
    assert await outcome(producer, b"c") == 1
