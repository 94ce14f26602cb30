"""Topics, reassignments, settings, listeners and membership across brokers."""

import asyncio
import json
from collections import Counter

import pytest
from confluent_kafka import Consumer, TopicPartition

from controller.store.zookeeper import ZooKeeperStore
from protocol.errors import Code
from protocol.messages.admin import configs, leadership, topics
from protocol.messages.find_coordinator import FindCoordinatorRequest
from tests.harness.cluster.commands import reassign
from tests.harness.cluster.records import send, stored, wait_until_stored, write
from tests.harness.ports import free_port
from tests.harness.requests import create_topic, delete_topic, describe
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TOPIC, BROKER = 2, 4


def moving(cluster):
    listed = cluster.call_controller(leadership.ListPartitionReassignmentsRequest()).topics
    return [
        (p.replicas, p.adding_replicas, p.removing_replicas) for t in listed for p in t.partitions
    ]


def configure(cluster, kind, name, setting, value):
    edit = configs.IncrementalAlterableConfig(
        name=setting, config_operation=int(value is None), value=value
    )
    resource = configs.IncrementalAlterConfigsResource(
        resource_type=kind, resource_name=name, configs=[edit]
    )
    request = configs.IncrementalAlterConfigsRequest(resources=[resource], validate_only=False)
    assert cluster.call(3, request).responses[0].error_code == Code.NONE


def folders(broker, topic):
    return list(broker.data.glob(f"{topic}-*"))


def test_replicas_and_leaders_spread_over_brokers_and_racks(new_cluster, topic):
    cluster = new_cluster(size=0)
    racks = {1: "east", 2: "east", 3: "west", 4: "west"}
    for rack in racks.values():
        cluster.add({"broker.rack": rack})
    cluster.start()
    create_topic(cluster[1].address, topic, 8, replicas=2)
    for broker in cluster.brokers.values():
        with Wire(broker.address) as wire:
            partitions = describe(wire, topic).topics[0].partitions
        assert Counter(p.leader_id for p in partitions) == dict.fromkeys(racks, 2)
        assert Counter(r for p in partitions for r in p.replica_nodes) == dict.fromkeys(racks, 4)
        assert all(len({racks[r] for r in p.replica_nodes}) == 2 for p in partitions)


def test_topics_are_created_grown_and_deleted_with_a_broker_down(new_cluster, topic):
    cluster = new_cluster()
    create_topic(cluster[1].address, topic, replicas=3)
    write(cluster, topic, b"old")
    cluster[3].stop()
    eventually(lambda: len(cluster.describe().brokers) == 2)
    delete_topic(cluster[1].address, topic)
    create_topic(cluster[1].address, topic + "-other", assignment=[[1, 3]])
    create_topic(cluster[1].address, topic, replicas=3)
    grow = topics.CreatePartitionsRequest(
        topics=[topics.CreatePartitionsTopic(name=topic, count=2)],
        timeout_ms=10_000,
        validate_only=False,
    )
    bystander = 3 - cluster.controller_id()
    assert cluster.call(bystander, grow).results[0].error_code == Code.NOT_CONTROLLER
    assert cluster.call_controller(grow).results[0].error_code == Code.NONE
    write(cluster, topic, b"new")
    cluster.start()
    cluster.wait_for(topic, 1, isr={1, 2, 3})
    wait_until_stored(cluster, topic, [b"new"])
    eventually(lambda: not list(cluster[3].data.glob("*-delete")))
    assert not list(cluster[3].data.glob("*-stray"))


@pytest.mark.parametrize(("side", "eased"), [("leader", "10000000"), ("follower", None)])
def test_a_throttled_reassignment_is_listed_cancelled_and_finished(new_cluster, topic, side, eased):
    cluster = new_cluster({"replica.fetch.max.bytes": 1000})
    throttled = {f"{side}.replication.throttled.replicas": "*"}
    create_topic(cluster[1].address, topic, assignment=[[1, 2]], settings=throttled)
    values = [bytes([n]) * 1000 for n in range(30)]
    values[2] *= 500  # which takes minutes to pay for
    write(cluster, topic, *values)
    rate = f"{side}.replication.throttled.rate"
    configure(cluster, BROKER, "", rate, "1000")

    assert reassign(cluster, topic, [2, 9]) == Code.INVALID_REPLICA_ASSIGNMENT
    assert reassign(cluster, topic, [2, 3]) == Code.NONE
    eventually(lambda: len(stored(cluster[3], topic)) >= 3)
    assert moving(cluster) == [([2, 3, 1], [3], [1])]
    assert reassign(cluster, topic, None) == Code.NONE
    assert reassign(cluster, topic, None) == Code.NO_REASSIGNMENT_IN_PROGRESS
    eventually(lambda: not folders(cluster[3], topic))

    configure(cluster, BROKER, "", rate, "2000")
    assert reassign(cluster, topic, [3, 2]) == Code.NONE
    eventually(lambda: len(stored(cluster[3], topic)) >= 3)
    configure(cluster, BROKER, "", rate, eased)
    cluster.wait_for(topic, replicas=[3, 2], leader=3, isr={2, 3})
    assert moving(cluster) == []
    assert stored(cluster[3], topic) == values
    eventually(lambda: not folders(cluster[1], topic))


