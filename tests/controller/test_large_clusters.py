"""The controller pauses within every walk over partitions, and walks no more than it must."""

import asyncio
import json
import sys
from types import SimpleNamespace

import pytest

from broker.cluster.metadata_cache import MetadataCache
from broker.security.acl.authorizer import Authorizer
from broker.security.acl.config import AclConfig
from controller import elect_leaders, reassignment_queue, topic_admin
from controller.alter_partition import alter_partition
from controller.config import ControllerConfig
from controller.controlled_shutdown import controlled_shutdown
from controller.controller_election import ControllerElection
from controller.metadata import brokers
from controller.metadata.acls import (
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)
from controller.metadata.bootstrap import create_top_level_paths
from controller.metadata.cluster import Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.recovery.copy import MetadataCopy
from controller.store import bulk, znodes
from controller.store.embedded import EmbeddedStore
from host import time_slice
from host.real import real_host
from protocol.errors import Code
from protocol.messages import control_requests as orders
from protocol.messages.admin import topics
from protocol.messages.controller import AlterPartitionData, BrokerState
from protocol.names import OFFSETS_TOPIC, TopicPartition
from tests.harness.storage.rig import on_a_loop

COUNT = 2000


@pytest.fixture
def calls(monkeypatch):
    """Makes slices and portions small, and counts the calls within each callback of the loop."""
    monkeypatch.setattr(time_slice, "MAX_STEPS", 10)
    monkeypatch.setattr(bulk, "PATHS_PER_READ", 20)
    monkeypatch.setattr(bulk, "MAX_WRITE_BYTES", 10_000)
    monkeypatch.setattr(znodes, "_PARTITIONS_PER_PIECE", 20)
    counts, run = [], asyncio.Handle._run

    def count(frame, event, _):
        counts[-1] += event == "call"

    def counting(handle):
        counts.append(0)
        sys.setprofile(count)
        try:
            run(handle)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(asyncio.Handle, "_run", counting)
    return counts


class ObedientBroker:
    """Keeps a metadata cache, and accepts every other order."""

    def __init__(self, number):
        self.metadata = MetadataCache("cluster", number, frozenset())

    async def call(self, request, timeout_ms=0):
        if isinstance(request, orders.UpdateMetadataRequest):
            await self.metadata.update(request, lambda _: None)
        return SimpleNamespace(error_code=0, topics=[])

    def close(self):
        pass


class Site:
    async def start(self, properties=None):
        store, self.sessions, self.epochs = EmbeddedStore(), {}, {}
        self.brokers = {number: ObedientBroker(number) for number in (1, 2, 3)}
        await create_top_level_paths(session := await store.connect())
        for number in self.brokers:
            own = self.sessions[number] = await store.connect()
            self.epochs[number] = await brokers.register(own, Broker(number, {}), 0, 1000)
        await (settings := DynamicConfigManager(1, {})).attach(session)
        config, self.host = ControllerConfig(properties or {}), real_host()
        self.election = ControllerElection(
            self.host, 1, config, settings, lambda broker: self.brokers[broker.id]
        )
        self.host.tasks.spawn(self.election.run(session))
        await self.settle(lambda controller: controller.channels)
        return self

    async def settle(self, has_happened):
        async with asyncio.timeout(60):
            while not (self.election._controller and has_happened(self.election._controller)):
                await asyncio.sleep(0.001)
        self.controller = self.election.controller()
        async with self.controller.exclusive():
            pass
        await self.controller.wait_for_brokers(60_000)

    async def create(self, partitions, *names):
        wanted = [
            topics.CreatableTopic(name=name, num_partitions=partitions, replication_factor=-1)
            for name in names
        ]
        request = topics.CreateTopicsRequest(topics=wanted, timeout_ms=60_000)
        return await topic_admin.create(self.controller, request)

    async def delete(self, name):
        return await topic_admin.delete(self.controller, [topics.DeleteTopicState(name=name)], 9999)

    def leaders(self):
        return {p.leader for p in self.brokers[2].metadata.topics["large"].partitions.values()}


