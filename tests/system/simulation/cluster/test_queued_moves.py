"""Moves that wait for room in their topic's znode, on whole brokers."""

from controller.decisions import topic_size
from controller.store import znodes
from protocol.messages.admin import leadership
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    batch,
    controller_of,
    produce,
    values,
    wait,
)
from tests.harness.simulation.workload import create_topic, to_controller

PARTITIONS = 12


def test_queued_moves_finish_under_the_next_controller(monkeypatch):
    monkeypatch.setattr(topic_size, "MAX_MOVES_BYTES", 70)

    async def story():
        world = await started(0, 5, {})
        controller, admin = controller_of(world), world.client("admin")
        others = [machine.id for machine in world.brokers.values() if machine is not controller]
        old, new = others[:2], others[2:]
        await create_topic(admin, NAME.topic, [old] * PARTITIONS, None)
        await converged(world)
        assert not (await produce(world, world.brokers[old[0]], batch(b"kept"))).error_code
        moves = [
            leadership.ReassignablePartition(partition_index=index, replicas=new)
            for index in reversed(range(PARTITIONS))
        ]
        topics = [leadership.ReassignableTopic(name=NAME.topic, partitions=moves)]
        request = leadership.AlterPartitionReassignmentsRequest(timeout_ms=0, topics=topics)
        await to_controller(admin, request)
        listing = leadership.ListPartitionReassignmentsRequest(timeout_ms=1000)
        [listed] = (await to_controller(admin, listing)).topics
        assert NAME.partition in [each.partition_index for each in listed.partitions]
        assert list(world.state(*NAME).replicas) == old
        controller.crash()

        def have_moved():
            placed = world.znode(znodes.topic_path(NAME.topic))["partitions"]
            return list(placed.values()) == [new] * PARTITIONS

        await wait(world, have_moved, "some partitions have not moved")
        controller.start()
        assert await values(world) == [b"kept"]

    simulate(story())
