"""A leader reads for a follower only when there is something to send."""

import asyncio

import pytest

from broker.handlers.records.fetch import FetchHandler
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import STEADY, log_of, staged, write


@pytest.fixture
def reads(monkeypatch):
    """For each read of a partition, whether it came with a request rather than with a wake."""
    reads, read = [], FetchHandler._read_for_follower

    def counted(handler, fetch, entry, first):
        reads.append(first)
        return read(handler, fetch, entry, first)

    monkeypatch.setattr(FetchHandler, "_read_for_follower", counted)
    return reads


def test_a_write_wakes_each_follower_once_and_its_commit_wakes_none(reads):
    async def scenario():
        world, *replicas, _ = await staged(STEADY | {"replica.fetch.wait.max.ms": 20_000})
        await asyncio.sleep(21)
        reads.clear()
        assert await write(world, b"second")
        await asyncio.sleep(1)
        assert reads.count(False) == 2
        await asyncio.sleep(21)
        assert [log_of(replica).offsets.high_watermark for replica in replicas] == [2, 2, 2]

    simulate(scenario())


def test_an_idle_partition_is_not_read(reads):
    async def scenario():
        await staged(STEADY)
        await asyncio.sleep(5)
        reads.clear()
        await asyncio.sleep(60)
        assert not reads

    simulate(scenario())
