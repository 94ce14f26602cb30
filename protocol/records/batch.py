"""A record batch (message format 2) from the outside: its header and checksum, records unopened.

The base offset and the leader epoch lie outside the checksum, so a leader stamps them in place.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

from protocol.errors import WireError

Buffer: TypeAlias = bytes | bytearray | memoryview

HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_BYTES = 61
PREFIX_BYTES = 12  # base offset and length, which the length does not count
MAGIC_POSITION = 16  # the same in every message format
CHECKED_POSITION = 21  # the checksum covers everything from here on
MAGIC = 2
NO_TIMESTAMP = -1

CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
DELETE_HORIZON = 0x40

_MAX_SEQUENCE = (1 << 31) - 1
_CRC_POSITION = 17
_CRC = struct.Struct(">I")
_INT32 = struct.Struct(">i")
_INT64 = struct.Struct(">q")


class Header(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    count_: int  # of records; a tuple has a method called count

    @property
    def size_bytes(self) -> int:
        return self.length + PREFIX_BYTES

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def last_sequence(self) -> int:
        """-1 for a batch without sequences. They wrap round to 0."""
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
        """When the cleaner may drop this batch's tombstones or marker, if it has said so."""
        return self.base_timestamp if self.attributes & DELETE_HORIZON else None


@cache
def _crc32c() -> Callable[[Buffer], int]:
    from crc32c import crc32c  # loads importlib.metadata, which would add 60 ms to every start

    return crc32c


def checksum(data: Buffer) -> int:
    """CRC-32C."""
    return _crc32c()(data)


def read_header(data: Buffer, position: int = 0) -> Header:
    """The header at `position`, unchecked. WireError if the data ends first."""
    try:
        return tuple.__new__(Header, HEADER.unpack_from(data, position))  # twice as fast as _make
    except struct.error:
        raise WireError("The data ends inside the header of a record batch") from None


def batches(data: Buffer) -> Iterator[tuple[Header, memoryview]]:
    """Each whole batch, up to a partial one. WireError for a header that no batch can have."""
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
    """Whether exactly one batch is as its writer left it."""
    stored: int = _CRC.unpack_from(batch, _CRC_POSITION)[0]
    return stored == _crc32c()(memoryview(batch)[CHECKED_POSITION:])


def stamp(batch: bytearray | memoryview, base_offset: int, leader_epoch: int) -> None:
    _INT64.pack_into(batch, 0, base_offset)
    _INT32.pack_into(batch, PREFIX_BYTES, leader_epoch)


def assemble(header: Header, payload: Buffer) -> bytearray:
    """A batch of encoded (and compressed) records, with its length and checksum worked out."""
    length = HEADER_BYTES - PREFIX_BYTES + len(payload)
    batch = bytearray(HEADER.pack(header.base_offset, length, *header[2:]))
    batch += payload
    _CRC.pack_into(batch, _CRC_POSITION, checksum(memoryview(batch)[CHECKED_POSITION:]))
    return batch
