"""The admin client on a cluster whose leaders and controller move."""

import pytest

from client.admin.admin import Admin, Committed
from client.admin.reassignments import elect_leaders, list_moves, move
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import LATEST
from protocol.names import TopicPartition
from tests.harness.client.stories import ALONE, TOPIC, grow
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    alone,
    leads,
    place,
    scenario,
    shut_down,
    staged,
)


@scenario()
async def test_a_topic_is_created_although_the_known_controller_has_gone():
    world, *_, controller = await staged()
    admin = Admin(cluster := world.client("admin"))
    await cluster.refresh()
    controller.crash()
    assert await admin.create_topic("new", 1, 1)


@scenario()
async def test_a_partition_without_a_leader_is_waited_for_unless_it_is_skipped():
    world, first, *_ = await staged()
    await place(world, "lonely", [first])
    await shut_down(world, first)
    admin, names = Admin(world.client("admin"), 2000), [NAME, TopicPartition("lonely", 0)]
    with pytest.raises(KafkaError, match="lonely-0 has no leader"):
        await admin.list_offsets(names, LATEST)
    assert await admin.list_offsets(names, LATEST, skipped=[Code.LEADER_NOT_AVAILABLE]) == {NAME: 1}


@scenario()
async def test_replicas_are_reordered_and_the_new_first_one_is_elected():
    world, first, second, third, _ = await staged(STEADY)
    admin = Admin(world.client("admin"))
    await move(admin, {NAME: [third.id, first.id, second.id]})
    assert await list_moves(admin) == {}
    assert await elect_leaders(admin, [NAME], unclean=False) == {NAME: 0}
    await leads(world, third)
    assert await elect_leaders(admin, [NAME], unclean=False) == {}
    with pytest.raises(KafkaError, match="topic-0: "):
        await move(admin, {NAME: [99]})


@scenario()
async def test_offsets_groups_and_topics_are_deleted():
    world, _ = await alone(properties=ALONE)
    await grow(world, 2)
    admin, kept = Admin(world.client("admin")), {TopicPartition(TOPIC, 1): Committed(4)}
    await admin.commit_offsets("group", {NAME: Committed(3)} | kept)
    await admin.delete_offsets("group", [NAME])
    assert await admin.fetch_offsets("group") == kept
    for _ in range(2):  # as after an answer that was lost
        await admin.delete_group("group")
        await admin.delete_topic(TOPIC)
    await converged(world)
    assert await admin.describe_group("group") is None
    assert TOPIC not in await admin.list_topics()
