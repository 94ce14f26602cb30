"""A log whose records were all deleted may have no leader epoch, yet it has lost nothing."""

import asyncio

import pytest

from controller.metadata.cluster import NO_LEADER
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    batch,
    heal,
    isr_is,
    leads,
    log_of,
    part,
    produce,
    scenario,
    serves,
    shut_down,
    staged,
    values,
    wait,
)

PROPERTIES = STEADY | {"min.insync.replicas": 1, "log.retention.check.interval.ms": 300}


async def with_an_emptied_last_replica(uncommitted):
    """The second has committed up to offset 3 alone, and is down. So are the two others."""
    world, first, second, third, _ = await staged(PROPERTIES, {"retention.ms": "30000"})
    third.crash()
    await isr_is(world, first, second)
    part(world, first, second)
    for _ in range(uncommitted):
        await produce(world, first, batch(b"uncommitted"), acks=1)
    first.crash()
    await leads(world, second)
    heal(world)
    assert not (await produce(world, second, batch(b"second", b"third"))).error_code
    await asyncio.sleep(30)
    await wait(world, lambda: log_of(second).segments[0].base_offset == 3, "records remain")
    # The saved epoch now starts at the log's end, where recovery from a crash trusts none.
    await shut_down(world, second)
    second.start()
    await leads(world, second)
    second.crash()
    await wait(world, lambda: world.state(*NAME).leader == NO_LEADER, "it still leads")
    return world, first, second, third


async def check_it_leads_on(world, first, second, third):
    first.start()
    third.start()
    await serves(world, first, third)
    await asyncio.sleep(1)
    second.start()
    await leads(world, second)
    assert (await produce(world, second, batch(b"fourth"))).base_offset == 3
    assert await values(world) == [b"fourth"]


@scenario()
async def test_an_emptied_log_does_not_give_way_to_a_shorter_one():
    await check_it_leads_on(*await with_an_emptied_last_replica(uncommitted=0))


@scenario()
async def test_an_emptied_log_does_not_give_way_to_a_deposed_leaders_longer_one():
    await check_it_leads_on(*await with_an_emptied_last_replica(uncommitted=5))


@scenario()
async def test_an_emptied_log_leads_without_waiting_for_replicas_that_were_out_of_sync():
    world, _, second, _ = await with_an_emptied_last_replica(uncommitted=0)
    second.start()
    await leads(world, second)
    assert (await produce(world, second, batch(b"fourth"))).base_offset == 3


@pytest.mark.parametrize("uncommitted", [2, 5])
def test_a_follower_keeps_no_records_that_its_leader_can_no_longer_compare(uncommitted):
    """Its log reaches the leader's start offset, but with records that were never committed."""

    async def story():
        world, first, second, _ = await with_an_emptied_last_replica(uncommitted)
        second.start()
        await leads(world, second)
        first.start()
        await isr_is(world, first, second)
        assert (log_of(first).offsets.log_end_offset, log_of(first).size_bytes) == (3, 0)

    simulate(story())
