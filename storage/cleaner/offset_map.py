"""The cleaner's offset maps: they find the latest record of each key, in memory of a fixed size.

Kafka's class is SkimpyOffsetMap. These compare the keys themselves, and take a whole batch's in one
call. They number the records in the order in which they come, since that saves decoding offsets.
Their result is one verdict for each record, so that its key need not be read a second time.

`OffsetMap` is a dict. For more keys than that may hold, `SpillingOffsetMap` divides them by their
hashes into parts in a file, and judges each part by itself. So one pass deals with any number.
"""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import chain

from storage.cleaner.record_keys import Key
from storage.cleaner.spill import SpilledList, SpillFile

# The verdicts on a record.
SUPERSEDED, LATEST, LATEST_TOMBSTONE = 0, 1, 2

# The most that a key can take: 112 bytes itself, 32 for its number, and 96 in a dict that grows.
_ENTRY_BYTES = 240

_PARTS = 64
_PART_OF_BYTE = bytes(byte % _PARTS for byte in range(256))
_HASH_BYTES = 8
_KEYS_PER_WRITE = 16_000  # so few stay in the processor's cache while they are divided


def _most_keys(max_bytes: int) -> int:
    return max(max_bytes * 7 // 8 // _ENTRY_BYTES, 1)


def _window_records(max_bytes: int) -> int:
    """For how many records at a time the verdicts are in memory."""
    return max(max_bytes // 64, 64)


class OffsetMap:
    """Is given the keys of records in order, and then gives their verdicts."""

    def __init__(self, max_bytes: int) -> None:
        self._latest: dict[Key, int] = {}  # twice the record's number, plus 1 for a tombstone
        self._max_bytes, self._most_keys = max_bytes, _most_keys(max_bytes)
        self._count = 0

    @property
    def is_full(self) -> bool:
        return len(self._latest) > self._most_keys

    def may_overflow(self, records: int) -> bool:
        """Whether it is an eighth full, and at the present rate too small for so many records."""
        keys = len(self._latest)
        return 8 * keys > self._most_keys and keys * records > self._most_keys * self._count

    def put(self, keys: list[Key], tombstones: list[int]) -> None:
        """Add the next records. `tombstones` has the places in `keys` of those without a value."""
        first, self._count = 2 * self._count, self._count + len(keys)
        values: range | list[int] = range(first, 2 * self._count, 2)
        if tombstones:
            values = list(values)
            for at in tombstones:
                values[at] += 1
        self._latest.update(zip(keys, values, strict=True))

    def verdicts_on_earlier(self, keys: list[Key], tombstones: list[int]) -> bytearray:
        """Judge records that came before all that were put."""
        latest = self._latest
        verdicts = bytearray([key not in latest and key is not None for key in keys])
        for at in tombstones:
            verdicts[at] *= LATEST_TOMBSTONE
        return verdicts

    def verdicts(self) -> Iterator[bytes]:
        """Yield the verdicts on all records that were put, some at a time."""
        self._latest.pop(None, None)
        values, window = sorted(self._latest.values()), 2 * _window_records(self._max_bytes)
        for first in range(0, 2 * self._count, window):
            marks = bytearray(min(window, 2 * self._count - first))
            for value in values[bisect_left(values, first) : bisect_left(values, first + window)]:
                marks[value - first] = 1
            verdicts, tombstones, at = marks[::2], marks[1::2], -1
            while (at := tombstones.find(1, at + 1)) >= 0:
                verdicts[at] = LATEST_TOMBSTONE
            yield bytes(verdicts)


class SpillingOffsetMap:
    """Like OffsetMap, but it is never full. Raises SpillFullError if the disk would be.

    `depth` says how often these keys have been divided already, each time by a byte of the hash.
    """

    is_full = False

    def __init__(self, max_bytes: int, file: SpillFile, depth: int = 0) -> None:
        self._max_bytes, self._file, self._depth = max_bytes, file, depth
        self._keys_per_write = min(_most_keys(max_bytes) // 4, _KEYS_PER_WRITE)
        self._keys: list[Key] = []  # those that have not been written yet
        self._tombstones: list[int] = []
        self._parts = [SpilledList(file) for _ in range(_PARTS)]
        # A byte for each record: the number of its key's part, plus _PARTS for a tombstone.
        self._routes = SpilledList(file)
        self._part_verdicts = [SpilledList(file) for _ in range(_PARTS)]

    def put(self, keys: list[Key], tombstones: list[int]) -> None:
        self._tombstones += [len(self._keys) + at for at in tombstones]
        self._keys += keys
        if len(self._keys) > self._keys_per_write:
            self._write()

    def _write(self) -> None:
        """Divide the waiting keys. No step runs Python for each key, which saves a fifth."""
        hashes = array("q", map(hash, self._keys)).tobytes()
        routes = bytearray(hashes[self._depth :: _HASH_BYTES].translate(_PART_OF_BYTE))
        parts: list[list[Key]] = [[] for _ in range(_PARTS)]
        deque(map(list.append, map(parts.__getitem__, routes), self._keys), maxlen=0)
        for spilled, keys in zip(self._parts, parts, strict=True):
            if keys:
                spilled.append(keys)
        for at in self._tombstones:
            routes[at] += _PARTS
        self._routes.append(bytes(routes))
        self._keys, self._tombstones = [], []

    def judge(self) -> Iterator[int]:
        """Run this after the last `put`. It yields the counts of the keys that it goes through."""
        self._write()
        piece = max(_window_records(self._max_bytes) // _PARTS, 64)
        for part, verdicts in zip(self._parts, self._part_verdicts, strict=True):
            table: OffsetMap | SpillingOffsetMap = OffsetMap(self._max_bytes)
            for keys in part:
                table.put(keys, [])
                yield len(keys)
                if table.is_full and self._depth + 1 < _HASH_BYTES:
                    table = SpillingOffsetMap(self._max_bytes, self._file, self._depth + 1)
                    yield from table._judge_all(part)
                    break
            for some in table.verdicts():
                for start in range(0, len(some), piece):
                    verdicts.append(some[start : start + piece])

    def _judge_all(self, part: SpilledList) -> Iterator[int]:
        for keys in part:
            self.put(keys, [])
            yield len(keys)
        yield from self.judge()

    def verdicts(self) -> Iterator[bytes]:
        sources: list[Iterator[int]] = [chain.from_iterable(part) for part in self._part_verdicts]
        sources += [map(LATEST_TOMBSTONE.__mul__, source) for source in sources]
        for routes in self._routes:
            yield bytes(map(next, map(sources.__getitem__, routes)))


class VerdictReader:
    """Gives a map's verdicts a batch at a time."""

    def __init__(self, verdicts: Iterator[bytes]) -> None:
        self._verdicts = verdicts
        self._some, self._taken = b"", 0

    def take(self, count: int) -> bytes:
        taken = self._some[self._taken : self._taken + count]
        self._taken += count
        while len(taken) < count:
            self._some, self._taken = next(self._verdicts), count - len(taken)
            taken += self._some[: self._taken]
        return taken
