"""Deadlines end on time, and cost no timer each."""

import asyncio
from functools import partial
from random import Random
from types import SimpleNamespace

from broker.replication.deadlines import Deadlines
from host.tasks import Tasks
from tests.harness.simulation.run import simulate


class Watched(Deadlines):
    def __init__(self):
        loop, self.tasks, self.timers = asyncio.get_running_loop(), Tasks(), []
        self.now_ms = lambda: loop.time() * 1000
        clock = SimpleNamespace(monotonic_ms=lambda: int(self.now_ms()))
        tasks = SimpleNamespace(later=self._later, soon=self.tasks.soon)
        super().__init__(SimpleNamespace(clock=clock, tasks=tasks))

    def _later(self, delay_ms, callback):
        self.timers.append(timer := Counted(self.tasks.later(delay_ms, callback)))
        return timer


class Counted:
    def __init__(self, timer):
        self._timer, self.cancelled = timer, False

    def cancel(self):
        self.cancelled = True
        self._timer.cancel()


def test_each_wait_that_is_not_called_off_ends_once_and_on_time():
    async def scenario():
        deadlines, random, late_ms, kept = Watched(), Random(0), [], 0

        def note(due_ms):
            late_ms.append(deadlines.now_ms() - due_ms)

        for _ in range(2000):
            wait_ms = random.randrange(10, 50)
            deadlines.add(wait_ms, expire := partial(note, deadlines.now_ms() + wait_ms))
            await asyncio.sleep(random.random() / 500)
            if random.random() < 0.5:
                deadlines.cancel(wait_ms, expire)
            else:
                kept += 1
        await asyncio.sleep(1)
        assert len(late_ms) == kept
        assert 0 <= min(late_ms) <= max(late_ms) < 3

    simulate(scenario())


def test_waits_that_are_called_off_share_a_timer():
    async def scenario():
        deadlines, expired = Watched(), []
        for _ in range(1000):
            deadlines.add(500, expire := partial(expired.append, True))
            await asyncio.sleep(0.001)
            deadlines.cancel(500, expire)
        assert not expired
        assert len(deadlines.timers) <= 3

    simulate(scenario())


def test_long_waits_of_many_lengths_leave_few_timers_behind():
    async def scenario():
        deadlines = Watched()
        for wait_ms in range(10**9, 10**9 + 1000):
            deadlines.add(wait_ms, print)
            deadlines.cancel(wait_ms, print)
        assert sum(not timer.cancelled for timer in deadlines.timers) <= 16

    simulate(scenario())