def test_a_setting_changed_at_one_broker_reaches_the_others(new_cluster, topic):
    cluster = new_cluster()
    create_topic(cluster[1].address, topic, assignment=[[1]])
    configure(cluster, TOPIC, topic, "max.message.bytes", "100")
    eventually(lambda: send(cluster, 1, topic, bytes(200)) == Code.MESSAGE_TOO_LARGE)
    configure(cluster, TOPIC, topic, "max.message.bytes", None)
    eventually(lambda: send(cluster, 1, topic, bytes(200)) == Code.NONE)
    configure(cluster, BROKER, "", "message.max.bytes", "100")
    eventually(lambda: send(cluster, 1, topic, bytes(200)) == Code.MESSAGE_TOO_LARGE)


def test_groups_wait_for_three_brokers_and_fail_over_with_their_partition(new_cluster, topic):
    cluster = new_cluster(size=1)
    find = FindCoordinatorRequest(key=topic)
    assert cluster.call(1, find, 3).error_code == Code.COORDINATOR_NOT_AVAILABLE
    assert cluster[1].has_logged("it needs 3 replicas, and fewer brokers have joined")
    cluster.add()
    cluster.add()
    cluster.start()
    create_topic(cluster[1].address, topic, replicas=3)
    settings = {"bootstrap.servers": cluster.bootstrap, "group.id": topic, "log_level": 0}
    consumer = Consumer(settings)
    consumer.commit(offsets=[TopicPartition(topic, 0, 42)], asynchronous=False)
    consumer.close()
    cluster[cluster.call(1, find, 3).node_id].kill()
    consumer = Consumer(settings)
    assert consumer.committed([TopicPartition(topic, 0)], timeout=60)[0].offset == 42
    consumer.close()


def test_clients_get_the_addresses_of_the_listener_that_they_used(new_cluster, topic):
    cluster = new_cluster(size=0)
    inside = {1: free_port(), 2: free_port()}
    for port in inside.values():
        broker = cluster.add(
            {
                "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
                "inter.broker.listener.name": "INSIDE",
            }
        )
        broker.properties["listeners"] = f"OUTSIDE://{broker.address},INSIDE://127.0.0.1:{port}"
        # Nothing listens on port 1, so replication shows that brokers use the inside.
        broker.properties["advertised.listeners"] = "OUTSIDE://localhost:1"
    cluster.start()
    assert {(b.host, b.port) for b in cluster.describe().brokers} == {("localhost", 1)}
    with Wire(f"127.0.0.1:{inside[1]}") as wire:
        assert {b.node_id: b.port for b in describe(wire).brokers} == inside
    create_topic(f"127.0.0.1:{inside[1]}", topic, replicas=2)
    write(cluster, topic, b"a")
    wait_until_stored(cluster, topic, [b"a"], on=(1, 2))


def test_a_taken_id_and_another_clusters_directory_are_refused(new_cluster, tmp_path):
    cluster, other = new_cluster({"zookeeper.session.timeout.ms": 2000}, 1), new_cluster(size=1)
    twin = Broker(tmp_path / "twin", cluster[1].properties)
    twin.properties |= {"listeners": f"PLAINTEXT://{twin.address}", "log.dirs": str(twin.data)}
    with pytest.raises(RuntimeError, match=r"Another running broker has the broker\.id 1"):
        twin.start()
    twin.properties |= {"zookeeper.connect": other.connect}
    with pytest.raises(RuntimeError, match="belongs to"):
        twin.start()


def test_zookeeper_holds_kafkas_znodes(new_cluster, topic):
    cluster = new_cluster(size=1)
    create_topic(cluster[1].address, topic, settings={"retention.ms": 5})

    async def read(*paths):
        store = ZooKeeperStore(cluster.connect, 10_000, 10_000)
        nodes = await (await store.connect()).get(paths)
        await store.close()
        return [json.loads(node.data) for node in nodes]

    broker, controller, epoch, assignment, state, settings = asyncio.run(
        read(
            "/brokers/ids/1",
            "/controller",
            "/controller_epoch",
            f"/brokers/topics/{topic}",
            f"/brokers/topics/{topic}/partitions/0/state",
            f"/config/topics/{topic}",
        )
    )
    assert (broker["host"], broker["port"]) == ("127.0.0.1", cluster[1].port)
    assert broker["endpoints"] == [f"PLAINTEXT://{cluster[1].address}"]
    assert (controller["brokerid"], epoch) == (1, 1)
    assert assignment["partitions"] == {"0": [1]}
    assert state == {
        "version": 1,
        "leader": 1,
        "leader_epoch": 0,
        "controller_epoch": 1,
        "isr": [1],
    }
    assert settings == {"version": 1, "config": {"retention.ms": "5"}}
