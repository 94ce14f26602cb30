"""librdkafka and Java with `group.protocol=consumer`."""

import sys

import pytest
from confluent_kafka import ConsumerGroupType
from confluent_kafka.admin import AdminClient

from tests.harness.clients.sharing import QUICK, Sharing
from tests.harness.processes import run
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import VERSION, VERSION_4, run_tool
from tests.harness.waiting import eventually

ONE_SHARD = {"offsets.topic.num.partitions": 1}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker"), QUICK | ONE_SHARD) as running:
        yield running


@pytest.fixture
def sharing(broker, tmp_path, topic):
    create_topic(broker.address, topic, 6)
    with Sharing(tmp_path / "claims", broker.address, topic) as consumers:
        yield consumers


def test_java_and_librdkafka_share_a_topic_across_the_coordinators_death(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, QUICK | ONE_SHARD) as cluster:
        create_topic(cluster[1].address, "t", 6, replicas=3)
        with Sharing(tmp_path / "claims", cluster.bootstrap, "t") as sharing:
            sharing.librdkafka("first")
            sharing.java()
            sharing.wait_for(first=3, java=3)
            sharing.pass_through("before", 6)
            coordinator = cluster.partition("__consumer_offsets").leader_id
            sharing.librdkafka("second")
            cluster[coordinator].kill()
            sharing.wait_for(first=2, second=2, java=2)
            sharing.pass_through("after", 6)
            sharing.stop("java")
            sharing.wait_for(first=3, second=3)
            sharing.pass_through("last", 6)
        assert len(sharing.values) == 18


def test_a_pattern_takes_in_a_new_topic(broker, sharing, topic):
    sharing.librdkafka("one", f"^{topic}.*", {"group.remote.assignor": "range"})
    sharing.wait_for(one=6)
    create_topic(broker.address, f"{topic}-more", 2)
    sharing.wait_for(one=8)


def test_a_static_member_restarts_without_a_rebalance(sharing):
    sharing.librdkafka("other")
    for name in ("before", "after"):
        sharing.librdkafka(name, settings={"group.instance.id": "i"})
        sharing.wait_for(other=3, **{name: 3})
        sharing.pass_through(name, 6)
        sharing.stop(name)
        sharing.wait_for(other=3)
    assert len(sharing.values) == 12


def test_members_outlast_a_restart_and_their_records_can_be_dumped(broker, sharing, topic):
    sharing.librdkafka("one")
    sharing.wait_for(one=6)
    broker.restart()
    sharing.librdkafka("two")
    sharing.wait_for(one=3, two=3)
    segment = broker.data / "__consumer_offsets-0" / f"{0:020}.log"
    assert topic in run([sys.executable, "-m", "klamm", "dump", "--records", segment]).stdout


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_group_rolls_to_the_new_protocol_and_back(broker, sharing, topic, strategy):
    admin = AdminClient({"bootstrap.servers": broker.address})
    classic = {
        "group.protocol": "classic",
        "partition.assignment.strategy": strategy,
        "heartbeat.interval.ms": 100,
    }

    def kind():
        return admin.describe_consumer_groups([topic])[topic].result().type

    sharing.librdkafka("old", settings=classic)
    sharing.wait_for(old=6)
    sharing.librdkafka("new")
    sharing.wait_for(old=3, new=3)
    sharing.librdkafka("late", settings=classic)
    sharing.wait_for(old=2, new=2, late=2)
    assert kind() == ConsumerGroupType.CONSUMER
    sharing.pass_through("mixed", 6)
    sharing.stop("new")
    sharing.wait_for(old=3, late=3)
    eventually(lambda: kind() == ConsumerGroupType.CLASSIC)
    sharing.pass_through("classic", 6)


@pytest.mark.conformance
@pytest.mark.parametrize("version", [VERSION, VERSION_4])
def test_javas_consumer_and_tool_of_each_release(broker, sharing, topic, version):
    sharing.java(version)
    sharing.wait_for(java=6)
    sharing.librdkafka("other")
    sharing.wait_for(java=3, other=3)
    sharing.pass_through("record", 6)
    tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
    arguments = "--bootstrap-server", broker.address, "--describe", "--state", "--group", topic
    shown = run_tool(tool, *arguments, version=version).stdout
    assert shown.split()[-3:] == ["uniform", "Stable", "2"]
