"""The guard of the event loop: counts each turn that takes too long, and logs where it was.

A turn is all that the loop runs between two looks at its sockets, and no client is served until it
ends. The loop's selector notes when each turn begins and ends. A thread looks at the loop's stack
while a turn is overdue, since afterwards nobody could tell what it was doing.

Turns are timed by the clock, so a slow disk or a machine without a free core makes them long too.
"""

import logging
import math
import selectors
import sys
import threading
from collections import Counter
from time import monotonic, sleep
from types import FrameType

log = logging.getLogger(__name__)

LONGEST_TURN_S = 0.05
_HANGING_S = 5.0  # a turn may never end, so after this time the thread reports it
_QUIET_S = 10.0  # after a line in the log, only a turn that is twice as long gets another
_FRAMES_SHOWN = 6
_NO_TURN = math.inf


class GuardedSelector(selectors.DefaultSelector):
    """A selector for `asyncio.SelectorEventLoop`. It guards the loop from `start_guard` on."""

    def __init__(self) -> None:
        super().__init__()
        self.long_turns = 0
        self.ready_sockets = 0  # in the present turn
        self._began_s = _NO_TURN
        self._is_guarding = False
        self._places: list[tuple[float, str]] = []  # what the thread saw, and in which turn
        self._quiet_until_s = self._logged_length_s = 0.0

    def start_guard(self) -> None:
        """Call this on the loop. Guarding begins with the next turn."""
        self._began_s, self._is_guarding = _NO_TURN, True
        loop_thread = threading.get_ident()
        threading.Thread(target=self._watch, args=[loop_thread], name="guard", daemon=True).start()

    def close(self) -> None:
        self._is_guarding = False
        super().close()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        began_s, self._began_s = self._began_s, _NO_TURN
        if monotonic() - began_s > LONGEST_TURN_S and self._is_guarding:
            self._report(began_s)
        events = super().select(timeout)
        self._began_s, self.ready_sockets = monotonic(), len(events)
        return events

    def _report(self, began_s: float) -> None:
        now_s, seen, self._places = monotonic(), self._places, []
        length_s = now_s - began_s
        self.long_turns += 1
        if now_s < self._quiet_until_s and length_s < 2 * self._logged_length_s:
            return
        self._quiet_until_s, self._logged_length_s = now_s + _QUIET_S, length_s
        places = Counter(place for turn_s, place in seen if turn_s == began_s)
        where = places.most_common(1)[0][0] if places else "a place that was not seen"
        log.warning("One turn held the event loop for %d ms, in %s", length_s * 1000, where)

    def _watch(self, loop_thread: int) -> None:
        """Wake when the present turn would become too long, and look where the loop is then."""
        reported_s = _NO_TURN
        while self._is_guarding:
            began_s = self._began_s
            length_s = monotonic() - began_s
            if length_s < LONGEST_TURN_S:
                sleep(LONGEST_TURN_S - max(length_s, 0))
                continue
            place = _describe(sys._current_frames().get(loop_thread))
            if length_s < _HANGING_S:
                self._places.append((began_s, place))
            elif began_s != reported_s:
                reported_s = began_s
                log.error("One turn has held the event loop for %d s, in %s", length_s, place)
            sleep(LONGEST_TURN_S)


def _describe(frame: FrameType | None) -> str:
    """Name the innermost functions of a stack, each followed by its caller."""
    calls: list[str] = []
    while frame and len(calls) < _FRAMES_SHOWN:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("asyncio.") or not calls:
            calls.append(f"{frame.f_code.co_qualname} ({module}:{frame.f_lineno})")
        if frame.f_code.co_name == "_run_once":
            break
        frame = frame.f_back
    return " < ".join(calls)
