"""The records inside a batch, and the transaction markers that control batches hold.

Kafka's classes are DefaultRecord and EndTransactionMarker. A record is its length, an unused byte,
its timestamp and offset as differences from the batch's, a key, a value and headers. Every number
is a zigzag varint, and a length of -1 means null.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from protocol.errors import WireError
from protocol.records import compression
from protocol.records.batch import (
    CODEC_MASK,
    CONTROL,
    DELETE_HORIZON,
    HEADER_BYTES,
    MAGIC,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    Buffer,
    Header,
    assemble,
    read_header,
)
from protocol.varint import read_signed, signed

_MARKER_KEY = struct.Struct(">hh")  # version, type
_MARKER_VALUE = struct.Struct(">hi")  # version, coordinator epoch
_ABORT, _COMMIT = 0, 1
_NULL = signed(-1)
_SIGN = 1 << 63


class BatchRecord(NamedTuple):
    """One record, with its own offset and timestamp. A value of None is a tombstone."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[bytes, bytes | None]] = ()


class Marker(NamedTuple):
    """The end of a transaction in one partition: a commit, or else an abort."""

    commit: bool
    coordinator_epoch: int


def read_records(batch: Buffer) -> Iterator[BatchRecord]:
    """The records of one batch, as a consumer sees them. Raises WireError at a damaged one."""
    header = read_header(batch)
    payload = memoryview(batch)[HEADER_BYTES : header.size_bytes]
    return _in_order(header, decode_records(header, compression.decompress(header.codec, payload)))


def _in_order(header: Header, records: Iterator[BatchRecord]) -> Iterator[BatchRecord]:
    previous, last = header.base_offset - 1, header.last_offset
    for record in records:
        if not previous < record.offset <= last:
            raise WireError(f"A record's offset, {record.offset}, does not fit its batch")
        previous = record.offset
        yield record


def decode_records(
    header: Header, body: bytes, *, with_headers: bool = True, max_headers: int = _SIGN
) -> Iterator[BatchRecord]:
    """Yield the records of a decompressed payload, without checking their offsets' order.

    One record can have so many headers that they take long to decode. A caller that must not be
    held up either does without them, or has a record with over `max_headers` raise WireError.
    """
    position = 0
    for index in range(header.count_):
        try:
            record, position = _decode(header, body, position, with_headers, max_headers)
        except IndexError:
            raise WireError(f"Record {index} of a batch is cut short") from None
        yield record
    if position != len(body):
        raise WireError(f"A batch holds more than the {header.count_} records that it declares")


def decode_record(header: Header, body: bytes, position: int) -> BatchRecord:
    """The one record that starts at a position of a decompressed payload."""
    try:
        return _decode(header, body, position, True, _SIGN)[0]
    except IndexError:
        raise WireError("A record is cut short") from None


def _decode(
    header: Header, body: bytes, position: int, with_headers: bool, max_headers: int
) -> tuple[BatchRecord, int]:
    length, position = read_signed(body, position)
    end = position + length
    timestamp_delta, position = read_signed(body, position + 1)
    offset_delta, position = read_signed(body, position)
    key, position = _read_bytes(body, position)
    value, position = _read_bytes(body, position)
    header_count, position = read_signed(body, position)
    if not with_headers and position <= end:
        header_count, position = 0, end
    elif header_count > max_headers:
        raise WireError(f"A record has over {max_headers} headers")
    headers = []
    for _ in range(header_count):
        name, position = _read_bytes(body, position)
        content, position = _read_bytes(body, position)
        if name is None:
            raise WireError("A record has a header without a name")
        headers.append((name, content))
    if position != end or header_count < 0:
        raise WireError("The fields of a record do not add up to its length")
    timestamp = (
        header.max_timestamp
        if header.has_log_append_time
        else wrap(header.base_timestamp + timestamp_delta)
    )
    return BatchRecord(
        header.base_offset + offset_delta, timestamp, key, value, tuple(headers)
    ), end


def _read_bytes(body: bytes, position: int) -> tuple[bytes | None, int]:
    length, position = read_signed(body, position)
    if length == -1:
        return None, position
    if not 0 <= length <= len(body) - position:
        raise WireError(f"A field of a record has the impossible length {length}")
    return body[position : position + length], position + length


