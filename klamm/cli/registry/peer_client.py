"""A client inside a broker's process, which calls brokers as that broker does."""

from typing import cast

from broker.node import BrokerNode
from client.network.cluster import ClusterClient
from client.network.link import Caller
from controller.metadata.cluster import Broker
from host import Host
from host.disk import Region
from host.network import Address
from protocol.messages.fetch import FetchResponse
from protocol.wire import M, Request

THIS_BROKER = Address("this broker", 0)


class PeerClient(ClusterClient):
    """Sends each request the way that a broker sends its own."""

    def __init__(self, host: Host, broker: BrokerNode) -> None:
        super().__init__(host, [THIS_BROKER], "schema-registry")
        self._broker = broker
        self._callers: dict[tuple[int, str], tuple[Broker, Caller]] = {}  # by broker id and API

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        caller = self._caller(broker_id, type(request).__name__)
        response = await caller.call(request, self.request_timeout_ms + wait_ms)
        if isinstance(response, FetchResponse):
            for data in (data for topic in response.responses for data in topic.partitions):
                if data.records and not isinstance(data.records, memoryview):
                    region = cast(Region, data.records)  # this broker's own, still in its file
                    data.records = memoryview(await region.load(0, len(region)))
        return response

    async def call_any(self, request: Request[M]) -> M:
        return await self.call_at(THIS_BROKER, request)

    async def call_at(self, address: Address, request: Request[M], wait_ms: int = 0) -> M:
        named = (broker_id for broker_id, at in self.brokers.items() if at == address)
        return await self.call(
            next(named, self._broker.wiring.metadata.broker_id), request, wait_ms
        )

    def close(self) -> None:
        for _, caller in self._callers.values():
            caller.close()

    def _caller(self, broker_id: int, api: str) -> Caller:
        """The broker's shared connections will not do, since a fetch that waits holds one up."""
        wiring = self._broker.wiring
        if not (broker := wiring.metadata.brokers.get(broker_id)):
            raise ConnectionError(f"broker {broker_id} is not in the cluster")
        known, caller = self._callers.get((broker_id, api), (None, None))
        if not caller or known != broker:
            if caller:
                caller.close()
            caller = wiring.peers.link(broker)
            self._callers[broker_id, api] = broker, caller
        return caller
