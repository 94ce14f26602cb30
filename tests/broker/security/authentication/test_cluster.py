"""Brokers that log in to each other and to ZooKeeper, and what strangers can do to their znodes."""

import asyncio
import json
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition, admin
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, NotEmptyError
from kazoo.security import OPEN_ACL_UNSAFE, READ_ACL_UNSAFE, make_acl, make_digest_acl

from client.admin.admin import Admin
from client.network.config import open_cluster
from host.real import real_host
from protocol.errors import Code, KafkaError
from tests.harness.processes import run
from tests.harness.requests import create_topic
from tests.harness.security import KLAMM, Access, Authority, SecuredBroker, enroll, jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.server import write_properties
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually

SHA_512 = "SCRAM-SHA-512"
DIGEST = {"zookeeper.digest.username": "klamm", "zookeeper.digest.password": "zoo-secret"}
LOCKED = DIGEST | {"zookeeper.set.acl": "true"}


@contextmanager
def visit(connect, *logins):
    client = KazooClient(connect, auth_data=[("digest", login) for login in logins])
    client.start(60)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def walk(client, path="/"):
    yield path
    for name in client.get_children(path):
        yield from walk(client, f"{path.rstrip('/')}/{name}")


def assert_locked(connect):
    with visit(connect, "klamm:zoo-secret") as owner, visit(connect) as stranger:
        paths = [path for path in walk(owner) if not path.startswith("/consumers")]
        secret = [p for p in paths if p.startswith(("/config/users", "/config/brokers"))]
        assert "/config/users/alice" in secret
        for path in paths:
            with pytest.raises(NoAuthError):
                stranger.set(path, b"mine")
            if path in secret or path in ("/klamm/decoy_key", "/klamm/surveys"):
                with pytest.raises(NoAuthError):
                    stranger.get(path)
            else:
                assert stranger.get(path)[0] == owner.get(path)[0]
        with pytest.raises(NoAuthError):
            stranger.create("/brokers/ids/9")
        stranger.create("/consumers/old")


def send(access, topic, values):
    producer = Producer(access.librdkafka() | {"enable.idempotence": True})
    errors = []
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(90) == 0
    assert errors == [None] * len(values)


def ask(access, question):
    async def asking():
        with closing(open_cluster(real_host(), access.properties(), "test")) as cluster:
            return await question(Admin(cluster))

    return asyncio.run(asking())


def secured_cluster(directory, zookeeper, authority):
    properties = {
        **LOCKED,
        **authority.stores(authority.broker),
        "sasl.enabled.mechanisms": SHA_512,
        "listener.name.sasl_ssl.ssl.client.auth": "requested",
        "sasl.jaas.config": jaas(SHA_512, username="broker", password="broker-secret"),
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:broker",
        "min.insync.replicas": 2,
    }
    cluster = Cluster(directory, zookeeper, properties)
    for broker in cluster.brokers.values():
        broker.properties["listeners"] = f"SASL_SSL://{broker.address}"
    return cluster


def test_a_locked_cluster_replicates_and_survives_its_leader(zookeeper, tmp_path):
    authority = Authority(tmp_path / "tls")
    cluster = secured_cluster(tmp_path, zookeeper, authority)
    root = Access(cluster.bootstrap, "SASL_SSL", authority, SHA_512, "broker", "broker-secret")
    alice = root._replace(user="alice", password="alice-secret")
    for access in (root, alice):
        enroll(cluster[1], access.user, access.password, "--mechanism", SHA_512)
    values = [b"%d" % number * 20_000 for number in range(60)]

    def partition():
        return ask(root, Admin.list_topics)["orders"].partitions[0]

    with ExitStack() as running:
        running.callback(cluster.kill)
        for broker in [broker.launch() for broker in cluster.brokers.values()]:
            broker.wait_until_ready()
        eventually(lambda: ask(root, lambda client: _create(client, "orders")))
        with pytest.raises(KafkaError) as denial:
            ask(alice, lambda client: client.create_topic("orders-2"))
        assert denial.value.code == Code.TOPIC_AUTHORIZATION_FAILED
        allow(root, "alice", "orders")
        for broker in cluster.brokers.values():
            there = alice._replace(address=broker.address)
            eventually(lambda there=there: "orders" in ask(there, Admin.list_topics))
        send(alice, "orders", values[:30])
        assert len(partition().isr_nodes) == 3
        dead = cluster[partition().leader_id]
        dead.kill()
        send(alice, "orders", values[30:])
        with closing(Consumer(alice.librdkafka() | {"group.id": "orders"})) as consumer:
            consumer.assign([TopicPartition("orders", 0, 0)])
            same = [consumer.poll(60).value() for _ in values] == values
        assert same
        dead.start()
        eventually(lambda: len(partition().isr_nodes) == 3, 60, 0.3)
        with visit(cluster.connect) as stranger:
            registration = json.loads(stranger.get("/brokers/ids/1")[0])
        assert registration["listener_security_protocol_map"] == {"SASL_SSL": "SASL_SSL"}
        assert_locked(cluster.connect)
    logs = "".join(broker.log_text() for broker in cluster.brokers.values())
    assert not [word for word in ("Traceback", "-secret", "Failed login") if word in logs]


async def _create(client, topic):
    return len((await client.describe_cluster()).brokers) == 3 and await client.create_topic(
        topic, 1, 3
    )


