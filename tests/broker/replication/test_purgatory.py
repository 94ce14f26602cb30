"""An operation in the purgatory ends once: when its offset is reached, or when its time is up."""

import asyncio
from types import SimpleNamespace

from broker.replication.purgatory import Purgatory
from host.tasks import Tasks
from protocol.errors import Code
from tests.harness.simulation.run import simulate


def test_an_operation_does_not_wait_behind_one_with_a_higher_offset():
    async def story():
        loop = asyncio.get_running_loop()
        clock = SimpleNamespace(monotonic_ms=lambda: int(loop.time() * 1000))
        purgatory, ended = Purgatory(SimpleNamespace(clock=clock, tasks=Tasks())), []
        for name, offset in [("first", 5), ("later", 9), ("retry of the first", 5)]:
            purgatory.add(offset, lambda code, name=name: ended.append((name, code)), 1000)
        purgatory.complete_up_to(5)
        assert ended == [("first", Code.NONE), ("retry of the first", Code.NONE)]
        await asyncio.sleep(2)
        purgatory.complete_up_to(9)
        assert ended[2:] == [("later", Code.REQUEST_TIMED_OUT)]

    simulate(story())
