"""An open transaction hides all that follows it, so no clock may keep it open."""

import asyncio

import pytest

from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import alone, log_of
from tests.harness.simulation.scenarios.transactor import transactor

TIMEOUT_S = 600


@pytest.mark.parametrize("restarts", [False, True])
def test_a_transaction_times_out_although_the_wall_clock_is_set_back(restarts):
    async def story():
        world, only = await alone()
        producer = await transactor(world, [only])
        await producer.write(b"open")
        world.clock_jumps_ms[only.name] = -86_400_000
        if restarts:
            only.stop()
        await asyncio.sleep(TIMEOUT_S - 10)
        assert log_of(only).offsets.last_stable_offset == 0
        await asyncio.sleep(30)
        assert log_of(only).offsets.last_stable_offset == 2

    simulate(story())
