"""A controller moves every partition of very large topics, with a real ZooKeeper as its store.

The brokers are only registrations, and the test says for them that their copies are in sync.
"""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager
from subprocess import DEVNULL

import pytest

from controller import reassignment_queue
from controller.config import ControllerConfig
from controller.controller import Controller
from controller.decisions import leader_election, topic_size
from controller.decisions.topic_planner import TopicPlanner
from controller.metadata.bootstrap import create_cluster_id, create_top_level_paths
from controller.metadata.cluster import Broker, PartitionState, TopicState
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.metadata_store import MetadataStore
from controller.store import znodes
from controller.store.embedded import EmbeddedStore
from controller.store.operations import MAX_WRITE_BYTES, Check, Create
from controller.store.zookeeper import ZooKeeperStore
from host.real import real_host
from protocol.errors import Code, KafkaError
from protocol.messages.admin.leadership import ListPartitionReassignmentsRequest
from protocol.messages.admin.topics import CreatePartitionsTopic
from protocol.names import TopicPartition
from tests.harness.cli.command import Klamm
from tests.harness.processes import run
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.release import released_python
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TOPIC_ID = b"0123456789abcdef"
LONG = 2_000_000_000  # broker ids may have ten digits


class RoomyZooKeeper(ZooKeeper):
    """ZooKeeper keeps its last 500 writes in memory, and each may be a whole topic's znode."""

    def command(self):
        return ["-Xmx1g" if word == "-Xmx512m" else word for word in super().command()]


