"""The time slice, on a clock that moves only when a test says so."""

import asyncio
from types import SimpleNamespace

import pytest

from host.tasks import Tasks
from host.time_slice import MAX_STEPS, SLICE_MS, TimeSlice, in_slices


@pytest.fixture
def clock():
    clock = SimpleNamespace(ms=0, monotonic_ms=lambda: clock.ms)
    return clock


def test_a_slice_is_over_when_its_time_has_passed(clock):
    time_slice = TimeSlice(clock)
    clock.ms += SLICE_MS - 1
    assert not time_slice.is_over()
    clock.ms += 1
    assert time_slice.is_over()
    time_slice.restart()
    assert not time_slice.is_over()


@pytest.mark.parametrize(("step_ms", "steps"), [(0, MAX_STEPS), (1, SLICE_MS)])
def test_others_run_after_each_slice_of_a_walk_even_if_time_stands_still(clock, step_ms, steps):
    async def walk():
        done, seen = [], set()
        async for item in in_slices(clock, range(3 * steps)):
            done.append(item)
            clock.ms += step_ms
            asyncio.get_running_loop().call_soon(lambda: seen.add(len(done)))
        assert seen == {steps, 2 * steps, 3 * steps}

    asyncio.run(walk())


def test_a_callback_carries_on_in_a_new_slice_after_the_others(clock):
    async def pause():
        time_slice, events = TimeSlice(clock), asyncio.Queue()
        clock.ms += SLICE_MS
        time_slice.pause_then(Tasks(), lambda: events.put_nowait(time_slice.is_over()))
        asyncio.get_running_loop().call_soon(events.put_nowait, "other")
        assert [await events.get(), await events.get()] == ["other", False]

    asyncio.run(pause())
