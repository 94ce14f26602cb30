from random import Random

import pytest

from protocol.errors import Code, KafkaError
from protocol.records import compression, legacy
from protocol.records.batch import (
    CONTROL,
    DELETE_HORIZON,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    assemble,
    crc_matches,
    read_header,
)
from protocol.records.record import BatchRecord, build_batch, encode_record, read_records
from storage.config import LogConfig
from storage.log.validation import validate_batch
from tests.harness.protocol.samples import NOW_MS, random_records

RECORDS = [BatchRecord(n, NOW_MS + delta, b"key", b"value") for n, delta in enumerate((0, 90, -40))]
GOOD = bytes(build_batch(RECORDS))
each_codec = pytest.mark.parametrize("codec", range(5))


def admitted(batch, settings=None):
    result, header = validate_batch(memoryview(bytearray(batch)), LogConfig(settings or {}), NOW_MS)
    assert crc_matches(result)
    assert header == read_header(result)
    assert not result.readonly
    return result


def code_of(batch, settings=None):
    with pytest.raises(KafkaError) as refusal:
        admitted(batch, settings)
    assert refusal.value.message
    return refusal.value.code


def altered(body=GOOD[HEADER_BYTES:], codec=0, **fields):
    header = read_header(GOOD)._replace(**{"attributes": codec, **fields})
    return assemble(header, compression.compress(codec, body))


@each_codec
def test_a_good_batch_is_returned_itself_and_untouched(codec):
    data = build_batch(random_records(Random(codec), 100, first_offset=7), codec=codec)
    batch = memoryview(bytes(data))
    for name in ("producer", compression.NAMES[codec] if codec else "uncompressed"):
        assert validate_batch(batch, LogConfig({"compression.type": name}), NOW_MS)[0] is batch


