"""Small batches that unpack to a great deal: taken up to a limit, and refused beyond it."""

import tracemalloc

import pytest

from protocol.errors import Code
from protocol.records import compression, legacy
from protocol.records.batch import HEADER_BYTES, assemble, read_header
from protocol.records.record import BatchRecord, build_batch
from protocol.records.record_walk import MAX_HEADERS
from protocol.varint import signed
from storage.config import LogConfig
from storage.log.validation import MAX_RECORDS, MAX_UNPACKED_BYTES, validate_batch
from tests.harness.storage.rig import START_MS, refusal

ROOMY = {"max.message.bytes": str(2 << 20)}
each_codec = pytest.mark.parametrize("codec", range(compression.GZIP, compression.ZSTD + 1))


def send(batch, settings=None):
    return validate_batch(memoryview(batch), LogConfig(settings or {}), START_MS)[1]


def packed(body, count, codec=compression.ZSTD):
    header = read_header(build_batch([BatchRecord(0, START_MS, None, None)], codec=codec))
    header = header._replace(count_=count, last_offset_delta=count - 1)
    return assemble(header, compression.compress(codec, body))


def record(offset, headers=0):
    fields = b"\0\0" + signed(offset) + b"\1\1" + signed(headers) + bytes(2 * headers)
    return signed(len(fields)) + fields


@each_codec
def test_a_batch_that_expands_a_thousandfold_is_taken(codec):
    batch = build_batch([BatchRecord(0, START_MS, None, bytes(10 << 20))], codec=codec)
    assert send(batch).size_bytes == len(batch)


@each_codec
def test_a_bomb_is_refused_before_it_is_unpacked(codec):
    bomb = packed(bytes(compression.MAX_DECOMPRESSED_BYTES), 1, codec)
    tracemalloc.start()
    try:
        with pytest.raises(compression.TooLargeError):
            compression.decompress(codec, memoryview(bomb)[HEADER_BYTES:], 1 << 20)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 80 << 20
    with refusal(Code.MESSAGE_TOO_LARGE):
        send(bomb)


@pytest.mark.parametrize(
    "make",
    [
        lambda: build_batch([BatchRecord(0, 0, None, bytes(MAX_UNPACKED_BYTES))], codec=4),
        lambda: packed(b"".join(map(record, range(MAX_RECORDS + 1))), MAX_RECORDS + 1),
        lambda: packed(record(0, MAX_HEADERS + 1), 1),
    ],
    ids=["bytes", "records", "headers"],
)
def test_max_message_bytes_limits_what_a_batch_unpacks_to(make):
    batch = make()
    with refusal(Code.MESSAGE_TOO_LARGE):
        send(batch)
    assert send(batch, ROOMY).size_bytes == len(batch)


@pytest.mark.parametrize(("count", "headers"), [(100_000, 0), (2, 200_000)])
def test_a_bomb_is_not_renumbered(count, headers):
    with refusal(Code.INVALID_RECORD):
        send(packed(record(0, headers) * count, count))


def test_an_old_message_set_may_hold_only_so_many_messages():
    message = legacy.to_message_set(build_batch([BatchRecord(0, 0, None, None)]), 0, 0)
    assert read_header(legacy.to_batch(message * legacy.MAX_MESSAGES)).count_ == legacy.MAX_MESSAGES
    with refusal(Code.MESSAGE_TOO_LARGE):
        legacy.to_batch(message * (legacy.MAX_MESSAGES + 1))
