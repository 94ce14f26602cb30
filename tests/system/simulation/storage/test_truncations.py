"""What the cluster may do to a replica while its truncation waits for the disk."""

import asyncio

from storage.log.log import Log
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    batch,
    expire_session,
    hand_lead_to,
    heal,
    isr_is,
    leads,
    log_of,
    part,
    produce,
    scenario,
    shut_down,
    staged,
    values,
    wait,
    write,
)
from tests.harness.simulation.world import DISK_DELAY_S


async def truncating():
    """The first broker is still in the ISR, and has begun to drop a record on a slow disk."""
    world, first, second, third, _ = await staged(STEADY)
    part(world, first, second, third)
    await produce(world, first, batch(b"diverged"), acks=1)
    await hand_lead_to(world, second)
    first.disk_delay_s = 2
    heal(world)
    await wait(world, lambda: log_of(first).local.changes.is_truncating, "no truncation")
    return world, first, second, third


def lead_while_truncating(patch):
    patch.setattr(Log, "check_may_change_role", lambda log: None)


@scenario((lead_while_truncating, "leads too early"))
async def test_a_replica_that_is_elected_while_it_truncates_leads_once_it_has_finished():
    world, first, second, _ = await truncating()
    second.stop()
    await wait(world, lambda: world.state(*NAME).leader == first.id, "no election")
    assert log_of(first).local.changes.is_truncating
    while log_of(first).local.changes.is_truncating:
        assert not first.wiring.replicas.partitions[NAME].is_leader, "leads too early"
        await asyncio.sleep(0.01)
    first.disk_delay_s = DISK_DELAY_S
    await leads(world, first)
    assert await write(world, b"second")
    assert await values(world) == [b"first", b"second"]
    check_copies(world)


@scenario()
async def test_a_broker_that_stops_while_it_truncates_finishes_that_first():
    world, first, *_ = await truncating()
    log = log_of(first)
    await shut_down(world, first)
    assert log.offsets.log_end_offset == 1
    first.disk_delay_s = DISK_DELAY_S
    first.start()
    await converged(world)
    assert log_of(first).local.directory.broker_epoch is not None
    check_copies(world)


@scenario()
async def test_an_eligible_replica_that_is_elected_while_it_starts_afresh_keeps_its_end_offset():
    """Its leader has deleted every record and forgotten their epoch, so it drops its own copy.

    The election makes the checks read its log while the new, empty segment waits for an fsync.
    """
    world, first, second, third, _ = await staged(STEADY | {"log.retention.check.interval.ms": 300})
    await hand_lead_to(world, second)
    third.crash()
    await isr_is(world, first, second)
    part(world, first, second)
    expire_session(world, first.process)
    await isr_is(world, second)
    assert world.state(*NAME).eligible == (first.id,)
    log_of(second).advance_log_start_offset(1)  # as DeleteRecords does
    await wait(world, lambda: log_of(second).segments[0].base_offset == 1, "records remain")
    assert log_of(first).size_bytes
    first.disk_delay_s = 2
    heal(world)
    await wait(world, lambda: not log_of(first).size_bytes, "it keeps its records")
    expire_session(world, second.process)
    await wait(world, lambda: world.state(*NAME).leader == first.id, "no election")
    assert log_of(first).offsets.log_start_offset == 0, "the truncation has ended too early"
    first.disk_delay_s = DISK_DELAY_S
    await leads(world, first)
    await isr_is(world, first, second)
    assert (await produce(world, first, batch(b"second"))).base_offset == 1
    third.start()
    assert await values(world) == [b"second"]
