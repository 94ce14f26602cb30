"""Orders of events that are too rare for a seed to find often, played on purpose.

The checks on internal state run throughout, so a story fails wherever a record is lost.
"""

import asyncio
import errno

import pytest

from client.consumer import list_offset
from client.producer import Producer
from controller import comparison, topic_admin, znodes
from protocol.errors import KafkaError
from protocol.messages.log_offsets import LATEST
from protocol.messages.topics import DeleteTopic
from protocol.names import TopicPartition
from storage import files
from tests.simulation.invariants import check_copies
from tests.simulation.run import converged, simulate, started
from tests.simulation.workload import create_topic, read_all, reassign
from tests.simulation.world import DATA

NAME = TopicPartition("topic", 0)
PATIENT = {"min.insync.replicas": 2, "replica.lag.time.max.ms": 100_000}


async def staged(brokers=4):
    """A topic with one record, on three brokers. Returns those, and then the controller."""
    world = await started(0, brokers, PATIENT)
    controller = world.brokers[world.znode(znodes.CONTROLLER)["brokerid"]]
    replicas = [machine for machine in world.brokers.values() if machine is not controller][:3]
    await create_topic(world.client("admin"), NAME.topic, [[machine.id for machine in replicas]])
    await write(world, b"first")
    await converged(world)
    return world, *replicas, controller


async def write(world, value):
    """Whether one attempt of a new producer is acknowledged."""
    producer = Producer(world.client(value.decode()), delivery_timeout_ms=1000)
    [outcome] = await asyncio.gather(await producer.send(NAME.topic, value), return_exceptions=True)
    return not isinstance(outcome, Exception)


async def values(world):
    await converged(world)
    return [record.value for record in await read_all(world.client("reader"), NAME)]


async def isr_is(world, *machines):
    wanted = {machine.id for machine in machines}
    await world.until(lambda: set(world.state(*NAME).isr) != wanted and world.state(*NAME), 30)


def part(world, machine, *others):
    for other in others:
        world.wires.cuts[machine.name, other.name] = world.wires.cuts[other.name, machine.name] = 1


async def with_a_stuck_proposal(world, first, second, third, controller):
    """The leader has proposed the third replica, and then lost touch with it."""
    third.crash()
    await isr_is(world, first, second)
    await asyncio.sleep(1)
    world.wires.cuts[first.name, controller.name] = True
    third.start()
    await world.until(lambda: not first.parts.replicas.leader(*NAME).isr.proposal, 30)
    part(world, third, first)


def heal(world):
    world.wires.cuts.clear()
    world.wires.retry_stalled()


def test_a_deposed_leaders_newer_epoch_does_not_beat_the_last_in_sync_replicas():
    async def story():
        world, first, second, third, _ = await staged()
        part(world, second, first, third)
        assert not await write(world, b"committed later")
        first.crash()
        await isr_is(world, second, third)
        assert not await write(world, b"never committed")
        second.crash()
        await isr_is(world, third)
        first.start()
        await isr_is(world, first, third)
        read = await read_all(world.client("early reader"), NAME)
        assert [record.value for record in read] == [b"first", b"committed later"]
        first.crash()
        third.crash()
        await isr_is(world)
        heal(world)
        second.start()
        await world.until(lambda: not second.serving, 30)
        first.start()
        third.start()
        assert await values(world) == [b"first", b"committed later"]

    simulate(story())


def test_a_replica_that_left_early_leads_if_the_last_in_sync_ones_have_lost_more():
    async def story():
        world, first, second, third, _ = await staged()
        first.stop()
        await isr_is(world, second, third)
        await converged(world)
        assert await write(world, b"second")
        await converged(world)
        first.crash()
        await isr_is(world, second, third)
        for machine in (second, third):
            machine.crash()
            machine.drive.find(f"{DATA}/{NAME}/{0:020}.log").data[-10:] = b""
        await isr_is(world)
        first.start()
        await world.until(lambda: not first.serving, 30)
        second.start()
        third.start()
        assert await values(world) == [b"first", b"second"]

    simulate(story())


def test_late_metadata_from_a_connection_that_the_controller_gave_up_is_ignored():
    async def story():
        world, first, second, third, controller = await staged()
        world.wires.cuts[controller.name, first.name] = True
        second.crash()
        await isr_is(world, first, third)
        await asyncio.sleep(1)
        second.start()
        await asyncio.sleep(5)
        world.wires.cuts.clear()  # what is stuck stays so, for now
        await converged(world)
        world.wires.retry_stalled()
        await asyncio.sleep(5)
        assert second.id in first.parts.view.brokers

    simulate(story())


def test_a_late_order_to_delete_spares_a_replica_that_was_assigned_again():
    async def story():
        world, first, second, third, controller = await staged()
        admin = world.client("mover")

        def cut_once_told(machine, step=world.on_step):
            step(machine)
            if machine is third and third.id not in third.parts.view.find(*NAME).replicas:
                world.wires.cuts[controller.name, third.name] = True
                world.on_step = step

        world.on_step = cut_once_told
        await reassign(admin, NAME, [first.id, second.id])
        await reassign(admin, NAME, [first.id, second.id, third.id])
        world.wires.cuts.clear()
        await converged(world)
        world.wires.retry_stalled()
        await asyncio.sleep(5)
        assert third.parts.logs.get(NAME).end_offset == 1

    simulate(story())


