"""A bit that rots on a leader, on real processes, also beside brokers of the last release."""

from protocol.messages.admin import leadership
from tests.harness.cluster.records import wait_until_stored, write
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import DEFAULTS, Cluster
from tests.harness.servers.release import released_klamm

VALUES = [b"first", b"second", b"third"]


def rot_and_add_a_follower(cluster, topic):
    """Broker 2 leads and has the rot, 3 has a sound copy, and 1 is new to the partition."""
    create_topic(cluster[1].address, topic, assignment=[(2, 3)], settings={"retention.ms": -1})
    write(cluster, topic, *VALUES)
    [path] = (cluster[2].data / f"{topic}-0").glob("*.log")
    with path.open("r+b") as segment:
        segment.seek(path.read_bytes().index(b"second"))
        segment.write(b"S")
    move = leadership.ReassignablePartition(partition_index=0, replicas=[2, 3, 1])
    moves = [leadership.ReassignableTopic(name=topic, partitions=[move])]
    cluster.call_controller(leadership.AlterPartitionReassignmentsRequest(topics=moves))


def test_a_leader_with_rot_gives_way_and_copies_itself_back(new_cluster, topic):
    cluster = new_cluster()
    rot_and_add_a_follower(cluster, topic)
    cluster.wait_for(topic, leader=3, isr={1, 2, 3})
    wait_until_stored(cluster, topic, VALUES)


def test_under_a_controller_of_the_last_release_it_waits_for_a_newer_one(
    tmp_path, zookeeper, topic
):
    cluster = Cluster(tmp_path, zookeeper)
    properties = DEFAULTS | {"zookeeper.connect": cluster.connect, "broker.id": 1}
    old = Broker(tmp_path / "old", properties, program=released_klamm())
    cluster.brokers[1] = old.launch()
    old.wait_until_ready()
    with cluster:
        assert cluster.controller_id() == 1
        rot_and_add_a_follower(cluster, topic)
        cluster.wait_for(topic, leader=3, isr={1, 3})
        wait_until_stored(cluster, topic, VALUES, on=(1, 3))
        wait_until_stored(cluster, topic, [b"first", b"third"], on=(2,))
        old.stop()
        cluster.wait_for(topic, leader=3, isr={2, 3})
        wait_until_stored(cluster, topic, VALUES)
