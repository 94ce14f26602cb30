"""Scenarios 18 to 22: power loss, damage, and disks that fail or hang."""

import asyncio
import errno
from contextlib import suppress
from unittest.mock import patch

from controller.metadata.cluster import NO_LEADER
from protocol.records.batch import HEADER_BYTES
from storage import files
from storage.directories import meta_properties
from storage.recovery import loading
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios import rules
from tests.harness.simulation.scenarios.stage import (
    FOLDER,
    NAME,
    SEGMENT,
    STEADY,
    allow_losses,
    alone,
    batch,
    fetched,
    isr_is,
    leads,
    log_of,
    lose_all_unsynced,
    once,
    produce,
    scenario,
    shut_down,
    staged,
    values,
    wait,
    write,
)
from tests.harness.simulation.workload import create_topic
from tests.harness.simulation.world import DATA, DISK_DELAY_S
from tests.system.simulation import test_safety_rules as seeded

FLUSHED = {"flush.messages": "1"}
MARKER = meta_properties.CLEAN_MARKER


def damage(machine):
    """Rot the first batch, in a file that was touched since, so that a start checks it."""
    machine.drive.flip(SEGMENT, HEADER_BYTES + 1)
    machine.drive.find(SEGMENT).modified_ms += 1_000_000


@scenario((seeded.count_records_before_their_flush, "lacks committed records"))
async def test_with_flush_messages_1_an_acknowledged_write_survives_a_power_loss_of_all():
    """18. Every replica acknowledges from its page cache, and loses the same tail (KIP-966)."""
    world, *replicas, _ = await staged(settings=FLUSHED)
    for machine in replicas:
        machine.disk_delay_s = 0.3
    assert not (await produce(world, replicas[0], batch(b"second"))).error_code
    lose_all_unsynced(*replicas)
    for machine in replicas:
        machine.start()
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_by_default_a_power_loss_of_all_may_take_the_tail_but_leaves_equal_copies():
    """18. The default's weaker promise, which is Kafka's too (KIP-966)."""
    world, *replicas, _ = await staged()
    for machine in replicas:
        await shut_down(world, machine)
        machine.start()
        await converged(world)
    allow_losses(world)
    assert await write(world, b"cached")
    lose_all_unsynced(*replicas)
    for machine in replicas:
        machine.start()
    assert await values(world) == [b"first"]
    check_copies(world)


@scenario((rules.trust_a_damaged_log, "the damaged one leads"))
async def test_a_damaged_replica_waits_for_a_sound_one_although_it_stopped_cleanly():
    """19. As the leader it would spread its loss to the healthy replicas."""
    world, first, second, third, _ = await staged()
    assert await write(world, b"second")
    for machine in (third, second, first):
        await shut_down(world, machine)
    allow_losses(world)
    damage(first)
    first.start()
    await asyncio.sleep(5)
    assert world.state(*NAME).leader == NO_LEADER, "the damaged one leads"
    second.start()
    third.start()
    assert await values(world) == [b"first", b"second"]
    check_copies(world)


@scenario()
async def test_a_shortened_log_is_copied_anew_rather_than_followed():
    """19. A file that ends below its recovery point has lost more than a torn tail."""
    world, first, second, third, _ = await staged()
    assert await write(world, b"second")
    await converged(world)
    first.stop()
    await world.until(lambda: first.process, 30)
    first.drive.find(SEGMENT).data[-10:] = b""
    await converged(world)
    await asyncio.sleep(120)
    first.stop()
    await isr_is(world, second, third)
    assert await values(world) == [b"first", b"second"]
    check_copies(world)


@scenario((rules.never_look_for_rot, "stuck"))
async def test_a_leader_that_finds_rot_in_its_log_gives_way_and_is_mended():
    """19. Rot in records that nobody reads goes unseen until the other copies are gone."""
    watchful = {"log.scrub.interval.ms": 5000, "replica.lag.time.max.ms": 2000}
    world, first, second, *_ = await staged(watchful)
    assert await write(world, b"second")
    first.drive.flip(SEGMENT, HEADER_BYTES + 1)
    await leads(world, second)
    assert await values(world) == [b"first", b"second"]
    check_copies(world)


@scenario()
async def test_a_sole_replica_loses_a_damaged_batch_and_a_torn_tail_but_nothing_between():
    """19. Stopping at the first bad batch would drop all the sound ones after it."""
    world, only = await alone()
    for value in (b"rotten", b"sound", b"torn"):
        assert await write(world, value)
        if value == b"sound":
            await shut_down(world, only)
            only.start()
            await converged(world)
    only.crash()
    allow_losses(world)
    only.drive.find(SEGMENT).data[-5:] = b""
    damage(only)
    only.start()
    assert await values(world) == [b"sound"]


@scenario((rules.never_sync_a_directory, "vanished"))
async def test_flushed_segments_keep_their_names_through_a_power_loss():
    """20. A synced file is lost if the directory that names it was not synced (KAFKA-3968)."""
    world, only = await alone(FLUSHED | {"segment.bytes": "100"})
    written = [b"%d" % number for number in range(4)]
    for value in written:
        assert not (await produce(world, only, batch(value))).error_code
    assert len(log_of(only).segments) == len(written)
    lose_all_unsynced(only)
    assert str(NAME) in only.drive.find(DATA).names, "the log has vanished"
    only.start()
    assert await values(world) == written


