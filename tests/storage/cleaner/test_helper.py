"""A pass in a helper process: its death, its temporary file, and what it leaves behind."""

import asyncio
import errno
import itertools
import tracemalloc
from array import array
from pathlib import Path

import psutil
import pytest

from host.disk import Usage
from host.real.disk import RealDisk
from protocol.records.batch import read_header
from storage.cleaner import compaction, swap
from storage.cleaner.last_batches import LastBatches
from tests.harness.storage.rig import batch_of, on_a_loop
from tests.harness.storage.workbench import workbench

SMALL = {"segment.bytes": "300"}
SPILLING = {"log.cleaner.io.buffer.size": "20", "log.cleaner.dedupe.buffer.size": "600"}


def fill(bench, count=10):
    for number in range(count):
        bench.write(f"a={number} {number}=1")
    bench.log.roll()
    return bench.table()


def leftovers(bench):
    return [path.name for path in Path(bench.log.local.folder).glob("*.*.*")]


@on_a_loop
async def test_a_helper_that_dies_at_any_step_loses_nothing_and_leaves_nothing(tmp_path, caplog):
    for steps in itertools.count():
        async with workbench(tmp_path / str(steps), SMALL, SPILLING) as bench:
            table = fill(bench)
            bench.host.helpers.steps_until_death = steps
            await bench.clean()
            if bench.host.helpers.steps_until_death is not None:
                break
            assert (bench.table(), leftovers(bench)) == (table, [])
            assert (await bench.cleaner.report()).failed_partitions == 1
            await bench.clean(after_ms=1000)
            assert (bench.table(), len(bench.records())) == (table, len(table))
            assert (await bench.cleaner.report()).failed_partitions == 0
    assert steps > 10
    assert caplog.text.count("Cannot compact topic-0") == steps


@on_a_loop
async def test_a_real_helper_that_is_killed_is_replaced(tmp_path, monkeypatch):
    others = set(psutil.Process().children())
    async with workbench(tmp_path, SMALL, SPILLING, real_helpers=True) as bench:
        table, replace_segments = fill(bench), swap.replace_segments

        def kill_and_replace(*arguments):
            monkeypatch.undo()
            [helper] = set(psutil.Process().children()) - others
            helper.kill()
            return replace_segments(*arguments)

        monkeypatch.setattr(swap, "replace_segments", kill_and_replace)
        await bench.clean()
        assert len(table) < len(bench.records()) < 20
        assert (bench.table(), leftovers(bench)) == (table, [])
        await bench.clean(after_ms=1000)
        assert (bench.table(), len(bench.records())) == (table, len(table))
        assert not bench.damage()


@on_a_loop
async def test_a_pass_that_is_cancelled_for_a_stop_leaves_nothing(tmp_path):
    async with workbench(tmp_path, SMALL, SPILLING) as bench:
        table, steps = fill(bench), []

        def cancel_once_it_copies(size_bytes):
            if any(name.endswith(".cleaned") for name in leftovers(bench)):
                steps.append(size_bytes)
                cleaning.cancel()

        bench.cleaner._note_read = cancel_once_it_copies
        cleaning = asyncio.ensure_future(bench.cleaner.run_once())
        await asyncio.wait([cleaning])
        assert steps
        assert (bench.table(), leftovers(bench)) == (table, [])


@pytest.mark.parametrize(("free_bytes", "is_one_pass"), [(1 << 30, True), (100, False)])
@on_a_loop
async def test_keys_beyond_memory_take_one_pass_unless_the_disk_is_full(
    tmp_path, monkeypatch, caplog, free_bytes, is_one_pass
):
    monkeypatch.setattr(RealDisk, "usage", lambda *_: Usage(1 << 30, free_bytes))
    async with workbench(tmp_path, SMALL | {"delete.retention.ms": "0"}, SPILLING) as bench:
        for _ in range(2):  # the second time there is a clean part too
            bench.host.helpers.jobs.clear()
            table = fill(bench)
            await bench.clean()
            assert (len(bench.host.helpers.jobs) == 1) == is_one_pass
            assert (bench.table(), len(bench.records())) == (table, len(table))
        bench.write("0 1 2 3 4")
        bench.write("5 6 7 8 9")
        await bench.clean()
        assert [record.key for record in bench.records()] == [b"a"]
        assert not leftovers(bench)
    assert ("no room for the keys" in caplog.text) != is_one_pass


