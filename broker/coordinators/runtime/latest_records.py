"""Picks the latest record of each key out of a coordinator's log, as compaction would.

Most of such a log is commits that later ones have superseded. This reads no more of a record than
its offset and its key, and decodes only those that are left at the end.

A transaction's records are kept apart until its marker comes. They then count at their own offsets,
so of two records of a key the one that is later in the log wins, whichever took effect last.
"""

from collections.abc import Callable, Iterable, Iterator
from struct import Struct
from typing import TypeAlias

from protocol.errors import WireError
from protocol.records import compression
from protocol.records.batch import CODEC_MASK, CONTROL, HEADER_BYTES, PREFIX_BYTES, TRANSACTIONAL
from protocol.records.record import BatchRecord, wrap
from protocol.varint import read_signed, read_unsigned

# A record's offset, its timestamp, and its value and headers as they are encoded.
_Entry: TypeAlias = tuple[int, int, bytes]
_Entries: TypeAlias = dict[bytes, _Entry]
_Headers: TypeAlias = tuple[tuple[bytes, bytes | None], ...]

# A batch's base offset, length, attributes, last offset delta, base timestamp and producer id.
_HEAD = Struct(">qi9xhiq8xq")
_NULL = b"\1"  # the length -1, with which a tombstone's entry begins
_COMMIT = b"\0\1"  # the type in a marker's key


class LatestRecords:
    def __init__(self, on_damage: Callable[[int, Exception], None]) -> None:
        """`on_damage` is given the offset of a record or batch that cannot be read, and why."""
        self.markers: list[tuple[int, bool]] = []  # the ends of what `take_open` has given
        self._on_damage = on_damage
        self._latest: _Entries = {}  # in the order in which they took effect
        self._open: dict[int, _Entries] = {}  # by producer id
        self._given_open: set[int] = set()

    def __len__(self) -> int:
        return len(self._latest)

    def add(self, data: bytes) -> int:
        """Note some whole batches, which have been checked. Return the offset after the last."""
        position, size_bytes, latest, read_head = 0, len(data), self._latest, _HEAD.unpack_from
        while position < size_bytes:
            base, length, attributes, last_delta, timestamp, producer_id = read_head(data, position)
            start, position = position + HEADER_BYTES, position + PREFIX_BYTES + length
            try:
                if not attributes:
                    _scan(data, start, position, base, timestamp, latest)
                else:
                    self._add_flagged(
                        data[start:position], attributes, base, timestamp, producer_id
                    )
            except (WireError, IndexError) as error:
                self._on_damage(base, error)
        end_offset: int = base + last_delta + 1
        return end_offset

    def take(self) -> Iterator[BatchRecord]:
        """Give the records that are in effect, and forget them."""
        latest, self._latest = self._latest, {}
        for entries in self._open.values():
            for key in entries.keys() & latest.keys():
                offset, _, rest = latest[key]
                if rest.startswith(_NULL) and offset > entries[key][0]:
                    del entries[key]  # a tombstone also voids the pending records before it
        return self._decode(latest.items())

    def take_open(self) -> list[tuple[int, Iterator[BatchRecord]]]:
        """Give the records of each open transaction, by producer id. Call `take` first."""
        transactions, self._open = self._open, {}
        self._given_open.update(transactions)
        return [(producer, self._decode(held.items())) for producer, held in transactions.items()]

    def _add_flagged(
        self, body: bytes, attributes: int, base: int, timestamp: int, producer_id: int
    ) -> None:
        if attributes & CODEC_MASK:
            body = compression.decompress(attributes & CODEC_MASK, body)
        entries = self._latest
        if attributes & CONTROL:
            entries = {}
        elif attributes & TRANSACTIONAL and body:  # the cleaner keeps some batches, but empty
            entries = self._open.setdefault(producer_id, {})
        _scan(body, 0, len(body), base, timestamp, entries)
        if attributes & CONTROL:
            for key in entries:
                self._end_transaction(producer_id, key[2:4] == _COMMIT)

    def _end_transaction(self, producer_id: int, commit: bool) -> None:
        if producer_id in self._given_open:
            self.markers.append((producer_id, commit))
        entries, latest = self._open.pop(producer_id, {}), self._latest
        for key, entry in entries.items() if commit else ():
            if key not in latest or latest[key][0] < entry[0]:
                latest[key] = entry

    def _decode(self, entries: Iterable[tuple[bytes, _Entry]]) -> Iterator[BatchRecord]:
        """Records with equal headers share one object for them, which is cheap to compare."""
        known: dict[bytes, _Headers] = {}
        for key, (offset, timestamp, rest) in entries:
            try:
                value: bytes | None
                if rest[0] & 0x81:  # it is null, or its length takes more than a byte
                    value, end = _read_bytes(rest, 0)
                else:
                    end = 1 + (rest[0] >> 1)
                    value = rest[1:end]
                if (headers := known.get(encoded := rest[end:])) is None:
                    headers = known[encoded] = _read_headers(encoded)
            except (WireError, IndexError) as error:
                self._on_damage(offset, error)
            else:
                yield tuple.__new__(BatchRecord, (offset, timestamp, key, value, headers))


def _scan(body: bytes, at: int, end: int, base: int, timestamp: int, entries: _Entries) -> None:
    """Enter the records that lie between two positions.

    Numbers of one or two bytes are read in line, which makes a load three times as fast.
    """
    while at < end:
        length = body[at]
        if length < 0x80:
            at += 1
        elif (high := body[at + 1]) < 0x80:
            length, at = length - 0x80 + (high << 7), at + 2
        else:
            length, at = read_unsigned(body, at)
        record_end = at + (length >> 1)
        if body[at + 1]:
            delta, at = read_signed(body, at + 1)
            own_timestamp = wrap(timestamp + delta)
        else:
            own_timestamp, at = timestamp, at + 2
        delta = body[at]
        if delta < 0x80:
            at += 1
        elif (high := body[at + 1]) < 0x80:
            delta, at = delta - 0x80 + (high << 7), at + 2
        else:
            delta, at = read_unsigned(body, at)
        length = body[at]
        if length < 0x80:
            at += 1
        else:
            length, at = read_unsigned(body, at)
        key_end = at + (length >> 1)  # a null key is read as an empty one
        if not key_end < record_end <= end:
            raise WireError("The fields of a record do not add up to its length")
        key = body[at:key_end]
        if key in entries:
            del entries[key]
        entries[key] = base + (delta >> 1), own_timestamp, body[key_end:record_end]
        at = record_end


def _read_bytes(data: bytes, position: int) -> tuple[bytes | None, int]:
    length, position = read_signed(data, position)
    if length < 0:
        return None, position
    return data[position : position + length], position + length


def _read_headers(data: bytes) -> _Headers:
    count, position = read_signed(data, 0)
    headers = []
    for _ in range(count):
        name, position = _read_bytes(data, position)
        content, position = _read_bytes(data, position)
        headers.append((name or b"", content))
    if position != len(data):
        raise WireError("The fields of a record do not add up to its length")
    return tuple(headers)