def wrap(number: int) -> int:
    """Let a sum or difference of timestamps overflow as Java's signed 64-bit numbers do."""
    return (number + _SIGN) % (2 * _SIGN) - _SIGN


def encode_record(record: BatchRecord, base_offset: int, base_timestamp: int) -> bytes:
    """Encode one record, for a batch with this base offset and base timestamp."""
    parts = [
        b"\0",
        signed(wrap(record.timestamp - base_timestamp)),
        signed(record.offset - base_offset),
        _sized(record.key),
        _sized(record.value),
        signed(len(record.headers)),
    ]
    for name, content in record.headers:
        parts += (_sized(name), _sized(content))
    fields = b"".join(parts)
    return signed(len(fields)) + fields


def _sized(field: bytes | None) -> bytes:
    return _NULL if field is None else signed(len(field)) + field


def build_batch(
    records: Iterable[BatchRecord],
    *,
    codec: int = compression.NONE,
    producer_id: int = -1,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    transactional: bool = False,
) -> bytearray:
    """Build a batch of one or more records, at the offsets that they carry."""
    records = list(records)
    header = Header(
        base_offset=records[0].offset,
        length=0,
        leader_epoch=-1,
        magic=MAGIC,
        crc=0,
        attributes=codec | (TRANSACTIONAL if transactional else 0),
        last_offset_delta=records[-1].offset - records[0].offset,
        base_timestamp=NO_TIMESTAMP,
        max_timestamp=NO_TIMESTAMP,
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        count_=0,
    )
    return rebuild_batch(header, records)


def filler_batch() -> bytearray:
    """Build a batch that takes up one offset and has no record."""
    return empty_batch(read_header(build_batch([BatchRecord(0, NO_TIMESTAMP, None, None)])))


def rebuild_batch(
    header: Header, records: Iterable[BatchRecord], *, delete_horizon_ms: int | None = None
) -> bytearray:
    """Build a batch with other records, or none, but the same offset range and producer.

    It keeps its codec, and also its delete horizon unless it is given a new one.
    """
    records = list(records)
    if not records:
        return empty_batch(header)
    horizon = header.delete_horizon_ms if delete_horizon_ms is None else delete_horizon_ms
    header = header._replace(
        attributes=header.attributes | (0 if horizon is None else DELETE_HORIZON),
        base_timestamp=records[0].timestamp if horizon is None else horizon,
        max_timestamp=max(record.timestamp for record in records),
        count_=len(records),
    )
    body = b"".join(
        encode_record(record, header.base_offset, header.base_timestamp) for record in records
    )
    return assemble(header, compression.compress(header.codec, body))


def empty_batch(header: Header) -> bytearray:
    """Build what is left of a batch without its records: its offsets and its sequences."""
    attributes = header.attributes & ~(CODEC_MASK | DELETE_HORIZON)
    return assemble(
        header._replace(attributes=attributes, base_timestamp=NO_TIMESTAMP, count_=0), b""
    )


def build_marker(
    producer_id: int, producer_epoch: int, commit: bool, coordinator_epoch: int, now_ms: int
) -> bytearray:
    """Build the control batch that ends a producer's transaction."""
    key = _MARKER_KEY.pack(0, _COMMIT if commit else _ABORT)
    record = BatchRecord(0, now_ms, key, _MARKER_VALUE.pack(0, coordinator_epoch))
    batch = build_batch([record], producer_id=producer_id, producer_epoch=producer_epoch)
    header = read_header(batch)._replace(attributes=TRANSACTIONAL | CONTROL)
    return assemble(header, batch[HEADER_BYTES:])


def read_marker(batch: Buffer) -> Marker:
    """Read a control batch's marker. Raises WireError if it has none, as after compaction."""
    for record in read_records(batch):
        key, value = record.key or b"", record.value or b""
        if len(key) >= _MARKER_KEY.size and len(value) >= _MARKER_VALUE.size:
            kind = _MARKER_KEY.unpack_from(key)[1]
            if kind in (_ABORT, _COMMIT):
                return Marker(kind == _COMMIT, _MARKER_VALUE.unpack_from(value)[1])
    raise WireError("A control batch holds no transaction marker")
