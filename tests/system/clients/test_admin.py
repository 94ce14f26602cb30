"""Topics, the cluster and settings, through each library's admin client."""

import pytest

from protocol.errors import Code
from tests.harness.clients.libraries.common import RefusedError, Setting
from tests.harness.requests import create_topic
from tests.harness.waiting import eventually

FROM_TOPIC, FROM_BROKER_PROPERTIES, FROM_DEFAULT = 1, 4, 5


@pytest.fixture
def admin(library, broker):
    return library.admin(broker.address)


def refusal(call, *args, **options):
    with pytest.raises(RefusedError) as caught:
        call(*args, **options)
    return caught.value.code


def test_a_created_topic_is_listed_with_its_partitions(admin, topic):
    admin.create(topic, 4)
    assert eventually(lambda: admin.partition_counts().get(topic)) == 4


def test_a_topic_cannot_be_created_twice(admin, topic):
    admin.create(topic)
    assert refusal(admin.create, topic) == Code.TOPIC_ALREADY_EXISTS


def test_validating_creates_nothing(admin, topic):
    admin.create(topic, 2, validate_only=True)
    admin.create(topic, 3)
    assert eventually(lambda: admin.partition_counts().get(topic)) == 3


def test_a_topic_that_cannot_be_is_refused_with_the_cause(admin, topic):
    assert refusal(admin.create, topic, replicas=2) == Code.INVALID_REPLICATION_FACTOR
    assert refusal(admin.create, topic, settings={"retention.ms": "soon"}) == Code.INVALID_CONFIG
    assert refusal(admin.create, topic, settings={"retention": "1"}) == Code.INVALID_CONFIG
    assert refusal(admin.create, f"{topic}/below") == Code.INVALID_TOPIC_EXCEPTION
    assert not [name for name in admin.partition_counts() if name.startswith(topic)]


def test_a_grown_topic_keeps_its_records_and_takes_more(library, admin, broker, topic):
    create_topic(broker.address, topic)
    library.producer(broker.address).send_all(topic, [b"old"])
    admin.grow(topic, 3)
    eventually(lambda: admin.partition_counts()[topic] == 3)
    library.producer(broker.address).send_all(topic, [b"new"], partition=2)
    assert library.consumer(broker.address, topic).take(1)[0].value == b"old"
    assert library.consumer(broker.address, topic, partition=2).take(1)[0].value == b"new"


def test_a_topic_cannot_shrink(admin, topic):
    admin.create(topic, 3)
    assert refusal(admin.grow, topic, 2) == Code.INVALID_PARTITIONS


def test_an_unknown_topic_cannot_be_grown_or_deleted(admin, topic):
    assert refusal(admin.grow, topic, 2) == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert refusal(admin.delete, topic) == Code.UNKNOWN_TOPIC_OR_PARTITION


def test_a_deleted_topic_is_gone_and_its_name_starts_afresh(library, admin, broker, topic):
    create_topic(broker.address, topic)
    with type(library)() as writer:  # an open producer would create the topic again
        producer = writer.producer(broker.address)
        producer.send_all(topic, [b"old", b"older"])
    admin.delete(topic)
    eventually(lambda: topic not in admin.partition_counts())
    eventually(lambda: not (broker.data / f"{topic}-0").exists())
    create_topic(broker.address, topic)
    library.producer(broker.address).send_all(topic, [b"new"])
    [record] = library.consumer(broker.address, topic).take(1)
    assert (record.offset, record.value) == (0, b"new")


def test_the_cluster_is_one_broker_that_is_its_own_controller(admin, broker):
    cluster = admin.cluster()
    assert cluster.addresses == {cluster.controller: broker.address}
    assert f"cluster.id={cluster.id}" in (broker.data / "meta.properties").read_text().splitlines()


def test_a_topics_settings_are_described_with_their_sources(admin, broker, topic):
    create_topic(broker.address, topic, settings={"retention.ms": 123_000})
    settings = admin.settings("TOPIC", topic)
    assert settings["retention.ms"] == Setting("123000", FROM_TOPIC)
    assert settings["cleanup.policy"] == Setting("delete", FROM_DEFAULT)
    assert settings["max.message.bytes"] == Setting("1048588", FROM_DEFAULT)


def test_a_brokers_settings_are_described_with_their_sources(admin, broker):
    settings = admin.settings("BROKER", str(admin.cluster().controller))
    assert settings["log.dirs"] == Setting(str(broker.data), FROM_BROKER_PROPERTIES)
    assert settings["num.partitions"] == Setting("1", FROM_DEFAULT)
