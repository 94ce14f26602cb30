"""The Kafka client through which one action reaches the cluster.

A change that this broker serves goes through its handlers as the user's own request. Any other
broker gets it from this one, under the brokers' login, since the console keeps no password. So
an action checks the user's permissions itself, before it sends anything.
"""

import asyncio
from dataclasses import replace

from broker.network.request_context import RequestContext
from broker.wiring import Wiring
from client.network.cluster import ClusterClient
from host.network import Address
from protocol import apis
from protocol.wire import M, Request

TIMEOUT_MS = 10_000  # for the retries of one request

_HERE = Address("this broker", 0)
_CHANGES = (
    *(apis.CREATE_TOPICS, apis.CREATE_PARTITIONS, apis.DELETE_TOPICS),
    *(apis.INCREMENTAL_ALTER_CONFIGS, apis.INIT_PRODUCER_ID, apis.PRODUCE),
    *(apis.OFFSET_COMMIT, apis.ALTER_SHARE_GROUP_OFFSETS),
)


class ActionClient(ClusterClient):
    def __init__(self, wiring: Wiring, user: RequestContext) -> None:
        super().__init__(wiring.host, [_HERE], user.client_id, request_timeout_ms=TIMEOUT_MS)
        self._wiring = wiring
        self._user = user

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        api, wiring = apis.of(type(request)), self._wiring
        timeout_ms = 2 * TIMEOUT_MS  # a broker may rightly hold a request for one of these
        if broker_id != wiring.metadata.broker_id or api not in _CHANGES:
            return await wiring.peers.call(broker_id, request, timeout_ms)
        context = replace(self._user, api=api, version=api.newest_sent)
        # As over a network, the handler runs to its end even if its caller gives up.
        serving = wiring.host.tasks.spawn(wiring.dispatch.call(context, request))
        response: M = await asyncio.wait_for(asyncio.shield(serving), timeout_ms / 1000)
        return response

    async def call_any(self, request: Request[M]) -> M:
        return await self.call(self._wiring.metadata.broker_id, request)

    async def call_at(self, address: Address, request: Request[M], wait_ms: int = 0) -> M:
        if address not in self.brokers.values():
            await self.refresh()
        for broker_id, at in self.brokers.items():
            if at == address:
                return await self.call(broker_id, request)
        raise ConnectionError(f"no broker is at {address}")
