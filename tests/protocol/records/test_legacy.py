import struct
import zlib
from random import Random

import aiokafka.record.legacy_records
import kafka.record.legacy_records
import pytest

from protocol.errors import Code, KafkaError
from protocol.records import legacy
from protocol.records.batch import HEADER_BYTES, LOG_APPEND_TIME, assemble, read_header
from protocol.records.compression import GZIP, LZ4, NONE, SNAPPY, ZSTD, compress
from protocol.records.legacy import to_batch, to_message_set
from protocol.records.record import (
    BatchRecord,
    build_batch,
    build_marker,
    read_records,
    rebuild_batch,
)
from tests.harness.protocol.samples import NOW_MS, each_reader, random_records, read_with

each_format = pytest.mark.parametrize(
    ("magic", "codec"), [(0, NONE), (0, GZIP), (0, SNAPPY), *((1, codec) for codec in range(4))]
)


def as_old(records, magic):
    return [
        each._replace(headers=(), timestamp=each.timestamp if magic else -1) for each in records
    ]


def message(value, attributes=0, magic=0):
    content = bytes([magic, attributes]) + bytes(8 * magic) + struct.pack(">ii", -1, len(value))
    content += value
    return struct.pack(">qiI", 0, len(content) + 4, zlib.crc32(content)) + content


def code_of(message_set):
    with pytest.raises(KafkaError) as refusal:
        to_batch(message_set)
    return refusal.value.code


@each_format
@pytest.mark.parametrize("module", [kafka.record.legacy_records, aiokafka.record.legacy_records])
def test_the_message_sets_of_clients_become_one_batch(module, magic, codec):
    records = as_old(random_records(Random(codec), 40), magic)
    message_set = b""
    for part in (records[:25], records[25:]):
        builder = module.LegacyRecordBatchBuilder(magic, codec, 1 << 24)
        for index, record in enumerate(part):
            builder.append(index, record.timestamp, record.key, record.value)
        message_set += builder.build()
    batch = to_batch(memoryview(message_set))
    assert read_header(batch).codec == codec
    assert list(read_records(batch)) == records


@each_format
@each_reader
def test_clients_read_a_compacted_log_from_the_offset_asked_for(reader, magic, codec):
    records = random_records(Random(codec), 60, first_offset=100)[::2]
    first, second = (build_batch(part, codec=codec) for part in (records[:10], records[10:]))
    emptied = rebuild_batch(read_header(build_batch([BatchRecord(160, 0, b"", b"")])), [])
    data = first + second + emptied + first[:70]
    assert read_with(reader, to_message_set(data, magic, 105)) == as_old(records[3:], magic)


def test_markers_are_dropped():
    assert to_message_set(build_marker(1, 0, True, 0, NOW_MS), 1, 0) == b""


@pytest.mark.parametrize("codec", [NONE, GZIP])
def test_log_append_time_reaches_format_1(codec):
    data = build_batch([BatchRecord(0, 5, None, b"value")], codec=codec)
    header = read_header(data)._replace(attributes=codec | LOG_APPEND_TIME, max_timestamp=NOW_MS)
    converted = to_message_set(assemble(header, data[HEADER_BYTES:]), 1, 0)
    (record,) = kafka.record.legacy_records.LegacyRecordBatch(converted, 1)
    assert (record.timestamp, record.timestamp_type) == (NOW_MS, 1)


def test_lz4_in_format_0_has_the_wrong_header_checksum_that_its_clients_expect():
    records = [BatchRecord(0, -1, None, b"value")]
    batch = build_batch(records, codec=LZ4)
    assert bytes.fromhex("04224d18 6040 82") in to_message_set(batch, 1, 0)
    assert bytes.fromhex("04224d18 6040 1a") in to_message_set(batch, 0, 0)
    assert list(read_records(to_batch(to_message_set(batch, 0, 0)))) == records


def test_zstd_is_refused_both_ways():
    wrapper = message(compress(ZSTD, message(b"value")), ZSTD)
    assert code_of(wrapper) == Code.UNSUPPORTED_COMPRESSION_TYPE
    with pytest.raises(KafkaError) as refusal:
        to_message_set(build_batch([BatchRecord(0, 0, None, b"value")], codec=ZSTD), 1, 0)
    assert refusal.value.code == Code.UNSUPPORTED_COMPRESSION_TYPE


def test_a_batch_of_format_2_passes_through():
    batch = build_batch([BatchRecord(0, 0, None, b"value")])
    assert to_batch(batch) == batch


def test_any_damage_after_the_offset_is_corruption():
    good = message(b"value", magic=1)
    for position in range(8, len(good)):
        damaged = good[:position] + bytes([good[position] ^ 0x44]) + good[position + 1 :]
        assert code_of(damaged) == code_of(good[:position]) == Code.CORRUPT_MESSAGE


def test_wrappers_must_hold_plain_messages_of_their_own_format():
    wrapper = message(compress(GZIP, message(b"value")), GZIP)
    for inner in (wrapper, message(b"value", magic=1), b""):
        assert code_of(message(compress(GZIP, inner), GZIP)) == Code.INVALID_RECORD


def test_all_the_wrappers_of_a_set_share_one_limit():
    wrapper = message(compress(GZIP, message(bytes(legacy.MAX_SET_BYTES // 2))), GZIP)
    assert read_header(to_batch(wrapper)).count_ == 1
    assert code_of(wrapper * 2) == Code.MESSAGE_TOO_LARGE
