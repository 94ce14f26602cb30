"""The transactions that hold back a log's last stable offset.

Those are the open ones, and the ones whose markers the high watermark has yet to pass. They are
kept in arrays of rising offsets, so that no step takes long, however many there are.
"""

from array import array
from bisect import bisect_left


class UnstableTransactions:
    __slots__ = ("_begun", "_ended", "_is_open", "_markers", "_oldest")

    def __init__(self) -> None:
        self._begun = array("q")  # the first offset of each, from the oldest open one or earlier
        self._is_open = bytearray()  # 1 or 0 for each of those
        self._oldest = 0  # the place of the oldest open one, if there is any
        # The first offset and the marker's of each that was the oldest open one when it ended. Any
        # other lies within an older one, which holds back the last stable offset for both.
        self._ended, self._markers = array("q"), array("q")

    def __bool__(self) -> bool:
        return bool(self._begun or self._ended)

    def first_open_offset(self, default: int) -> int:
        return self._begun[self._oldest] if self._begun else default

    def begin(self, first_offset: int) -> None:
        self._begun.append(first_offset)
        self._is_open.append(1)

    def end(self, first_offset: int, marker_offset: int) -> None:
        at = bisect_left(self._begun, first_offset, self._oldest)
        self._is_open[at] = 0
        if at != self._oldest:
            return
        self._ended.append(first_offset)
        self._markers.append(marker_offset)
        oldest = self._is_open.find(1, at)
        self._oldest = len(self._begun) if oldest < 0 else oldest
        if 2 * self._oldest >= len(self._begun):
            del self._begun[: self._oldest], self._is_open[: self._oldest]
            self._oldest = 0

    def stable_offset(self, high_watermark: int) -> int:
        """Forget those whose markers lie below the high watermark, and say where the rest begin."""
        if passed := bisect_left(self._markers, high_watermark):
            del self._ended[:passed], self._markers[:passed]
        first_offset = self._ended[0] if self._ended else self.first_open_offset(high_watermark)
        return min(first_offset, high_watermark)
