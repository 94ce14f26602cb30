"""DeleteRecords is answered however it falls among the followers' fetches and the leader's disk."""

import asyncio
from random import Random

import pytest

from protocol.messages.admin.log_admin import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    ask,
    batch,
    log_of,
    produce,
    staged,
)

TIMEOUT_MS = 5000


async def trim(world, leader, offset):
    topic = DeleteRecordsTopic(
        name=NAME.topic, partitions=[DeleteRecordsPartition(partition_index=0, offset=offset)]
    )
    response = await ask(world, leader, DeleteRecordsRequest(topics=[topic], timeout_ms=TIMEOUT_MS))
    [result] = response.topics[0].partitions
    return result.error_code, result.low_watermark


async def trims(random, rounds):
    world, *replicas, _ = await staged(STEADY)
    leader = replicas[0]
    for _ in range(rounds):
        # On a slow disk the followers hear of the new start before the leader waits for them.
        leader.disk_delay_s = random.choice([0.001, 0.02, 0.3])
        for follower in replicas[1:]:
            for path in ((leader.name, follower.name), (follower.name, leader.name)):
                world.wires.slow[path] = random.choice([0.001, 0.02, 0.3])
        offset = (await produce(world, leader, batch(b"deleted", b"kept"))).base_offset + 1
        await asyncio.sleep(random.choice([0, random.random()]))
        for _ in range(random.choice([1, 2])):  # the second time there is nothing to wait for
            assert await trim(world, leader, offset) == (0, offset)
            assert [log_of(replica).offsets.log_start_offset for replica in replicas] == [
                offset
            ] * 3


@pytest.mark.parametrize("seed", range(2))
def test_a_trim_is_answered_once_every_replica_has_it(seed):
    simulate(trims(Random(seed), 25))
