"""What producers and followers see while the cleaner is too far behind on one topic."""

import asyncio

from storage.cleaner import backlog, throttle
from storage.cleaner.cleaning_pass import CleaningPass
from tests.harness.requests import produce_request
from tests.harness.simulation.run import converged, simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    ask,
    batch,
    log_of,
    place,
    staged,
)

LARGE_BYTES = 64 << 10


def test_its_producers_wait_until_it_has_caught_up_and_nobody_else_does(monkeypatch):
    monkeypatch.setattr(backlog, "PROMPT_BYTES", LARGE_BYTES)
    monkeypatch.setattr(backlog, "MIN_BEHIND_BYTES", LARGE_BYTES)
    monkeypatch.setattr(throttle, "_FIRST_READ_RATE", 0)
    run = CleaningPass.run

    async def story():
        unstuck, now_s = asyncio.Event(), asyncio.get_running_loop().time

        async def run_later(*arguments):
            while not unstuck.is_set():
                await asyncio.sleep(0.1)
            return await run(*arguments)

        async def write(topic):
            """The throttle time, and the seconds that it took."""
            began_s, data = now_s(), batch(bytes(4 * LARGE_BYTES), key=b"key")
            response = await ask(world, leader, produce_request(topic, data))
            assert not response.responses[0].partition_responses[0].error_code
            return response.throttle_time_ms, now_s() - began_s

        monkeypatch.setattr(CleaningPass, "run", run_later)
        world, leader, follower, *_ = await staged(STEADY, {"cleanup.policy": "compact"})
        await place(world, "other", [leader], {"cleanup.policy": "compact"})
        assert (await write(NAME.topic))[0] == 0
        await asyncio.sleep(3)
        throttle_ms, took_s = await write(NAME.topic)
        assert (throttle_ms, took_s < 0.5) == (1000, True)
        assert log_of(follower).offsets.log_end_offset == log_of(leader).offsets.log_end_offset
        throttle_ms, took_s = await write("other")
        assert (throttle_ms, took_s < 0.3) == (0, True)
        assert (await write(NAME.topic))[1] > 0.5, "a client that ignores its throttle time waits"
        unstuck.set()
        await asyncio.sleep(10)
        assert (await write(NAME.topic))[0] == 0
        await converged(world)

    simulate(story())
