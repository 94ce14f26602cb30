"""Converts between batches and message formats 0 and 1, which old clients send and expect.

Kafka's classes are LegacyRecord and RecordsUtil. klamm's logs hold only format 2.

A message set is a row of messages, each with an offset and a CRC-32 of its own. Format 1 adds a
timestamp. A compressed set is the value of one wrapper message, which has the set's last offset.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import NamedTuple

from protocol.errors import Code, KafkaError, WireError
from protocol.records import compression
from protocol.records.batch import (
    CODEC_MASK,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_POSITION,
    NO_TIMESTAMP,
    PREFIX_BYTES,
    Buffer,
    assemble,
    batches,
    read_header,
)
from protocol.records.record import BatchRecord, build_batch, decode_records, encode_record
from protocol.steps import Steps, at_once

MAX_SET_BYTES = 16 << 20  # uncompressed
MAX_MESSAGES = 50_000  # more than 1 MiB holds

_ENOUGH_BYTES = 512 << 10
_RECORDS_IN_A_STEP = 50
_PREFIX = struct.Struct(">qiI")  # offset, length, CRC
_INT32 = struct.Struct(">i")
_INT64 = struct.Struct(">q")
_SMALLEST_LENGTH = 14
_LZ4_CONTENT_SIZE = 0x08


class _LegacyRecord(NamedTuple):
    offset: int
    magic: int
    attributes: int
    timestamp: int
    key: bytes | None
    value: bytes | None


def to_batch(message_set: Buffer) -> bytearray:
    return at_once(to_batch_in_steps(message_set))


def to_batch_in_steps(message_set: Buffer) -> Steps[bytearray]:
    """Convert a producer's messages to one batch in their codec. Raises KafkaError.

    A batch of format 2 is returned as it is, since Kafka takes one in any version of Produce.
    """
    if len(message_set) > MAGIC_POSITION and message_set[MAGIC_POSITION] == MAGIC:
        return bytearray(message_set)
    room_bytes = MAX_SET_BYTES - len(message_set)
    if room_bytes < 0:
        raise compression.TooLargeError(MAX_SET_BYTES)
    body, timestamps = BytesIO(), list[int]()
    codec = compression.NONE
    for outer in _read_set(bytes(message_set)):
        messages: Iterable[_LegacyRecord] = [outer]
        if outer.attributes & CODEC_MASK:
            codec = outer.attributes & CODEC_MASK
            inner_set = yield from _unwrap(outer, room_bytes)
            room_bytes -= len(inner_set)
            messages = _read_inner(outer, inner_set)
            yield
        for message in messages:
            if len(timestamps) == MAX_MESSAGES:
                problem = f"The message set has over {MAX_MESSAGES} messages"
                raise KafkaError(Code.MESSAGE_TOO_LARGE, problem)
            record = BatchRecord(len(timestamps), message.timestamp, message.key, message.value)
            timestamps.append(message.timestamp)
            body.write(encode_record(record, 0, timestamps[0]))
            if not len(timestamps) % _RECORDS_IN_A_STEP:
                yield
    if not timestamps:
        raise KafkaError(Code.INVALID_RECORD, "The message set is empty")
    header = read_header(build_batch([BatchRecord(0, timestamps[0], None, None)]))._replace(
        attributes=codec,
        last_offset_delta=len(timestamps) - 1,
        max_timestamp=max(timestamps),
        count_=len(timestamps),
    )
    return assemble(header, (yield from compression.compress_in_steps(codec, body.getvalue())))


def stored_to_batch(message: Buffer) -> bytearray:
    """Convert one message from a Kafka broker's log to a batch, keeping its offsets and times."""
    [outer] = _read_set(bytes(message))
    codec = outer.attributes & CODEC_MASK
    inner = list(_read_inner(outer, at_once(_unwrap(outer, MAX_SET_BYTES)))) if codec else [outer]
    if not inner:
        raise WireError("A compressed message holds no messages")
    shift = outer.offset - inner[-1].offset  # format 1 numbers inner messages from the first
    stamped = outer.attributes & LOG_APPEND_TIME
    records = (
        BatchRecord(m.offset + shift, (outer if stamped else m).timestamp, m.key, m.value)
        for m in inner
    )
    return build_batch(records, codec=codec)


def _read_set(data: bytes) -> Iterator[_LegacyRecord]:
    position = 0
    while position < len(data):
        start = position + _PREFIX.size
        if start > len(data):
            raise WireError("The message set ends inside a message")
        offset, length, crc = _PREFIX.unpack_from(data, position)
        position += PREFIX_BYTES + length
        if length < _SMALLEST_LENGTH or position > len(data):
            raise WireError(f"A message has the impossible length {length}")
        content = data[start:position]
        if zlib.crc32(content) != crc:
            raise WireError("A message does not match its CRC")
        yield _read_message(offset, content)


def _read_message(offset: int, content: bytes) -> _LegacyRecord:
    magic, attributes = content[:2]
    if magic > 1:
        raise WireError(f"A message set holds a message of format {magic}")
    timestamp = _INT64.unpack_from(content, 2)[0] if magic else NO_TIMESTAMP
    key, position = _read_bytes(content, 2 + magic * _INT64.size)
    value, position = _read_bytes(content, position)
    if position != len(content):
        raise WireError("The fields of a message do not add up to its length")
    return _LegacyRecord(offset, magic, attributes, timestamp, key, value)