@pytest.fixture(scope="module")
def zookeeper(tmp_path_factory):
    with RoomyZooKeeper(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server


class Site:
    def __init__(self, session, broker_ids):
        self.session, self.broker_ids = session, broker_ids

    async def elect(self):
        """A new controller, which knows only what the store holds."""
        store = MetadataStore(self.session, 1, Check(znodes.CONTROLLER_EPOCH, 0))
        settings = DynamicConfigManager(1, {})
        await settings.attach(self.session)
        await settings.ensure([("large", TOPIC_ID)])
        await store.load()
        self.controller = Controller(real_host(), 1, ControllerConfig({}), store, settings, None)
        self.cluster = store.cluster
        self.cluster.brokers = {i: Broker(i, {}) for i in self.broker_ids}

    async def create(self, count, replicas):
        topic = TopicState("large", TOPIC_ID, [PartitionState(replicas)] * count)
        await self.controller.store.create([(topic, {})])
        await self.controller.elect_for_topics([topic])

    async def move(self, target, indexes=None):
        indexes = indexes or range(len(self.cluster.topics["large"].partitions))
        names = [TopicPartition("large", index) for index in indexes]
        outcomes = await reassignment_queue.reassign(
            self.controller, dict.fromkeys(names, target), 0
        )
        return {error and error.code for error in outcomes.values()}

    def listed(self):
        return {
            n.partition: s for n, s in reassignment_queue.as_requested(self.cluster) if s.adding
        }

    async def finish(self):
        """Let the moves end that have started, and then the next, until none is listed."""
        queue = asyncio.create_task(reassignment_queue.run(self.controller))
        while self.listed() or self.cluster.queued:
            async with self.controller.exclusive():
                moving = {n: s for n, s in self.cluster.partitions() if s.adding}
                synced = {n: leader_election.with_isr(s, s.replicas, 1) for n, s in moving.items()}
                await self.controller.save_states(synced)
            await self.controller.replicas_flushed({n: self.cluster.state(n) for n in moving})
            while self.cluster.queued and not any(s.adding for _, s in self.cluster.partitions()):
                assert not queue.done(), queue.exception()
                await asyncio.sleep(0.05)
        queue.cancel()

    async def stored(self):
        [node] = await self.session.get([znodes.topic_path("large")])
        assert len(node.data) < MAX_WRITE_BYTES
        content = json.loads(node.data)
        fields = ["version", "topic_id", "partitions", "adding_replicas", "removing_replicas"]
        assert list(content) == fields
        return content

    async def placements(self):
        return set(map(tuple, (await self.stored())["partitions"].values()))


@asynccontextmanager
async def site_on(store, broker_ids):
    try:
        session = await store.connect()
        await create_top_level_paths(session)
        await create_cluster_id(session, "MDEyMzQ1Njc4OWFiY2RlZg")
        await session.multi([Create(znodes.CONTROLLER_EPOCH, b"1")])
        site = Site(session, broker_ids)
        await site.elect()
        yield site
    finally:
        await store.close()


def on_zookeeper(connect, broker_ids):
    return site_on(ZooKeeperStore(connect, 60_000, 60_000), broker_ids)


@pytest.mark.parametrize(
    ("count", "factor", "first_id"),
    [
        (11_000, 3, 1001),
        pytest.param(20_000, 3, LONG, marks=pytest.mark.soak),
        pytest.param(10_000, 6, LONG, marks=pytest.mark.soak),
        pytest.param(60_000, 1, 101, marks=pytest.mark.soak),
        pytest.param(42_000, 1, LONG, marks=pytest.mark.soak),
    ],
)
def test_all_moves_of_a_large_topic_are_accepted_and_finish(zookeeper, count, factor, first_id):
    ids = tuple(range(first_id, first_id + 2 * factor))
    old, new = ids[:factor], ids[factor:]

    async def main():
        async with on_zookeeper(f"{zookeeper.address}/{uuid.uuid4()}", ids) as site:
            await site.create(count, old)
            assert await site.move(new) == {None}
            assert 0 < len((await site.stored())["adding_replicas"]) < count
            await site.elect()
            assert len(site.listed()) == count
            await site.finish()
            assert await site.placements() == {new}
            assert site.cluster.removals[TOPIC_ID].partitions == {i: [*range(count)] for i in old}
            assert await site.session.children(znodes.QUEUED_MOVES) == []

    asyncio.run(main())


@pytest.fixture
def small(monkeypatch):
    """Runs a story about 20 partitions on brokers 1 and 2, of which a few can move at once."""
    monkeypatch.setattr(topic_size, "MAX_MOVES_BYTES", 100)
    monkeypatch.setattr(reassignment_queue, "_PAUSE_MS", 0)

    async def main(story):
        async with asyncio.timeout(30), site_on(EmbeddedStore(), [*range(1, 9), LONG]) as site:
            await site.create(20, (1, 2))
            assert await site.move((3, 4)) == {None}
            assert 10 < len(site.cluster.queued[TOPIC_ID]) < 20
            await story(site)

    return lambda story: asyncio.run(main(story))


def test_a_queued_move_can_be_cancelled_or_replaced(small):
    @small
    async def _(site):
        assert await site.move(None, [0, 19]) == {None}
        assert await site.move(None, [19]) == {Code.NO_REASSIGNMENT_IN_PROGRESS}
        assert await site.move((5, 6), [1, 18]) == {None}
        assert await site.move((5, 6, 7, 8, LONG), [2]) == {None}
        await site.elect()
        await site.finish()
        placed = (await site.stored())["partitions"]
        assert [placed.pop(str(index)) for index in (0, 19, 1, 18, 2)] == [
            *([1, 2], [1, 2], [5, 6], [5, 6], [5, 6, 7, 8, LONG])
        ]
        assert list(placed.values()) == [[3, 4]] * 15


def test_a_queued_move_yields_to_one_by_a_controller_that_knows_no_queue(small):
    @small
    async def _(site):
        site.cluster.queued.clear()
        assert await site.move((2, 1), [19]) == {None}
        await site.elect()
        await site.finish()
        assert (await site.stored())["partitions"]["19"] == [2, 1]


def test_a_topic_with_queued_moves_cannot_grow_and_takes_them_along_when_deleted(small):
    @small
    async def _(site):
        await site.move(None, [name.partition for name, s in site.cluster.partitions() if s.adding])
        with pytest.raises(KafkaError, match="being reassigned"):
            await TopicPlanner(site.cluster, site.controller.config).grow(
                CreatePartitionsTopic(name="large", count=21)
            )
        await site.controller.delete(site.cluster.topics["large"])
        await site.finish()
        assert await site.session.children(znodes.QUEUED_MOVES) == []


def test_a_topic_that_could_not_be_stored_is_refused(small, monkeypatch):
    @small
    async def _(site):
        await site.finish()
        size = await topic_size.topic_bytes(site.cluster.topics["large"].partitions)
        assert size == len(znodes.dump(**(await site.stored())["partitions"])) - 1
        monkeypatch.setattr(topic_size, "MAX_RESTING_BYTES", size + 5)
        with pytest.raises(KafkaError, match="one znode"):
            await TopicPlanner(site.cluster, site.controller.config).grow(
                CreatePartitionsTopic(name="large", count=21)
            )
        assert await site.move((3, LONG), [0]) == {Code.POLICY_VIOLATION}
        assert await site.move((5, 6)) == {None}


def test_absent_brokers_may_owe_more_deletions_than_one_node_holds(zookeeper):
    count, ids = 60_000, (1, 2, 3, 4)

    async def main():
        async with on_zookeeper(f"{zookeeper.address}/{uuid.uuid4()}", ids) as site:
            store = site.controller.store
            for broker_id in ids:  # as if the topic had been on each in turn
                topic = TopicState("large", TOPIC_ID, [PartitionState((broker_id,))] * count)
                await store.create([(topic, {})])
                await store.delete(topic)
            await site.elect()
            assert site.cluster.removals[TOPIC_ID].partitions == {i: [*range(count)] for i in ids}
            for broker_id in ids:
                await site.controller.store.forget_removals(broker_id, {TOPIC_ID: range(count)})
            await site.elect()
            assert site.cluster.removals == {}

    asyncio.run(main())


@pytest.mark.soak
def test_the_command_moves_a_large_topic_between_real_brokers(tmp_path, zookeeper):
    ids = [LONG + number for number in range(4)]
    cluster = Cluster(tmp_path, zookeeper, {"zookeeper.session.timeout.ms": 30_000}, size=0)
    for broker_id in ids:
        cluster.add({"broker.id": broker_id, "reserved.broker.max.id": ids[-1]})
    klamm, plan = Klamm(cluster[1].address, timeout_s=300), tmp_path / "plan.json"
    moves = [{"topic": "large", "partition": n, "replicas": ids[2:]} for n in range(11_000)]
    plan.write_text(json.dumps({"version": 1, "partitions": moves}))
    with cluster:
        for number in (3, 4):
            cluster[number].stop()
        klamm("topics create large --partitions 10000 --replication-factor 2")
        klamm("topics grow large --partitions 11000")
        klamm("produce large --partition 10999", stdin=b"kept")
        cluster.start()
        with klamm.running("reassign run --throttle 50MB", plan, stdout=DEVNULL) as process:
            assert process.wait(900) == 0, process.stderr.read()
        assert klamm("consume large:10999 --from-beginning --until-end") == b"kept\n"
        [topic] = cluster.describe("large").topics
        assert [each.replica_nodes for each in topic.partitions] == [ids[2:]] * 11_000
        assert b"throttled" not in klamm("configs describe --topic large")


READ_WITH_THE_RELEASE = """
import asyncio, importlib, os, sys, klamm
sys.path.insert(0, os.path.join(os.path.dirname(klamm.__file__), "_server"))
Ledger = importlib.import_module("controller.ledger").Ledger  # as the release names it
from controller.store.zookeeper import ZooKeeperStore
async def main():
    store = ZooKeeperStore(sys.argv[1], 60000, 60000)
    ledger = Ledger(await store.connect(), 2, None)
    await ledger.load()
    print(sum(bool(state.adding) for _, state in ledger.cluster.partitions()))
    await store.close()
asyncio.run(main())
"""


@pytest.mark.conformance
@pytest.mark.timeout(600)
def test_kafka_and_the_last_release_read_a_large_topic_in_the_midst_of_its_moves(tmp_path):
    async def begin(connect):
        async with on_zookeeper(connect, range(1001, 1007)) as site:
            await site.create(11_000, (1001, 1002, 1003))
            await site.move((1004, 1005, 1006))
            return len((await site.stored())["adding_replicas"])

    def listed_by(kafka):
        with Wire(kafka.address, timeout_s=400) as wire:  # Kafka resumes moves one at a time
            topics = wire.call(ListPartitionReassignmentsRequest(timeout_ms=400_000)).topics
            return sum(len(topic.partitions) for topic in topics)

    with ZooKeeper(tmp_path / "zookeeper") as zookeeper:
        started = asyncio.run(begin(zookeeper.address))
        command = [released_python(), "-I", "-c", READ_WITH_THE_RELEASE, zookeeper.address]
        assert int(run(command).stdout) == started > 0
        with Kafka(tmp_path / "kafka", zookeeper=zookeeper) as kafka:
            eventually(lambda: listed_by(kafka) == started, 120)
