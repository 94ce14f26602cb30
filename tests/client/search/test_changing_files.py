"""What a search makes of damaged batches, and of a file that changes between a fetch and a scan."""

import asyncio
import os
from contextlib import closing

import pytest

from client.search.position import SearchScope
from client.search.record_search import RecordSearch
from client.search.scan import scan
from host.real import real_host
from protocol.records.record import BatchRecord, build_batch
from tests.client.search.logs import MemoryLogs, name


def three_batches(value):
    records = [BatchRecord(n, n, None, value) for n in range(30)]
    return [build_batch(records[at : at + 10]) for at in (0, 10, 20)]


class FileLogs(MemoryLogs):
    """Its fetches give regions of a file, as a broker's own do."""

    def _fetch(self, wanted):
        result = super()._fetch(wanted)
        position = self.file.read(0, self.file.size()).index(result.records)
        result.records = self.file.region(position, len(result.records))
        return result


def truncate(logs, disk, other):
    """The search must not see batches that are in the same place, but are not committed."""
    logs.file.truncate(0)
    logs.file.write(0, other + logs.whole)


def replace(logs, disk, other):
    """Twice, since a file system tends to give the first file's id to the third."""
    path = logs.file.path
    logs.file.close()
    for _ in range(2):
        disk.write(f"{path}.cleaned", other + logs.whole)
        disk.rename(f"{path}.cleaned", path)
    logs.file = disk.open(path)


def move(logs, disk, other):
    path = logs.file.path
    logs.file.close()
    os.rename(path, f"{path}.moved")
    logs.file = disk.open(f"{path}.moved")


@pytest.mark.parametrize("newest_first", [True, False])
@pytest.mark.parametrize("change", [truncate, replace, move])
def test_a_file_that_changes_before_it_is_read_is_fetched_again(tmp_path, change, newest_first):
    async def scenario():
        disk, logs, changes = real_host().disk, FileLogs([three_batches(b"old")]), [change]
        logs.whole = b"".join(three_batches(b"old"))
        logs.file = disk.open(f"{tmp_path}/0.log", create=True)
        logs.file.write(0, logs.whole)

        async def scanner(order):
            if changes:
                changes.pop()(logs, disk, b"".join(three_batches(b"new")))
            return scan(disk, order)

        search = RecordSearch(logs, scanner, SearchScope([name(0)], newest_first=newest_first))
        found = await search.step(100, 10**6)
        with closing(logs.file):
            return sorted((each.record.offset, each.record.value) for each in found)

    assert asyncio.run(scenario()) == [(n, b"old") for n in range(30)]


@pytest.mark.parametrize("newest_first", [True, False])
def test_no_damaged_byte_changes_a_record_or_hides_one_in_silence(newest_first):
    async def search(position, bit):
        logs = MemoryLogs([three_batches(b"v")])
        written, (header, data) = logs.records(0), logs.batches[0][1]
        damaged = bytearray(data)
        damaged[position] ^= bit
        logs.batches[0][1] = header, bytes(damaged)
        search = logs.search(SearchScope([name(0)], newest_first=newest_first))
        found = [each.record for each in await search.step(100, 10**6)]
        assert found == (written[::-1] if newest_first else written)[: len(found)], position
        assert len(found) == 30 or search.unavailable, position

    async def scenario():
        for position in range(len(three_batches(b"v")[1])):
            for bit in 1, 2, 0x80:
                await search(position, bit)

    asyncio.run(scenario())
