"""Keeps Python's full garbage collections to a small share of a broker's time.

With 10,000 partitions a full collection holds the loop for a quarter of a second, and a change of
controller would set off five in a row. So after each one, the next is put off in proportion to the
time that it took. With a small heap that delay is too short to notice, and young garbage is always
collected.
"""

import gc
import time
from collections.abc import Mapping

_REST = 50  # the pause after a full collection, as a multiple of its length
_NEVER = (1 << 31) - 1


class FullCollectionLimiter:
    """Add one to `gc.callbacks`, and Python calls it before and after each collection."""

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        self._began_s = self._rest_until_s = 0.0

    def __call__(self, phase: str, collection: Mapping[str, int]) -> None:
        if phase == "start":
            self._began_s = time.thread_time()
            return
        now_s = time.monotonic()
        if collection["generation"] == 2:
            self._rest_until_s = now_s + _REST * (time.thread_time() - self._began_s)
        young, middle, old = self._usual
        gc.set_threshold(young, middle, old if now_s >= self._rest_until_s else _NEVER)
