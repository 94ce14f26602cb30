"""A cluster's znodes, read and changed directly as an operator would."""

import json
import posixpath
from contextlib import contextmanager

from kazoo.client import KazooClient

from tests.harness.waiting import eventually


@contextmanager
def zookeeper_client(cluster):
    client = KazooClient(cluster.connect, timeout=30)
    client.start(60)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def read(cluster, path):
    with zookeeper_client(cluster) as client:
        return json.loads(client.get(path)[0])


def wait_until_unregistered(cluster):
    with zookeeper_client(cluster) as client:
        eventually(lambda: not client.get_children("/brokers/ids"), 60)


def outline(cluster):
    """Every znode with its ACL, and the transaction that last changed it.

    A running Kafka removes notices by itself, and updates states as replicas catch up.
    """
    found = {}
    with zookeeper_client(cluster) as client:
        paths = ["/"]
        for path in paths:
            acl, stat = client.get_acls(path)
            found[path] = acl, None if path.endswith("/state") else stat.mzxid
            if not path.endswith(("changes", "notification")):
                paths += [posixpath.join(path, name) for name in client.get_children(path)]
    return found


@contextmanager
def paused(*servers):
    for server in servers:
        server.pause()
    try:
        yield
    finally:
        for server in servers:
            server.resume()


def make_controller(cluster, broker_id):
    """Force an election while the other brokers are paused, which takes them only a moment."""
    others = [broker for number, broker in cluster.brokers.items() if number != broker_id]
    with zookeeper_client(cluster) as client, paused(*others):
        client.delete("/controller")
        eventually(lambda: client.exists("/controller"))
    eventually(lambda: cluster.controller_id() == broker_id)
