from random import Random

import aiokafka.record.default_records
import kafka.record.default_records
import pytest

from protocol.errors import WireError
from protocol.records import batch
from protocol.records.batch import assemble, batches, crc_matches, read_header, stamp
from protocol.records.record import (
    BatchRecord,
    Marker,
    build_batch,
    build_marker,
    encode_record,
    read_marker,
    read_records,
    rebuild_batch,
)
from tests.harness.protocol.samples import NOW_MS, each_reader, random_records, read_with

each_codec = pytest.mark.parametrize("codec", range(5))
ONE = [BatchRecord(0, NOW_MS, b"key", b"value")]


@each_codec
@each_reader
def test_clients_read_our_batches(reader, codec):
    records = random_records(Random(codec), 100, first_offset=1 << 40)
    assert read_with(reader, build_batch(records, codec=codec)) == records


@each_codec
@pytest.mark.parametrize("module", [kafka.record.default_records, aiokafka.record.default_records])
def test_we_read_the_batches_of_clients(module, codec):
    records = random_records(Random(codec), 100)
    builder = module.DefaultRecordBatchBuilder(2, codec, True, 7, 3, 40, 1 << 24)
    for *fields, headers in records:
        builder.append(*fields, [(name.decode(), content) for name, content in headers])
    theirs = builder.build()
    assert crc_matches(theirs)
    assert list(read_records(theirs)) == records
    ours = build_batch(
        records, codec=codec, producer_id=7, producer_epoch=3, base_sequence=40, transactional=True
    )
    assert read_header(ours)[5:] == read_header(theirs)[5:]
    assert codec or ours[batch.MAGIC_POSITION :] == theirs[batch.MAGIC_POSITION :]


def test_stamping_moves_the_records_and_spares_the_checksum():
    data = build_batch(ONE)
    stamp(data, 500, 9)
    assert crc_matches(data)
    assert read_header(data).leader_epoch == 9
    assert next(read_records(data)).offset == 500


def test_sequences_wrap_round():
    data = build_batch(random_records(Random(1), 3), producer_id=1, base_sequence=(1 << 31) - 2)
    assert read_header(data).last_sequence == 0
    assert read_header(build_batch(ONE)).last_sequence == -1


def test_batches_stop_at_a_partial_tail():
    one = build_batch(ONE)
    for cut in range(len(one)):
        assert [view for _, view in batches(one * 2 + one[:cut])] == [one, one]


@pytest.mark.parametrize("change", [{"length": -12}, {"length": 48}, {"magic": 1}])
def test_batches_refuse_an_impossible_header(change):
    with pytest.raises(WireError):
        list(batches(batch.HEADER.pack(*read_header(build_batch(ONE))._replace(**change))))


def test_log_append_time_overrides_the_records():
    data = build_batch(ONE)
    header = read_header(data)._replace(attributes=batch.LOG_APPEND_TIME, max_timestamp=5)
    assert next(read_records(assemble(header, data[batch.HEADER_BYTES :]))).timestamp == 5


@each_reader
def test_a_rebuilt_batch_keeps_its_range_producer_and_timestamps(reader):
    records = random_records(Random(2), 10, first_offset=50)
    old = read_header(build_batch(records, codec=1, producer_id=4, base_sequence=8))
    data = rebuild_batch(old, records[3:6], delete_horizon_ms=NOW_MS + 777)
    new = read_header(data)
    assert (new.base_offset, new.last_offset, new.last_sequence, new.codec) == (50, 59, 17, 1)
    assert read_header(rebuild_batch(new, records[3:4])).delete_horizon_ms == NOW_MS + 777
    assert read_with(reader, data) == records[3:6]
    empty = rebuild_batch(new, [])
    assert (len(empty), read_header(empty).last_sequence) == (batch.HEADER_BYTES, 17)
    assert read_with(reader, empty) == []


@pytest.mark.parametrize("commit", [True, False])
def test_markers_are_what_kafka_python_takes_them_for(commit):
    data = build_marker(7, 2, commit, 11, NOW_MS)
    assert read_marker(data) == Marker(commit, 11)
    theirs = kafka.record.default_records.DefaultRecordBatch(data)
    assert (theirs.is_control_batch, theirs.is_transactional, theirs.producer_id) == (True, True, 7)
    assert [record.commit for record in theirs] == [commit]


def test_an_emptied_control_batch_holds_no_marker():
    with pytest.raises(WireError, match="no transaction marker"):
        read_marker(rebuild_batch(read_header(build_marker(7, 2, True, 11, NOW_MS)), []))


def test_records_cut_short_or_too_many_are_damage():
    data = build_batch(random_records(Random(3), 5, sizes=(0, 3, 70)))
    for size in range(batch.HEADER_BYTES, len(data)):
        with pytest.raises(WireError):
            list(read_records(data[:size]))
    with pytest.raises(WireError, match="more than"):
        list(read_records(assemble(read_header(data), data[batch.HEADER_BYTES :] + b"\0")))


@pytest.mark.parametrize("offsets", [(-2, 1), (1, 1), (1, 0), (0, 2)])
def test_offsets_outside_a_batch_or_out_of_order_are_damage(offsets):
    header = read_header(build_batch([BatchRecord(n, NOW_MS, None, b"") for n in range(2)]))
    body = b"".join(encode_record(BatchRecord(n, NOW_MS, None, b""), 0, NOW_MS) for n in offsets)
    with pytest.raises(WireError, match="does not fit its batch"):
        list(read_records(assemble(header, body)))
