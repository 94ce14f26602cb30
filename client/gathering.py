"""A batch that is being gathered. Records are encoded as they come, and the header last."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from protocol import compression
from protocol.batch import MAGIC, TRANSACTIONAL, Header, assemble
from protocol.records import Record, encode_record, wrap
from protocol.varint import signed

Headers: TypeAlias = Sequence[tuple[bytes, bytes | None]]

_varint = lru_cache(maxsize=1 << 14)(signed)


class Gathering:
    __slots__ = ("_base_timestamp", "_max_timestamp", "_records", "size_bytes")

    def __init__(self) -> None:
        self.size_bytes = 0  # of the records, uncompressed
        self._records: list[bytes] = []
        self._base_timestamp = self._max_timestamp = 0

    def __len__(self) -> int:
        return len(self._records)

    def add(
        self, timestamp: int, key: bytes | None, value: bytes | None, headers: Headers, room: int
    ) -> bool:
        """False if that would take the batch past `room` bytes. A first record always fits."""
        records = self._records
        if not records:
            self._base_timestamp = self._max_timestamp = timestamp
        if headers:
            record = Record(len(records), timestamp, key, value, headers)
            encoded = encode_record(record, 0, self._base_timestamp)
        else:  # the same, spelled out: it is three times as fast
            delta = timestamp - self._base_timestamp
            fields = b"\0%b%b%b%b%b%b\0" % (
                _varint(wrap(delta)) if delta else b"\0",
                _varint(len(records)),
                b"\1" if key is None else _varint(len(key)),
                key or b"",
                b"\1" if value is None else _varint(len(value)),
                value or b"",
            )
            encoded = _varint(len(fields)) + fields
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
