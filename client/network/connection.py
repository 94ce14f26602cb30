"""One connection to a broker, on which requests are pipelined and answered in order.

It frames requests, matches responses to them by correlation id, and agrees on API versions
(KIP-35). In Kafka, NetworkClient and InFlightRequests do that.
"""

import asyncio
import struct
from collections import deque
from typing import Any, NamedTuple, Self

from client.network.login import LoginError, Security
from common.settings import MAX_INT
from host.network import Address, Channel, TlsError
from protocol import apis, codec
from protocol.errors import Code, KafkaError, WireError
from protocol.frames import BufferPool, FrameReader, skip_tags
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.wire import M, Request

_HEADER = struct.Struct(">ihhih")  # size, key, version, correlation id, length of the client id
_INT32 = struct.Struct(">i")


class _InFlightRequest(NamedTuple):
    api: apis.ApiSpec
    version: int
    correlation_id: int
    reply: asyncio.Future[Any]


class ClientConnection:
    """An open connection. Any failure of it is an OSError, and leaves it closed.

    With a `pool`, the records in a response are a view of the pool's buffer, and are valid only
    until the next request is sent. Without one they are a copy.
    """

    _channel: Channel

    def __init__(self, client_id: str, pool: BufferPool | None) -> None:
        self.is_open = True
        self._client_id = client_id.encode()
        self._lends = pool is not None
        self._inbox = FrameReader(pool or BufferPool(0, 0), MAX_INT)
        self._sent: deque[_InFlightRequest] = deque()
        self._correlation_id = 0
        self._versions = {apis.API_VERSIONS.key: 0}

    async def open(self, address: Address, security: Security) -> None:
        """Connect and log in. Raises OSError, or LoginError if a retry would fail the same way."""
        await security.network.connect(address, self._attach)
        try:
            await self._agree_on_versions()
            if security.log_in:
                await security.log_in(address, self.call)
        except BaseException as error:
            self.close()
            if isinstance(error, TlsError):
                raise LoginError(address, f"TLS has failed: {error}") from None
            raise

    async def _agree_on_versions(self) -> None:
        """Choose for each API the newest version that both ends know."""
        served = await self.call(ApiVersionsRequest())
        ours = {api.key: api for api in apis.ALL}
        for theirs in served.api_keys:
            if api := ours.get(theirs.api_key):
                newest = min(api.max_version, theirs.max_version)
                if newest >= max(api.min_version, theirs.min_version):
                    self._versions[api.key] = newest

    def call(self, request: Request[M]) -> asyncio.Future[M]:
        """Send a request at once. Raises KafkaError if the broker does not serve its API."""
        api = apis.of(type(request))
        if not self.is_open:
            raise ConnectionError("the connection is closed")
        if (version := self._versions.get(api.key)) is None:
            raise KafkaError(Code.UNSUPPORTED_VERSION, f"The broker does not serve {api.name}.")
        if getattr(request, "v3_and_below_topics", None):
            version = min(version, 3)  # AddPartitionsToTxn's later versions are for brokers
        flexible = version >= api.first_flexible
        self._correlation_id = (self._correlation_id + 1) & MAX_INT
        head = bytearray(_HEADER.size) + self._client_id + bytes(flexible)
        parts = codec.writer(type(request), version, flexible)(request, head)
        size = sum(map(len, parts)) - 4
        _HEADER.pack_into(
            head, 0, size, api.key, version, self._correlation_id, len(self._client_id)
        )
        reply: asyncio.Future[M] = asyncio.get_running_loop().create_future()
        self._sent.append(_InFlightRequest(api, version, self._correlation_id, reply))
        self._channel.send(parts)
        return reply

    def close(self) -> None:
        self._fail(ConnectionError("the connection is closed"))

    def _attach(self, channel: Channel) -> Self:
        self._channel = channel
        return self

    def receive_buffer(self) -> memoryview:
        return self._inbox.space()

    def received(self, count: int) -> None:
        self._inbox.filled(count)
        try:
            while (frame := self._inbox.next_frame()) is not None:
                self._answer(frame if self._lends else memoryview(bytes(frame)))
        except WireError as error:
            self._fail(ConnectionError(f"{self._channel.peer} sent a bad response: {error}"))
        self._inbox.settle()

    def drained(self) -> None:
        """Do nothing. Callers limit their requests in flight, so sending is never paused."""

    def closed(self, error: OSError | None) -> None:
        # This is all that a broker shows of a client with the wrong protocol.
        early = self._sent and self._sent[0].correlation_id <= 2
        hint = " at once; if it runs, check security.protocol" if early else ""
        self._fail(error or ConnectionError(f"{self._channel.peer} closed the connection{hint}"))

    def _answer(self, frame: memoryview) -> None:
        """Decode a response, and hand it to the oldest request in flight."""
        if not self._sent or frame[:4] != _INT32.pack(self._sent[0].correlation_id):
            raise WireError("it answers no request")
        api, version, _, reply = self._sent[0]
        flexible = version >= api.first_flexible
        position = 4
        if flexible and api is not apis.API_VERSIONS:
            position = skip_tags(frame, position)
        response, _ = codec.reader(api.response, version, flexible)(frame, position, len(frame))
        self._sent.popleft()
        if not reply.done():
            reply.set_result(response)

    def _fail(self, error: OSError) -> None:
        self.is_open = False
        self._channel.close()
        self._inbox.clear()
        while self._sent:
            if not (reply := self._sent.popleft().reply).done():
                reply.set_exception(error)
