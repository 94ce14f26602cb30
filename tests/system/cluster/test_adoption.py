"""A directory serves either a cluster or a standalone broker, and never both by mistake."""

import shutil

import pytest

from controller.store import METADATA_FILE
from tests.harness import asking
from tests.harness.asking import batch_of
from tests.harness.cluster.commands import refusal
from tests.harness.processes import run
from tests.harness.requests import append, create_topic, end_offset
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write(broker, value):
    with Wire(broker.address) as wire:
        return append(wire, "t", batch_of(value))


def served(broker):
    with Wire(broker.address) as wire:
        return end_offset(wire, "t")


def values(broker):
    with Wire(broker.address) as wire:
        return asking.values(wire, "t")


def test_a_broker_that_is_started_without_zookeeper_cannot_replace_a_record(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, {"min.insync.replicas": 2}) as cluster:
        create_topic(cluster[1].address, "t", assignment=[[1, 2, 3]])
        cluster.wait_until_in_sync("t")
        stray = cluster[1]
        write(stray, b"shared")
        stray.stop()
        cluster.wait_for("t", leader=2)
        eventually(lambda: served(cluster[2]))
        write(cluster[2], b"acknowledged")

        stray.properties["zookeeper.connect"] = None
        before = files_of(stray.data)
        message = refusal(stray)
        assert "set zookeeper.connect" in message
        assert "klamm serve --adopt" in message
        assert files_of(stray.data) == before

        stray.adopt = True
        assert write(stray.start(), b"its own") == 1
        stray.adopt = False
        assert values(stray.restart()) == [b"shared", b"its own"]
        stray.stop()

        stray.properties["zookeeper.connect"] = cluster.connect
        assert "start with empty ones" in refusal(stray)
        mark = (stray.data / "klamm-standalone").rename(tmp_path / "mark")  # as in format 1
        assert "used by a standalone broker" in refusal(stray)
        mark.rename(stray.data / "klamm-standalone")
        for file in stray.data.glob(f"{METADATA_FILE}*"):
            file.unlink()
        assert "used by a standalone broker" in refusal(stray)

        shutil.move(stray.data, tmp_path / "aside")
        stray.start()
        cluster.wait_until_in_sync("t")
        for broker in cluster.brokers.values():
            if broker is not stray:
                broker.stop()
        cluster.wait_for("t", leader=1)
        eventually(lambda: served(stray))
        assert values(stray) == [b"shared", b"acknowledged"]


def test_a_migration_does_not_let_an_adopted_directory_back_into_its_cluster(tmp_path, zookeeper):
    cluster = Cluster(tmp_path, zookeeper, size=0)
    stray = cluster.add({"log.dirs": f"{tmp_path / 'a'},{tmp_path / 'b'}"})
    with cluster:
        create_topic(stray.address, "t")
        write(stray, b"shared")
        stray.stop()
        stray.properties["zookeeper.connect"], stray.adopt = None, True
        write(stray.start(), b"its own")
        stray.stop()
        elsewhere = f"{cluster.connect}-new"
        run([*stray.program, "migrate", "--data", tmp_path / "a", "--zookeeper", elsewhere])

        stray.adopt = False
        for _ in ("before it has run in the new cluster", "and afterwards"):
            stray.properties["zookeeper.connect"] = cluster.connect
            assert "but ZooKeeper holds the cluster" in refusal(stray)
            stray.properties["zookeeper.connect"] = elsewhere
            stray.start()
            eventually(lambda: served(stray))
            assert values(stray) == [b"shared", b"its own"]
            stray.stop()


@pytest.mark.parametrize("loss", ["deleted", "emptied"])
def test_a_standalone_broker_that_lost_its_metadata_does_not_start_afresh(new_broker, loss):
    broker = new_broker()
    create_topic(broker.address, "t")
    write(broker, b"kept")
    broker.stop()
    identity = (broker.data / "meta.properties").read_text()
    (broker.data / METADATA_FILE).unlink()
    if loss == "emptied":
        (broker.data / METADATA_FILE).touch()
    assert "klamm serve --adopt" in refusal(broker)
    broker.adopt = True
    assert values(broker.start()) == [b"kept"]
    assert (broker.data / "meta.properties").read_text() == identity


def test_adopting_what_a_lost_disk_has_left_needs_consent_and_keeps_a_topics_size(new_broker):
    broker = new_broker({"log.dirs": "a,b"})
    create_topic(broker.address, "t", 3)
    with Wire(broker.address) as wire:
        append(wire, "t", batch_of(b"kept"), partition=1)
    broker.stop()
    shutil.rmtree(broker.directory / "a")
    broker.properties["log.dirs"] = f"{broker.directory}/a,{broker.directory}/b"
    broker.adopt = True
    assert "t-0, t-2" in refusal(broker)
    command = broker.command()
    broker.command = lambda: [*command, "--accept-lost-logs"]
    with Wire(broker.start().address) as wire:
        assert [asking.values(wire, "t", index) for index in range(3)] == [[], [b"kept"], []]


def test_adoption_into_a_cluster_is_refused(new_broker, zookeeper):
    broker = new_broker()
    broker.stop()
    broker.properties["zookeeper.connect"] = f"{zookeeper.address}/adoption"
    assert "run `klamm migrate`" in refusal(broker)
    broker.adopt = True
    assert "zookeeper.connect is set. Leave out --adopt" in refusal(broker)
