"""A search by time reads little whatever the order of the timestamps, and pauses if it must."""

import asyncio
from random import Random

import pytest

from host.time_slice import MAX_STEPS
from protocol.records.record import BatchRecord, build_batch
from storage.segment import segment
from tests.harness.storage.rig import START_MS, Rig, append, append_batch, on_a_loop

COUNT = 3000


@pytest.fixture
def headers(monkeypatch):
    """A list that gets an item for each header that a walk reads."""
    read, read_header = [], segment.read_header
    monkeypatch.setattr(segment, "read_header", lambda *a: read.append(1) or read_header(*a))
    return read


async def backfilled(settings=None):
    """A log whose first and last records are new, with old ones between them."""
    log = await Rig(settings).start()
    for timestamp in (START_MS, *range(COUNT), START_MS + 5):
        append(log, b"value", timestamp=timestamp)
    log.advance_high_watermark(COUNT + 2)
    return log


async def most_between_pauses(search, work):
    """A search's result, and the most by which `work` grew while the loop was held."""
    task, most = asyncio.ensure_future(search), 0
    while not task.done():
        before = len(work)
        await asyncio.sleep(0)
        most = max(most, len(work) - before)
    return task.result(), most


@pytest.mark.parametrize(("interval_bytes", "most"), [(4096, 300), (1 << 30, 5000)])
@on_a_loop
async def test_a_search_does_not_walk_through_backfilled_records(headers, interval_bytes, most):
    log = await backfilled({"index.interval.bytes": interval_bytes})
    assert log.segments[0].offset_index.count
    for search in (log.offset_for_time(START_MS + 1), log.offset_of_max_timestamp()):
        headers.clear()
        assert (await search)[:2] == (START_MS + 5, COUNT + 1)
        assert len(headers) < most


@on_a_loop
async def test_a_search_that_the_index_cannot_help_pauses_and_reads_each_header_once(headers):
    log = await Rig().start()
    for timestamp in (START_MS, *range(COUNT)):
        append(log, b"value", timestamp=timestamp)
    log.advance_high_watermark(COUNT + 1)
    log.advance_log_start_offset(1)
    found, most = await most_between_pauses(log.offset_of_max_timestamp(), headers)
    assert found[:2] == (COUNT - 1, COUNT)
    assert most < 3 * MAX_STEPS
    assert len(headers) < 4 * COUNT


@pytest.mark.parametrize("seed", range(3))
@on_a_loop
async def test_a_search_agrees_with_a_list_of_all_records(seed):
    random = Random(seed)
    rig = Rig({"index.interval.bytes": 100, "segment.bytes": 60_000, "segment.ms": 1 << 50})
    log, times = await rig.start(), []
    for number in range(900):
        count = 600 if number == 450 else random.randint(1, 3)
        stamps = [random.randrange(10 * number + 1) for _ in range(count)]
        records = [BatchRecord(at, stamp, None, b"v") for at, stamp in enumerate(stamps)]
        append_batch(log, build_batch(records))
        times += stamps
    log.advance_high_watermark(len(times))
    log = await rig.restart()
    for start in (0, random.randrange(len(times)), times.index(max(times)) + 1):
        log.advance_log_start_offset(start)
        kept = list(enumerate(times))[log.offsets.log_start_offset :]
        for wanted in random.sample(range(9100), 40):
            found = await log.offset_for_time(wanted)
            assert (found and found.offset) == next((o for o, t in kept if t >= wanted), None)
        found = await log.offset_of_max_timestamp()
        assert (found and found.offset) == max(kept, key=lambda r: r[1], default=[None])[0]
