"""Metadata is encoded once for all who ask, and again only where it has changed."""

import asyncio
from types import SimpleNamespace

import pytest

from broker.cluster.metadata_cache import MetadataCache
from broker.handlers.admin import encoded_metadata
from broker.handlers.admin.encoded_metadata import MAX_VIEWS, PARTITIONS_IN_A_RUN, MetadataView
from broker.handlers.admin.metadata import MetadataHandler
from broker.network.dispatch import final_response
from broker.network.request_context import in_steps
from host.time_slice import LOOP_CLOCK
from protocol.errors import Code
from protocol.messages import control_requests as control
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic

PARTITIONS = 3 * PARTITIONS_IN_A_RUN


class Cluster:
    """Two topics, and two brokers of which only the first has the listener OUTER."""

    def __init__(self, encoded):
        self.encoded, self.hidden = encoded, set()
        self.cache = MetadataCache("cluster", 1, frozenset())
        acls = SimpleNamespace(
            enabled=True,
            allows=lambda context, operation, resource, name: name not in self.hidden,
            refusal=lambda *_: 0,
        )
        handler = MetadataHandler(self.cache, SimpleNamespace(enabled=False), acls, None)
        self.handle = in_steps(LOOP_CLOCK, handler.metadata)

    async def tell(self, name, indexes, leader, epoch=0):
        fields = {"controller_epoch": 1, "leader_epoch": epoch, "zk_version": epoch}
        states = [
            control.UpdateMetadataPartitionState(
                partition_index=index, leader=leader, isr=[1, 2], replicas=[1, 2], **fields
            )
            for index in indexes
        ]
        topic = control.UpdateMetadataTopicState(
            topic_name=name, topic_id=name.encode() * 16, partition_states=states
        )
        inner, outer = (
            control.UpdateMetadataEndpoint(port=1, host="h", listener=each, security_protocol=0)
            for each in ("INNER", "OUTER")
        )
        live = [
            control.UpdateMetadataBroker(id_=1, endpoints=[inner, outer]),
            control.UpdateMetadataBroker(id_=2, endpoints=[inner]),
        ]
        request = control.UpdateMetadataRequest(
            controller_id=1, controller_epoch=1, topic_states=[topic], live_brokers=live
        )
        await self.cache.update(request, lambda deleted: None)

    async def ask(self, names=None, listener="INNER", version=12):
        context = SimpleNamespace(version=version, listener=listener)
        topics = names and [MetadataRequestTopic(name=name) for name in names]
        response = await final_response(self.handle(context, MetadataRequest(topics=topics)))
        return {topic.name: list(topic.partitions) for topic in response.topics}


@pytest.fixture
def play(monkeypatch):
    encoded, encode = [], MetadataView._encode
    monkeypatch.setattr(
        encoded_metadata.MetadataView,
        "_encode",
        lambda view, state: encoded.append(state) or encode(view, state),
    )

    async def set_up_and(scenario):
        cluster = Cluster(encoded)
        for name in "ab":
            await cluster.tell(name, range(PARTITIONS), leader=2)
        await scenario(cluster)

    return lambda scenario: asyncio.run(set_up_and(scenario))


def test_the_cache_says_while_an_update_is_paused(play):
    async def scenario(cluster):
        update = asyncio.create_task(cluster.tell("c", range(1000), leader=1))
        await asyncio.sleep(0)
        assert cluster.cache.is_updating
        await update
        assert not cluster.cache.is_updating

    play(scenario)


def test_many_clients_at_once_share_one_encoding(play):
    async def scenario(cluster):
        asking = [cluster.ask(names) for names in (None, ["a"], ["b", "a"]) * 10]
        assert all(len(found["a"]) == PARTITIONS for found in await asyncio.gather(*asking))
        assert len(cluster.encoded) == 2 * PARTITIONS

    play(scenario)


@pytest.mark.parametrize("names", [None, ["a"]])
def test_a_change_shows_at_once_and_costs_one_run(play, names):
    async def scenario(cluster):
        await cluster.ask(names)
        cluster.encoded.clear()
        await cluster.tell("a", [70], leader=1, epoch=1)
        found = await cluster.ask(names)
        assert [p.partition_index for p in found["a"] if p.leader_id == 1] == [70]
        assert len(cluster.encoded) == PARTITIONS_IN_A_RUN
        await cluster.tell("a", [0], leader=control.DELETED)
        assert not (await cluster.ask(names)).get("a")

    play(scenario)


def test_each_request_meets_the_acls_and_its_own_listener(play):
    async def scenario(cluster):
        assert list(await cluster.ask()) == ["a", "b"]
        cluster.hidden.add("a")
        assert list(found := await cluster.ask()) == ["b"]
        assert (found["b"][0].error_code, found["b"][0].offline_replicas) == (0, [])
        first = (await cluster.ask(listener="OUTER"))["b"][0]
        assert (first.error_code, first.offline_replicas) == (Code.LISTENER_NOT_FOUND, [2])

    play(scenario)


def test_only_the_views_that_were_last_used_are_kept(play):
    async def scenario(cluster):
        for version in range(1, MAX_VIEWS + 2):
            await cluster.ask(version=version)
        cluster.encoded.clear()
        await cluster.ask(version=2)
        assert not cluster.encoded
        await cluster.ask(version=1)
        assert len(cluster.encoded) == 2 * PARTITIONS

    play(scenario)
