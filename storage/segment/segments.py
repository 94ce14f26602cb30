"""The segments of one log, and the searches that span them. Kafka's class is LogSegments."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter

from storage.segment.segment import LogSegment

_base_offset = attrgetter("base_offset")


class LogSegments(list[LogSegment]):
    """A list in the order of offsets. The last is the active segment, which takes the appends.

    Only the loader and the log's LocalLog add and remove segments.
    """

    __slots__ = ()

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self)

    def reaching(self, offset: int) -> LogSegment:
        """The first segment with a batch that ends at `offset` or later, or else the active one."""
        if offset >= self[-1].base_offset:
            return self[-1]
        at = self._floor_index(offset)
        while at + 1 < len(self) and (self[at].end_offset <= offset or not self[at].size_bytes):
            at += 1
        return self[at]

    def following(self, segment: LogSegment) -> LogSegment:
        """The segment after this one, which must not be the active one."""
        return self[self._floor_index(segment.base_offset) + 1]

    def since(self, offset: int) -> Iterator[LogSegment]:
        """The segment whose range holds `offset`, and those after it."""
        return map(self.__getitem__, range(self._floor_index(offset), len(self)))

    def aborted_transactions(
        self, from_offset: int, until_offset: int, *, wait: bool = True
    ) -> list[tuple[int, int]]:
        """The producer id and first offset of each aborted transaction that overlaps a range."""
        found: list[tuple[int, int]] = []
        for segment in self.since(from_offset):
            index = segment.txn_index
            if len(index) and index.collect(from_offset, until_offset, found, wait=wait):
                break
        return found

    def aborts_of_read(
        self, segment: LogSegment, offset: int, end_position: int
    ) -> list[tuple[int, int]]:
        """Those that overlap a read from `offset` to a position. May raise ColdReadError."""
        if not any(len(later.txn_index) for later in self.since(offset)):
            return []
        return self.aborted_transactions(offset, segment.offset_at(end_position), wait=False)

    def _floor_index(self, offset: int) -> int:
        return max(bisect_right(self, offset, key=_base_offset) - 1, 0)
