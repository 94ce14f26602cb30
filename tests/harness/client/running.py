"""Runs an async test with a `Cluster` for the file's broker."""

import asyncio

from client.network.config import open_cluster
from host.real import real_host


def on_cluster(test):
    """For a test that takes `cluster` and `topic`."""

    async def with_cluster(broker, topic):
        cluster = open_cluster(real_host(), {"bootstrap.servers": broker.address}, "test")
        faults = []
        cluster.host.tasks.on_fault = faults.append
        try:
            await test(cluster, topic)
        finally:
            await cluster.host.tasks.close()
            cluster.close()
        assert faults == []

    return lambda broker, topic: asyncio.run(with_cluster(broker, topic))
