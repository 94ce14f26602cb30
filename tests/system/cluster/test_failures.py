"""A cluster under load loses nothing while its brokers and ZooKeeper die, freeze and restart."""

import time

import pytest

from tests.harness.cluster.load import Load
from tests.harness.requests import create_topic
from tests.harness.servers.cluster import DEFAULTS
from tests.harness.waiting import eventually

SAFE = {"min.insync.replicas": 2}


def members(cluster):
    return {broker.node_id for broker in cluster.describe().brokers}


@pytest.mark.timeout(300)
def test_nothing_is_lost_through_kills_a_freeze_and_a_zookeeper_restart(
    new_cluster, zookeeper, topic
):
    cluster = new_cluster()
    create_topic(cluster[1].address, topic, 3, replicas=3, settings=SAFE)
    with Load(cluster, topic, 3) as load:
        load.wait_for_progress()
        for choose in (lambda: cluster.partition(topic).leader_id, cluster.controller_id):
            cluster[choose()].kill()
            load.wait_for_progress()
            cluster.start()
            cluster.wait_until_in_sync(topic, "__consumer_offsets")

        frozen = cluster.partition(topic).leader_id
        cluster[frozen].pause()
        eventually(lambda: frozen not in members(cluster))
        load.wait_for_progress()
        cluster[frozen].resume()
        eventually(lambda: cluster[frozen].has_logged("Registered again"))
        cluster.wait_until_in_sync(topic, "__consumer_offsets")

        zookeeper.kill()
        expired = time.monotonic() + DEFAULTS["zookeeper.session.timeout.ms"] / 1000
        while time.monotonic() < expired:
            load.wait_for_progress()  # the leaders serve on without it
        zookeeper.start()
        cluster[cluster.partition(topic).leader_id].kill()
        load.wait_for_progress()
        cluster.start()
        load.check()


def test_a_rolling_restart_fails_no_send(new_cluster, topic):
    cluster = new_cluster({"zookeeper.session.timeout.ms": 30_000})
    create_topic(cluster[1].address, topic, 3, replicas=3, settings=SAFE)
    with Load(cluster, topic, 3) as load:
        load.wait_for_progress()
        for broker_id, broker in cluster.brokers.items():
            assert broker.stop() == 0
            leaders = {p.leader_id for p in cluster.describe(topic).topics[0].partitions}
            assert leaders <= cluster.brokers.keys() - {broker_id}, "It left before handing over."
            load.wait_for_progress()
            cluster.start()
            cluster.wait_until_in_sync(topic, "__consumer_offsets")
        load.check()
