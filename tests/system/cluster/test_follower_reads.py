"""Consumers that read from the replica in their rack. Broker N stands in rack rN."""

from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

from broker.config.broker_config import BrokerConfig
from broker.replication.replica_selector import RACK_AWARE, check_readable
from common.settings import ConfigError
from protocol.errors import Code, KafkaError
from protocol.messages import fetch
from protocol.records.record import BatchRecord, build_batch
from tests.harness.clients.sharing import QUICK, Sharing
from tests.harness.requests import append, base_offset, create_topic, produce_request
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

# With such a long wait, a follower hears of the high watermark only if the leader tells it.
PROPERTIES = QUICK | {
    "replica.selector.class": RACK_AWARE,
    "replica.fetch.wait.max.ms": 100_000,
    "replica.lag.time.max.ms": 200_000,
    "zookeeper.session.timeout.ms": 30_000,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, zookeeper):
    racked = Cluster(tmp_path_factory.mktemp("cluster"), zookeeper, PROPERTIES, size=0)
    for number in (1, 2, 3):
        racked.add({"broker.rack": f"r{number}"})
    with racked:
        yield racked


@pytest.fixture
def wires(cluster, topic):
    """To the leader and to a follower of a topic with one record."""
    create_topic(cluster[1].address, topic, assignment=[[1, 2, 3]])
    with Wire(cluster[1].address) as leader, Wire(cluster[2].address) as follower:
        append(leader, topic, batch(b"first"))
        eventually(lambda: only(follower.call(request(topic), 12)).records)
        yield leader, follower


def batch(value, **fields):
    return build_batch([BatchRecord(0, 1_700_000_000_000, None, value)], **fields)


def request(topic, offset=0, rack="r2", wait_ms=0, epoch=-1, **fields):
    wanted = fetch.FetchPartition(
        partition=0, fetch_offset=offset, partition_max_bytes=1 << 20, current_leader_epoch=epoch
    )
    topics = [fetch.FetchTopic(topic=topic, partitions=[wanted])]
    return fetch.FetchRequest(
        max_wait_ms=wait_ms, min_bytes=1, topics=topics, rack_id=rack, **fields
    )


def only(response):
    return response.responses[0].partitions[0]


def test_the_leader_names_the_replica_in_the_rack_instead_of_records(wires, topic):
    leader, _ = wires
    for rack, replica in (("r2", 2), ("r3", 3), ("r1", -1), ("elsewhere", -1), ("", -1)):
        found = only(leader.call(request(topic, rack=rack, wait_ms=100_000), 12))
        assert (found.preferred_read_replica, bool(found.records)) == (replica, replica < 0)
        assert (found.error_code, found.high_watermark) == (0, 1)


def test_a_follower_refuses_as_kafkas_does(wires, topic):
    _, follower = wires
    for asked, version, code in (
        (request(topic, rack="r3"), 11, Code.NONE),
        (request(topic), 10, Code.NOT_LEADER_OR_FOLLOWER),
        (request(topic, replica_id=3), 12, Code.NOT_LEADER_OR_FOLLOWER),
        (request(topic, offset=2), 12, Code.OFFSET_OUT_OF_RANGE),
        (request(topic, epoch=7), 12, Code.UNKNOWN_LEADER_EPOCH),
    ):
        found = only(follower.call(asked, version))
        assert (found.error_code, found.preferred_read_replica) == (code, -1)


def test_a_follower_serves_only_what_is_committed_and_wakes_when_it_is(cluster, wires, topic):
    leader, follower = wires
    cluster[3].pause()
    try:
        base_offset(leader.call(produce_request(topic, batch(b"second"), acks=1)))
        eventually(lambda: not only(follower.call(request(topic, 2), 12)).error_code)
        assert not only(follower.call(request(topic, 1), 12)).records
        assert only(leader.call(request(topic, 2, "r3"), 12)).preferred_read_replica == -1
        follower.send(request(topic, 1, wait_ms=100_000), 12)
    finally:
        cluster[3].resume()
    assert b"second" in bytes(only(follower.receive()).records)


def test_a_follower_holds_back_an_open_transaction(cluster, wires, topic):
    _, follower = wires
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"doomed")
    producer.flush(60)
    eventually(lambda: only(follower.call(request(topic, 1), 12)).records)
    assert not only(follower.call(request(topic, 1, isolation_level=1), 12)).records
    follower.send(request(topic, 1, wait_ms=100_000, isolation_level=1), 12)
    producer.abort_transaction(60)
    found = only(follower.receive())
    assert found.last_stable_offset == 3
    assert [aborted.first_offset for aborted in found.aborted_transactions] == [1]


@pytest.mark.parametrize(
    "client", ["librdkafka", pytest.param("java", marks=pytest.mark.conformance)]
)
def test_a_real_client_reads_from_the_follower(cluster, wires, topic, tmp_path, client):
    """The leader gives records to nobody in that rack, so they can come only from there."""
    leader, _ = wires
    assert not only(leader.call(request(topic), 12)).records
    with Sharing(tmp_path / "claims", cluster.bootstrap, topic) as sharing:
        if client == "java":
            sharing.java(rack="r2")
        else:
            sharing.librdkafka(client, settings={"client.rack": "r2"})
        sharing.pass_through("second", 1)
    assert sharing.values == [b"first", b"second-0"]


def test_a_follower_that_has_left_the_isr_is_not_named(cluster, wires, topic):
    leader, _ = wires
    cluster[3].stop()
    cluster.wait_for(topic, isr={1, 2})
    found = only(leader.call(request(topic, rack="r3"), 12))
    assert (found.preferred_read_replica, bool(found.records)) == (-1, True)


@pytest.mark.parametrize(("leader", "isr"), [(1, [1, 3]), (-1, [2])])
def test_a_follower_that_has_nothing_to_follow_sends_its_consumers_back(leader, isr):
    state = SimpleNamespace(leader=leader)
    partition = SimpleNamespace(is_leader=False, state=state, check_epoch=lambda epoch: None)
    partition.name = "t", 0
    view = SimpleNamespace(broker_id=2, find=lambda topic, index: SimpleNamespace(isr=isr))
    with pytest.raises(KafkaError, match="NOT_LEADER_OR_FOLLOWER"):
        check_readable(partition, view, -1)


def test_another_selector_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"'com\.example\.Mine' for replica\.selector\.class"):
        BrokerConfig({"replica.selector.class": "com.example.Mine"})
