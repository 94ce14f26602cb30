"""A batch that is being gathered. Records are encoded as they come, and the header last."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from protocol import compression
from protocol.batch import MAGIC, TRANSACTIONAL, Header, assemble
from protocol.records import wrap
from protocol.varint import signed

Headers: TypeAlias = Sequence[tuple[bytes, bytes | None]]

_varint = lru_cache(maxsize=1 << 14)(signed)
_NULL = signed(-1)


def encode_content(key: bytes | None, value: bytes | None, headers: Headers = ()) -> bytes:
    """The part of a record that is the same in any batch."""
    content = b"%b%b%b%b%b" % (
        _NULL if key is None else _varint(len(key)),
        key or b"",
        _NULL if value is None else _varint(len(value)),
        value or b"",
        _varint(len(headers)),
    )
    if not headers:
        return content
    # A header is laid out like a key and a value, with no count after them.
    return content + b"".join(encode_content(name, data)[:-1] for name, data in headers)


class Gathering:
    __slots__ = ("_base_timestamp", "_max_timestamp", "_records", "size_bytes")

    def __init__(self) -> None:
        self.size_bytes = 0  # of the records, uncompressed
        self._records: list[bytes] = []
        self._base_timestamp = self._max_timestamp = 0

    def __len__(self) -> int:
        return len(self._records)

    def add(self, timestamp: int, content: bytes, room: int) -> bool:
        """False if that would take the batch past `room` bytes. A first record always fits."""
        records = self._records
        if not records:
            self._base_timestamp = self._max_timestamp = timestamp
        delta = timestamp - self._base_timestamp
        place = b"\0" + (_varint(wrap(delta)) if delta else b"\0") + _varint(len(records))
        encoded = _varint(len(place) + len(content)) + place + content
        if records and self.size_bytes + len(encoded) > room:
            return False
        records.append(encoded)
        self.size_bytes += len(encoded)
        if timestamp > self._max_timestamp:
            self._max_timestamp = timestamp
        return True

    def finish(self, codec: int) -> tuple[Header, bytes | memoryview]:
        """The header, without length, checksum or producer, and the compressed records."""
        count = len(self._records)
        first, last = self._base_timestamp, self._max_timestamp
        header = Header(0, 0, -1, MAGIC, 0, codec, count - 1, first, last, -1, -1, -1, count)
        return header, memoryview(compression.compress(codec, b"".join(self._records)))


def seal(
    header: Header,
    payload: bytes | memoryview,
    producer_id: int,
    epoch: int,
    sequence: int,
    transactional: bool,
) -> bytearray:
    """A batch as this producer sends it, whoever wrote its records."""
    attributes = header.codec | (TRANSACTIONAL if transactional else 0)
    own = Header(
        0, 0, -1, MAGIC, 0, attributes, *header[6:9], producer_id, epoch, sequence, header.count_
    )
    return assemble(own, payload)
