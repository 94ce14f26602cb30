"""Scenarios 23 to 25: what compaction and retention must leave, and followers must take."""

import asyncio
from functools import partial
from itertools import pairwise

from protocol.messages.admin import log_admin
from protocol.records.batch import batches
from protocol.records.record import read_records
from storage import files
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios import rules
from tests.harness.simulation.scenarios.stage import (
    FOLDER,
    NAME,
    STEADY,
    WAIT_MS,
    alone,
    ask,
    batch,
    hand_lead_to,
    log_of,
    once,
    part,
    produce,
    replace_disk,
    scenario,
    staged,
    values,
    wait,
)
from tests.harness.simulation.scenarios.transactor import transactor
from tests.harness.simulation.workload import read_all

COMPACTED = {"cleanup.policy": "compact", "segment.bytes": "250", "min.cleanable.dirty.ratio": "0"}
COMMIT_KEY = b"\0\0\0\1"  # of a commit marker


async def overwrite(world, leader, key, times=6):
    """Enough to roll the log, so that the cleaner takes up what came before."""
    for number in range(times):
        assert not (await produce(world, leader, batch(b"%d" % number, key=key))).error_code
    await asyncio.sleep(7)


async def table(world):
    records = await read_all(world.client("reader"), NAME)
    assert all(one.offset < other.offset for one, other in pairwise(records))
    return {record.key: record.offset for record in records}


def stored(machine):
    segments = log_of(machine).segments
    return [found for s in segments for found in batches(s.file.read(0, s.size_bytes))]


def stored_values(machine):
    return [r.value for h, data in stored(machine) if not h.is_control for r in read_records(data)]


async def interrupted_swap(changes, power_loss):
    """Ends the broker's life so many changes of the disk into a pass. Returns the files' stages."""
    quick = {"zookeeper.session.timeout.ms": 600, "log.cleaner.backoff.ms": 1000}
    world, only = await alone(COMPACTED | {"flush.messages": "1"}, quick)
    for key in (b"lasting", b"again", b"again", b"again"):
        await produce(world, only, batch(b"value", key=key))
    before, names = await table(world), only.drive.find(FOLDER).names
    only.on_crash_in_write = only.lose_power if power_loss else only.crash
    once(
        world,
        lambda: any(name.endswith(files.CLEANED) for name in names),
        partial(only.drive.crash_after, changes),
    )
    await wait(world, lambda: not only.process, "no crash")
    found = files.offset_files(list(only.drive.find(FOLDER).names))
    only.start()
    await converged(world)
    assert await table(world) == before, "the table has changed"
    only.crash()
    return " ".join(sorted({name.stage for name in found})).strip()


@scenario((rules.discard_every_unfinished_swap, "the table has changed"))
async def test_a_crash_or_power_loss_at_any_step_of_a_swap_leaves_the_same_table():
    """23. Old and cleaned segments overlap, or neither is whole."""
    stages = []
    while stage := await interrupted_swap(len(stages), power_loss=False):
        await interrupted_swap(len(stages), power_loss=True)
        stages.append(stage)
    in_order = [".cleaned", ".cleaned .swap", ".swap", ".deleted .swap", ".deleted"]
    assert list(dict.fromkeys(stages)) == in_order


@scenario((rules.clean_markers_away, "the marker is gone"))
async def test_a_marker_outlives_a_record_with_its_key_and_goes_only_after_its_data():
    """24. A replica that copies data without its marker never ends it (KAFKA-14055)."""
    settings = COMPACTED | {"delete.retention.ms": "20000"}
    world, first, _, third, controller = await staged(STEADY, settings)
    producer = await transactor(world, [controller])
    for value in (b"early", b"late"):  # the last marker stays for the producer's sake
        await producer.write(value)
        await producer.finish(commit=True)

    def markers():
        return [header.base_offset for header, _ in stored(first) if header.is_control]

    await overwrite(world, first, COMMIT_KEY)
    await asyncio.sleep(25)
    assert b"0" not in stored_values(first)
    assert markers() == [2, 4], "the marker is gone"
    replace_disk(third)
    await converged(world)
    assert log_of(third).offsets.last_stable_offset == log_of(third).offsets.log_end_offset
    await overwrite(world, first, b"early")
    assert (b"early" in stored_values(first), markers()) == (False, [2, 4])
    await asyncio.sleep(25)
    assert markers() == [4]


