"""What compaction keeps, and when it runs."""

import asyncio
from random import Random

import kafka.record.memory_records
import pytest

from protocol.records.batch import stamp
from protocol.records.record import BatchRecord, build_batch
from tests.harness.protocol.samples import random_records, read_with
from tests.harness.storage.workbench import workbench

DAY_MS = 86_400_000


@pytest.fixture
def run(tmp_path):
    def run(scenario, settings=None, properties=None):
        async def main():
            async with workbench(tmp_path, settings, properties) as bench:
                await scenario(bench)

        asyncio.run(main())

    return run


def test_the_newest_value_of_each_key_stays_at_its_offset(run):
    async def scenario(bench):
        for text in ("a=1 b=1", "a=2 c=1", "b=2 a=3"):
            bench.write(text)
        await bench.clean()
        assert bench.contents() == "3:c=1 4:b=2 5:a=3"
        assert (bench.log.offsets.log_start_offset, bench.log.offsets.first_dirty_offset) == (0, 6)
        bench.write("c=2")
        await bench.clean()
        assert bench.contents() == "4:b=2 5:a=3 6:c=2"

    run(scenario)


@pytest.mark.parametrize("codec", range(5))
def test_records_keep_all_their_fields_and_batches_their_codec(run, codec):
    async def scenario(bench):
        chance = Random(codec)
        for count in (3, 700, 40):
            records = random_records(chance, count, sizes=(0, 1, 70, 300))
            keys = [None, b"", b"long" * 50, *(b"%d" % n for n in range(400))]
            bench.append(
                build_batch([one._replace(key=chance.choice(keys)) for one in records], codec=codec)
            )
        newest = {record.key: record for record in bench.records() if record.key is not None}
        await bench.clean()
        data = b"".join(batch for _, batch in bench.batches())
        assert read_with(kafka.record.memory_records.MemoryRecords, data) == sorted(newest.values())
        assert {header.codec for header, _ in bench.batches()} == {codec}
        assert not bench.damage()

    run(scenario, properties={"log.cleaner.io.buffer.size": "1000"})


def test_the_active_segment_is_left_alone_and_supersedes_nothing(run):
    async def scenario(bench):
        bench.write("a=1 a=2")
        bench.log.roll()
        bench.write("a=3 a=4")
        assert await bench.cleaner.run_once()
        assert bench.contents() == "1:a=2 2:a=3 3:a=4"

    run(scenario)


def test_a_tombstone_stays_for_delete_retention_after_its_first_cleaning(run):
    async def scenario(bench):
        bench.write("a=1 b=1")
        bench.write("a c=1")
        await bench.clean(after_ms=5000)
        await bench.clean(after_ms=999)
        assert bench.contents() == "1:b=1 2:a 3:c=1"
        await bench.clean(after_ms=1)
        assert bench.contents() == "1:b=1 3:c=1"

    run(scenario, {"delete.retention.ms": "1000"})


def test_the_last_batch_stays_empty_so_that_consumers_reach_the_end(run):
    async def scenario(bench):
        bench.write("a=1")
        bench.write("a")
        await bench.clean()
        assert bench.contents() == "1:empty"
        assert len(await bench.log.load(0, 1000)) == 61
        bench.write("b=1")
        await bench.clean()
        assert bench.contents() == "2:b=1"

    run(scenario, {"delete.retention.ms": "0"})


@pytest.mark.parametrize("segment_bytes", ["100", "10000"])
def test_the_newest_record_is_found_behind_an_emptied_batch(run, segment_bytes):
    async def scenario(bench):
        written_ms = bench.clock.ms
        bench.write("a=1")
        bench.clock.ms += 5
        bench.write("b")
        await bench.clean()
        assert bench.contents() == "0:a=1 1:empty"
        assert (await bench.log.offset_of_max_timestamp())[:2] == (written_ms, 0)

    run(scenario, {"delete.retention.ms": "0", "segment.bytes": segment_bytes})


