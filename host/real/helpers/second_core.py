"""Decides when the second core is worth using. `host.second_core` describes what it offers.

No system tells reliably whether a core is free: a container may see many and have a quota of one.
So it is tried, and given up for a while if the loop and the helper together get no more than one.
"""

import time
from typing import TYPE_CHECKING

from host.second_core import Check, SharedData
from host.tasks import Tasks

if TYPE_CHECKING:
    from host.real.helpers.checker import Checker

WINDOW_S = 0.1  # over which the use of cores is measured
BUSY_CORES = 0.9  # a loop that takes so much is the limit
GAINFUL_CORES = 1.15  # the loop and the helper must take so much to make up for the copies
PAUSE_S = 0.5  # after a try in vain
PAUSE_AFTER_DEATH_S = 10


class RealSecondCore:
    def __init__(self, tasks: Tasks, cores: int) -> None:
        self._tasks = tasks
        self._has_second = cores > 1
        self._checker: Checker | None = None
        self._is_in_use = False
        self._since_s = self._loop_cpu_s = self._helper_cpu_s = self._next_try_s = 0.0

    def share(
        self, check: Check, data: memoryview, arguments: tuple[object, ...]
    ) -> SharedData | None:
        if self._has_second and (now_s := time.monotonic()) - self._since_s >= WINDOW_S:
            self._decide(check, now_s)
        checker = self._checker
        return checker.share(check, data, arguments) if checker and self._is_in_use else None

    def _decide(self, check: Check, now_s: float) -> None:
        """End one window and begin the next."""
        checker, loop_cpu_s = self._checker, time.thread_time()
        used_s = loop_cpu_s - self._loop_cpu_s
        if checker:
            used_s += checker.cpu_s - self._helper_cpu_s
        cores = used_s / (now_s - self._since_s)
        self._since_s, self._loop_cpu_s = now_s, loop_cpu_s
        self._helper_cpu_s = checker.cpu_s if checker else 0.0
        if self._is_in_use:
            if cores < GAINFUL_CORES:
                self._is_in_use, self._next_try_s = False, now_s + PAUSE_S
        elif cores >= BUSY_CORES and now_s >= self._next_try_s:
            if checker:
                self._is_in_use = checker.is_ready
            else:
                self._start(check)

    def _start(self, check: Check) -> None:
        from host.real.helpers.checker import Checker  # an idle node saves its memory

        async def run(checker: Checker) -> None:
            try:
                if not await checker.run(check):
                    self._next_try_s = time.monotonic() + PAUSE_AFTER_DEATH_S
            finally:
                self._checker, self._is_in_use = None, False

        self._checker = Checker()
        self._tasks.spawn(run(self._checker))
