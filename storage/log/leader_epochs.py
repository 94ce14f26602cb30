"""Where each leader epoch starts in a log: how two replicas find the point where they differ."""

from bisect import bisect_right
from operator import itemgetter

from storage import checkpoints

UNKNOWN = (-1, -1)


class LeaderEpochCache:
    """Pairs of an epoch and its start offset, both rising."""

    __slots__ = ("entries", "latest", "saved")

    def __init__(self, saved: list[tuple[int, int]] | None = None) -> None:
        self.saved = saved  # what the file holds, if there is one
        self.entries = list(saved or ())
        self.latest = self.entries[-1][0] if self.entries else -1

    def begin(self, epoch: int, offset: int) -> None:
        if epoch < 0 or epoch == self.latest:
            return
        entries = self.entries
        while entries and (entries[-1][0] >= epoch or entries[-1][1] >= offset):
            entries.pop()
        entries.append((epoch, offset))
        self.latest = epoch

    def end_of(self, epoch: int, end_offset: int) -> tuple[int, int]:
        """The highest epoch that is at most `epoch`, and the offset at which it ends."""
        if not 0 <= epoch <= self.latest:
            return UNKNOWN
        if epoch == self.latest:
            return epoch, end_offset
        later = bisect_right(self.entries, epoch, key=itemgetter(0))
        return self.entries[later - 1][0] if later else epoch, self.entries[later][1]

    def at(self, offset: int) -> int:
        later = bisect_right(self.entries, offset, key=itemgetter(1))
        return self.entries[later - 1][0] if later else -1

    def drop_from(self, offset: int) -> None:
        while self.entries and self.entries[-1][1] >= offset:
            self.entries.pop()
        self.latest = self.entries[-1][0] if self.entries else -1

    def drop_before(self, offset: int) -> None:
        if later := bisect_right(self.entries, offset, key=itemgetter(1)):
            self.entries[:later] = [(self.entries[later - 1][0], offset)]


def parse(path: str, data: bytes) -> list[tuple[int, int]]:
    """The entries of a leader-epoch-checkpoint. Raises ValueError."""
    entries = [
        (checkpoints.number(epoch, 31), checkpoints.number(offset, 62))
        for epoch, offset in checkpoints.parse(path, data)
    ]
    if any(column != tuple(sorted(column)) for column in zip(*entries, strict=True)):
        raise ValueError("its entries are out of order")
    return entries


def render(entries: list[tuple[int, int]]) -> bytes:
    return checkpoints.render([f"{epoch} {offset}" for epoch, offset in entries])
