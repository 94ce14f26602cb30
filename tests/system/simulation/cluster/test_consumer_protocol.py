"""A group of the consumer protocol, while its coordinators crash and its records are compacted."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from protocol.errors import Code, KafkaError
from protocol.names import OFFSETS_TOPIC
from tests.harness.groups.consumers import Consumers, partitions
from tests.harness.simulation.clients import Client
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.workload import create_topic

PARTITIONS = 6
PROPERTIES = {
    "min.insync.replicas": 2,
    "offsets.topic.segment.bytes": 1500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.delete.retention.ms": 3000,
    "log.cleaner.min.cleanable.ratio": 0.1,
    "group.consumer.assignment.interval.ms": 200,
}
ELSEWHERE = Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE, Code.COORDINATOR_LOAD_IN_PROGRESS

group = Consumers()


class Members:
    """Each is slow to give a partition up. No fault lasts a session, so none may be removed."""

    def __init__(self, world):
        self.owned = {}  # by member id
        self.restless = self.running = True
        self._world = world
        self._numbers = count()

    async def seat(self, who, **terms):
        """One member after another, each of which stays for a while."""
        cluster, random = self._world.client(who, Client), self._world.random(who)
        terms = {"subscribed_topic_names": [group.topic], "rebalance_timeout_ms": 60_000} | terms
        while self.running:
            member, epoch, told = f"{who}-{next(self._numbers)}", 0, set()
            owned = self.owned[member] = set()
            while self.running and not (epoch and self.restless and random.random() < 0.15):
                answer = await _ask(cluster, group.beat(member, epoch, owned, **terms))
                assert not answer.error_code, answer
                epoch, told = answer.member_epoch, partitions(answer.assignment)
                owned |= told
                held = [partition for each in self.owned.values() for partition in each]
                assert len(held) == len(set(held)), f"double-ownership: {self.owned}"
                await asyncio.sleep(random.random())
                if random.random() < 0.6:
                    owned &= told
            del self.owned[member]
            instance_id = terms.get("instance_id")
            await _ask(
                cluster, group.beat(member, -2 if instance_id else -1, instance_id=instance_id)
            )

    def unsettled(self):
        return sorted(map(len, self.owned.values())) != [PARTITIONS // 3] * 3 and self.owned


async def _ask(cluster, request):
    while True:
        with suppress(OSError, KafkaError):
            answer = await cluster.call_at(await cluster.find_coordinator(group.group, 0), request)
            if answer.error_code not in ELSEWHERE:
                return answer
        await cluster.recover()


def _coordinator(world):
    return world.brokers[world.state(OFFSETS_TOPIC).leader]


MORE_SEEDS = [pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 100)]


@pytest.mark.parametrize("seed", [0, 1, *MORE_SEEDS])
def test_no_partition_has_two_owners_and_each_coordinator_loads_the_same_group(seed):
    async def story():
        world = await started(seed, 3, PROPERTIES)
        admin, members, random = world.client("admin"), Members(world), world.random("crashes")
        await create_topic(admin, group.topic, [[1, 2]] * PARTITIONS)
        world.spawn(members.seat("named"))
        world.spawn(members.seat("static", instance_id="i"))
        world.spawn(members.seat("matched", subscribed_topic_names=[], subscribed_topic_regex="t+"))
        await world.until(lambda: not any(members.owned.values()), 30)
        for _ in range(3):
            await asyncio.sleep(2 + 3 * random.random())
            await fail_over(world)
        members.restless = False
        await asyncio.sleep(5)
        await world.until(members.unsettled, 60)
        await asyncio.sleep(5)
        before = await describe(admin)
        assert before.group_state == "Stable"
        for machine in world.brokers.values():
            log = machine.wiring.logs.get((OFFSETS_TOPIC, 0))
            assert log.offsets.first_dirty_offset > log.offsets.log_end_offset // 2
        await fail_over(world)
        assert await describe(admin) == before

    async def fail_over(world):
        (machine := _coordinator(world)).crash()
        await world.until(lambda: world.state(OFFSETS_TOPIC).leader == machine.id, 30)
        machine.start()
        await converged(world)

    async def describe(admin):
        while (found := await admin.retry(lambda: inspect(admin), 30_000)).error_code:
            assert found.error_code in ELSEWHERE
            await admin.recover()
        found.members = sorted(found.members, key=lambda member: member.member_id)
        return found

    async def inspect(admin):
        address = await admin.find_coordinator(group.group, 0)
        return (await admin.call_at(address, group.inspect())).groups[0]

    simulate(story())
