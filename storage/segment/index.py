"""A segment's indexes. Kafka's classes are OffsetIndex, TimeIndex and TransactionIndex.

Each is a file of fixed-width entries in rising order. The offset index and the time index are
sparse: they get an entry only every index.interval.bytes. They can be rebuilt from their segment,
so they are written late, a page at a time, and their newest entries are in memory.

Looking up an older entry costs one page read, whatever the size of the file. That is because the
first such look-up notes the first key of every page.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from host.disk import Disk
from protocol.records.batch import checksum

OFFSET_ENTRY = Struct(">ii")  # a batch's last offset, less the base offset, and its position
TIME_ENTRY = Struct(">qi")  # the largest timestamp so far, and such an offset for its batch
ABORT_ENTRY = Struct(">hqqqq")  # a version, then an AbortedTxn

PAGE_ENTRIES = 256


class _IndexFile:
    """The file of an index, which is created only when it is first written."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.file = disk.open(path)
        self.exists = False
        self._disk = disk
        self._written = 0  # how much of the index the file has

    def reopen(self, path: str, *, create: bool = False) -> None:
        file = self._disk.open(path, create=create)
        self.file.close()
        self.file = file


class Index(_IndexFile):
    """The offset index or the time index: pairs of a key and a value, both rising."""

    def __init__(self, disk: Disk, path: str, entry: Struct) -> None:
        super().__init__(disk, path)
        self.count = 0
        self._entry = entry
        self._keys = array("q")  # the newest entries: all unwritten ones, and at least the last
        self._values = array("q")
        self._page_keys = array("q")  # the first key of each page of the file, as far as known

    @property
    def last(self) -> tuple[int, int] | None:
        return (self._keys[-1], self._values[-1]) if self._keys else None

    @property
    def has_full_page(self) -> bool:
        return self.count - self._written >= PAGE_ENTRIES

    def open(self) -> bool:
        """Open the existing file. Returns False if it is missing, or ends within an entry."""
        try:
            count, rest = divmod(self.file.size(), self._entry.size)
        except FileNotFoundError:
            return False
        self.exists = True
        self._resume(count)
        return not rest

    def add(self, key: int, value: int) -> None:
        self._keys.append(key)
        self._values.append(value)
        self.count += 1

    def write(self, keep: int = PAGE_ENTRIES) -> None:
        """Bring the file up to date, and keep only the last `keep` entries in memory."""
        if not self.exists:
            self.reopen(self.file.path, create=True)
            self.file.truncate(0)
            self.exists = True
        if unwritten := self.count - self._written:
            entries = map(self._entry.pack, self._keys[-unwritten:], self._values[-unwritten:])
            self.file.write(self._written * self._entry.size, b"".join(entries))
            self._written = self.count
        del self._keys[:-keep], self._values[:-keep]

    def floor(self, key: int, *, wait: bool) -> tuple[int, int] | None:
        """The last entry whose key is at most `key`. Unless `wait`, may raise ColdReadError."""
        keys = self._keys
        if keys and key >= keys[0]:
            at = bisect_right(keys, key) - 1
            return keys[at], self._values[at]
        if len(keys) == self.count:
            return None
        read = self.file.read if wait else self.file.read_cached
        width, unpack = self._entry.size, self._entry.unpack_from
        page_bytes = PAGE_ENTRIES * width
        known = len(self._page_keys) * page_bytes
        if known < self._written * width:
            data = read(known, self._written * width - known)
            starts = range(0, len(data) - width + 1, page_bytes)
            self._page_keys.extend(unpack(data, start)[0] for start in starts)
        if not (pages := bisect_right(self._page_keys, key)):
            return None
        page = read((pages - 1) * page_bytes, page_bytes)
        starts = range(0, len(page) - width + 1, width)
        at = bisect_right(starts, key, key=lambda start: unpack(page, start)[0])
        return unpack(page, starts[at - 1]) if at else None

    def truncate(self, least_value: int) -> None:
        """Drop the entries whose value is `least_value` or more."""
        self.write()
        width = self._entry.size
        count = bisect_left(
            range(self.count),
            least_value,
            key=lambda at: self._entry.unpack(self.file.read(at * width, width))[1],
        )
        self.file.truncate(count * width)
        self._resume(count)

    def clear(self) -> None:
        self.reopen(self.file.path)
        self._disk.remove(self.file.path)
        self.exists = False
        self._resume(0)

    def _resume(self, count: int) -> None:
        """Go on from a file that has `count` entries."""
        self.count = self._written = count
        del self._keys[:], self._values[:], self._page_keys[:]
        if count:
            width = self._entry.size
            key, value = self._entry.unpack(self.file.read((count - 1) * width, width))
            self._keys.append(key)
            self._values.append(value)


class AbortedTxn(NamedTuple):
    """An aborted transaction, whose records a read_committed consumer has to skip.

    `last_offset` is its marker's. `last_stable_offset` is the log's just after that marker, and
    tells a search that no later entry begins below it.
    """

    producer_id: int
    first_offset: int
    last_offset: int
    last_stable_offset: int


class TransactionIndex(_IndexFile):
    """The transactions whose abort markers are in one segment. All of it is held in memory.

    A segment without such markers has no file for this index.
    """

    def __init__(self, disk: Disk, path: str) -> None:
        super().__init__(disk, path)
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // ABORT_ENTRY.size

    def __getitem__(self, at: int) -> AbortedTxn:
        return AbortedTxn(*ABORT_ENTRY.unpack_from(self._data, at * ABORT_ENTRY.size)[1:])

    def open(self, base_offset: int) -> bool:
        """Read the existing file. Returns False, and takes nothing from it, if it is damaged."""
        data = self._disk.read(self.file.path)
        if len(data) % ABORT_ENTRY.size:
            return False
        previous = base_offset - 1
        for version, producer_id, first, last, stable in ABORT_ENTRY.iter_unpack(data):
            if version or min(producer_id, first) < 0 or last <= max(previous, first, stable - 2):
                return False
            previous = last
        self._data = bytearray(data)
        self._written = len(data)
        self.exists = True
        return True

    def add(self, abort: AbortedTxn) -> None:
        self._data += ABORT_ENTRY.pack(0, *abort)

    def checksum(self) -> int:
        return checksum(self._data) if self._data else 0

    def replace(self, aborts: list[AbortedTxn]) -> None:
        """Durably make these the only entries."""
        self._data = bytearray(b"".join(ABORT_ENTRY.pack(0, *abort) for abort in aborts))
        self.reopen(self.file.path)
        self._disk.replace(self.file.path, self._data)
        self._written, self.exists = len(self._data), True

    def since(self, offset: int) -> Iterator[AbortedTxn]:
        """The transactions whose markers are at `offset` or later."""
        return map(self.__getitem__, range(self._count_below(offset), len(self)))

    def truncate(self, offset: int) -> None:
        """Drop the transactions whose markers are at `offset` or later."""
        size = self._count_below(offset) * ABORT_ENTRY.size
        del self._data[size:]
        if size < self._written:
            self.file.truncate(size)
            self._written = size

    def write(self) -> None:
        if len(self._data) > self._written:
            if not self.exists:
                self.reopen(self.file.path, create=True)
                self.exists = True
            self.file.write(self._written, self._data[self._written :])
            self._written = len(self._data)

    def _count_below(self, offset: int) -> int:
        return bisect_left(range(len(self)), offset, key=lambda at: self[at].last_offset)
