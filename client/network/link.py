"""A lasting link to one broker, which connects on demand and again after a failure.

A request that times out closes the connection, since all later answers would queue behind it.
"""

import asyncio
from dataclasses import dataclass, field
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


@dataclass(eq=False, repr=False)
class BrokerLink:
    _host: Host
    _address: Address
    _client_id: str
    _pool: BufferPool | None = None
    _security: Security | None = None
    _connection: ClientConnection | None = None
    _connecting: asyncio.Lock = field(default_factory=asyncio.Lock)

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
                connection = ClientConnection(self._host, self._client_id, self._pool)
                security = self._security or Security(self._host.network, None)
                await connection.open(self._address, security)
                self._connection = connection
            return self._connection