@on_a_loop
async def test_no_step_of_the_controller_grows_with_the_partitions(calls):
    site = await Site().start({"default.replication.factor": "2"})
    await site.create(COUNT, "large")
    assert site.leaders() == {1, 2, 3}
    await controlled_shutdown(site.controller, 3, site.epochs[3])
    await site.sessions[3].close()
    await site.settle(lambda controller: 3 not in controller.channels)
    assert site.leaders() == {1, 2}
    site.controller.resign("the test says so")
    await site.settle(lambda controller: controller.epoch == 2 and controller.channels)
    await elect_leaders.elect(site.controller, None, unclean=False, timeout_ms=60_000)
    targets = {TopicPartition("large", i): [2, 1] async for i in time_slice.sliced(range(COUNT))}
    await reassignment_queue.reassign(site.controller, targets, 60_000)
    members = [BrokerState(broker_id=n, broker_epoch=site.epochs[n]) for n in (1, 2)]
    topic = site.controller.cluster.topics["large"]
    for leader in (1, 2):
        proposals = {
            (topic.id, index): AlterPartitionData(
                partition_index=index,
                leader_epoch=state.leader_epoch,
                partition_epoch=state.partition_epoch,
                new_isr_with_epochs=members,
            )
            async for index, state in time_slice.sliced(enumerate(topic.partitions))
            if state.leader == leader
        }
        await alter_partition(site.controller, leader, site.epochs[leader], proposals)
    assert +site.controller.cluster.replica_counts == {1: COUNT, 2: COUNT}
    await site.delete("large")
    assert not site.brokers[2].metadata.topics
    assert not +site.controller.cluster.replica_counts
    assert max(calls) < COUNT < sum(calls) / 100
    await site.host.tasks.close()


@on_a_loop
async def test_one_more_topic_costs_the_same_however_many_there_are(calls):
    site, costs = await Site().start(), []
    for batch in range(2):
        calls[:] = [0]
        await site.create(1, f"single-{batch}")
        costs.append(sum(calls))
        await site.create(1, *(f"t{batch}-{number}" for number in range(500 * (1 - batch))))
    assert costs[1] < costs[0] + 250
    await site.host.tasks.close()


@on_a_loop
async def test_partitions_past_the_clusters_limit_are_refused_but_for_internal_topics():
    site = await Site().start({"max.partitions": "10"})
    results = await site.create(4, "a", "b", "c")
    assert [getattr(result, "code", 0) for result in results.values()] == [0, 0, 44]
    assert "has 8 partitions, and 4 more would exceed max.partitions" in results["c"].message
    growth = [topics.CreatePartitionsTopic(name="a", count=7)]
    request = topics.CreatePartitionsRequest(topics=growth, timeout_ms=9999, validate_only=False)
    assert (await topic_admin.grow(site.controller, request))["a"].code == Code.POLICY_VIOLATION
    await site.delete("b")
    await site.create(6, "c")
    await site.create(50, OFFSETS_TOPIC)
    assert list(site.brokers[2].metadata.topics) == ["a", "c", OFFSETS_TOPIC]
    await site.host.tasks.close()


@on_a_loop
async def test_a_copy_that_is_written_in_pieces_reads_as_a_whole():
    site = await Site().start()
    await site.create(250, "a", "b")
    known = site.brokers[1].metadata.topics
    nodes = {f'/"{number}': "{}" for number in range(250)}
    copy = MetadataCopy("cluster", 1, 7, (1, 2), 0, nodes, {}, locked=True)
    read = MetadataCopy.from_json(json.loads("".join(copy.json_in_pieces(known))))
    assert read._replace(leaders={}) == copy
    for topic, leaders in zip(known.values(), read.leaders.values(), strict=True):
        states = topic.partitions.items()
        assert leaders == {i: (0, 0, state.leader, list(state.isr)) for i, state in states}
    await site.host.tasks.close()


@on_a_loop
async def test_a_large_change_of_acls_takes_slices_and_comes_into_force_at_once(calls):
    authorizer = Authorizer(AclConfig({}), None)
    entry = AclEntry("User:ann", "*", Operation.READ, Permission.ALLOW)
    changed = {
        ResourcePattern(Resource.TOPIC, PatternType.LITERAL, f"t{number}"): [entry]
        async for number in time_slice.sliced(range(COUNT))
    }
    updating, seen = asyncio.create_task(authorizer.update_in_slices(changed)), set()
    while not updating.done():
        await asyncio.sleep(0)
        seen.add(len(authorizer.rules.entries))
    assert seen == {0, COUNT}
    assert max(calls) < COUNT
