"""One connection to a broker, on which requests are pipelined and answered in order.

It frames requests, matches responses to them by correlation id, and agrees on API versions
(KIP-35). In Kafka, NetworkClient and InFlightRequests do that.

A request or a response with many list items is encoded or decoded in time slices, and those behind
it wait, so that their order is kept.
"""

import asyncio
import struct
from collections import deque
from typing import Any, NamedTuple, Self

from client.network.login import LoginError
from common.settings import MAX_INT
from host import Host
from host.network import Address, Channel, Network, TlsError
from host.time_slice import Steps, finish_steps
from protocol import apis, codec
from protocol.errors import Code, KafkaError, TooManyElementsError, WireError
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

    @property
    def is_flexible(self) -> bool:
        return self.version >= self.api.first_flexible


class ClientConnection:
    """An open connection. Any failure of it is an OSError, and leaves it closed.

    With a `pool`, the records in a response are a view of the pool's buffer, and are valid only
    until the next request is sent. Without one they are the caller's to keep.
    """

    _channel: Channel

    def __init__(self, host: Host, client_id: str, pool: BufferPool | None) -> None:
        self.is_open = True
        self._host = host
        self._encoding: deque[Steps[None]] = deque()  # the first of each is under way
        self._decoding: deque[Steps[None]] = deque()
        self._client_id = client_id.encode()
        self._lends = pool is not None
        self._inbox = FrameReader(pool or BufferPool(0, 0), MAX_INT)
        self._sent: deque[_InFlightRequest] = deque()
        self._correlation_id = 0
        self._versions = {apis.API_VERSIONS.key: 0}

    async def open(self, address: Address, network: Network) -> None:
        """Connect. Raises OSError, or LoginError if a retry would fail the same way."""
        await network.connect(address, self._attach)
        try:
            await self._agree_on_versions()
        except BaseException as error:
            self.close()
            if isinstance(error, TlsError):
                raise LoginError(address, f"TLS has failed: {error}") from None
            raise

    async def _agree_on_versions(self) -> None:
        """Note the broker's newest version of each API, if it serves one that we send."""
        served = await self.call(ApiVersionsRequest())
        ours = {api.key: api for api in apis.ALL}
        for theirs in served.api_keys:
            if api := ours.get(theirs.api_key):
                newest = min(api.newest_sent, theirs.max_version)
                if newest >= max(api.min_version, theirs.min_version):
                    self._versions[api.key] = theirs.max_version

    def call(self, request: Request[M]) -> asyncio.Future[M]:
        """Send a request at once. Raises KafkaError if the broker does not serve its API."""
        api = apis.of(type(request))
        if not self.is_open:
            raise ConnectionError("the connection is closed")
        if (version := self._versions.get(api.key)) is None:
            raise KafkaError(Code.UNSUPPORTED_VERSION, f"The broker does not serve {api.name}.")
        version = min(version, api.newest_sent)
        if getattr(request, "v3_and_below_topics", None):
            version = min(version, 3)  # AddPartitionsToTxn's later versions are for brokers
        self._correlation_id = (self._correlation_id + 1) & MAX_INT
        reply: asyncio.Future[M] = asyncio.get_running_loop().create_future()
        sent = _InFlightRequest(api, version, self._correlation_id, reply)
        if self._encoding or not self._send_at_once(sent, request):
            self._queue(self._encoding, self._send_in_steps(sent, request))
        return reply

    def _send_at_once(self, sent: _InFlightRequest, request: Request[M]) -> bool:
        write = codec.writer(type(request), sent.version, sent.is_flexible)
        try:
            self._send(sent, write(request, self._head(sent), codec.AT_ONCE_ELEMENTS))
        except TooManyElementsError:
            return False
        return True

    def _send_in_steps(self, sent: _InFlightRequest, request: Request[M]) -> Steps[None]:
        try:
            head = self._head(sent)
            parts = yield from codec.write_in_steps(request, sent.version, sent.is_flexible, head)
            if not self.is_open:
                raise ConnectionError("the connection is closed")
            self._send(sent, parts)
        except Exception as error:  # it is the caller's, as if `call` had raised it
            if not sent.reply.done():
                sent.reply.set_exception(error)

    def _head(self, sent: _InFlightRequest) -> bytearray:
        return bytearray(_HEADER.size) + self._client_id + bytes(sent.is_flexible)

    def _send(self, sent: _InFlightRequest, parts: list[Any]) -> None:
        size, id_bytes = sum(map(len, parts)) - 4, len(self._client_id)
        _HEADER.pack_into(
            parts[0], 0, size, sent.api.key, sent.version, sent.correlation_id, id_bytes
        )
        self._sent.append(sent)
        self._channel.send(parts)

    def _queue(self, line: deque[Steps[None]], work: Steps[None]) -> None:
        line.append(work)
        if len(line) == 1:
            self._host.tasks.spawn(finish_steps(self._host.clock, _each_in_turn(line)))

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
                self._answer(frame if self._lends else self._inbox.detach(frame))
        except WireError as error:
            self._fail_for(error)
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
        sent = self._sent[0]
        has_tags = sent.is_flexible and sent.api is not apis.API_VERSIONS
        position = skip_tags(frame, 4) if has_tags else 4
        if self._decoding or not _decode_at_once(sent, frame, position):
            frame = memoryview(bytes(frame)) if self._lends else frame
            self._queue(self._decoding, self._decode_in_steps(sent, frame, position))
        self._sent.popleft()

    def _decode_in_steps(
        self, sent: _InFlightRequest, frame: memoryview, position: int
    ) -> Steps[None]:
        try:
            response, _ = yield from codec.read_in_steps(
                sent.api.response, sent.version, sent.is_flexible, frame, position, len(frame)
            )
        except WireError as error:
            self._sent.appendleft(sent)
            self._fail_for(error)
        else:
            if not sent.reply.done():
                sent.reply.set_result(response)

    def _fail_for(self, error: WireError) -> None:
        self._fail(ConnectionError(f"{self._channel.peer} sent a bad response: {error}"))

    def _fail(self, error: OSError) -> None:
        self.is_open = False
        self._channel.close()
        self._inbox.clear()
        while self._sent:
            if not (reply := self._sent.popleft().reply).done():
                reply.set_exception(error)


def _decode_at_once(sent: _InFlightRequest, frame: memoryview, position: int) -> bool:
    read = codec.reader(sent.api.response, sent.version, sent.is_flexible)
    try:
        response, _ = read(frame, position, codec.AT_ONCE_ELEMENTS)
    except TooManyElementsError:
        return False
    if not sent.reply.done():
        sent.reply.set_result(response)
    return True


def _each_in_turn(line: deque[Steps[None]]) -> Steps[None]:
    while line:
        yield from line[0]
        line.popleft()
