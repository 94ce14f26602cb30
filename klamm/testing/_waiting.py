"""Waiting in real time, whatever a test has done to the module `time`.

freezegun, time-machine and mock replace its functions, also in the modules that have imported them,
and perhaps before this one is loaded. None of them touches `os.times` or the timeout of a lock.
"""

import os
import threading
from collections.abc import Iterator

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.02


def attempts(timeout_s: float) -> Iterator[None]:
    """Yield at once, and then after short pauses until the time is over."""
    deadline_s, pause_s = os.times().elapsed + timeout_s, _FIRST_PAUSE_S
    never_set = threading.Event()
    yield
    while os.times().elapsed <= deadline_s:  # it counts in hundredths of a second
        never_set.wait(pause_s)
        pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
        yield
