"""A segment's indexes. Kafka's classes are OffsetIndex, TimeIndex and TransactionIndex.

Each is a file of fixed-width entries in rising order. The offset index and the time index are
sparse: they get an entry only every index.interval.bytes. They can be rebuilt from their segment,
so they are written late, a page at a time, and their newest entries are in memory.

Looking up an older entry costs one page read, whatever the size of the file. That is because the
first such look-up notes the first entry of every page.
"""

import errno
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

from host.disk import Buffer, Disk
from protocol.records.batch import checksum

OFFSET_ENTRY = Struct(">ii")  # a batch's last offset, less the base offset, and its position
TIME_ENTRY = Struct(">qi")  # the largest timestamp so far, and such an offset for its batch
ABORT_ENTRY = Struct(">hqqqq")  # a version, then an AbortedTxn

PAGE_ENTRIES = 256
_ABORT_PAGE_BYTES = PAGE_ENTRIES * ABORT_ENTRY.size
_KEY, _VALUE = 0, 1  # the columns of an `Index`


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
        self._page_values = array("q")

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
            if self.file.size():  # ext4 writes out a truncated file as soon as it is closed
                self.file.truncate(0)
            self.exists = True
        if unwritten := self.count - self._written:
            entries = map(self._entry.pack, self._keys[-unwritten:], self._values[-unwritten:])
            self.file.write(self._written * self._entry.size, b"".join(entries))
            self._written = self.count
        del self._keys[:-keep], self._values[:-keep]

    def floor(self, key: int, *, wait: bool) -> tuple[int, int] | None:
        """The last entry whose key is at most `key`. Unless `wait`, may raise ColdReadError."""
        return self._search(_KEY, key, wait)[1]

    def floor_by_value(self, value: int) -> tuple[int, int] | None:
        """The last entry whose value is at most `value`. May raise ColdReadError."""
        return self._search(_VALUE, value, wait=False)[1]

    def higher(self, key: int) -> tuple[int, int] | None:
        """The first entry whose key is above `key`. May raise ColdReadError."""
        at, width = self._search(_KEY, key, wait=False)[0], self._entry.size
        if at >= self.count:
            return None
        if (from_end := self.count - at) <= len(self._keys):
            return self._keys[-from_end], self._values[-from_end]
        data = self.file.read_cached(at * width, width)
        return self._entry.unpack(data) if len(data) == width else None

    def _search(self, column: int, most: int, wait: bool) -> tuple[int, tuple[int, int] | None]:
        """How many entries have at most `most` in a column, and the last of them."""
        newest = self._values if column else self._keys
        if newest and most >= newest[0]:
            at = bisect_right(newest, most)
            return self.count - len(newest) + at, (self._keys[at - 1], self._values[at - 1])
        if len(newest) == self.count:
            return 0, None
        read = self.file.read if wait else self.file.read_cached
        width, unpack = self._entry.size, self._entry.unpack_from
        page_bytes = PAGE_ENTRIES * width
        known = len(self._page_keys) * page_bytes
        if known < self._written * width:
            data = read(known, self._written * width - known)
            for start in range(0, len(data) - width + 1, page_bytes):
                key, value = unpack(data, start)
                self._page_keys.append(key)
                self._page_values.append(value)
        if not (pages := bisect_right(self._page_values if column else self._page_keys, most)):
            return 0, None
        page = read((pages - 1) * page_bytes, page_bytes)
        starts = range(0, len(page) - width + 1, width)
        at = bisect_right(starts, most, key=lambda start: unpack(page, start)[column])
        return (pages - 1) * PAGE_ENTRIES + at, unpack(page, starts[at - 1]) if at else None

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
        del self._keys[:], self._values[:], self._page_keys[:], self._page_values[:]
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


class _AbortPage(NamedTuple):
    """What is kept in memory of a full page of a transaction index."""

    least_first_offset: int
    last_offset: int  # of its last entry
    last_stable_offset: int  # likewise
    checksum: int  # of the index up to the end of this page


