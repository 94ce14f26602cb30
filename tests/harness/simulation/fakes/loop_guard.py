"""Finds work on a node's event loop that would hold it at a real size.

Simulated logs are small and computing takes no time, so such work has no effect that a check could
see. Instead the disk says what is asked of it, and the guard objects to the kind of work.
"""

import os
import sys
import traceback

_reported = set()


class LoopGuard:
    """Within `with guard:`, work counts as a thread's or a helper process's."""

    def __init__(self):
        self._depth = 0

    def __enter__(self):
        self._depth += 1

    def __exit__(self, *exception):
        self._depth -= 1

    def note_sync(self, path):
        if not self._depth:
            self._object("an fsync")

    def note_read(self, path):
        if not self._depth and path.endswith(".log"):
            self._object("a read of a segment that waits for the device")

    def _object(self, what):
        if os.environ.get("LOOP_GUARD") != "report":
            return
        frames = [f for f in traceback.extract_stack() if "/tests/" not in f.filename]
        place = " < ".join(frame.name for frame in frames[:-9:-1])
        if place not in _reported:
            _reported.add(place)
            print(f"On the loop, {what}: {place}", file=sys.stderr)