def test_a_log_that_has_lost_its_topic_id_keeps_its_records():
    async def story():
        world, *replicas, _ = await staged()
        for machine in replicas:
            machine.crash()
            del machine.drive.find(f"{DATA}/{NAME}").names[files.TOPIC_ID]
            machine.start()
        assert await values(world) == [b"first"]

    simulate(story())


def test_the_last_replica_standing_does_not_lead_after_losing_its_disk():
    async def story():
        world, first, second, third, _ = await staged()
        third.crash()
        await isr_is(world, first, second)
        assert await write(world, b"second")
        second.crash()
        await isr_is(world, first)
        first.crash()
        first.wipe()
        first.start()
        third.start()
        await world.until(lambda: not (first.serving and third.serving), 30)
        await asyncio.sleep(5)
        assert world.state(*NAME).leader == -1
        second.start()
        assert await values(world) == [b"first", b"second"]

    simulate(story())


def test_a_late_proposal_does_not_admit_a_follower_that_has_since_lost_its_disk():
    async def story():
        world, first, second, third, controller = await staged()
        await with_a_stuck_proposal(world, first, second, third, controller)
        third.crash()
        third.wipe()
        third.start()
        await world.until(lambda: not third.serving, 30)
        del world.wires.cuts[first.name, controller.name]
        world.wires.retry_stalled()
        await asyncio.sleep(15)
        assert third.id not in world.state(*NAME).isr
        heal(world)
        assert await values(world) == [b"first"]

    simulate(story())


def test_a_paused_controller_changes_nothing_when_it_resumes():
    async def story():
        world, *_, controller = await staged()
        controller.process.paused = True
        await asyncio.sleep(10)
        successor = world.znode(znodes.CONTROLLER)["brokerid"]
        controller.process.resume()
        assert await values(world) == [b"first"]
        assert {m.parts.view.controller_id for m in world.brokers.values()} == {successor}
        assert successor != controller.id

    simulate(story())


def test_a_leader_whose_disk_hangs_is_replaced_and_comes_back():
    async def story():
        world, first, second, third, _ = await staged()
        first.disk_delay_s = 200
        await isr_is(world, second, third)
        assert await write(world, b"second")
        first.disk_delay_s = 0.004
        await asyncio.sleep(200)
        assert await values(world) == [b"first", b"second"]

    simulate(story())


def test_a_broker_whose_disk_fills_during_recovery_exits_rather_than_join_without_logs():
    async def story():
        world, first, *_ = await staged()
        first.crash()
        first.drive.fail(f"{DATA}/{NAME}", errno.ENOSPC)
        first.start()
        await asyncio.sleep(10)
        assert not first.serving
        first.drive.heal()
        assert await values(world) == [b"first"]

    simulate(story())


def test_a_shortened_log_is_copied_anew_rather_than_followed():
    async def story():
        world, first, second, third, _ = await staged()
        assert await write(world, b"second")
        await converged(world)
        first.stop()
        await world.until(lambda: first.process, 30)
        first.drive.find(f"{DATA}/{NAME}/{0:020}.log").data[-10:] = b""
        await converged(world)
        await asyncio.sleep(120)
        first.stop()
        await isr_is(world, second, third)
        assert await values(world) == [b"first", b"second"]
        check_copies(world)

    simulate(story())


def test_nothing_is_committed_without_a_follower_that_may_yet_be_admitted():
    async def story():
        world, first, second, third, controller = await staged()
        await with_a_stuck_proposal(world, first, second, third, controller)
        assert not await write(world, b"second")
        heal(world)
        assert await values(world) == [b"first", b"second"]

    simulate(story())


def test_a_new_leader_reports_no_end_below_its_predecessors():
    async def story():
        world, first, second, third, _ = await staged()
        part(world, second, third)

        def crash_on_commit(machine, step=world.on_step):
            step(machine)
            if machine is first and first.parts.logs.get(NAME).high_watermark == 2:
                part(world, first, second)
                first.crash()

        world.on_step = crash_on_commit
        await write(world, b"second")
        await isr_is(world, second, third)
        await asyncio.sleep(1)
        cluster = world.client("asker")
        with pytest.raises(KafkaError, match="OFFSET_NOT_AVAILABLE"):
            await cluster.persist(lambda: list_offset(cluster, NAME, LATEST), 3000)

    simulate(story())


def test_a_topic_may_be_deleted_while_its_logs_are_being_compared(monkeypatch):
    async def delete_it(controller, waiting, reach):
        await topic_admin.delete(controller, [DeleteTopic(name=NAME.topic)], 1000)

    async def story():
        world, *replicas, _ = await staged()
        for machine in replicas:
            machine.crash()
        await isr_is(world)
        for machine in replicas:
            machine.start()
        await converged(world)
        await asyncio.sleep(1)
        assert not world.states

    monkeypatch.setattr(comparison, "_discount_diverged", delete_it)
    simulate(story())