def test_cleaning_waits_for_the_dirty_ratio(run):
    async def scenario(bench):
        bench.write("a=1 b=1 c=1 d=1")
        await bench.clean()
        bench.write("a=2")
        await bench.clean()
        assert "0:a=1" in bench.contents()
        bench.write("b=2")
        await bench.clean()
        assert bench.contents() == "2:c=1 3:d=1 4:a=2 5:b=2"

    run(scenario, {"min.cleanable.dirty.ratio": "0.5"})


def test_the_dirtiest_log_goes_first_and_only_compacted_ones_go_at_all(run):
    async def scenario(bench):
        bench.write("a=1")
        await bench.clean()
        logs = [bench.use(name, {}) for name in ("topic", "dirtiest")]
        logs.append(bench.use("plain", {"cleanup.policy": "delete"}))
        for bench.log in logs:
            bench.write("b=1 b=2")
            bench.log.roll()
        await bench.cleaner.run_once()
        assert [log.offsets.first_dirty_offset for log in logs] == [1, 2, 0]
        await bench.clean()
        assert [log.offsets.first_dirty_offset for log in logs] == [3, 2, 0]

    run(scenario)


def test_min_compaction_lag_spares_young_records(run):
    async def scenario(bench):
        bench.write("a=1 a=2")
        await bench.clean(after_ms=600)
        bench.write("a=3")
        await bench.clean(after_ms=399)
        assert bench.contents() == "0:a=1 1:a=2 2:a=3"
        await bench.clean(after_ms=1)
        assert bench.contents() == "1:a=2 2:a=3"

    run(scenario, {"min.compaction.lag.ms": "1000"})


def test_max_compaction_lag_overrides_the_ratio_and_rolls_an_idle_segment(run):
    async def scenario(bench):
        bench.write("a=1 b=1")
        await bench.clean()
        bench.write("a=2")
        bench.clock.ms += 1000
        assert not await bench.cleaner.run_once()
        bench.clock.ms += 1
        assert await bench.cleaner.run_once()
        assert bench.contents() == "1:b=1 2:a=2"

    run(scenario, {"max.compaction.lag.ms": "1000", "min.cleanable.dirty.ratio": "0.99"})


def test_small_segments_are_merged_up_to_the_segment_size(run):
    async def scenario(bench):
        for key in range(10):
            bench.write(f"{key}=1")
            bench.log.roll()
        await bench.clean()
        assert [segment.base_offset for segment in bench.log.segments] == [0, 4, 8, 10]
        assert len(bench.records()) == 10

    run(scenario, {"segment.bytes": "300"})


def test_offsets_too_far_apart_for_one_segment_or_one_table_are_still_compacted(run):
    async def scenario(bench):
        for offset in (0, 1 << 31, 1 << 33):
            batch = build_batch(
                [BatchRecord(0, 1, b"%d" % offset, b"1"), BatchRecord(1, 1, b"a", b"1")]
            )
            stamp(batch, offset, 0)
            bench.log.append_as_follower(memoryview(batch), 1)
        bench.log.advance_high_watermark(bench.log.offsets.log_end_offset)
        await bench.clean()
        assert [record.offset for record in bench.records()] == [0, 1 << 31, 1 << 33, (1 << 33) + 1]
        assert not bench.damage()

    run(scenario)


def test_a_map_smaller_than_a_batch_gets_there_too(run):
    async def scenario(bench):
        bench.write(" ".join(f"{key}=1" for key in range(20)))
        bench.write(" ".join(f"{key}=2" if key % 2 else f"{key}" for key in range(20)))
        await bench.clean()
        assert bench.contents() == " ".join(f"{20 + key}:{key}=2" for key in range(1, 20, 2))

    run(scenario, {"delete.retention.ms": "0"}, {"log.cleaner.dedupe.buffer.size": "100"})


