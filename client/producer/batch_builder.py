"""Gathers records into a batch, and encodes it. This is Kafka's MemoryRecordsBuilder.

A record's bytes depend on its place in the batch, through its offset delta and its timestamp delta.
So records are kept as timestamps and contents until the batch is finished, and a batch that is
refused can still be halved.

The work for each record is left to `map` and its kin, which is about a sixth cheaper than a loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, repeat, takewhile
from operator import add, sub
from typing import TypeAlias

from protocol.records import compression
from protocol.records.batch import MAGIC, TRANSACTIONAL, Header, assemble
from protocol.records.record import wrap
from protocol.varint import signed

Headers: TypeAlias = Sequence[tuple[bytes, bytes | None]]

_varint = lru_cache(maxsize=1 << 14)(signed)
_NULL = signed(-1)
_FRAME_BYTES = 21  # the most that a record's length, attributes and two deltas can take


def encode_content(key: bytes | None, value: bytes | None, headers: Headers = ()) -> bytes:
    """Encode a record's key, value and headers, which are the same in any batch."""
    first = _NULL if key is None else _varint(len(key)) + key
    second = _NULL if value is None else _varint(len(value))
    if not headers:
        return b"".join((first, second, value or b"", b"\0"))
    # A header is laid out like a key and a value, with no count after them.
    rest = (encode_content(name, data)[:-1] for name, data in headers)
    return b"".join((first, second, value or b"", _varint(len(headers)), *rest))


@lru_cache(maxsize=1 << 12)
def _attributes_and_time(delta_ms: int) -> bytes:
    return b"\0" + signed(wrap(delta_ms))


@dataclass(slots=True, eq=False)
class WholeBatch:
    """A batch whose records are encoded and compressed already, by us or by another producer."""

    header: Header
    payload: bytes | memoryview  # all that follows the header

    def __len__(self) -> int:
        return self.header.count_

    @property
    def size_bytes(self) -> int:
        return len(self.payload)

    def seal(self, producer_id: int, epoch: int, sequence: int, transactional: bool) -> bytearray:
        """The batch as this producer sends it: the same records under a header of its own."""
        old = self.header
        attributes = old.codec | (TRANSACTIONAL if transactional else 0)
        extent = old.last_offset_delta, old.base_timestamp, old.max_timestamp
        own = Header(
            0, 0, -1, MAGIC, 0, attributes, *extent, producer_id, epoch, sequence, len(self)
        )
        return assemble(own, self.payload)


class BatchBuilder:
    __slots__ = ("_contents", "_timestamps", "size_bytes")

    def __init__(self) -> None:
        self.size_bytes = 0  # an upper bound of the records' size, before compression
        self._timestamps: list[int] = []
        self._contents: list[bytes] = []

    def __len__(self) -> int:
        return len(self._contents)

    def add(self, timestamp: int, content: bytes, room: int) -> bool:
        """Add a record, or return False if the batch would then exceed `room` bytes.

        A first record always fits.
        """
        size_bytes = self.size_bytes + _FRAME_BYTES + len(content)
        if size_bytes > room and self._contents:
            return False
        self.size_bytes = size_bytes
        self._timestamps.append(timestamp)
        self._contents.append(content)
        return True

    def fill(self, timestamps: list[int], contents: list[bytes], start: int, room: int) -> int:
        """Add the records from index `start` on while they fit, and return how many did."""
        if not self.add(timestamps[start], contents[start], room):
            return 0
        start, left_bytes = start + 1, max(0, room - self.size_bytes)
        sizes = map(len, contents[start : start + left_bytes // _FRAME_BYTES])
        totals = accumulate(map(add, sizes, repeat(_FRAME_BYTES)))
        if fitting := list(takewhile(left_bytes.__ge__, totals)):
            self.size_bytes += fitting[-1]
            self._timestamps += timestamps[start : start + len(fitting)]
            self._contents += contents[start : start + len(fitting)]
        return 1 + len(fitting)

    def halves(self) -> tuple["BatchBuilder", "BatchBuilder"]:
        first, second, middle = BatchBuilder(), BatchBuilder(), len(self) // 2
        first.fill(self._timestamps[:middle], self._contents[:middle], 0, self.size_bytes)
        second.fill(self._timestamps, self._contents, middle, self.size_bytes)
        return first, second

    def finish(self, codec: int) -> WholeBatch:
        """Encode and compress the records. `WholeBatch.seal` then completes the header."""
        timestamps, contents, count = self._timestamps, self._contents, len(self)
        first, last = timestamps[0], max(timestamps)
        times = map(_attributes_and_time, map(sub, timestamps, repeat(first)))
        places = list(map(add, times, map(_varint, range(count))))
        # Each record has three parts: its length, its attributes with both deltas, and its content.
        parts = [b""] * (3 * count)
        parts[0::3] = map(_varint, map(add, map(len, places), map(len, contents)))
        parts[1::3], parts[2::3] = places, contents
        header = Header(0, 0, -1, MAGIC, 0, codec, count - 1, first, last, -1, -1, -1, count)
        return WholeBatch(header, memoryview(compression.compress(codec, b"".join(parts))))