@scenario((rules.rename_before_the_sync, "could come back torn"))
async def test_a_checkpoint_has_its_name_only_once_it_is_durable():
    """20. Renamed before its fsync, it comes back torn or empty (KAFKA-1539, KAFKA-16541)."""
    world, only = await alone(properties={"replica.high.watermark.checkpoint.interval.ms": 500})
    step, seen = world.on_step, set()

    def check(machine):
        step(machine)
        for name, file in (only.drive.find(DATA).names | only.drive.find(FOLDER).names).items():
            if name.endswith("-checkpoint"):
                assert file.durable == file.data, f"{name} could come back torn"
                seen.add((name, bytes(file.data)))

    world.on_step = check
    for value in (b"first", b"second"):
        assert await write(world, value)
        await asyncio.sleep(1)
    await shut_down(world, only)
    names = [name for name, _ in seen]
    assert files.EPOCHS in names
    assert names.count("replication-offset-checkpoint") > 1


@scenario((rules.retry_a_failed_fsync, "acknowledged"))
async def test_a_failed_fsync_is_not_tried_again():
    """20. A second fsync succeeds although the kernel has dropped the pages (KIP-112)."""
    world, first, second, *_ = await staged(STEADY, FLUSHED)
    log = log_of(first)

    def fail_for_a_moment():
        first.drive.fail(SEGMENT)
        world.wires.later(0.02, first.drive.heal)

    once(world, lambda: log.offsets.log_end_offset == 2, fail_for_a_moment)
    with suppress(OSError):  # its only directory has failed, so it exits
        assert (await produce(world, first, batch(b"second"))).error_code, "acknowledged"
    assert (log.closed, log.offsets.recovery_point) == (True, 1)
    await leads(world, second)
    assert await values(world) in ([b"first"], [b"first", b"second"])  # it may have been copied


@scenario()
async def test_a_broker_whose_disk_fills_during_recovery_exits_rather_than_join_without_logs():
    """20. Without its only directory it would hold an id and serve nothing (KIP-112)."""
    world, first, *_ = await staged()
    first.crash()
    first.drive.fail(FOLDER, errno.ENOSPC)
    first.start()
    await asyncio.sleep(10)
    assert not first.serving
    first.drive.heal()
    assert await values(world) == [b"first"]


@scenario((rules.never_sync_a_directory, "marked as clean"))
async def test_the_clean_marker_does_not_return_after_a_power_loss_during_the_next_start():
    """21. The start after that would skip recovery, and be trusted (KAFKA-10471)."""
    world, only = await alone()
    assert await write(world, b"first")
    await shut_down(world, only)
    only.drive.find(DATA).durable.update(only.drive.find(DATA).names)
    assert MARKER in only.drive.find(DATA).durable
    once(world, lambda: MARKER not in only.drive.find(DATA).names, lambda: lose_all_unsynced(only))
    only.start()
    await wait(world, lambda: not only.process, "no power loss")
    assert MARKER not in only.drive.find(DATA).names, "marked as clean"
    only.start()
    assert await values(world) == [b"first"]


@scenario((rules.mark_an_unfinished_load_as_clean, "marked as clean"))
async def test_a_start_that_is_stopped_while_it_recovers_leaves_no_clean_marker():
    """21. The logs that it never got to would pass for recovered (KAFKA-15375)."""
    world, only = await alone()
    await create_topic(world.client("admin"), "many", [[only.id]] * 20)
    assert await write(world, b"first")
    only.crash()
    reads = only.drive.reads
    once(world, lambda: not only.wiring and only.drive.reads > reads + 10, only.stop)
    with patch.object(loading, "_TRIP_STEPS", 1):  # so that the load pauses after each log
        only.start()
        process = only.process
        await wait(world, lambda: only.process is not process, "no stop")
    assert MARKER not in only.drive.find(DATA).names, "marked as clean"
    assert await values(world) == [b"first"]


@scenario((rules.wait_for_a_disk_for_ever, "stuck"))
async def test_a_leader_whose_disk_hangs_is_replaced_and_comes_back():
    """22. Its session lives on, so nothing else would move its partitions (KAFKA-15046)."""
    world, first, second, third, _ = await staged(settings=FLUSHED)
    first.disk_delay_s = 200
    # A probe starts within one session timeout of 6 s, and is given five more.
    await isr_is(world, second, third, within_s=40)
    await leads(world, second)  # the store has the election before any broker hears of it
    assert not (await produce(world, second, batch(b"second"))).error_code
    first.disk_delay_s = DISK_DELAY_S
    await asyncio.sleep(200)
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_slow_fsync_holds_up_only_those_who_wait_for_it():
    """22. On the request path, it would stall every client of the broker (KAFKA-15046)."""
    world, only = await alone(FLUSHED)
    assert await write(world, b"first")
    only.disk_delay_s = 10
    waiting = world.spawn(produce(world, only, batch(b"second")))
    await wait(world, lambda: log_of(only).offsets.log_end_offset == 2, "no append")
    assert (await fetched(world, only, 0)).high_watermark == 1
    assert not waiting.done()
    assert (await waiting).base_offset == 1
