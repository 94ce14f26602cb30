"""A record batch (message format 2) from the outside: its header and its checksum.

Kafka's class is DefaultRecordBatch. The batch is the unit that a producer sends, a log stores and a
consumer fetches. Once its records are checked, the broker works from the header alone. The base
offset and the leader epoch lie outside the checksum, so a leader can write them in without
computing that anew.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from protocol.errors import WireError

Buffer: TypeAlias = bytes | bytearray | memoryview

HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_BYTES = 61
PREFIX_BYTES = 12  # the base offset and the length, which the length does not count
MAGIC_POSITION = 16  # the same in every message format
CHECKED_POSITION = 21  # the checksum covers everything from here on
FLAGS_POSITION = 22  # the low byte of a batch's attributes
MAGIC = 2
NO_TIMESTAMP = -1

# The bits of a batch's attributes.
CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20  # the batch holds a transaction's marker, and no data
DELETE_HORIZON = 0x40  # see `Header.delete_horizon_ms`

_MAX_SEQUENCE = (1 << 31) - 1
_CRC_POSITION = 17
_CRC = struct.Struct(">I")
_INT32 = struct.Struct(">i")
_INT64 = struct.Struct(">q")


class Header(NamedTuple):
    """The 61 bytes that open a batch, in their order. The records follow, perhaps compressed."""

    base_offset: int  # of the first record; each record holds only its distance from this
    length: int  # in bytes, of all that follows this field
    leader_epoch: int  # in which the batch was appended
    magic: int  # the version of the message format
    crc: int
    attributes: int  # the compression codec and the flags, whose bits are listed above
    last_offset_delta: int  # the last offset, less the base offset
    base_timestamp: int  # each record holds only its distance from this
    max_timestamp: int
    producer_id: int  # -1 unless the producer is idempotent, as are the next two
    producer_epoch: int
    base_sequence: int  # the first record's number among its producer's in this partition
    count_: int  # the number of records; a tuple already has a `count`

    @property
    def size_bytes(self) -> int:
        return self.length + PREFIX_BYTES

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def last_sequence(self) -> int:
        """The last record's sequence number, or -1 if there is none. After 2**31 - 1 comes 0."""
        if self.base_sequence < 0:
            return -1
        return (self.base_sequence + self.last_offset_delta) & _MAX_SEQUENCE

    @property
    def codec(self) -> int:
        return self.attributes & CODEC_MASK

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL)

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL)

    @property
    def has_log_append_time(self) -> bool:
        return bool(self.attributes & LOG_APPEND_TIME)

    @property
    def delete_horizon_ms(self) -> int | None:
        """When the cleaner may remove this batch's tombstones or marker, if it has set a time."""
        return self.base_timestamp if self.attributes & DELETE_HORIZON else None

    def timestamp_at(self, offset: int) -> int:
        """The first record's timestamp if `offset` is not past it, and else the greatest.

        The greatest also serves where the header does not hold the first.
        """
        has_first = not self.attributes & (LOG_APPEND_TIME | DELETE_HORIZON)
        return (
            self.base_timestamp if has_first and offset <= self.base_offset else self.max_timestamp
        )


@cache
def _crc32c() -> Callable[[Buffer, int], int]:
    """Import the library on first use. With importlib.metadata, it takes 30 to 60 ms."""
    from crc32c import crc32c

    return crc32c


def checksum(data: Buffer, before: int = 0) -> int:
    """The CRC-32C of the data, which follows bytes whose CRC-32C is `before`."""
    return _crc32c()(data, before)


def read_header(data: Buffer, position: int = 0) -> Header:
    """The header at `position`, unchecked. Raises WireError if the data ends within it."""
    try:
        return tuple.__new__(Header, HEADER.unpack_from(data, position))  # twice as fast as _make
    except struct.error:
        raise WireError("The data ends inside the header of a record batch") from None


def batches(data: Buffer) -> Iterator[tuple[Header, memoryview]]:
    """Yield each whole batch with its header, and stop at a partial one.

    Raises WireError for a header that no batch can have. It checks no CRC.
    """
    view = memoryview(data)
    position = 0
    while position + HEADER_BYTES <= len(view):
        header = read_header(view, position)
        if header.magic != MAGIC:
            raise WireError(f"A record batch has message format {header.magic}, not {MAGIC}")
        end = position + PREFIX_BYTES + header.length
        if end < position + HEADER_BYTES:
            raise WireError(f"A record batch has the impossible length {header.length}")
        if end > len(view):
            return
        yield header, view[position:end]
        position = end


def crc_matches(batch: Buffer) -> bool:
    """Whether the data, which must be exactly one batch, matches its checksum."""
    stored: int = _CRC.unpack_from(batch, _CRC_POSITION)[0]
    return stored == _crc32c()(memoryview(batch)[CHECKED_POSITION:], 0)


def stamp(batch: bytearray | memoryview, base_offset: int, leader_epoch: int) -> None:
    """Write a base offset and a leader epoch into a batch, in place."""
    _INT64.pack_into(batch, 0, base_offset)
    _INT32.pack_into(batch, PREFIX_BYTES, leader_epoch)


def assemble(header: Header, payload: Buffer) -> bytearray:
    """Build a batch from a header and its finished records, with the right length and CRC."""
    length = HEADER_BYTES - PREFIX_BYTES + len(payload)
    batch = bytearray(HEADER.pack(header.base_offset, length, *header[2:]))
    batch += payload
    _CRC.pack_into(batch, _CRC_POSITION, checksum(memoryview(batch)[CHECKED_POSITION:]))
    return batch
