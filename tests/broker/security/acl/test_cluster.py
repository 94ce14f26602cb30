"""ACLs through a broker's life: restarts, migration, a cluster, and real clients."""

import sys
import uuid

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka import admin as confluent

from controller.metadata.acls import Operation, PatternType, Resource
from protocol.errors import Code
from protocol.messages.admin import acls
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from protocol.messages.producer_ids import InitProducerIdRequest
from tests.harness.acl.stage import (
    LOCKED,
    Acl,
    acl_filter,
    add_tenants,
    creation,
    errors_in,
    grant,
    log_in,
    revoke,
    running_site,
)
from tests.harness.asking import batch_of, new_topic
from tests.harness.processes import run
from tests.harness.requests import append, create_topic, describe, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.transactions.session import Session, committed_values, coordinator_of
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ORDERS = Acl(Operation.DESCRIBE, Resource.TOPIC, "orders")
SHOP = Acl(Operation.ALL, Resource.TOPIC, "shop-", PatternType.PREFIXED)
JOBS = Acl(Operation.WRITE, Resource.TRANSACTIONAL_ID, "shop-", PatternType.PREFIXED)


def may_describe(wire, topic):
    return describe(wire, topic).topics[0].error_code != Code.TOPIC_AUTHORIZATION_FAILED


def test_without_an_authorizer_the_acl_apis_say_so(broker):
    requests = acl_filter(acls.DescribeAclsRequest), creation(ORDERS)
    with Wire(broker.address) as wire:
        for request in (*requests, acls.DeleteAclsRequest(filters=[acl_filter()])):
            assert errors_in(wire.call(request)) == {Code.SECURITY_DISABLED}


def test_acls_outlive_a_crash_and_a_migration(tmp_path, zookeeper):
    broker = Broker(tmp_path, LOCKED)
    address = add_tenants(broker, "ann")

    def visible():
        with log_in(address, "ann") as ann:
            return [name for name in ("orders", "shop-a", "other") if may_describe(ann, name)]

    with broker:
        with Wire(broker.address) as admin:
            grant(admin, ORDERS, SHOP)
        broker.kill()
        broker.start()
        assert visible() == ["orders", "shop-a"]
        broker.stop()
        connect = broker.properties["zookeeper.connect"] = f"{zookeeper.address}/{uuid.uuid4()}"
        run(
            [
                sys.executable,
                "-P",
                "-m",
                "klamm",
                "migrate",
                "--data",
                broker.data,
                "--zookeeper",
                connect,
            ]
        )
        broker.start()
        assert visible() == ["orders", "shop-a"]
        with Wire(broker.address) as admin:
            revoke(admin, name="orders")
            grant(admin, SHOP._replace(name="oth"))
        assert visible() == ["shop-a", "other"]


def test_brokers_with_only_cluster_action_serve_a_tenant(tmp_path, zookeeper):
    """Broker 1 is the controller and the coordinator, so broker 2 has to ask it for everything."""
    properties = LOCKED | {
        "super.users": "User:root",
        "default.replication.factor": 2,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "zookeeper.session.timeout.ms": 20_000,
    }
    cluster = Cluster(tmp_path, zookeeper, properties, size=2)
    first, second = (add_tenants(cluster[number], "root", "ann") for number in (1, 2))
    with cluster[1], log_in(first, "root") as root, log_in(first, "ann") as near:
        brokers = Acl(Operation.CLUSTER_ACTION, Resource.CLUSTER, principal="User:ANONYMOUS")
        grant(root, brokers, JOBS)
        assert coordinator_of(near, "shop-job") == 1
        with cluster, log_in(second, "ann") as far:
            assert not may_describe(far, "shop-made")
            grant(root, SHOP)
            eventually(lambda: may_describe(far, "shop-made"))
            asking = MetadataRequest(topics=[MetadataRequestTopic(name="shop-made")])
            eventually(lambda: far.call(asking).topics[0].partitions)
            assert not errors_in(far.call(InitProducerIdRequest(transaction_timeout_ms=1)))

            assert not errors_in(near.call(new_topic("shop-far", -1, -1, assignment=[(0, [2, 1])])))
            session = Session(near, "shop-far", "shop-job").start()
            session.write(b"paid", wire=far)
            session.finish(True)
            assert committed_values(far, "shop-far") == [b"paid"]
            assert set(describe(far, "shop-far").topics[0].partitions[0].isr_nodes) == {1, 2}

            revoke(root, name="shop-")
            write = produce_request("shop-far", batch_of(b"late"))
            eventually(lambda: errors_in(far.call(write)) == {Code.TOPIC_AUTHORIZATION_FAILED})
    log = cluster[1].log_text() + cluster[2].log_text()
    assert "Denied Write on Topic 'shop-far' to 'User:ann' at 127.0.0.1:" in log
    assert "User:ANONYMOUS" not in log


