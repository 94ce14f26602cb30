"""Keeps Python's full collections to a small share of a broker's time.

One takes a quarter of a second with 10,000 partitions, and a change of controller would set off
five in a row. So a rest follows each, in proportion to what it took. A small heap's rest is too
short to notice, and young garbage is collected throughout.
"""

import gc
import time
from collections.abc import Mapping

_REST = 50  # times the collection's length
_NEVER = (1 << 31) - 1


class FullCollectionLimiter:
    """One of `gc.callbacks`."""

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
