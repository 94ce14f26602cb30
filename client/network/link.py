"""A lasting link to one broker, which connects on demand and again after a failure.

A request that times out closes the connection, since all later answers would queue behind it.
"""

import asyncio
from typing import Protocol

from client.network.connection import ClientConnection
from client.network.login import Security
from host import Host
from host.network import Address
from protocol.frames import BufferPool
from protocol.wire import M, Request

DEFAULT_TIMEOUT_MS = 30_000


class Caller(Protocol):
    """Whatever can send requests to one broker: a link, or a broker that calls itself."""

    async def call(self, request: Request[M], timeout_ms: int = DEFAULT_TIMEOUT_MS) -> M:
        """Send a request and return its response.

        Raises OSError if no answer comes. The request may have taken effect all the same.
        """

    def close(self) -> None: ...


class BrokerLink:
    def __init__(
        self,
        host: Host,
        address: Address,
        client_id: str,
        pool: BufferPool | None = None,
        security: Security | None = None,
    ) -> None:
        self._address = address
        self._client_id = client_id
        self._pool = pool
        self._security = security or Security(host.network, None)
        self._connection: ClientConnection | None = None
        self._connecting = asyncio.Lock()

    async def call(self, request: Request[M], timeout_ms: int = DEFAULT_TIMEOUT_MS) -> M:
        connection = self._connection
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                if not connection or not connection.is_open:
                    connection = await self._connect()
                return await connection.call(request)
        except TimeoutError:
            if connection:
                connection.close()
            raise TimeoutError(f"{self._address} did not answer within {timeout_ms} ms") from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _connect(self) -> ClientConnection:
        async with self._connecting:
            if not self._connection or not self._connection.is_open:
                connection = ClientConnection(self._client_id, self._pool)
                await connection.open(self._address, self._security)
                self._connection = connection
            return self._connection