@pytest.mark.parametrize(
    ("batch", "code"),
    [
        (b"", Code.INVALID_RECORD),
        (GOOD[:30], Code.INVALID_RECORD),
        (GOOD[:-1], Code.INVALID_RECORD),
        (GOOD * 2, Code.INVALID_RECORD),
        (legacy.to_message_set(GOOD, 1, 0), Code.INVALID_RECORD),
        (altered(magic=3), Code.CORRUPT_MESSAGE),
        (GOOD[:8] + b"\xff" * 4 + GOOD[12:], Code.CORRUPT_MESSAGE),
        (GOOD[:-2] + b"!\0", Code.CORRUPT_MESSAGE),
        (altered(count_=2), Code.INVALID_RECORD),
        (altered(count_=2, last_offset_delta=1), Code.INVALID_RECORD),
        (altered(count_=(1 << 31) - 1, last_offset_delta=(1 << 31) - 2), Code.INVALID_RECORD),
        (altered(b"", count_=0, last_offset_delta=-1), Code.INVALID_RECORD),
        (altered(attributes=CONTROL), Code.INVALID_RECORD),
        (altered(attributes=TRANSACTIONAL), Code.INVALID_RECORD),
        (altered(producer_id=5), Code.INVALID_RECORD),
        (altered(attributes=compression.GZIP), Code.INVALID_RECORD),
        (altered(attributes=7), Code.INVALID_RECORD),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_bad_batch_gets_the_code_for_its_fault(batch, code):
    assert code_of(batch) == code


def test_the_size_limit_includes_the_header():
    assert admitted(GOOD, {"max.message.bytes": str(len(GOOD))}) == GOOD
    assert code_of(GOOD, {"max.message.bytes": str(len(GOOD) - 1)}) == Code.MESSAGE_TOO_LARGE


@each_codec
def test_a_wrong_length_inside_a_record_is_refused(codec):
    body = GOOD[HEADER_BYTES:].replace(b"\x0avalue", b"\x0cvalue", 1)
    assert code_of(altered(body, codec)) == Code.INVALID_RECORD


@each_codec
def test_whatever_is_admitted_can_be_read(codec):
    chance = Random(codec)
    outcomes = set()
    for _ in range(500):
        body = bytearray(GOOD[HEADER_BYTES:])
        body[chance.randrange(len(body))] = chance.randrange(256)
        try:
            batch = admitted(altered(body, codec))
        except KafkaError as refusal:
            outcomes.add(refusal.code)
            continue
        records = list(read_records(batch))
        assert [record.offset for record in records] == [0, 1, 2]
        assert read_header(batch).max_timestamp == max(record.timestamp for record in records)
        outcomes.add(Code.NONE)
    assert outcomes == {Code.NONE, Code.INVALID_RECORD}


@each_codec
def test_records_that_all_claim_one_offset_are_renumbered(codec):
    body = b"".join(encode_record(record._replace(offset=0), 0, NOW_MS) for record in RECORDS)
    assert list(read_records(admitted(altered(body, codec)))) == RECORDS


def test_a_huge_batch_is_refused_rather_than_renumbered():
    body = encode_record(BatchRecord(0, 0, None, bytes(1 << 20)), 0, 0) * 3
    assert code_of(altered(body, compression.LZ4)) == Code.INVALID_RECORD


def test_a_bomb_is_too_large():
    zeros = compression.compress(compression.ZSTD, bytes(compression.MAX_DECOMPRESSED_BYTES // 8))
    assert code_of(altered(zeros * 9, attributes=compression.ZSTD)) == Code.MESSAGE_TOO_LARGE


@each_codec
def test_a_compacted_topic_needs_keys(codec):
    compacted = {"cleanup.policy": "compact,delete"}
    assert admitted(build_batch([BatchRecord(0, 0, b"", None)], codec=codec), compacted)
    keyless = build_batch([*RECORDS, BatchRecord(3, 0, None, b"value")], codec=codec)
    assert code_of(keyless, compacted) == Code.INVALID_RECORD


@pytest.mark.parametrize(("side", "limit_ms"), [("before", 40), ("after", 90), ("difference", 90)])
def test_every_record_must_be_within_the_timestamp_limits(side, limit_ms):
    name = f"message.timestamp.{side}.max.ms"
    assert admitted(GOOD, {name: str(limit_ms)}) == GOOD
    assert code_of(GOOD, {name: str(limit_ms - 1)}) == Code.INVALID_TIMESTAMP


def test_a_record_without_a_timestamp_is_within_any_limit():
    batch = build_batch([BatchRecord(0, -1, None, b"value")])
    assert admitted(batch, {"message.timestamp.difference.max.ms": "0"}) == batch


@each_codec
def test_log_append_time_is_stamped_without_touching_the_records(codec):
    settings = {"message.timestamp.type": "LogAppendTime", "message.timestamp.after.max.ms": "0"}
    batch = admitted(altered(codec=codec), settings)
    assert [record.timestamp for record in read_records(batch)] == [NOW_MS] * 3
    assert batch[HEADER_BYTES:] == altered(codec=codec)[HEADER_BYTES:]
    assert code_of(batch, settings) == Code.INVALID_TIMESTAMP


@each_codec
@pytest.mark.parametrize("claimed", [-1, NOW_MS, NOW_MS + 91])
def test_a_wrong_max_timestamp_is_corrected(codec, claimed):
    assert admitted(altered(codec=codec, max_timestamp=claimed)) == altered(codec=codec)


def test_flags_that_are_the_brokers_to_set_are_cleared():
    assert admitted(altered(attributes=LOG_APPEND_TIME | DELETE_HORIZON)) == GOOD


@each_codec
@pytest.mark.parametrize("name", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
def test_a_topics_own_codec_replaces_the_producers(codec, name):
    sent = build_batch(RECORDS, codec=codec, producer_id=3, producer_epoch=1, base_sequence=9)
    batch = admitted(sent, {"compression.type": name})
    assert compression.NAMES[read_header(batch).codec] == name.replace("uncompressed", "none")
    assert read_header(batch)[6:] == read_header(sent)[6:]
    assert list(read_records(batch)) == RECORDS


def test_a_batch_that_outgrows_the_limit_when_recompressed_is_refused():
    batch = build_batch([BatchRecord(0, 0, None, bytes(2 << 20))], codec=compression.GZIP)
    assert code_of(batch, {"compression.type": "uncompressed"}) == Code.MESSAGE_TOO_LARGE