@scenario((rules.clean_a_producers_last_batch_away, "written twice"))
async def test_a_replica_that_copies_a_cleaned_log_still_knows_its_producers():
    """24. With a producer's last batch go its epoch and its sequence (KIP-98)."""
    world, first, _, third, _ = await staged(STEADY, COMPACTED)
    sent = batch(b"once", key=b"key", producer_id=77, producer_epoch=0, base_sequence=0)
    offset = (await produce(world, first, sent)).base_offset
    await overwrite(world, first, b"key")
    assert b"once" not in stored_values(first)
    replace_disk(third)
    await converged(world)
    await hand_lead_to(world, third)
    assert (await produce(world, third, sent)).base_offset == offset, "written twice"


@scenario((rules.clean_above_the_last_stable_offset, "superseded"))
async def test_a_transaction_that_may_yet_abort_supersedes_nothing():
    """24. Cleaning above the last stable offset trades a value for an aborted one (KIP-98)."""
    world, first, *_, controller = await staged(settings=COMPACTED)
    producer = await transactor(world, [controller])
    await producer.write(b"aborted", key=b"first")
    await overwrite(world, first, b"other")
    await producer.finish(commit=False)
    await overwrite(world, first, b"other")
    assert b"aborted" not in stored_values(first)
    assert b"first" in await values(world, read_committed=True), "superseded"


@scenario((rules.delete_above_the_high_watermark, "deleted unread"))
async def test_retention_stops_at_the_high_watermark():
    """24. Records that no follower has yet would be deleted before anyone could read them."""
    world, first, second, third, _ = await staged(
        settings={"retention.ms": "5000", "segment.bytes": "100"}
    )
    part(world, first, second, third)
    await produce(world, first, batch(b"uncommitted"), acks=1)
    await asyncio.sleep(15)
    assert (log_of(first).offsets.log_start_offset, stored_values(first)) == (
        1,
        [b"uncommitted"],
    ), "deleted unread"


@scenario((rules.check_a_leaders_sequences, "stuck"))
async def test_a_follower_copies_a_cleaned_log_with_holes_in_its_sequences():
    """25. Checked like a client's, the leader's batches would be out of order (KAFKA-6003)."""
    world, first, _, third, _ = await staged(STEADY, COMPACTED)
    for sequence, key in enumerate([b"kept", b"gone", b"also kept"]):
        sent = batch(key, producer_id=77, producer_epoch=0, base_sequence=sequence)
        assert not (await produce(world, first, sent)).error_code
    await overwrite(world, first, b"gone")
    replace_disk(third)
    await converged(world)
    assert [h.base_sequence for h, _ in stored(third) if h.producer_id == 77] == [0, 2]


@scenario((rules.refuse_a_straddling_batch, "stuck"))
async def test_a_follower_copies_a_log_that_starts_within_a_batch():
    """25. The first batch that it is sent begins below the offset it asked for (KAFKA-6975)."""
    world, first, _, third, _ = await staged(STEADY)
    await produce(world, first, batch(b"deleted", b"kept"))
    trimmed = log_admin.DeleteRecordsPartition(partition_index=0, offset=2)
    topic = log_admin.DeleteRecordsTopic(name=NAME.topic, partitions=[trimmed])
    await ask(world, first, log_admin.DeleteRecordsRequest(topics=[topic], timeout_ms=WAIT_MS))
    replace_disk(third)
    await converged(world)
    await hand_lead_to(world, third)
    assert await values(world) == [b"kept"]
