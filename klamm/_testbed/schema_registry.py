"""A test's schema registry. It is a client of the test's brokers, and outlives their restarts."""

from collections.abc import Mapping

from common.settings import suggestion
from klamm._testbed.brokers import HostedCluster
from klamm._testbed.errors import MistakeError
from registry.config import RegistryConfig
from registry.node import RegistryNode

_OURS = ("listeners", "ssl.keystore.location")


class HostedRegistry:
    def __init__(self, brokers: HostedCluster, given: Mapping[str, str]) -> None:
        for name in given:
            if name in _OURS or name not in RegistryConfig.declared:
                hint = "" if name in _OURS else suggestion(name, RegistryConfig.declared)
                raise MistakeError(f"A test cannot give its registry the property {name}.{hint}")
        self._brokers = brokers
        self._properties = {"kafkastore.topic.replication.factor": str(len(brokers.all)), **given}
        self._url = "http://127.0.0.1:0"

    async def start(self) -> str:
        """Return its URL, which a later start keeps."""
        config = RegistryConfig(self._properties | {"listeners": self._url})
        self._cluster = self._brokers.new_client(self._brokers.all)
        self._node = RegistryNode(self._cluster, config)
        try:
            self._node.listen()
            await self._node.start()
        except BaseException:
            await self.stop()
            raise
        [self._url] = self._node.urls
        return self._url

    async def stop(self) -> None:
        self._node.close()
        await self._cluster.host.tasks.close()
        self._cluster.close()