def _read_bytes(content: bytes, position: int) -> tuple[bytes | None, int]:
    start = position + _INT32.size
    length = int.from_bytes(content[position:start], signed=True)
    if length < 0:
        return None, start
    return content[start : start + length], start + length


def _unwrap(wrapper: _LegacyRecord, room_bytes: int) -> Steps[bytes]:
    """Decompress a wrapper's value, to at most `room_bytes`."""
    codec, payload = wrapper.attributes & CODEC_MASK, wrapper.value or b""
    _refuse_zstd(codec)
    if codec == compression.LZ4 and wrapper.magic == 0:
        payload = _with_lz4_checksum(payload, covered_from=4)
    try:
        return (yield from compression.decompress_in_steps(codec, payload, room_bytes))
    except compression.TooLargeError:
        raise compression.TooLargeError(MAX_SET_BYTES) from None


def _read_inner(wrapper: _LegacyRecord, inner_set: bytes) -> Iterator[_LegacyRecord]:
    for message in _read_set(inner_set):
        if message.attributes & CODEC_MASK or message.magic != wrapper.magic:
            raise KafkaError(
                Code.INVALID_RECORD, "A wrapper must hold plain messages of its own format"
            )
        yield message


def to_message_set(data: Buffer, magic: int, first_offset: int) -> bytes:
    return at_once(to_message_set_in_steps(data, magic, first_offset))


def to_message_set_in_steps(data: Buffer, magic: int, first_offset: int) -> Steps[bytes]:
    """Convert the records from `first_offset` on for an old consumer, keeping their codecs.

    These formats have no headers and no transaction markers, so those are left out. They have no
    zstd either, which raises KafkaError. To bound the memory, the conversion stops at the end of a
    batch once it has gone through `_ENOUGH_BYTES` of records.
    """
    converted = BytesIO()
    work_bytes = 0
    for header, batch in batches(data):
        if work_bytes >= _ENOUGH_BYTES and converted.tell():
            break
        yield
        if header.is_control or header.last_offset < first_offset:
            continue
        _refuse_zstd(header.codec)
        body = yield from compression.decompress_in_steps(header.codec, batch[HEADER_BYTES:])
        work_bytes += len(body)
        records = decode_records(header, body, with_headers=False)
        attributes = header.attributes & LOG_APPEND_TIME if magic else 0
        if header.codec:
            if wrapper := (yield from _wrap(magic, header.codec, records, first_offset)):
                converted.write(_write(magic, attributes | header.codec, wrapper))
            continue
        for count, record in enumerate(records, 1):
            if record.offset >= first_offset:
                converted.write(_write(magic, attributes, record))
            if not count % _RECORDS_IN_A_STEP:
                yield
    return converted.getvalue()


def _wrap(
    magic: int, codec: int, records: Iterable[BatchRecord], first_offset: int
) -> Steps[BatchRecord | None]:
    """Compress the records from `first_offset` on into the content of one wrapper message."""
    inner_set, base, last_offset, latest = BytesIO(), 0, -1, 0
    for count, record in enumerate(records, 1):
        if record.offset >= first_offset:
            if not inner_set.tell():  # format 1 numbers inner messages from the first
                base, latest = record.offset if magic else 0, record.timestamp
            inner_set.write(_write(magic, 0, record, base))
            last_offset, latest = record.offset, max(latest, record.timestamp)
        if not count % _RECORDS_IN_A_STEP:
            yield
    if not inner_set.tell():
        return None
    payload = bytes((yield from compression.compress_in_steps(codec, inner_set.getvalue())))
    if codec == compression.LZ4 and magic == 0:
        payload = _with_lz4_checksum(payload, covered_from=0)
    return BatchRecord(last_offset, latest, None, payload)


def _write(magic: int, attributes: int, record: BatchRecord, base_offset: int = 0) -> bytes:
    timestamp = _INT64.pack(record.timestamp) if magic else b""
    content = bytes((magic, attributes)) + timestamp + _sized(record.key) + _sized(record.value)
    length = _INT32.size + len(content)
    return _PREFIX.pack(record.offset - base_offset, length, zlib.crc32(content)) + content


def _sized(field: bytes | None) -> bytes:
    return _INT32.pack(-1) if field is None else _INT32.pack(len(field)) + field


def _refuse_zstd(codec: int) -> None:
    if codec == compression.ZSTD:
        raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs message format 2")


def _with_lz4_checksum(frame: bytes, covered_from: int) -> bytes:
    """Recompute an LZ4 frame's header checksum, over the header's bytes from `covered_from` on.

    It should leave out the frame's four magic bytes, but format 0 includes them by mistake.
    """
    import lz4.frame

    end = 14 if len(frame) > 4 and frame[4] & _LZ4_CONTENT_SIZE else 6
    # The checksum is the second byte of an xxHash, which lz4 offers only as a frame's last four.
    hashed: bytes = lz4.frame.compress(frame[covered_from:end], content_checksum=True)
    return frame[:end] + hashed[-3:-2] + frame[end + 1 :]
