"""What the last release has stored is read by the working tree, and the two share a cluster."""

import pytest

from protocol.features import TRANSACTION_VERSION
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.names import INTERNAL_TOPICS, TRANSACTIONS_TOPIC
from tests.harness.cli.command import Klamm
from tests.harness.cluster.load import Load
from tests.harness.connect.worker import KLAMM, Worker, await_lines, in_group, lines_of
from tests.harness.http.figures import HOUR_MS, records
from tests.harness.http.support import Port, commit
from tests.harness.mirror.sides import BRISK, SMALL, Side, numbered, until
from tests.harness.requests import append, create_topic, end_offset
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.mirror import Mirror
from tests.harness.servers.release import released_klamm
from tests.harness.transactions.writer import transactions_on
from tests.harness.upgrade.tenant import tenant_of
from tests.harness.upgrade.znodes import make_controller
from tests.harness.wire import Wire

PATIENT = {"zookeeper.session.timeout.ms": 6000}


class AnyRelease:
    """Makes a worker or a mirror run `program`, as a broker does."""

    program = KLAMM

    def command(self):
        return [*self.program, *super().command()[len(KLAMM) :]]


class AnyWorker(AnyRelease, Worker):
    pass


class AnyMirror(AnyRelease, Mirror):
    pass


def released(server):
    server.program = released_klamm()
    return server


def upgrade(*servers, kill=False):
    """Stop all of them in order, and then start them in reverse with the working tree's code."""
    for server in servers:
        if kill:
            server.kill()
        else:
            assert server.stop() == 0
    for server in reversed(servers):
        server.program = KLAMM
        server.start()


@pytest.fixture
def cluster(tmp_path, zookeeper):
    """Three brokers of the release, not yet started."""
    cluster = Cluster(tmp_path, zookeeper, PATIENT)
    for broker in cluster.brokers.values():
        released(broker)
    return cluster


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_a_standalone_broker_keeps_everything(tmp_path, kill):
    broker = released(Broker(tmp_path, SMALL))
    with tenant_of(broker) as tenant, broker:
        tenant.write()
        upgrade(broker, kill=kill)
        tenant.check()
        tenant.write()
        tenant.check()
    assert "Traceback" not in broker.log_text()


@pytest.mark.conformance
def test_a_standalone_broker_goes_back_to_the_release_and_is_upgraded_again(tmp_path):
    broker = Broker(tmp_path, SMALL)
    with tenant_of(broker) as tenant, broker:
        for program in (released_klamm(), KLAMM):
            tenant.write()
            assert broker.stop() == 0
            broker.program = program
            broker.start()
            tenant.check()
    assert "Traceback" not in broker.log_text()


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_a_cluster_keeps_everything(cluster, kill):
    brokers = list(cluster.brokers.values())
    with tenant_of(*brokers) as tenant, cluster:
        tenant.write()
        upgrade(*brokers, kill=kill)
        cluster.wait_until_in_sync("orders", "payments")
        tenant.check()


@pytest.mark.parametrize(
    "controller_first", [True, False], ids=["new-controller", "old-controller"]
)
def test_a_cluster_is_upgraded_one_broker_at_a_time_with_no_failed_send(cluster, controller_first):
    """While the brokers differ, the controller is an upgraded one, or else one of the release."""
    brokers = list(cluster.brokers.values())
    with tenant_of(*brokers) as tenant, cluster:
        tenant.write()
        create_topic(brokers[0].address, "load", 3, replicas=3, settings={"min.insync.replicas": 2})
        with Load(cluster, "load", 3) as load:
            waiting = sorted(cluster.brokers, key=lambda each: each == cluster.controller_id())
            for broker_id in waiting:
                load.wait_for_progress()
                upgrade(cluster[broker_id])
                cluster.wait_until_in_sync("load", "orders", "payments", *INTERNAL_TOPICS)
                if controller_first and broker_id == waiting[0]:
                    make_controller(cluster, broker_id)
                Klamm(cluster.bootstrap)("elect")  # so that each version leads and follows
            load.wait_for_progress()
            load.check()
        tenant.check()


@pytest.mark.conformance
def test_transaction_version_2_is_used_only_while_every_broker_has_it(cluster):
    """One producer runs throughout, and the release also reads what version 2 has logged."""
    first, second, last = brokers = list(cluster.brokers.values())
    for broker in (first, second):
        broker.program = KLAMM

    def offered_by(*running):
        levels = set()
        for broker in running:
            with Wire(broker.address) as wire:
                features = wire.call(ApiVersionsRequest()).finalized_features
            found = (f.max_version_level for f in features if f.name == TRANSACTION_VERSION)
            levels.add(next(found, 0))
        return levels

    with cluster, transactions_on(cluster.bootstrap, "t") as writer:
        create_topic(first.address, "t", 3, replicas=3)
        make_controller(cluster, 1)
        assert writer.raised_epochs() == [False] * 3
        assert last.stop() == 0
        assert writer.raised_epochs() == [False] * 3
        assert offered_by(first, second) == {0}
        last.program = KLAMM
        last.start()
        until(lambda: offered_by(*brokers) == {2})
        assert writer.raised_epochs() == [True] * 3
        for broker in brokers:
            cluster.wait_until_in_sync("t", TRANSACTIONS_TOPIC)
            assert broker.stop() == 0
            released(broker).start()
            until(lambda: offered_by(*brokers) == {0})
            assert writer.raised_epochs()[1:] == [False] * 2
        writer.check()
    assert not any("Traceback" in broker.log_text() for broker in brokers)