class TransactionIndex(_IndexFile):
    """The transactions whose abort markers are in one segment.

    The newest entries are in memory. Each full page before them is read from the file when it is
    needed, and has a summary in memory, by which a search skips it. A page that has changed in the
    file raises OSError, and the next start rebuilds the index.

    A segment without such markers has no file for this index.
    """

    def __init__(self, disk: Disk, path: str) -> None:
        super().__init__(disk, path)
        self._pages: list[_AbortPage] = []
        self._newest = bytearray()  # the index from `_newest_from` on, with all that is unwritten
        self._newest_from = 0  # a position at which a page starts

    def __len__(self) -> int:
        return (self._newest_from + len(self._newest)) // ABORT_ENTRY.size

    @property
    def has_full_page(self) -> bool:
        return len(self._newest) >= 2 * _ABORT_PAGE_BYTES

    def open(self, base_offset: int) -> bool:
        """Read the existing file. Returns False, and takes nothing from it, if it is damaged."""
        steps = self.open_in_steps(base_offset)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return bool(end.value)

    def open_in_steps(self, base_offset: int) -> Generator[None, None, bool]:
        """Like `open`, but yields after each page, so that the caller can pause."""
        size_bytes, previous_offset = self.file.size(), base_offset - 1
        if size_bytes % ABORT_ENTRY.size:
            return False
        for position in range(0, size_bytes, _ABORT_PAGE_BYTES):
            page = self.file.read(position, _ABORT_PAGE_BYTES)
            if not _is_sound(page, previous_offset):
                self._forget()
                return False
            previous_offset = _abort_at(page, len(page) - ABORT_ENTRY.size).last_offset
            self._newest_from, self._newest = position, bytearray(page)
            if len(page) == _ABORT_PAGE_BYTES:
                self._summarize(page)
            yield
        self._written, self.exists = size_bytes, True
        return True

    def add(self, abort: AbortedTxn) -> None:
        self._newest += ABORT_ENTRY.pack(0, *abort)
        if not len(self._newest) % _ABORT_PAGE_BYTES:
            self._summarize(self._newest[-_ABORT_PAGE_BYTES:])

    def checksum(self) -> int:
        """The CRC-32C of the whole index."""
        rest = self._page(len(self._pages), wait=True)
        return self._checksum_with(len(self._pages), rest)

    def replace(self, aborts: list[AbortedTxn]) -> None:
        """Durably make these the only entries."""
        self._forget()
        for abort in aborts:
            self.add(abort)
        self.reopen(self.file.path)
        self._disk.replace(self.file.path, self._newest)
        self._written, self.exists = len(self._newest), True
        self.write()

    def since(self, offset: int) -> Iterator[AbortedTxn]:
        """The transactions whose markers are at `offset` or later."""
        for number in range(self._page_reaching(offset), len(self._pages) + 1):
            for entry in ABORT_ENTRY.iter_unpack(self._page_since(number, offset, wait=True)):
                yield AbortedTxn(*entry[1:])

    def collect(
        self, from_offset: int, until_offset: int, found: list[tuple[int, int]], *, wait: bool
    ) -> bool:
        """Add the producer id and first offset of each transaction that overlaps a range.

        Returns whether all that began within the range had ended by one of these markers, so that
        later segments have nothing to add. Unless `wait`, may raise ColdReadError.
        """
        pages = self._pages
        for number in range(self._page_reaching(from_offset), len(pages) + 1):
            if number < len(pages) and pages[number].least_first_offset >= until_offset:
                if pages[number].last_stable_offset >= until_offset:
                    return True
                continue
            page = self._page_since(number, from_offset, wait)
            for _, producer_id, first_offset, _, stable_offset in ABORT_ENTRY.iter_unpack(page):
                if first_offset < until_offset:
                    found.append((producer_id, first_offset))
                if stable_offset >= until_offset:
                    return True
        return False

    def offset_after(self, offset: int, pages: int) -> int | None:
        """The offset after the last marker of so many pages from `offset` on, if it has them."""
        number = self._page_reaching(offset) + pages - 1
        return self._pages[number].last_offset + 1 if number < len(self._pages) else None

    def truncate(self, offset: int) -> None:
        """Drop the transactions whose markers are at `offset` or later."""
        number = self._page_reaching(offset)
        page, position = self._page(number, wait=True), number * _ABORT_PAGE_BYTES
        kept = page[: _start_reaching(page, offset)]
        if position < self._newest_from:
            self._newest_from, self._newest = position, bytearray(kept)
        size_bytes = position + len(kept)
        del self._newest[size_bytes - self._newest_from :], self._pages[number:]
        if size_bytes < self._written:
            self.file.truncate(size_bytes)
            self._written = size_bytes

    def write(self) -> None:
        """Bring the file up to date, and keep only the last page in memory."""
        if unwritten := self._newest[self._written - self._newest_from :]:
            if not self.exists:
                self.reopen(self.file.path, create=True)
                self.exists = True
            self.file.write(self._written, unwritten)
            self._written += len(unwritten)
        old_bytes = max(len(self._newest) - 1, 0) // _ABORT_PAGE_BYTES * _ABORT_PAGE_BYTES
        del self._newest[:old_bytes]
        self._newest_from += old_bytes

    def _forget(self) -> None:
        self._pages, self._newest, self._newest_from = [], bytearray(), 0

    def _summarize(self, page: Buffer) -> None:
        last = _abort_at(page, len(page) - ABORT_ENTRY.size)
        least = min(entry[2] for entry in ABORT_ENTRY.iter_unpack(page))
        crc = self._checksum_with(len(self._pages), page)
        self._pages.append(_AbortPage(least, last.last_offset, last.last_stable_offset, crc))

    def _checksum_with(self, number: int, page: Buffer) -> int:
        """The checksum of the pages before this one, continued over its bytes."""
        before = self._pages[number - 1].checksum if number else 0
        return checksum(page, before) if page else before

    def _page_reaching(self, offset: int) -> int:
        return bisect_left(self._pages, offset, key=attrgetter("last_offset"))

    def _page(self, number: int, wait: bool) -> Buffer:
        """A page's entries. The one after the last full page has few of them, or none."""
        position = number * _ABORT_PAGE_BYTES
        if (start := position - self._newest_from) >= 0:
            return self._newest[start : start + _ABORT_PAGE_BYTES]
        page = (self.file.read if wait else self.file.read_cached)(position, _ABORT_PAGE_BYTES)
        if self._checksum_with(number, page) != self._pages[number].checksum:
            problem = "The index is damaged, and the next start will rebuild it"
            raise OSError(errno.EIO, problem, self.file.path)
        return page

    def _page_since(self, number: int, offset: int, wait: bool) -> Buffer:
        page = self._page(number, wait)
        return page[_start_reaching(page, offset) :]


def _abort_at(page: Buffer, start: int) -> AbortedTxn:
    return AbortedTxn(*ABORT_ENTRY.unpack_from(page, start)[1:])


def _start_reaching(page: Buffer, offset: int) -> int:
    """Where a page's first entry starts whose marker is at `offset` or later."""
    starts, unpack = range(0, len(page), ABORT_ENTRY.size), ABORT_ENTRY.unpack_from
    return ABORT_ENTRY.size * bisect_left(starts, offset, key=lambda at: unpack(page, at)[3])


def _is_sound(page: Buffer, previous_offset: int) -> bool:
    """Whether a page's entries are possible, after one whose marker is at `previous_offset`."""
    for version, producer_id, first, last, stable in ABORT_ENTRY.iter_unpack(page):
        if version or producer_id < 0 or not 0 <= first < last or stable > last + 1:
            return False
        if last <= previous_offset:
            return False
        previous_offset = last
    return True