def test_a_real_client_manages_acls_and_works_within_them(tmp_path):
    def binding(resource, name, operation):
        return confluent.AclBinding(resource, name, "prefixed", "User:ann", "*", operation, "allow")

    with running_site("klamm", tmp_path) as site:
        for name in ("shop-in", "shop-out", "private"):
            create_topic(site.server.address, name)
        append(site.admin, "shop-in", batch_of(b"order"))
        admin = confluent.AdminClient({"bootstrap.servers": site.server.address})
        wanted = [
            binding("topic", "shop-in", "read"),
            binding("topic", "shop-out", "write"),
            binding("group", "shop-", "read"),
            binding("transactional_id", "shop-", "write"),
        ]
        for future in admin.create_acls(wanted).values():
            future.result()
        anything = confluent.AclBindingFilter("any", None, "any", None, None, "any", "any")
        assert sorted(admin.describe_acls(anything).result()) == sorted(wanted)

        ann = {
            "bootstrap.servers": site.tenants_address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ann",
            "sasl.password": "ann-secret",
        }
        consumer = Consumer(ann | {"group.id": "shop-job", "auto.offset.reset": "earliest"})
        assert set(consumer.list_topics(timeout=30).topics) == {"shop-in", "shop-out"}
        consumer.subscribe(["shop-in"])
        record = consumer.poll(30)
        producer = Producer(ann | {"transactional.id": "shop-job"})
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce("shop-out", record.value())
        read = [TopicPartition("shop-in", 0, 1)]
        producer.send_offsets_to_transaction(read, consumer.consumer_group_metadata(), 30)
        producer.commit_transaction(30)
        consumer.close()
        assert eventually(lambda: committed_values(site.admin, "shop-out")) == [b"order"]

        outcomes = []
        producer = Producer(ann | {"enable.idempotence": True})
        for name in ("shop-out", "private"):
            try:
                producer.produce(name, on_delivery=lambda e, _: outcomes.append(e and e.code()))
            except KafkaException as refusal:  # the topic's metadata came back within the call
                outcomes.append(refusal.args[0].code())
            producer.flush(30)
        assert outcomes == [None, KafkaError.TOPIC_AUTHORIZATION_FAILED]
        assert sorted(admin.delete_acls([anything])[anything].result()) == sorted(wanted)


def test_a_broker_does_not_ignore_stored_acls_unless_it_is_told_to(new_broker):
    broker = new_broker(LOCKED)
    with Wire(broker.address) as admin:
        grant(admin, Acl(Operation.READ, Resource.TOPIC, "pay", PatternType.PREFIXED))
    broker.stop()
    del broker.properties["authorizer.class.name"], broker.properties["super.users"]
    with pytest.raises(RuntimeError, match=r"has ACLs, but authorizer\.class\.name is not set"):
        broker.start()
    broker.properties["authorizer.class.name"] = ""
    broker.start()