@on_a_loop
async def test_a_pass_first_removes_what_an_earlier_one_could_not(tmp_path):
    async with workbench(tmp_path) as bench:
        fill(bench)
        (Path(bench.log.local.folder) / f"{0:020}.txnindex.cleaned").write_bytes(b"stale")
        await bench.clean()
        assert not leftovers(bench)


@on_a_loop
async def test_retention_lets_a_pass_finish_before_its_segments_go(tmp_path):
    settings = SMALL | {"cleanup.policy": "compact,delete", "retention.bytes": "400"}
    async with workbench(tmp_path, settings, SPILLING) as bench:
        fill(bench)
        cleaning = asyncio.ensure_future(bench.logs.cleaner.run_once())
        while not bench.host.helpers.jobs:
            await asyncio.sleep(0)
        await bench.logs.apply_retention()
        await cleaning
        assert bench.log.offsets.first_dirty_offset == bench.log.offsets.log_end_offset
        assert bench.log.segments[0].base_offset == bench.log.offsets.log_start_offset > 0


@on_a_loop
async def test_a_segment_that_loses_nothing_is_not_written_again(tmp_path):
    async with workbench(tmp_path, {"segment.bytes": "150"}) as bench:
        for text in ("a=1", "b=1", "c=1", "d=1", "d=2", "e=1"):
            bench.write(text)
        before = list(bench.log.segments)
        await bench.clean()
        assert [segment in bench.log.segments for segment in before] == [True, False, True]
        assert bench.contents() == "0:a=1 1:b=1 2:c=1 4:d=2 5:e=1"


@on_a_loop
async def test_a_changed_index_of_aborts_does_not_let_aborted_records_count(tmp_path):
    async with workbench(tmp_path) as bench:
        bench.write("a=1")
        bench.write("a=2", producer=7, transactional=True)
        bench.end(7, commit=False)
        bench.log.roll()
        await bench.log.make_durable(3)
        [index] = Path(bench.log.local.folder).glob("*.txnindex")
        index.write_bytes(index.read_bytes().replace(b"\7", b"\6"))
        await bench.cleaner.run_once()
    async with workbench(tmp_path) as bench:
        await bench.clean()
        assert bench.table() == {b"a": (0, b"1")}


@on_a_loop
async def test_a_copy_for_which_the_disk_has_no_room_fails_only_its_pass(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with workbench(tmp_path) as bench:
        table = fill(bench)
        monkeypatch.setattr(compaction._SegmentWriter, "_write", refuse)
        await bench.clean()
        assert (bench.log.closed, leftovers(bench)) == (False, [])
        assert (await bench.cleaner.report()).failed_partitions == 1
        monkeypatch.undo()
        await bench.clean(after_ms=1000)
        assert (bench.table(), len(bench.records())) == (table, len(table))


@on_a_loop
async def test_a_helper_that_is_confused_by_the_next_log_of_that_name_is_no_fault(
    tmp_path, monkeypatch
):
    async with workbench(tmp_path) as bench:
        bench.write("a=1")
        bench.log.roll()
        loop, copy = asyncio.get_running_loop(), compaction._Compaction._copy

        async def replace_the_log():
            bench.logs.remove(bench.log)
            await bench.logs.save_checkpoints()
            bench.use("topic", {}).roll()

        def copy_another_log(compacting, *arguments):
            asyncio.run_coroutine_threadsafe(replace_the_log(), loop).result()
            compacting._verdict_reader.take(2)  # as for a batch with more records than it mapped
            yield from copy(compacting, *arguments)

        monkeypatch.setattr(compaction._Compaction, "_copy", copy_another_log)
        assert await bench.cleaner.run_once()
        assert (await bench.cleaner.report()).failed_partitions == 0


def test_the_table_of_producers_finds_each_last_batch_and_takes_what_it_says():
    ids = [number << 32 for number in range(5000)]
    tracemalloc.start()
    producers = array("q", [0]) * (4 * len(ids))
    for at, producer_id in enumerate(ids):
        producers[4 * at : 4 * at + 4] = array("q", (producer_id, 0, at, -1))
    table = LastBatches(producers)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.size_bytes <= peak_bytes < 42 * len(ids)
    first = read_header(batch_of(b"", producer_id=0, producer_epoch=0, base_sequence=0))
    for at, producer_id in enumerate(ids):
        assert table.includes(first._replace(producer_id=producer_id, base_offset=at))
        assert not table.includes(first._replace(producer_id=producer_id, base_offset=at + 1))
        assert not table.includes(first._replace(producer_id=producer_id + 1, base_offset=at))