@pytest.mark.conformance
def test_a_leader_of_the_release_gives_the_lag_but_not_its_time(tmp_path, zookeeper):
    """It refuses the question for the next record. The command fetches that record instead."""
    cluster = Cluster(tmp_path, zookeeper, PATIENT | {"offsets.topic.replication.factor": 2}, 2)
    port, old = Port(cluster[1]), released(cluster[2])
    with cluster:
        create_topic(old.address, "t", assignment=[[1, 2], [2, 1]])
        for index in range(2):
            with Wire(cluster[index + 1].address) as wire:
                append(wire, "t", records(10), index)
        before = cluster.partition("t", 1)
        for group, offset in ("g", 3), ("h", 4), ("i", 4):
            commit(old.address, group, "t", offset, partitions=(0, 1))
        rows = port.api("group", name="g")["rows"]
        assert [row["lag"] for row in rows] == [7, 7]
        assert (rows[0]["lag_ms"] // HOUR_MS, rows[1]["lag_ms"]) == (1, None)
        listed = [(row["lag"], row["lag_ms"]) for row in port.api("groups")["groups"]]
        assert listed == [(14, None), (12, None), (12, None)]
        assert port.scrape().all("group_lag_seconds") == []
        told = Klamm(old.address).rows("groups lag g", "lag", "lag_ms")
        assert [(lag, lag_ms // HOUR_MS) for lag, lag_ms in told] == [(7, 1), (7, 1)]
        assert cluster.partition("t", 1) == before
        with Wire(old.address) as wire:
            assert end_offset(wire, "t", 1) == 10


@pytest.fixture(params=["standalone", "cluster"])
def brokers(request, tmp_path):
    """Running brokers of the release."""
    if request.param == "cluster":
        with request.getfixturevalue("cluster") as cluster:
            yield list(cluster.brokers.values())
    else:
        with released(Broker(tmp_path / "broker", SMALL)) as broker:
            yield [broker]


def test_connects_workers_carry_on_where_they_stopped(brokers, tmp_path):
    """A lone worker has its offsets in a file, and a group has all of its state in topics."""
    alone = released(AnyWorker(tmp_path / "alone", brokers[0]))
    grouped = released(AnyWorker(tmp_path / "grouped", brokers[0], in_group("workers")))

    def create_connectors(worker):
        name = worker.directory.name
        worker.create("in", "FileStreamSource", {"topic": name, "file": "in"})
        worker.create(f"{name}-out", "FileStreamSink", {"topics": name, "file": "out"})

    with alone, grouped:
        for worker in (alone, grouped):
            (worker.directory / "in").write_text("größe\ntwo\n")
            create_connectors(worker)
        grouped.create("idle", "FileStreamSink", {"topics": "grouped", "file": "idle"})
        assert grouped.call("PUT", "/connectors/idle/pause").status == 202
        grouped.reach("idle", "PAUSED", "PAUSED")
        for worker in (alone, grouped):
            await_lines(worker.directory / "out", 2)
        configs = {n: grouped.get(f"/connectors/{n}/config") for n in grouped.get("/connectors")}
        upgrade(alone, grouped, *brokers)
        assert {n: grouped.get(f"/connectors/{n}/config") for n in configs} == configs
        grouped.reach("idle", "PAUSED", "PAUSED")
        create_connectors(alone)
        for worker in (alone, grouped):
            with (worker.directory / "in").open("a") as file:
                file.write("three\n")
        for worker in (alone, grouped):
            copy = worker.directory / "out"
            until(lambda copy=copy: "three" in lines_of(copy))
            assert lines_of(copy) == ["größe", "two", "three"]
            assert "Traceback" not in worker.log_text()


def test_the_mirror_carries_on_and_translates_offsets_that_the_release_copied(brokers, tmp_path):
    with released(Broker(tmp_path / "source", SMALL)) as source:
        a, b = Side(source), Side(brokers[0])
        a.create("orders", retention_ms=1_000_000_000)
        a.write("orders", numbered(0, 10))
        a.delete_records("orders", 3)  # so that the offsets of the two sides differ
        mirror = AnyMirror(tmp_path / "mirror", source.address, b.address, BRISK)
        with released(mirror):
            b.read("A.orders", 7)
            a.write("orders", numbered(10, 20))
            b.read("A.orders", 17)
            upgrade(mirror, source, *brokers)
            a.write("orders", numbered(20, 30))
            copies = b.read("A.orders", 27)
            assert [copy.value for copy in copies] == numbered(3, 30)
            assert b.settings("A.orders")["retention.ms"] == "1000000000"
            for offset in (5, 15, 25):
                a.commit(f"at-{offset}", "orders", offset)
                translated = until(lambda offset=offset: b.committed(f"at-{offset}", "A.orders"))
                assert translated == copies[offset - 3].offset
    assert "Traceback" not in mirror.log_text()
