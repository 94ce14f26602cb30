"""The guard counts the turns that hold the event loop, and says where they were."""

import asyncio
import time

import pytest

from host.real import loop
from host.real.loop import GuardedSelector


@pytest.fixture
def guard(monkeypatch):
    """Runs a scenario on a guarded loop, whose clock moves only when the scenario says so."""
    now_s = [1000.0]
    monkeypatch.setattr(loop, "monotonic", lambda: now_s[0])
    selector = GuardedSelector()

    def spend(seconds, until=lambda: True):
        now_s[0] += seconds
        while not until():
            time.sleep(0.005)

    def run(scenario):
        async def guarded():
            selector.start_guard()
            await asyncio.sleep(0)
            await scenario(spend, selector)
            await asyncio.sleep(0)

        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
            runner.run(guarded())
        return selector.long_turns

    return run


def test_a_long_turn_is_logged_with_its_place_and_short_ones_are_not(guard, caplog):
    async def culprit(spend, selector):
        for _ in range(10):
            spend(0.04)
            await asyncio.sleep(0)
        spend(0.25, until=lambda: selector._places)

    assert guard(culprit) == 1
    [line] = caplog.messages
    assert line.startswith("One turn held the event loop for 250 ms, in ")
    assert f"culprit ({__name__}:" in line
    assert "asyncio" not in line


def test_every_long_turn_is_counted_but_the_log_is_not_flooded(guard, caplog):
    async def scenario(spend, selector):
        for length_s in [0.125] * 20 + [0.5]:
            spend(length_s)
            await asyncio.sleep(0)

    assert guard(scenario) == 21
    assert [line.split()[7] for line in caplog.messages] == ["125", "500"]


def test_a_turn_that_does_not_end_is_logged_while_it_lasts(guard, caplog):
    async def hanging(spend, selector):
        spend(6, until=lambda: caplog.messages)

    guard(hanging)
    assert caplog.messages[0].startswith("One turn has held the event loop for 6 s, in ")
    assert "hanging" in caplog.messages[0]
