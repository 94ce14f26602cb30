"""With flush.messages=1, records can be unflushed for other reasons than an append just made."""

import asyncio

from client.admin.admin import Admin
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    alone,
    batch,
    hand_lead_to,
    heal,
    log_of,
    part,
    produce,
    scenario,
    shut_down,
    staged,
    values,
    wait,
)
from tests.harness.simulation.world import DISK_DELAY_S

FLUSHED = {"flush.messages": "1"}


@scenario()
async def test_a_leader_commits_the_tail_that_it_has_recovered():
    world, only = await alone(FLUSHED)
    await shut_down(world, only)  # which saves a recovery point
    only.start()
    await converged(world)
    assert not (await produce(world, only, batch(b"first"))).error_code
    only.crash()
    await asyncio.sleep(10)  # its session ends, so that it will lead before its flush is over
    only.disk_delay_s = 2
    only.start()
    assert await values(world) == [b"first"]


@scenario()
async def test_a_follower_that_is_elected_during_its_flush_commits_the_records():
    world, first, second, *_ = await staged(STEADY, FLUSHED)
    second.disk_delay_s = 5
    await produce(world, first, batch(b"second"), acks=1)
    await hand_lead_to(world, second)
    assert log_of(second).flusher.must_flush
    second.disk_delay_s = DISK_DELAY_S
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_leader_commits_what_was_unflushed_when_the_setting_came():
    world, first, second, *_ = await staged(STEADY)
    part(world, first, second)
    await produce(world, first, batch(b"second"), acks=1)
    first.disk_delay_s = 3
    await Admin(world.client("admin")).alter_configs(NAME.topic, FLUSHED)
    await wait(world, lambda: log_of(first).flusher.must_flush, "the setting has not come")
    heal(world)
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_follower_does_not_vouch_for_unflushed_records_to_a_new_leader():
    world, first, second, third, _ = await staged(STEADY, FLUSHED)
    third.disk_delay_s = 8
    await produce(world, first, batch(b"second"), acks=1)
    await wait(world, lambda: log_of(third).offsets.log_end_offset == 2, "it has not copied")
    await hand_lead_to(world, second)
    await asyncio.sleep(0.3)
    assert (log_of(third).offsets.recovery_point, log_of(second).offsets.high_watermark) == (1, 1)
    third.disk_delay_s = DISK_DELAY_S
    assert await values(world) == [b"first", b"second"]
