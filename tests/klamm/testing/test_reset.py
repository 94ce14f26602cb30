"""Brokers that several tests share: `reset` and `delete_topic`."""

import time

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from klamm.testing import KafkaCluster, LeftoverClientWarning, SchemaRegistry
from protocol.messages.admin.transaction_admin import ListTransactionsRequest
from protocol.messages.metadata import MetadataRequest
from tests.harness import requests
from tests.harness.cli.command import Klamm
from tests.harness.groups.requests import Requests, codes, wait_for_coordinator
from tests.harness.transactions.session import Session
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_a_reset_leaves_nothing_of_a_test(clean):
    servers, klamm = clean.bootstrap_servers, Klamm(clean.bootstrap_servers)
    clean.produce("t", "a")
    with Wire(servers) as wire:
        wait_for_coordinator(wire)
        assert codes(wire.call(Requests().commit(1), 7)) == [0]
        earlier = Session(wire, "t", "x").start()
        earlier.write()
        cluster_id = requests.describe(wire).cluster_id
    klamm("quotas set --client-id app producer_byte_rate=7777")
    assert b"7777" in klamm("quotas list")
    admin = AdminClient(clean.client().confluent_kafka)
    change = ConfigResource("broker", "1", {"message.max.bytes": "100"})
    admin.alter_configs([change])[change].result(30)
    del admin
    clean.fail_next("Produce", "INVALID_RECORD")
    clean.advance_clock(30)
    clean.stop()
    assert "Created topic t " in clean.log()

    clean.reset()

    assert "Created topic t " not in clean.log()
    assert (clean.read("t"), clean.committed("g"), clean.clear_faults()) == ([], {}, 0)
    assert clean.now_ms() <= time.time() * 1000
    assert b"7777" not in klamm("quotas list")
    clean.produce("t", bytes(1000))
    with Wire(servers) as wire:
        assert requests.describe(wire).cluster_id == cluster_id
        assert not wire.call(
            ListTransactionsRequest(state_filters=[], producer_id_filters=[])
        ).transaction_states
        assert Session(wire, "t", "x").start().producer_id != earlier.producer_id


def test_a_reset_starts_a_clusters_stopped_brokers(clean_cluster):
    clean_cluster.produce("t", "a")
    clean_cluster.crash(1)
    clean_cluster.reset()
    clean_cluster.create_topic("t", replication_factor=3)
    assert clean_cluster.read("t") == []


def test_a_reset_empties_a_registry_and_keeps_its_url(clean):
    with SchemaRegistry(clean) as registry:
        client = SchemaRegistryClient({"url": registry.url})
        assert client.register_schema("a", Schema('"string"')) == 1
        clean.reset()
        assert client.get_subjects() == []
        assert client.register_schema("b", Schema('"int"')) == 1


def test_a_client_that_is_left_over_is_named(clean):
    with Wire(clean.bootstrap_servers, client_id="forgotten") as wire:
        requests.describe(wire)
        with pytest.warns(LeftoverClientWarning, match=r"\['forgotten'\]"):
            clean.reset()


@pytest.mark.filterwarnings("error::klamm.testing.LeftoverClientWarning")
def test_a_client_that_has_given_up_on_a_delayed_request_is_not_left_over(clean):
    clean.delay_next("Metadata", 3600)
    with Wire(clean.bootstrap_servers, client_id="impatient") as wire:
        wire.send(MetadataRequest())
        eventually(lambda: "Delaying Metadata from 'impatient'" in clean.log())
    clean.reset()


@pytest.mark.filterwarnings("error::klamm.testing.LeftoverClientWarning")
def test_a_producer_can_be_kept_across_resets(clean):
    settings = {"client.id": "app", "enable.idempotence": True, "log_level": 0}
    with confluent_kafka.Producer(clean.client().confluent_kafka | settings) as producer:
        for value in (b"first", b"second"):
            clean.create_topic("t")
            producer.produce("t", value)
            assert producer.flush(30) == 0
            assert [record.value for record in clean.read("t")] == [value]
            clean.reset(keep_clients=["app"])


def test_a_deleted_topic_begins_anew(either):
    either.produce("t", "a", "b")
    if isinstance(either, KafkaCluster):
        either.stop(2)
    else:
        with Wire(either.bootstrap_servers) as wire:
            wait_for_coordinator(wire)
            assert codes(wire.call(Requests().commit(1), 7)) == [0]
    assert either.delete_topic("t")
    assert (either.read("t"), either.committed("g"), either.delete_topic("t")) == ([], {}, False)
    if isinstance(either, KafkaCluster):
        either.restart(2)
    either.produce("t", "c")
    assert [(record.offset, record.value) for record in either.read("t")] == [(0, b"c")]
