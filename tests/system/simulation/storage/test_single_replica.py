"""Unless a flush setting is given, a partition with one replica flushes for acks=all."""

import asyncio

import pytest

from client.admin.admin import Admin
from client.consumer.group_consumer import GroupConsumer
from common.settings import MAX_LONG
from controller.decisions import reassignment
from tests.harness.simulation.run import converged, simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    allow_losses,
    alone,
    batch,
    fetched,
    log_of,
    lose_all_unsynced,
    once,
    produce,
    scenario,
    staged,
    values,
    wait,
)
from tests.harness.simulation.workload import reassign
from tests.harness.simulation.world import DISK_DELAY_S
from tests.system.simulation import test_safety_rules as seeded

RETRIED = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0}


async def after_a_power_loss(world, machine):
    lose_all_unsynced(machine)
    machine.disk_delay_s = DISK_DELAY_S
    machine.start()
    return await values(world)


@scenario((seeded.acknowledge_a_single_replica_from_the_page_cache, "lacks committed records"))
async def test_an_acknowledged_write_survives_a_power_loss():
    world, only = await alone()
    only.disk_delay_s = 0.3
    for value in (b"first", b"second"):
        assert not (await produce(world, only, batch(value))).error_code
    assert await after_a_power_loss(world, only) == [b"first", b"second"]


@scenario()
async def test_writers_share_an_fsync_and_no_consumer_sees_their_records_before_it():
    world, only = await alone()
    await produce(world, only, batch(b"first"))
    log, rounds = log_of(only), set()
    only.disk_delay_s = 4
    once(world, lambda: rounds.add(log.offsets.recovery_point), None)
    writes = [world.spawn(produce(world, only, batch(b"more"))) for _ in range(20)]
    await wait(world, lambda: log.offsets.log_end_offset == 21, "no append")
    assert (await fetched(world, only, 0)).high_watermark <= log.offsets.recovery_point < 21
    assert not any(result.error_code for result in await asyncio.gather(*writes))
    assert (log.offsets.high_watermark, log.offsets.recovery_point) == (21, 21)
    assert len(rounds) <= 3


@scenario()
async def test_acks_1_stays_on_the_page_cache_and_does_not_wait_for_another_writers_fsync():
    world, only = await alone()
    await produce(world, only, batch(b"first"), acks=1)
    await asyncio.sleep(10)
    log = log_of(only)
    assert (log.offsets.high_watermark, log.offsets.recovery_point) == (1, 0)
    only.disk_delay_s = 5
    waiting = world.spawn(produce(world, only, batch(b"second")))
    await wait(world, lambda: log.offsets.log_end_offset == 2, "no append")
    assert (await produce(world, only, batch(b"third"), acks=1)).base_offset == 2
    assert not waiting.done()
    only.disk_delay_s = DISK_DELAY_S
    assert await values(world) == [b"first", b"second", b"third"]


@pytest.mark.parametrize(
    ("settings", "properties"),
    [
        ({"flush.messages": str(MAX_LONG)}, {}),
        ({"flush.ms": "600000"}, {}),
        ({}, {"log.flush.interval.messages": MAX_LONG}),
        ({}, {"log.flush.interval.ms": 600_000}),
    ],
)
def test_a_flush_setting_replaces_the_default(settings, properties):
    async def story():
        world, only = await alone(settings, properties)
        assert not (await produce(world, only, batch(b"first"))).error_code
        assert (log_of(only).offsets.high_watermark, log_of(only).offsets.recovery_point) == (1, 0)

    simulate(story())


@scenario()
async def test_the_default_returns_when_the_setting_is_removed():
    world, only = await alone({"flush.messages": str(MAX_LONG)})
    await produce(world, only, batch(b"first"))
    await Admin(world.client("admin")).alter_configs(NAME.topic, {"flush.messages": None})
    await wait(world, lambda: log_of(only).offsets.recovery_point == 1, "no flush")


@scenario()
async def test_a_replicated_partition_stays_on_the_page_cache():
    _, *replicas, _ = await staged()
    assert [log_of(machine).offsets.recovery_point for machine in replicas] == [0, 0, 0]


@pytest.mark.parametrize("first_acks", [1, -1])
def test_the_retry_of_an_unflushed_batch_waits_for_the_fsync(first_acks):
    async def story():
        world, only = await alone()
        only.disk_delay_s = 3
        world.spawn(produce(world, only, batch(b"once", **RETRIED), first_acks))
        await wait(world, lambda: log_of(only).offsets.log_end_offset == 1, "no append")
        retry = await produce(world, only, batch(b"once", **RETRIED))
        assert (retry.error_code, retry.base_offset, log_of(only).offsets.recovery_point) == (
            0,
            0,
            1,
        )

    simulate(story())


@scenario()
async def test_records_that_survived_a_crash_in_the_page_cache_are_flushed_before_they_are_shown():
    world, only = await alone()
    await produce(world, only, batch(b"first"))
    await asyncio.sleep(6)  # for a recovery point
    once(world, lambda: log_of(only).offsets.log_end_offset == 2, only.crash)
    await asyncio.gather(produce(world, only, batch(b"second")), return_exceptions=True)
    await asyncio.sleep(10)  # its session ends, so that it will lead before its flush is over
    only.disk_delay_s = 2
    only.start()
    await world.until(lambda: not only.wiring or log_of(only).offsets.high_watermark < 2, 60)
    assert await after_a_power_loss(world, only) == [b"first", b"second"]


@scenario()
async def test_a_commit_survives_a_power_loss_and_so_do_the_acks_1_records_below_it():
    world, only = await alone(properties={"offsets.topic.replication.factor": 1})
    allow_losses(world)
    await produce(world, only, batch(b"read", b"too"), acks=1)
    group = GroupConsumer(world.client("member"), "group", [])
    await group.commit({NAME: 2})
    assert await after_a_power_loss(world, only) == [b"read", b"too"]
    assert await group.committed([NAME]) == {NAME: 2}


def drop_the_others_before_the_flush(patch):
    patch.setattr(reassignment, "sole_target", lambda state: None)


async def moved_to(world, target):
    """The target loses power at the moment at which it becomes the only replica."""
    target.disk_delay_s = 1
    once(
        world,
        lambda: world.state(*NAME).replicas == (target.id,),
        lambda: lose_all_unsynced(target),
    )
    world.spawn(reassign(world.client("admin"), NAME, [target.id]))
    await wait(world, lambda: not target.process, "the move does not end")
    return await after_a_power_loss(world, target)


@scenario((drop_the_others_before_the_flush, "lacks committed records"))
async def test_a_leader_flushes_before_it_becomes_the_only_replica():
    world, first, *_ = await staged(STEADY)
    assert await moved_to(world, first) == [b"first"]


@scenario((drop_the_others_before_the_flush, "lacks committed records"))
async def test_a_follower_flushes_before_it_becomes_the_only_replica():
    world, _, second, *_ = await staged(STEADY)
    assert await moved_to(world, second) == [b"first"]


@scenario()
async def test_a_single_replica_moves_to_another_broker_and_then_gains_copies():
    world, first, second, third, _ = await staged(STEADY)
    assert await moved_to(world, first) == [b"first"]
    assert await moved_to(world, second) == [b"first"]
    await reassign(world.client("admin"), NAME, [second.id, first.id, third.id])
    await converged(world)
    assert [log_of(machine).offsets.recovery_point for machine in (first, second, third)] == [
        1,
        1,
        1,
    ]
    assert not (await produce(world, second, batch(b"second"))).error_code
    assert [log_of(machine).offsets.recovery_point for machine in (first, second, third)] == [
        1,
        1,
        1,
    ]
