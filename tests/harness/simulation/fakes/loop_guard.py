"""Fails work on a node's event loop that would hold it at a real size.

Simulated logs are small and computing takes no time, so such work has no effect that a check could
see. So the guard refuses the kind of work: an fsync, and `File.read` of a segment, which is how a
scan of a whole segment reads. On the loop a node may only ask the page cache, with `read_cached`.
"""

import sys


class LoopHeldError(AssertionError):
    pass


class LoopGuard:
    """Within `with guard:`, work counts as a thread's or a helper process's."""

    def __init__(self):
        self._depth = 0

    def __enter__(self):
        self._depth += 1

    def __exit__(self, *exception):
        self._depth -= 1

    def note_sync(self, path):
        if not self._depth and not _is_called_by_a_test():
            raise LoopHeldError(f"An fsync of {path} ran on the event loop.")

    def note_read(self, path):
        if not self._depth and path.endswith(".log") and not _is_called_by_a_test():
            raise LoopHeldError(f"The segment {path} was read through on the event loop.")


def _is_called_by_a_test():
    """A check may look at a node's files, and a fault may change them, at any time."""
    frame = sys._getframe()
    while (module := frame.f_globals["__name__"]).startswith(__package__):
        frame = frame.f_back
    return module.startswith("tests.")
