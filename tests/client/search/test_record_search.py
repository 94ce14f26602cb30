"""A search through many partitions misses no record and repeats none, however it is paged."""

import asyncio
from functools import wraps
from random import Random

import pytest

from client.search import partition_search, record_search, scan
from client.search.position import SearchScope
from client.search.record_filter import RecordFilter
from protocol.records import compression
from protocol.records.batch import assemble, read_header
from protocol.records.legacy import to_message_set
from protocol.records.record import BatchRecord, build_batch
from tests.client.search.logs import MemoryLogs, name


def on_a_loop(test):
    return wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


def plain(count, each=10, first=0, value=b"v", step_ms=1):
    records = [BatchRecord(n, n * step_ms, b"%d" % n, value) for n in range(first, first + count)]
    return [build_batch(records[at : at + each]) for at in range(0, count, each)]


def messy(random, in_order):
    """A log with gaps, and batches of every size and codec."""
    batches, offset, now_ms = [], 0, 0
    for _ in range(random.choice([0, 1, 5, 25])):
        offset += random.choice([0, 0, 0, 3, 10**6])
        records = []
        for _ in range(random.choice([1, 2, 30])):
            offset += random.choice([1, 1, 1, 4])
            now_ms = now_ms + random.randrange(9) if in_order else random.randrange(-1, 900)
            key, size = random.choice([b"a", b"b", b"ab", None]), random.choice([0, 9, 300])
            records.append(BatchRecord(offset, now_ms, key, random.randbytes(size)))
        batches.append(build_batch(records, codec=random.randrange(5)))
    return batches


def places(found):
    return [(each.name.partition, each.record.offset) for each in found]


async def everything(logs, scope, most=7, **options):
    found, notes = [], []
    async for page, search in logs.pages(scope, most, **options):
        assert len(page) <= most
        found += page
        notes += search.notes
    return found, notes, search


@pytest.mark.parametrize("seed", range(60))
@on_a_loop
async def test_pages_give_each_match_once_and_in_order(seed, monkeypatch):
    random, in_order, newest_first = Random(seed), seed % 3, seed % 2
    monkeypatch.setattr(partition_search, "WINDOW_BYTES", random.choice([500, 1 << 20]))
    monkeypatch.setattr(record_search, "MAX_KEPT_BYTES", random.choice([3000, 1 << 20]))
    monkeypatch.setattr(scan, "MAX_WORK", random.choice([30_000, 10**8]))
    logs = MemoryLogs([messy(random, in_order) for _ in range(random.choice([1, 4]))])
    key, from_ms = random.choice([None, "a"]), random.choice([None, None, 200])
    first = random.choice([0, 0, 40])
    offsets = dict.fromkeys(logs.names, first)
    scope = SearchScope(logs.names, RecordFilter(key), newest_first, from_ms, offsets)
    logs.refusals[0] = 2
    most, within_ms = random.choice([3, 50]), random.choice([0, 10**6])
    found, notes, last = await everything(logs, scope, most, within_ms=within_ms)
    for index in range(len(logs.names)):
        expected = [
            record
            for record in logs.records(index)
            if (key is None or record.key == b"a")
            and record.offset >= first
            and (from_ms is None or record.timestamp >= from_ms)
        ]
        given = [each.record for each in found if each.name.partition == index]
        assert given == (expected[::-1] if newest_first else expected)
    times = [each.record.timestamp for each in found]
    assert not in_order or times == sorted(times, reverse=newest_first)
    assert (notes, last.unavailable) == ([], {})
    assert last.position.searched_offsets == last.position.total_offsets


@on_a_loop
async def test_the_newest_records_are_found_without_reading_the_rest():
    logs = MemoryLogs([plain(2000, 100, value=bytes(500))] * 2)
    found = await logs.search(SearchScope(logs.names)).step(4, 10**9)
    assert sorted(places(found)) == [(0, 1998), (0, 1999), (1, 1998), (1, 1999)]
    assert logs.fetched_bytes < 120_000


