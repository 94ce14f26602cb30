"""What is made of the batches that a fetch brings."""

import pytest

from client.producer.repack import repack
from protocol.messages.fetch import FetchPartitionData
from protocol.records import compression
from protocol.records.batch import HEADER_BYTES, assemble, read_header, stamp
from protocol.records.legacy import to_message_set
from protocol.records.record import BatchRecord, build_batch, read_records, rebuild_batch

ROOMY = 1 << 20


def records(offsets):
    return [BatchRecord(offset, 1000 + offset, b"k", b"%d" % offset * 20) for offset in offsets]


def cut_of(data, position=0, limit_bytes=ROOMY):
    fetched = FetchPartitionData(partition_index=0, high_watermark=0, records=memoryview(data))
    return repack(fetched, position, limit_bytes)


def arriving(result):
    """The records that the target would get, at the offsets that the map would give them."""
    found = []
    for batch in result.batches:
        offsets = [first + step for first, count in batch.spans for step in range(count)]
        sent = list(read_records(batch.seal(1, 0, 0, True)))
        assert [record.offset for record in sent] == list(range(batch.header.last_offset_delta + 1))
        found += (r._replace(offset=offset) for r, offset in zip(sent, offsets, strict=True))
    return found


def test_a_batch_without_gaps_is_never_opened():
    header = read_header(build_batch(records(range(50)), codec=compression.GZIP))
    [batch] = cut_of(assemble(header, b"not even gzip")).batches
    assert (bytes(batch.payload), batch.spans) == (b"not even gzip", [(0, 50)])


def test_gaps_are_closed_and_what_lies_before_the_position_is_dropped():
    whole = build_batch(records(range(30)), codec=compression.LZ4)
    kept = records([2, 3, 9, 10, 11, 20])
    result = cut_of(rebuild_batch(read_header(whole), kept, delete_horizon_ms=5), position=3)
    assert (arriving(result), result.position) == (kept[1:], 30)
    assert result.batches[0].header.codec == compression.LZ4


def test_a_cleaned_batch_without_gaps_keeps_its_timestamps():
    kept = records(range(20))
    batch = rebuild_batch(read_header(build_batch(kept)), kept, delete_horizon_ms=10**12)
    assert arriving(cut_of(batch)) == kept


def test_tiny_batches_are_merged_and_a_partial_one_waits():
    data = b"".join(build_batch([record]) for record in records(range(101)))
    result = cut_of(data[:-1])
    assert (len(result.batches), arriving(result)) == (1, records(range(100)))


def test_no_piece_of_several_records_exceeds_the_limit():
    result = cut_of(build_batch(records(range(100))), limit_bytes=500)
    assert arriving(result) == records(range(100))
    assert max(HEADER_BYTES + len(batch.payload) for batch in result.batches) <= 500


def test_what_precedes_a_damaged_batch_is_kept():
    damaged = build_batch(records(range(20, 40)))
    damaged[-1] ^= 1
    result = cut_of(build_batch(records(range(20))) + damaged)
    assert (arriving(result), result.position) == (records(range(20)), 20)
    assert str(result.damage) == "The batch at offset 20 is damaged"


@pytest.mark.parametrize("magic", [0, 1])
@pytest.mark.parametrize("codec", [compression.NONE, compression.GZIP, compression.LZ4])
def test_old_formats_keep_their_offsets(magic, codec):
    old, new = records([5, 6, 9, 12]), records(range(13, 30))
    data = to_message_set(build_batch(old, codec=codec), magic, 0) + build_batch(new)
    old = [record._replace(timestamp=record.timestamp if magic else -1) for record in old]
    assert arriving(cut_of(data, position=6)) == old[1:] + new


@pytest.mark.parametrize(
    "change", [lambda body: body[:-3], lambda body: body + body, bytes.swapcase]
)
def test_damaged_records_under_a_good_checksum_stop_the_copy(change):
    batch = build_batch([BatchRecord(offset, 1, None, bytes(48)) for offset in (0, 2, 4)])
    result = cut_of(assemble(read_header(batch), change(bytes(batch[HEADER_BYTES:]))))
    assert (result.batches, result.position) == ([], 0)
    assert str(result.damage) == "The records of the batch at offset 0 are damaged"


def test_one_record_batches_of_any_size_among_others_arrive_as_they_were():
    sent = [BatchRecord(n + n // 50, 10**12 - n, None, bytes(n)) for n in range(300)]
    data = b"".join(
        build_batch([record], codec=compression.GZIP if record.offset % 37 == 0 else 0)
        for record in sent
    )
    result = cut_of(data, limit_bytes=5000)
    assert (arriving(result), result.position) == (sent, sent[-1].offset + 1)
    assert all(HEADER_BYTES + len(batch.payload) <= 5000 for batch in result.batches)


def test_a_run_of_one_record_batches_ends_at_damage_and_at_a_new_epoch():
    stored = [bytearray(build_batch([record])) for record in records(range(10))]
    for offset, batch in enumerate(stored):
        stamp(batch, offset, offset // 4)
    stored[7][-5] ^= 1
    result = cut_of(b"".join(stored))
    assert (arriving(result), result.epochs) == (records(range(7)), ((0, 0), (1, 4)))
    assert "offset 7 is damaged" in str(result.damage)