def allow(access, user, name):
    """Everything, on the topic and the group of this name."""
    rights = f"User:{user}", "*", admin.AclOperation.ALL, admin.AclPermissionType.ALLOW
    client = admin.AdminClient(access.librdkafka())
    for kind in (admin.ResourceType.GROUP, admin.ResourceType.TOPIC):
        binding = admin.AclBinding(kind, name, admin.ResourcePatternType.LITERAL, *rights)
        client.create_acls([binding])[binding].result(60)


def test_brokers_know_each_other_by_their_certificates(zookeeper, tmp_path):
    authority = Authority(tmp_path / "tls")
    properties = authority.stores(authority.broker) | {
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:CN=(broker|guest)/$1/U",
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:BROKER",
    }
    cluster = Cluster(tmp_path, zookeeper, properties, size=2)
    root = Access(cluster.bootstrap, "SSL", authority, identity=authority.broker)
    with ExitStack() as running:
        running.callback(cluster.kill)
        for broker in cluster.brokers.values():
            broker.properties["listeners"] = f"SSL://{broker.address}"
            broker.start()
        ask(root, lambda client: client.create_topic("t", 1, 2, {"min.insync.replicas": "2"}))
        send(root, "t", [b"copied"])
        guest = root._replace(address=cluster[1].address, identity=authority.issue("/CN=guest"))
        assert ask(guest, Admin.list_topics) == {}
        with guest._replace(identity=authority.issue("/CN=other")).wire() as wire:
            assert not wire.socket.recv(1)
        assert cluster[1].has_logged("ssl.principal.mapping.rules gives no name to 'CN=other'")


def test_znodes_from_before_are_locked_and_a_wrong_password_stops_the_start(zookeeper, tmp_path):
    connect = f"{zookeeper.address}/{uuid.uuid4()}/klamm"
    broker = Broker(tmp_path, {"zookeeper.connect": connect, "broker.id": 1})
    enroll(broker, "alice", "alice-secret")
    with broker:
        create_topic(broker.address, "early", 2)
    broker.properties |= LOCKED
    with broker:
        assert broker.has_logged("that were made without them")
        create_topic(broker.address, "late")
        assert_locked(connect)
    with broker:
        assert not broker.has_logged("that were made without them")
    for wrong in ({"zookeeper.digest.password": "guess"}, dict.fromkeys(LOCKED)):
        broker.properties |= wrong
        with pytest.raises(RuntimeError, match=r"denies access .* check zookeeper\.digest"):
            broker.start()


def assert_the_controller_is_safe(stranger, chroot=""):
    for attempt in (
        lambda: stranger.delete(f"{chroot}/controller"),
        lambda: stranger.delete(f"{chroot}/controller_epoch"),
        lambda: stranger.create(f"{chroot}/kafka-acl"),
        lambda: stranger.create(f"{chroot}/brokers/ids/9"),
        lambda: stranger.set_acls(chroot or "/", OPEN_ACL_UNSAFE),
    ):
        with pytest.raises(NoAuthError):
            attempt()


def test_without_a_chroot_the_root_is_locked_unless_other_programs_need_it(tmp_path):
    logins = "klamm:zoo-secret", "other:secret"
    shared = [*(make_digest_acl(*login.split(":"), all=True) for login in logins), *READ_ACL_UNSAFE]
    with (
        ZooKeeper(tmp_path / "zookeeper") as zookeeper,
        visit(zookeeper.address) as stranger,
        visit(zookeeper.address, logins[1]) as other,
        visit(zookeeper.address, logins[0]) as owner,
    ):
        broker = Broker(tmp_path, {"zookeeper.connect": zookeeper.address, **LOCKED})
        other.create("/theirs")
        with pytest.raises(RuntimeError, match="could break whoever owns '/theirs'"):
            broker.start()
        assert sorted(other.get_children("/")) == ["theirs", "zookeeper"]
        other.set_acls("/", shared)
        with broker:
            assert_the_controller_is_safe(stranger)
        stranger.set("/theirs", b"still")
        other.create("/theirs-too")
        for path in ("/theirs", "/theirs-too"):
            other.delete(path)
        owner.set_acls("/", OPEN_ACL_UNSAFE)
        with broker:
            assert_the_controller_is_safe(stranger)


def test_neither_an_open_parent_nor_a_forgotten_setting_opens_a_locked_tree(zookeeper, tmp_path):
    chroot = f"/{uuid.uuid4()}/klamm"
    broker = Broker(tmp_path, {"zookeeper.connect": zookeeper.address + chroot, **LOCKED})
    with visit(zookeeper.address) as stranger, broker:
        assert_the_controller_is_safe(stranger, chroot)
        with pytest.raises(NotEmptyError):
            stranger.delete(chroot)
        stranger.set_acls(chroot.rpartition("/")[0], [make_acl("world", "anyone")])
    del broker.properties["zookeeper.set.acl"]
    enroll(broker, "alice", "alice-secret")
    with broker:
        assert_locked(zookeeper.address + chroot)


def test_a_migration_brings_the_users_along_and_locks_them_in(zookeeper, tmp_path):
    connect = f"{zookeeper.address}/{uuid.uuid4()}"
    with SecuredBroker(tmp_path) as broker:
        create_topic(broker.address, "kept")
    file = write_properties(tmp_path / "cluster.properties", LOCKED)
    run([*KLAMM, "migrate", "--zookeeper", connect, "--data", broker.data, "--config", file])
    assert_locked(connect)
    broker.properties |= {"zookeeper.connect": connect, **LOCKED}
    with broker:
        assert "kept" in ask(broker.access("SASL_SSL", SHA_512), Admin.list_topics)
