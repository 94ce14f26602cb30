"""Consumers from the time when groups lived in ZooKeeper."""

import sys
from contextlib import ExitStack, closing

import pytest
from kazoo.client import KazooClient

from protocol.errors import Code
from protocol.messages.groups import group_offsets as wire
from tests.harness.checkout import PROGRAMS
from tests.harness.cluster.records import send
from tests.harness.processes import run, spawn
from tests.harness.requests import create_topic
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually

MEMBER = PROGRAMS / "balanced_member.py"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, zookeeper):
    with Cluster(tmp_path_factory.mktemp("cluster"), zookeeper) as running:
        yield running


@pytest.fixture
def znodes(cluster):
    with closing(KazooClient(cluster.connect)) as client:
        client.start()
        yield client
        client.stop()


@pytest.fixture
def pykafka_python(tmp_path):
    """pykafka pins an old kazoo, so it cannot share our environment."""
    python = tmp_path / "venv" / "bin" / "python"
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"])
    run(
        [
            sys.executable,
            "-m",
            "pip",
            "--python",
            python,
            "install",
            "pykafka==2.8.0",
            "setuptools<80",
        ]
    )
    return python


def commit(cluster, broker_id, group, topic, offset):
    partition = wire.OffsetCommitRequestPartition(partition_index=0, committed_offset=offset)
    request = wire.OffsetCommitRequest(
        group_id=group, topics=[wire.OffsetCommitRequestTopic(name=topic, partitions=[partition])]
    )
    return cluster.call(broker_id, request, 0).topics[0].partitions[0].error_code


def committed(cluster, broker_id, group, topic):
    request = wire.OffsetFetchRequest(
        group_id=group, topics=[wire.OffsetFetchRequestTopic(name=topic, partition_indexes=[0])]
    )
    found = cluster.call(broker_id, request, 0).topics[0].partitions[0]
    return found.error_code, found.committed_offset


def test_version_0_shares_its_offsets_with_clients_of_zookeeper(cluster, znodes, topic):
    create_topic(cluster[1].address, topic)
    path = f"/consumers/old/offsets/{topic}/0"
    assert committed(cluster, 1, "old", topic) == (Code.UNKNOWN_TOPIC_OR_PARTITION, -1)
    assert commit(cluster, 1, "old", topic, 7) == commit(cluster, 2, "old", topic, 8) == Code.NONE
    assert znodes.get(path)[0] == b"8"
    znodes.set(path, b"9")
    assert committed(cluster, 3, "old", topic) == (Code.NONE, 9)


@pytest.mark.parametrize("group", ["", "..", "a/b", "../brokers", "\0"])
def test_a_group_id_cannot_lead_out_of_its_znode(cluster, topic, group):
    create_topic(cluster[1].address, topic)
    assert commit(cluster, 1, group, topic, 1) == Code.INVALID_GROUP_ID


def test_an_offset_of_an_unknown_topic_is_refused(cluster, topic):
    assert commit(cluster, 1, "old", topic, 1) == Code.UNKNOWN_TOPIC_OR_PARTITION


def test_pykafka_balances_through_zookeeper(cluster, znodes, pykafka_python, topic, tmp_path):
    create_topic(cluster[1].address, topic, 4, replicas=3)
    outputs = [tmp_path / "first", tmp_path / "second"]

    def owners():
        path = f"/consumers/{topic}/owners/{topic.encode()}"  # pykafka writes b'name'
        return len(znodes.get_children(path)) if znodes.exists(path) else 0

    def write_to_each_partition(word):
        for index in range(4):
            leader = cluster.partition(topic, index).leader_id
            assert not send(cluster, leader, topic, f"{word}{index}".encode(), partition=index)

    def read(member, word):
        return {line for line in outputs[member].read_text().split() if line.startswith(word)}

    with ExitStack() as stack:
        members = []
        for output in outputs:
            command = [pykafka_python, MEMBER, cluster.connect, topic, topic]
            members.append(
                stack.enter_context(spawn(command, stdout=stack.enter_context(output.open("w"))))
            )
            stack.callback(members[-1].kill)
        eventually(
            lambda: owners() == 4 and len(znodes.get_children(f"/consumers/{topic}/ids")) == 2
        )

        def shared():
            word = f"round{next(rounds)}-"
            write_to_each_partition(word)
            eventually(lambda: len(read(0, word) | read(1, word)) == 4)
            return len(read(0, word)) == len(read(1, word)) == 2

        rounds = iter(range(1000))
        eventually(shared, 60)
        members[0].kill()
        write_to_each_partition("last")
        eventually(lambda: len(read(1, "last")) == 4, 60)
