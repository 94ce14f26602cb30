"""However much work is waiting, one pass of the loop takes on only so much, and nobody starves."""

import asyncio
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from host import socket_turns
from host.socket_turns import BULK_LINE_S, READY_S, SocketTurns
from host.tasks import MAX_IN_A_ROW, Tasks
from host.time_slice import MAX_RESUMED_IN_A_PASS, MAX_STEPS, TimeSlice, start_steps

STILL = SimpleNamespace(monotonic_ms=lambda: 0)


class Passes:
    """Counts the passes of the running loop."""

    def __init__(self):
        self.count = 0
        self._tick()

    def _tick(self):
        self.count += 1
        asyncio.get_running_loop().call_soon(self._tick)


def test_a_pass_resumes_only_a_few_of_many_sliced_tasks_and_all_get_their_turns():
    async def scenario():
        passes, resumed = Passes(), []

        async def work(name):
            time_slice = TimeSlice(STILL)
            for _ in range(5):
                await time_slice.pause()
                resumed.append((passes.count, name))

        await asyncio.gather(*map(work, range(300)))
        assert max(Counter(at for at, _ in resumed).values()) <= MAX_RESUMED_IN_A_PASS
        assert len({name for _, name in resumed[:900]}) == 300

    asyncio.run(scenario())


def test_a_task_that_is_cancelled_in_line_holds_up_nobody():
    async def scenario():
        tasks = [asyncio.create_task(TimeSlice(STILL).pause()) for _ in range(100)]
        for _ in range(2):
            await asyncio.sleep(0)
        for task in tasks[:80]:
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*tasks[80:]), 30)

    asyncio.run(scenario())


def test_steps_need_a_task_only_if_they_outlast_a_slice():
    def count(steps):
        yield from [None] * steps
        return steps

    async def scenario():
        assert start_steps(STILL, count(3)) == 3
        assert await start_steps(STILL, count(MAX_STEPS)) == MAX_STEPS

    asyncio.run(scenario())


def test_thousands_of_callbacks_are_spread_over_passes_and_a_newer_one_does_not_wait():
    async def scenario():
        tasks, passes, ran = Tasks(), Passes(), []

        def note(name):
            ran.append((passes.count, name))

        tasks.serve(lambda: [tasks.soon(partial(note, n)) for n in range(5000)])
        await asyncio.sleep(0)
        tasks.soon(partial(note, "newer"))
        while len(ran) < 5001:
            await asyncio.sleep(0)
        names = [name for _, name in ran]
        assert names.index("newer") <= 3 * MAX_IN_A_ROW
        assert [name for name in names if name != "newer"] == list(range(5000))
        assert max(Counter(at for at, _ in ran).values()) <= MAX_IN_A_ROW + 1

    asyncio.run(scenario())


@pytest.fixture
def sockets(monkeypatch):
    """`event(name)` makes a socket's event, which takes a millisecond of the test's own time."""
    served = []
    monkeypatch.setattr(socket_turns, "monotonic", lambda: len(served) / 1000)
    return SimpleNamespace(served=served, event=lambda name: partial(served.append, name))


def test_sockets_wait_once_a_pass_is_used_up_and_a_small_request_passes_the_bulk(sockets):
    async def scenario():
        turns = SocketTurns(asyncio.get_running_loop())
        for name in range(200):
            if turns.is_free:
                turns.serve(sockets.event(name))
            else:
                turns.wait(sockets.event(name))
        at_once = len(sockets.served)
        assert at_once <= READY_S * 1000 + 1
        turns.wait(sockets.event("small"), small_bytes=50)
        await asyncio.sleep(0)
        assert sockets.served[at_once] == "small"
        assert len(sockets.served) <= at_once + BULK_LINE_S * 1000 + 2
        assert turns.admits_small()
        while not turns.is_free:
            await asyncio.sleep(0)
        assert [name for name in sockets.served if name != "small"] == list(range(200))

    asyncio.run(scenario())


def test_the_shortest_request_passes_a_burst_and_the_oldest_is_never_passed_for_good(sockets):
    async def scenario():
        turns = SocketTurns(asyncio.get_running_loop())
        turns.wait(sockets.event("oldest"), small_bytes=1000)
        for name in range(200):
            turns.wait(sockets.event(name), small_bytes=50 if name == 100 else 600)
        await asyncio.sleep(0)
        assert sockets.served[0] == 100
        assert "oldest" in sockets.served
        while len(sockets.served) < 150:
            await asyncio.sleep(0)
        turns.wait(sockets.event("late"), small_bytes=900)
        while not turns.is_free:
            await asyncio.sleep(0)
        assert Counter(sockets.served) == Counter(["oldest", "late", *range(200)])

    asyncio.run(scenario())
