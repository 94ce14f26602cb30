"""A broker's advertised address changes while it runs, as it does in Kafka on ZooKeeper."""

from functools import partial

import pytest

from protocol.errors import Code
from protocol.messages.admin import configs
from protocol.records.record import BatchRecord, build_batch
from tests.harness.asking import settings_request
from tests.harness.ports import free_port
from tests.harness.requests import append, create_topic, describe, end_offset
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

BROKER, SET, DELETE = 4, 0, 1
NAME = "advertised.listeners"


def advertise(address, value, broker_id="1"):
    edit = configs.IncrementalAlterableConfig(
        name=NAME, config_operation=SET if value else DELETE, value=value
    )
    resource = configs.IncrementalAlterConfigsResource(
        resource_type=BROKER, resource_name=broker_id, configs=[edit]
    )
    request = configs.IncrementalAlterConfigsRequest(resources=[resource], validate_only=False)
    with Wire(address) as wire:
        return wire.call(request).responses[0]


def is_advertised(address, host):
    with Wire(address) as wire:
        return host in [broker.host for broker in describe(wire).brokers if broker.node_id == 1]


def write(address, topic):
    with Wire(address) as wire:
        eventually(lambda: end_offset(wire, topic) is not None)
        return append(wire, topic, build_batch([BatchRecord(0, 1, None, b"v")]))


def test_a_new_address_is_given_out_survives_a_restart_and_is_taken_back(new_broker, topic):
    broker = new_broker({"broker.id": 1})
    create_topic(broker.address, topic)
    value = f"PLAINTEXT://localhost:{broker.port}"
    assert advertise(broker.address, value).error_code == Code.NONE
    eventually(partial(is_advertised, broker.address, "localhost"))
    assert write(broker.address, topic) == 0

    broker.restart()
    assert is_advertised(broker.address, "localhost")
    with Wire(broker.address) as wire:
        described = wire.call(settings_request(BROKER, "1")).results[0].configs
    assert [(c.value, c.read_only) for c in described if c.name == NAME] == [(value, False)]

    assert advertise(broker.address, None).error_code == Code.NONE
    eventually(partial(is_advertised, broker.address, "127.0.0.1"))
    assert "Traceback" not in broker.log_text()


@pytest.mark.parametrize(
    ("value", "whose", "cause"),
    [
        ("localhost:9092", "{}", "NAME://host:port"),
        ("OUTSIDE://localhost:9092", "{}", "not in listeners"),
        ("PLAINTEXT://0.0.0.0:9092", "{}", "a host to connect to"),
        ("PLAINTEXT://localhost:9092", "", "one broker at a time"),
    ],
)
def test_an_address_that_cannot_work_is_refused(broker, value, whose, cause):
    with Wire(broker.address) as wire:
        refusal = advertise(broker.address, value, whose.format(describe(wire).controller_id))
    assert refusal.error_code == Code.INVALID_REQUEST
    assert cause in refusal.error_message


def test_a_wrong_address_is_deleted_through_another_listener(new_broker):
    broker = new_broker({"broker.id": 1})
    advertise(broker.address, f"PLAINTEXT://localhost:{free_port()}")
    spare = f"127.0.0.1:{free_port()}"
    broker.properties["listeners"] += f",SPARE://{spare}"
    broker.properties["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,SPARE:PLAINTEXT"
    broker.restart()
    assert is_advertised(spare, "127.0.0.1")
    assert advertise(spare, None).error_code == Code.NONE
    eventually(partial(is_advertised, broker.address, "127.0.0.1"))


@pytest.mark.conformance
def test_the_other_brokers_learn_the_address_and_replication_goes_on(tmp_path, zookeeper, topic):
    with Cluster(tmp_path, zookeeper, size=2) as cluster:
        create_topic(cluster[1].address, topic, assignment=[[1, 2]])
        advertise(cluster[1].address, f"PLAINTEXT://localhost:{cluster[1].port}")
        eventually(partial(is_advertised, cluster[2].address, "localhost"))
        cluster.wait_for(topic, leader=2, isr={1, 2})
        assert write(cluster[2].address, topic) == 0
