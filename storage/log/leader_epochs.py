"""The offset at which each leader epoch starts in a log. Kafka's class is LeaderEpochFileCache.

Two replicas that have a batch with the same offset and leader epoch have the same log up to it.
So by asking where one of its epochs ends in the leader's log, a follower finds the offset from
which the two differ, and truncates there (KIP-101 and KIP-279).
"""

from bisect import bisect_right
from operator import itemgetter

from storage import checkpoint_file

UNKNOWN = (-1, -1)


class LeaderEpochCache:
    """`entries` are pairs of an epoch and its start offset, both rising. The flusher saves them."""

    __slots__ = ("_saved", "entries", "latest")

    def __init__(self, saved: list[tuple[int, int]] | None = None) -> None:
        self._saved = saved  # what `leader-epoch-checkpoint` holds, or None if there is no file
        self.entries = list(saved or ())
        self.latest = self.entries[-1][0] if self.entries else -1

    @property
    def is_saved(self) -> bool:
        return self.entries == self._saved

    def mark_saved(self, entries: list[tuple[int, int]]) -> None:
        self._saved = list(entries)

    def assign(self, epoch: int, offset: int) -> None:
        """Note that an epoch starts at `offset`, and drop the entries that contradict that."""
        if epoch < 0 or epoch == self.latest:
            return
        entries = self.entries
        while entries and (entries[-1][0] >= epoch or entries[-1][1] >= offset):
            entries.pop()
        entries.append((epoch, offset))
        self.latest = epoch

    def end_of(self, epoch: int, log_end_offset: int) -> tuple[int, int]:
        """The highest epoch that is at most `epoch`, and the offset at which it ends."""
        if not 0 <= epoch <= self.latest:
            return UNKNOWN
        if epoch == self.latest:
            return epoch, log_end_offset
        later = bisect_right(self.entries, epoch, key=itemgetter(0))
        return self.entries[later - 1][0] if later else epoch, self.entries[later][1]

    def at(self, offset: int) -> int:
        """The epoch in which `offset` was written, or -1 if that is not known."""
        later = bisect_right(self.entries, offset, key=itemgetter(1))
        return self.entries[later - 1][0] if later else -1

    def truncate_from_end(self, offset: int) -> None:
        """Drop the epochs that start at `offset` or later."""
        while self.entries and self.entries[-1][1] >= offset:
            self.entries.pop()
        self.latest = self.entries[-1][0] if self.entries else -1

    def truncate_from_start(self, offset: int) -> None:
        """Drop the epochs that end before `offset`, and let the one that holds it start there."""
        if later := bisect_right(self.entries, offset, key=itemgetter(1)):
            self.entries[:later] = [(self.entries[later - 1][0], offset)]

    def clear(self) -> None:
        """Forget every epoch, once the file has been removed."""
        self.truncate_from_end(0)
        self._saved = None


def parse(path: str, data: bytes) -> list[tuple[int, int]]:
    """The entries of a `leader-epoch-checkpoint`. Raises ValueError if it is damaged."""
    entries = [
        (checkpoint_file.number(epoch, 31), checkpoint_file.number(offset, 62))
        for epoch, offset in checkpoint_file.parse(path, data)
    ]
    if any(column != tuple(sorted(column)) for column in zip(*entries, strict=True)):
        raise ValueError("its entries are out of order")
    return entries


def render(entries: list[tuple[int, int]]) -> bytes:
    return checkpoint_file.render([f"{epoch} {offset}" for epoch, offset in entries])
