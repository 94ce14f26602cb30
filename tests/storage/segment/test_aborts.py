"""A read lists only the aborted transactions among its batches, however many the log has."""

from random import Random

import pytest

from host.disk import ColdReadError
from protocol.errors import Code
from protocol.records.batch import batches, checksum
from storage.segment.index import ABORT_ENTRY, PAGE_ENTRIES, TransactionIndex
from tests.harness.storage.rig import Rig, append, end_transaction, on_a_loop, path, refusal


def write_transactions(log, count, random, producers=4):
    """Returns the producer id, first offset and marker's offset of each one that is aborted."""
    aborted, begun = [], {}
    for _ in range(2 * count):
        producer_id = random.randrange(producers)
        if (first := begun.pop(producer_id, None)) is None:
            begun[producer_id] = begin(log, producer_id)
        else:
            aborted.append((producer_id, first, end_transaction(log, producer_id, False)))
    for producer_id in begun:
        end_transaction(log, producer_id, True)
    return aborted


def begin(log, producer_id):
    producer = log.producers.get(producer_id)
    sequence = producer.batches[-1].last_sequence + 1 if producer else 0
    fields = {"producer_epoch": 0, "base_sequence": sequence, "transactional": True}
    return append(log, b"value", producer_id=producer_id, **fields)


async def read(log, offset, max_bytes):
    """The aborts that a read lists, and the offset after its last whole batch."""
    aborts = []
    while True:
        try:
            region = log.read(offset, log.offsets.log_end_offset, max_bytes, True, aborts=aborts)
        except ColdReadError as cold:
            await cold.warm()
        else:
            *_, (last, _) = batches(await region.load(0, len(region)))
            return aborts, last.last_offset + 1


@pytest.mark.parametrize("how", [None, "stop", "kill"])
@on_a_loop
async def test_a_read_lists_exactly_the_aborts_that_overlap_its_whole_batches(how):
    rig, random = Rig({"segment.bytes": 150_000}), Random(1)
    log = await rig.start()
    first = begin(log, 99)
    aborted = write_transactions(log, 1500, random)
    aborted.append((99, first, end_transaction(log, 99, False)))
    log.advance_high_watermark(log.offsets.log_end_offset)
    log = await rig.restart(how) if how else log
    for offset in random.sample(range(log.offsets.log_end_offset), 60):
        listed, end = await read(log, offset, random.choice([1, 1024, 50_000]))
        assert listed == [
            (p, first) for p, first, last in aborted if first < end and last >= offset
        ]


@on_a_loop
async def test_a_read_skips_the_pages_of_later_aborts_even_within_a_long_transaction(monkeypatch):
    log = await Rig().start()
    begin(log, 99)
    write_transactions(log, 12 * PAGE_ENTRIES, Random(2))
    end_transaction(log, 99, False)
    pages, read_page = [], TransactionIndex._page
    monkeypatch.setattr(TransactionIndex, "_page", lambda *a: pages.append(a[1]) or read_page(*a))
    listed, _ = await read(log, 0, 1024)
    assert (99, 0) in listed
    assert len(listed) < 12
    assert len(set(pages)) == 2


@on_a_loop
async def test_an_index_of_many_pages_can_be_truncated_and_grow_again():
    rig, random = Rig(), Random(3)
    log = await rig.start()
    write_transactions(log, 4 * PAGE_ENTRIES, random)
    index = log.segments[0].txn_index
    aborts = list(index.since(0))
    for count in (3 * PAGE_ENTRIES + 5, 2 * PAGE_ENTRIES, 7, 0):
        index.write()
        index.truncate(aborts[count].last_offset)
        assert (len(index), list(index.since(0))) == (count, aborts[:count])
        for abort in aborts[count:]:
            index.add(abort)
        index.write()
        data = rig.disk.read(path(0, ".txnindex"))
        assert (len(data), index.checksum()) == (len(aborts) * ABORT_ENTRY.size, checksum(data))
        assert len(index._newest) <= PAGE_ENTRIES * ABORT_ENTRY.size


@on_a_loop
async def test_a_page_that_changes_in_the_file_is_never_believed():
    rig = Rig()
    log = await rig.start()
    write_transactions(log, 4 * PAGE_ENTRIES, Random(4))
    log.advance_high_watermark(log.offsets.log_end_offset)
    log = await rig.restart()
    expected = await read(log, 0, 1024)
    rig.drive.flip(path(0, ".txnindex"), 9)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        await read(log, 0, 1024)
    assert await read(await rig.restart("kill"), 0, 1024) == expected
