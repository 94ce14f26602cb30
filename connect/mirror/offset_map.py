"""The map from a source partition's offsets to those of its copy. It does no I/O.

MirrorMaker 2 keeps samples of this, its offset syncs. This map has every record, so a group's
offset translates exactly.

A run is a stretch of records whose offsets are consecutive on both sides. Compaction, markers and
aborted records end a run on the source. The mirror's own markers, its aborted attempts and other
producers end one on the target. A run takes about four bytes, and runs are kept in pages.

A full page is written once to the map's topic. After that, memory holds only its offset there,
which is called its place. The last page is part of the partition's head, which is written anew by
every transaction that touches the partition.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from client.consumer.leader_epochs import Epochs
from protocol.errors import WireError
from protocol.varint import read_unsigned, unsigned

PAGE_RUNS = 128

_VERSION = 0
_PAGE = struct.Struct(">bqqqi")
_HEAD = struct.Struct(">b16s16sqqqB")
_EPOCH = struct.Struct(">iq")


class Run(NamedTuple):
    """`length` records that start at these offsets on the source and on the target."""

    source: int
    target: int
    length: int


@dataclass(slots=True)
class Page:
    """Up to PAGE_RUNS runs, which cover the source's offsets from `start` to the next page's."""

    start: int
    source_end: int
    target_end: int = 0
    count: int = 0
    # Three varints for each run: the gap before it on the source, that on the target, its length.
    data: bytes = b""

    @classmethod
    def empty(cls, start: int) -> Self:
        return cls(start, start)

    @classmethod
    def decode(cls, value: bytes) -> Self:
        start, source_end, target_end, count = _unpack(_PAGE, value)
        return cls(start, source_end, target_end, count, value[_PAGE.size :])

    def encode(self) -> bytes:
        fields = self.start, self.source_end, self.target_end, self.count
        return _PAGE.pack(_VERSION, *fields) + self.data

    def append(self, run: Run) -> None:
        numbers = run.source - self.source_end, run.target - self.target_end, run.length
        self.data += b"".join(map(unsigned, numbers))
        self.source_end, self.target_end = run.source + run.length, run.target + run.length
        self.count += 1

    def runs(self) -> Iterator[Run]:
        source, target, position = self.start, 0, 0
        for _ in range(self.count):
            source_gap, position = read_unsigned(self.data, position)
            target_gap, position = read_unsigned(self.data, position)
            length, position = read_unsigned(self.data, position)
            run = Run(source + source_gap, target + target_gap, length)
            source, target = run.source + length, run.target + length
            yield run

    def target_of(self, offset: int) -> int | None:
        """The target's offset of the first record at or after this offset of the source."""
        for run in self.runs():
            if offset < run.source + run.length:
                return run.target + max(0, offset - run.source)
        return None

    def source_after(self, target_end: int) -> int:
        """The source's offset after the last record that lies below `target_end` on the target."""
        offset = self.start
        for run in self.runs():
            if run.target < target_end:
                offset = run.source + min(run.length, target_end - run.target)
        return offset


@dataclass(slots=True)
class Head:
    """How far a partition has been copied, with the page that is still being filled."""

    source_id: bytes  # a topic made anew on either side has another id, and gets a new map
    target_id: bytes
    position: int  # the next offset to fetch; at first EARLIEST or LATEST
    floor: int  # where the target's log ended when this map began
    end: int  # the target's offset after the last record copied
    epochs: Epochs = ()  # the source's last leader epochs, and their starts
    page: Page = field(default_factory=lambda: Page.empty(0))

    @classmethod
    def decode(cls, value: bytes) -> Self:
        source_id, target_id, position, floor, end, count = _unpack(_HEAD, value)
        rest = _HEAD.size + count * _EPOCH.size
        page = Page.decode(value[rest:])
        epochs = tuple(_EPOCH.iter_unpack(value[_HEAD.size : rest]))
        return cls(source_id, target_id, position, floor, end, epochs, page)

    def encode(self) -> bytes:
        fields = self.source_id, self.target_id, self.position, self.floor, self.end
        epochs = b"".join(_EPOCH.pack(*entry) for entry in self.epochs)
        return _HEAD.pack(_VERSION, *fields, len(self.epochs)) + epochs + self.page.encode()


def _unpack(layout: struct.Struct, value: bytes) -> list[Any]:
    if len(value) < layout.size or value[0] != _VERSION:
        raise WireError("it is not an entry of the offset map, or a newer klamm wrote it")
    return list(layout.unpack_from(value)[1:])