@on_a_loop
async def test_a_thousand_partitions_keep_little_and_are_not_read_again_for_each_page(monkeypatch):
    monkeypatch.setattr(record_search, "MAX_KEPT_BYTES", 200_000)
    value = bytes(2000)
    logs = MemoryLogs([plain(2, first=n * 2, value=value) for n in range(1000)])
    logs.starts.update({n: n * 2 for n in range(1000)})
    search = logs.search(SearchScope(logs.names))
    first = await search.step(10, 10**9)
    assert sum(each.matches_bytes for each in search._partitions.values()) <= 200_000
    logs.scans = 0
    second = await logs.search(SearchScope(logs.names), search.position).step(10, 10**9)
    assert [each.record.offset for each in first + second] == list(range(1999, 1979, -1))
    assert logs.scans < 20


@pytest.mark.parametrize(("newest_first", "kept"), [(True, range(99, 59, -1)), (False, None)])
@on_a_loop
async def test_offsets_that_retention_takes_meanwhile_are_named(newest_first, kept):
    logs = MemoryLogs([plain(100)])
    scope = SearchScope(logs.names, newest_first=newest_first)
    found = await (search := logs.search(scope)).step(5, 10**9)
    logs.starts[0] = 60
    more, notes, _ = await everything(logs, scope, position=search.position)
    assert [offset for _, offset in places(found + more)] == list(
        kept or [*range(5), *range(60, 100)]
    )
    lost = f"Offsets {0 if newest_first else 5} to 59 of t-0"
    assert notes == [f"{lost} were deleted before the search got to them."]


@on_a_loop
async def test_offsets_that_a_new_leader_lacks_are_named():
    logs = MemoryLogs([plain(100)])
    await (search := logs.search(scope := SearchScope(logs.names))).step(5, 10**9)
    del logs.batches[0][5:]
    more, notes, _ = await everything(logs, scope, position=search.position)
    assert [offset for _, offset in places(more)] == list(range(49, -1, -1))
    assert notes == ["Offsets 50 to 94 of t-0 were truncated before the search got to them."]


@pytest.mark.parametrize("newest_first", [True, False])
@on_a_loop
async def test_old_message_formats_and_an_end_without_batches_are_searched(newest_first):
    """Apache Kafka has both."""
    logs = MemoryLogs([plain(20, each=1) + plain(10, first=20)])
    logs.batches[0][:20] = [(h, to_message_set(data, 1, 0)) for h, data in logs.batches[0][:20]]
    logs.empty_end = 3
    found, notes, _ = await everything(logs, SearchScope(logs.names, newest_first=newest_first))
    assert sorted(places(found)) == [(0, offset) for offset in range(30)]
    assert notes == ["The leader of t-0 gives no records for offsets 30 to 32."]


@pytest.mark.parametrize("from_the_start", [True, False])
@on_a_loop
async def test_offline_partitions_are_named_and_searched_once_they_are_back(from_the_start):
    logs = MemoryLogs([plain(20)] * 30)
    await (search := logs.search(scope := SearchScope(logs.names))).begin()
    logs.offline = set(range(1, 30))
    position = None if from_the_start else search.position
    found, _, last = await everything(logs, scope, within_ms=0, position=position)
    assert (len(found), sorted(last.unavailable)) == (20, logs.names[1:])
    assert logs.now_ms < 3 * logs.patience_ms  # and not that wait for each of them
    logs.offline = set()
    more, _, last = await everything(logs, scope, 200, position=last.position)
    assert len(set(places(found + more))) == len(found + more) == 600
    assert not last.unavailable


@pytest.mark.parametrize("newest_first", [True, False])
@on_a_loop
async def test_a_batch_that_cannot_be_unpacked_is_named_once(newest_first):
    batches = plain(30)
    header = read_header(batches[1])._replace(attributes=compression.GZIP)
    batches[1] = assemble(header, b"not gzip")
    logs = MemoryLogs([batches])
    found, _, _ = await everything(logs, SearchScope([name(0)], newest_first=newest_first), 1)
    assert len(found) == 21
    assert found[10].unreadable.startswith("Offsets 10 to 19 of t-0 cannot be read. The gzip data")