def test_a_live_producer_keeps_its_last_header_until_it_expires(run):
    async def scenario(bench):
        bench.write("a=1", producer=7)
        bench.write("a=2 a=3", producer=7)
        bench.write("a=4")
        await bench.clean()
        assert bench.contents() == "2:empty 3:a=4"
        assert (bench.batches()[0][0].producer_id, bench.batches()[0][0].last_sequence) == (7, 2)
        bench.clock.ms += 2 * DAY_MS
        await bench.logs.expire_producers()
        bench.write("b=1")
        await bench.clean()
        assert bench.contents() == "3:a=4 4:b=1"

    run(scenario)


def test_aborted_data_supersedes_nothing_and_goes_before_its_marker(run):
    async def scenario(bench):
        bench.write("a=1")
        bench.write("a=2", producer=7, transactional=True)
        bench.end(7, commit=False)
        bench.write("b=1", producer=7, transactional=True)
        bench.end(7, commit=True)
        await bench.clean()
        assert bench.contents() == "0:a=1 2:abort 3:b=1 4:commit"
        assert bench.log.aborted_transactions(0, 5) == [(7, 1)]
        await bench.clean(after_ms=DAY_MS)
        assert bench.contents() == "0:a=1 3:b=1 4:commit"
        assert bench.log.aborted_transactions(0, 5) == []

    run(scenario)


def test_a_marker_stays_while_any_batch_of_its_transaction_does(run):
    async def scenario(bench):
        bench.write("a=1", producer=7, transactional=True)
        bench.write("b=1", producer=8, transactional=True)
        bench.log.roll()
        bench.end(7, commit=True)
        bench.end(8, commit=False)
        bench.end(7, commit=True)
        bench.end(8, commit=True)
        bench.write("c=1")
        await bench.clean()
        assert bench.contents() == "0:a=1 1:empty 2:commit 3:abort 4:commit 5:commit 6:c=1"
        bench.clock.ms += 2 * DAY_MS
        await bench.logs.expire_producers()
        await bench.clean()
        assert bench.contents() == "0:a=1 2:commit 3:abort 6:c=1"
        await bench.clean(after_ms=1)
        assert bench.contents() == "0:a=1 2:commit 6:c=1"

    run(scenario, {"delete.retention.ms": "1", "segment.bytes": "200"})


def test_a_key_that_equals_a_markers_does_not_remove_the_marker(run):
    async def scenario(bench):
        bench.write("\0\0\0\1=1", producer=7, transactional=True)
        bench.write("a=1", producer=7, transactional=True)
        bench.end(7, commit=True)
        bench.write("\0\0\0\1=2", producer=8, transactional=True)
        bench.end(8, commit=True)
        await bench.clean()
        assert bench.contents() == "1:a=1 2:commit 3:\0\0\0\1=2 4:commit"

    run(scenario)


def test_nothing_from_the_last_stable_offset_on_is_cleaned_or_counted(run):
    async def scenario(bench):
        bench.write("a=1 a=2")
        bench.log.roll()
        bench.write("b=1", producer=7, transactional=True)
        bench.write("a=3 a=4")
        await bench.clean()
        assert bench.contents() == "1:a=2 2:b=1 3:a=3 4:a=4"
        bench.end(7, commit=True)
        await bench.clean()
        assert bench.contents() == "2:b=1 4:a=4 5:commit"

    run(scenario)


@pytest.mark.parametrize("stopped_ms", [0, 5000])
def test_a_tombstone_expires_across_a_restart_without_new_records(run, stopped_ms):
    async def before(bench):
        bench.write("a=1 b=1")
        bench.write("a c=1")
        await bench.clean()

    async def after(bench):
        await bench.clean(after_ms=stopped_ms)
        assert ("2:a" in bench.contents()) == (stopped_ms < 1000)
        await bench.clean(after_ms=1000)
        assert bench.contents() == "1:b=1 3:c=1"

    run(before, {"delete.retention.ms": "1000"})
    run(after, {"delete.retention.ms": "1000"})
