"""A test's schema registry. It is a client of the test's brokers, and outlives their restarts."""

from collections.abc import Mapping, Sequence

from client.network.cluster import ClusterClient
from common.settings import suggestion
from host.network import Address
from host.real import real_host
from klamm._testbed.brokers import MistakeError
from klamm._testbed.faults import OWN_CLIENT_ID
from registry.config import RegistryConfig
from registry.node import RegistryNode

_OURS = ("listeners", "ssl.keystore.location")


class HostedRegistry:
    def __init__(self, brokers: Sequence[Address], given: Mapping[str, str]) -> None:
        for name in given:
            if name in _OURS or name not in RegistryConfig.declared:
                hint = "" if name in _OURS else suggestion(name, RegistryConfig.declared)
                raise MistakeError(f"A test cannot give its registry the property {name}.{hint}")
        own = {
            "listeners": "http://127.0.0.1:0",
            "kafkastore.topic.replication.factor": str(len(brokers)),
        }
        self._cluster = ClusterClient(real_host(), brokers, OWN_CLIENT_ID)  # faults spare it
        self._node = RegistryNode(self._cluster, RegistryConfig(own | dict(given)))

    async def start(self) -> str:
        """Return its URL."""
        try:
            self._node.listen()
            await self._node.start()
        except BaseException:
            await self.stop()
            raise
        return self._node.urls[0]

    async def stop(self) -> None:
        self._node.close()
        await self._cluster.host.tasks.close()
        self._cluster.close()
