import pytest

from tests.harness.requests import create_topic, describe
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PROPERTIES = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "super.users": "User:ANONYMOUS",
    "auto.create.topics.enable": False,
    "auto.leader.rebalance.enable": False,
    "zookeeper.session.timeout.ms": 30_000,  # JVMs that start can starve the brokers
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, zookeeper):
    """Three brokers that the module's tests share, so use names of your own."""
    with Cluster(tmp_path_factory.mktemp("cluster"), zookeeper, PROPERTIES) as shared:
        yield shared


@pytest.fixture
def new_topic(cluster):
    """`new_topic(name, [1, 2], [2, 3])` takes each partition's replicas, and waits for all."""

    def create(name, *assignment, settings=None):
        create_topic(cluster[1].address, name, assignment=assignment, settings=settings)
        for broker in cluster.brokers.values():
            with Wire(broker.address) as wire:
                eventually(lambda wire=wire: describe(wire, name).topics[0].partitions)
        return name

    return create
