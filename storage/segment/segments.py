"""The segments of one log, and the searches that span them. Kafka's class is LogSegments."""

from bisect import bisect_right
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
        return self[self.index(segment) + 1]

    def aborted_transactions(self, from_offset: int, until_offset: int) -> list[tuple[int, int]]:
        """The producer id and first offset of each aborted transaction that overlaps a range."""
        found = []
        for segment in self[self._floor_index(from_offset) :]:
            for abort in segment.txn_index.since(from_offset):
                if abort.first_offset < until_offset:
                    found.append((abort.producer_id, abort.first_offset))
                if abort.last_stable_offset >= until_offset:
                    return found  # all that began within the range had ended by this marker
        return found

    def _floor_index(self, offset: int) -> int:
        return max(bisect_right(self, offset, key=_base_offset) - 1, 0)
