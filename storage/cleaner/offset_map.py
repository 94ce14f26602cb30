"""The cleaner's offset map: finds the latest record of each key, in memory of a fixed size.

Kafka's class is SkimpyOffsetMap. This one holds the keys themselves in a dict, which takes a whole
batch in one call. It numbers the records in the order in which they come, since that saves decoding
their offsets. Its result is one verdict for each record, so a record's key is read only once.

When the dict is full, it is divided by the keys' hashes into parts that go to a file. In the end
each part is read back by itself. So one pass deals with any number of keys, in linear time.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from storage.cleaner.record_keys import Key
from storage.cleaner.spill import SpilledLists, SpillFile

# The verdicts on a record.
SUPERSEDED, LATEST, LATEST_TOMBSTONE = 0, 1, 2

# The most that a key can take: 112 bytes itself, 32 for its number, and 96 in a dict that grows.
_ENTRY_BYTES = 240
_PART_BITS = 6  # so many bits of a key's hash choose its part
_PARTS = 1 << _PART_BITS
_MOST_DEPTH = 64 // _PART_BITS
# Once keys go to the file anyway, the dict is kept small enough for the processor's cache.
_KEYS_PER_SPILL = 16_000


class _KeyTable:
    """The last value of each key. `depth` says how often the keys have been divided already."""

    def __init__(self, most_keys: int, file: SpillFile, depth: int = 0) -> None:
        self.latest: dict[Key, int] = {}
        self._most_keys, self._file, self._depth = most_keys, file, depth
        self._room = most_keys
        self._parts = SpilledLists(file)  # of lists in which keys and values alternate

    @property
    def is_full(self) -> bool:
        return len(self.latest) > self._room and self._depth < _MOST_DEPTH

    def spill(self) -> None:
        self.latest.pop(None, None)
        items, shift, mask = iter(self.latest.items()), _PART_BITS * self._depth, _PARTS - 1
        for _ in range(0, len(self.latest), 2 * _KEYS_PER_SPILL):
            parts: list[list[Key | int]] = [[] for _ in range(_PARTS)]
            for item in islice(items, 2 * _KEYS_PER_SPILL):
                parts[hash(item[0]) >> shift & mask] += item
            for number, part in enumerate(parts):
                if part:
                    self._parts.append(number, part)
        self.latest.clear()
        self._room = min(self._most_keys, _KEYS_PER_SPILL)

    def last_values(self) -> Iterator[list[int]]:
        """Yield the last value of every key but None, in sorted lists, and forget the keys."""
        if not self._parts.numbers():
            self.latest.pop(None, None)
            values = sorted(self.latest.values())
            self.latest.clear()
            yield values
            return
        self.spill()
        for number in self._parts.numbers():
            part = _KeyTable(self._most_keys, self._file, self._depth + 1)
            for items in map(iter, self._parts.pop(number)):
                part.latest.update(zip(items, items, strict=True))
                if part.is_full:
                    part.spill()
            yield from part.last_values()


class OffsetMap:
    """Is given the keys of records in order (`put`), and then gives their verdicts (`take`)."""

    def __init__(self, max_bytes: int, file: SpillFile) -> None:
        # A key's value is twice its record's number, plus 1 for a tombstone.
        self._table = _KeyTable(max(max_bytes * 7 // 8 // _ENTRY_BYTES, 1), file)
        self._file = file
        self._count = 0
        # The verdicts take a byte each, and are in memory for one window of records at a time.
        self._window_records = max(max_bytes // 16, 64)
        self._windows: Iterator[bytearray] | None = None
        self._window, self._taken = bytearray(), 0

    @property
    def is_full(self) -> bool:
        """Whether `spill` has to be called before more keys are put."""
        return self._table.is_full

    def put(self, keys: list[Key], tombstones: list[int]) -> None:
        first, self._count = 2 * self._count, self._count + len(keys)
        values: range | list[int] = range(first, 2 * self._count, 2)
        if tombstones:
            values = list(values)
            for at in tombstones:
                values[at] += 1
        self._table.latest.update(zip(keys, values, strict=True))

    def spill(self) -> None:
        """Move the keys from memory to the file. Raises SpillFullError."""
        self._table.spill()

    def verdicts_on_earlier(self, keys: list[Key], tombstones: list[int]) -> bytearray:
        """Judge records that came before all that were put, before any `spill` or `take`."""
        latest = self._table.latest
        verdicts = bytearray([key not in latest and key is not None for key in keys])
        for at in tombstones:
            verdicts[at] *= LATEST_TOMBSTONE
        return verdicts

    def merge_spilled(self) -> Iterator[int]:
        """Run this before `take` if it may have spilled. It yields counts of finished keys."""
        if not self._file.size_bytes:
            return
        by_window = SpilledLists(self._file)
        for values in self._table.last_values():
            at = 0
            while at < len(values):
                window = values[at] // (2 * self._window_records)
                end = bisect_left(values, 2 * (window + 1) * self._window_records, at)
                by_window.append(window, array("q", values[at:end]).tobytes())
                at = end
            yield len(values)
        self._windows = (
            self._verdicts(start, (array("q", data) for data in by_window.pop(window)))
            for window, start in enumerate(range(0, self._count, self._window_records))
        )

    def take(self, count: int) -> bytes:
        """The verdicts on the next records, counted from the first that was put."""
        verdicts = self._window[self._taken : self._taken + count]
        self._taken += count
        while len(verdicts) < count:
            self._windows = self._windows or self._windows_from_memory()
            self._window, self._taken = next(self._windows), count - len(verdicts)
            verdicts += self._window[: self._taken]
        return bytes(verdicts)

    def _windows_from_memory(self) -> Iterator[bytearray]:
        values = next(self._table.last_values())
        for start in range(0, self._count, self._window_records):
            limits = 2 * start, 2 * (start + self._window_records)
            first, end = (bisect_left(values, limit) for limit in limits)
            yield self._verdicts(start, [values[first:end]])

    def _verdicts(self, start: int, lists: Iterable[Iterable[int]]) -> bytearray:
        verdicts = bytearray(min(self._window_records, self._count - start))
        for values in lists:
            for value in values:
                verdicts[(value >> 1) - start] = LATEST + (value & 1)
        return verdicts