class PartitionOffsetMap:
    """A partition's committed map: its head, and three numbers for each full page."""

    def __init__(self) -> None:
        self.head = Head(b"", b"", 0, 0, 0)
        self.starts = array("q")
        self.target_ends = array("q")
        self.places = array("q")  # offsets in the map's topic, which compaction leaves as they are

    def put_head(self, head: Head) -> None:
        self.head = head

    def put_page(self, start: int, page: Page | None, place: int) -> None:
        """Note a full page that is stored at `place`, or with None that it was deleted."""
        index = bisect_left(self.starts, start)
        if index < len(self.starts) and self.starts[index] == start:
            del self.starts[index], self.target_ends[index], self.places[index]
        if page:
            self.starts.insert(index, start)
            self.target_ends.insert(index, page.target_end)
            self.places.insert(index, place)

    def page_for(self, offset: int) -> Page | int | None:
        """The page that covers an offset of the source, or its place. None if it was pruned."""
        if offset >= self.head.page.start:
            return self.head.page
        index = bisect_right(self.starts, offset)
        return self.places[index - 1] if index else None

    def page_with(self, target: int) -> Page | int:
        """The first page with a record at or after an offset of the target, or its place."""
        places = zip(self.target_ends, self.places, strict=True)
        return next((place for end, place in places if end > target), self.head.page)

    def surplus(self, target_start: int, max_runs: int) -> list[int]:
        """The starts of the pages that can go.

        Those are the pages whose records the target has deleted, and the oldest beyond `max_runs`.
        """
        count = max(0, len(self.starts) - max_runs // PAGE_RUNS)
        while count < len(self.starts) and self.target_ends[count] <= target_start:
            count += 1
        return list(self.starts[:count])


class Draft:
    """A partition's map as it will be once the open transaction commits."""

    def __init__(self, committed: PartitionOffsetMap, head: Head | None = None) -> None:
        """Go on from the committed map, or if a `head` is given, start afresh with that."""
        self.head = head or replace(committed.head, page=replace(committed.head.page))
        self._committed = committed
        self._run: Run | None = None  # the last run, which may still grow
        self._full: list[Page] = []  # pages that have yet to be written
        self._void = list(committed.starts) if head else []  # the starts of pages to delete

    def add(self, source: int, target: int, length: int) -> None:
        """Note that `length` records from this offset of the source went to that of the target."""
        run = self._run
        if run and source - run.source == target - run.target == run.length:
            self._run = Run(run.source, run.target, run.length + length)
        else:
            self._close_run()
            self._run = Run(source, target, length)
        self.head.position, self.head.end = source + length, target + length

    def move_to(self, position: int) -> None:
        """Read on at this offset of the source. The records before it need no copy, or have one."""
        self.head.position = position

    def note_epochs(self, epochs: Epochs) -> None:
        self.head.epochs = epochs

    def note_topic_ids(self, source_id: bytes, target_id: bytes) -> None:
        """A topic that had no id gets one when its cluster is upgraded to Kafka 2.8."""
        self.head.source_id, self.head.target_id = source_id, target_id

    def truncate_copy(self, lost_from: int, page: Page) -> None:
        """Copy again what the target has lost from an offset on, given the page of that offset."""
        self.rewind(page.source_after(lost_from))
        self.head.floor, self.head.end = min(self.head.floor, lost_from), lost_from

    def rewind(self, position: int) -> None:
        """Forget the source's offsets from `position` on, since they are to be copied again."""
        self._close_run()
        head, runs = self.head, list(self.head.page.runs())
        head.position = position
        head.epochs = tuple(entry for entry in head.epochs if entry[1] < position)
        head.page = Page.empty(min(head.page.start, position))
        for run in runs:
            if run.source < position:
                head.page.append(run._replace(length=min(run.length, position - run.source)))
        self._full = [page for page in self._full if page.start < position]
        self._void += (start for start in self._committed.starts if start >= position)

    def prune(self, target_start: int, max_runs: int) -> bool:
        """Delete the pages that are no longer needed, and return whether there were any."""
        surplus = self._committed.surplus(target_start, max_runs)
        self._void += surplus
        return bool(surplus)

    def take_entries(self) -> list[tuple[int | None, bytes | None]]:
        """What to write to the map's topic, in order, as pairs of a page's start and its bytes.

        A page that is deleted has no bytes. The head comes last, and has no start.
        """
        self._close_run()
        entries: list[tuple[int | None, bytes | None]] = [(start, None) for start in self._void]
        entries += ((page.start, page.encode()) for page in self._full)
        self._void, self._full = [], []
        return [*entries, (None, self.head.encode())]

    def _close_run(self) -> None:
        if run := self._run:
            page, self._run = self.head.page, None
            if page.count >= PAGE_RUNS:
                self._full.append(page)
                page = self.head.page = Page.empty(page.source_end)
            page.append(run)
