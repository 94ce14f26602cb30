"""One client's connection: frames in, replies out in the same order.

All the requests that one read brought are handled in a row, and their replies go out in one
write. The connection stops reading while a request has yet to take effect, while too many
replies wait, and while the client is not taking what it has been sent. That bounds its memory,
and leaves the buffer alone for as long as a request's records point into it.
"""

import logging
import struct
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field
from types import CoroutineType
from typing import Any

from broker.call import ANONYMOUS, Call, HangUpError, Later
from broker.dispatch import Dispatch, Route
from host.network import Channel
from host.tasks import Tasks
from protocol import apis
from protocol.codec import Part
from protocol.errors import WireError
from protocol.frames import BufferPool, Inbox, skip_tags

log = logging.getLogger(__name__)

MAX_ELEMENTS = 300_000  # in all the arrays of one request
MAX_WAITING_REPLIES = 128
MAX_BACKLOG_BYTES = 256 << 10

_REQUEST_HEADER = struct.Struct(">hhih")  # key, version, correlation id, length of the client id
_RESPONSE_HEADER = struct.Struct(">ii")  # size, correlation id


@dataclass(slots=True)
class Connections:
    """What a broker's connections share."""

    dispatch: Dispatch
    tasks: Tasks
    max_request_bytes: int
    pool: BufferPool = field(default_factory=lambda: BufferPool(8, 1280 << 10))
    open: dict[Channel, None] = field(default_factory=dict)

    def close(self) -> None:
        for channel in list(self.open):
            channel.close()


class Connection:
    def __init__(
        self, shared: Connections, listener: str, channel: Channel, principal: str = ANONYMOUS
    ) -> None:
        shared.open[channel] = None
        self._shared = shared
        self._routes = shared.dispatch.routes
        self._listener = listener
        self._principal = principal
        self._channel = channel
        self._inbox = Inbox(shared.pool, shared.max_request_bytes)
        self._waiting: deque[tuple[Route, int, Later[Any]]] = deque()
        self._parts: list[Part] = []  # encoded replies, up to their last records
        self._tail = bytearray()  # and from there on
        self._unsent_bytes = 0
        self._busy = False  # a request has yet to take effect
        self._paused = False
        self._scheduled = False
        self._closed = False

    def receive_buffer(self) -> memoryview:
        return self._inbox.space()

    def received(self, count: int) -> None:
        self._inbox.filled(count)
        self._work()

    def drained(self) -> None:
        if self._paused:
            self._work()

    def closed(self, error: OSError | None) -> None:
        if not self._closed and not self._paused and self._inbox.held_bytes:
            log.warning("The connection from %s ended inside a request", self._channel.peer)
        self._closed = True
        del self._shared.open[self._channel]
        self._hurry()
        self._waiting.clear()
        if not self._busy:
            self._inbox.clear()

    def _work(self) -> None:
        """Send the replies that are ready, and start the requests that may start."""
        self._scheduled = False
        if self._closed:
            return
        channel, inbox, waiting = self._channel, self._inbox, self._waiting
        try:
            while True:
                while waiting and waiting[0][2].done:
                    route, correlation_id, later = waiting.popleft()
                    self._encode(route, correlation_id, later.response)
                if self._unsent_bytes > MAX_BACKLOG_BYTES:
                    self._flush()
                blocked = (
                    self._busy
                    or channel.backlog_bytes > MAX_BACKLOG_BYTES
                    or len(waiting) >= MAX_WAITING_REPLIES
                )
                if blocked or (frame := inbox.next_frame()) is None:
                    break
                self._start(frame)
        except Exception as error:
            self._fail(error)
            return
        if self._unsent_bytes:
            self._flush()
        if not self._busy:
            inbox.settle()
        if blocked != self._paused:
            self._paused = blocked
            (channel.pause_reading if blocked else channel.resume_reading)()

    def _start(self, frame: memoryview) -> None:
        if len(frame) < _REQUEST_HEADER.size:
            raise WireError(f"a frame of {len(frame)} bytes is too short for a request")
        key, version, correlation_id, length = _REQUEST_HEADER.unpack_from(frame)
        route = self._routes.get((key, version)) or self._shared.dispatch.route(key, version)
        position = 10 + length if length > 0 else 10
        client_id = str(frame[10:position], "utf-8", "replace")
        if route.flexible:
            plain = position < len(frame) and not frame[position]
            position = position + 1 if plain else skip_tags(frame, position)
        request, _ = route.read(frame, position, MAX_ELEMENTS)
        if self._waiting and route.api is apis.LIST_OFFSETS:
            self._hurry()  # whoever asks where the log ends is done waiting for more of it
        channel = self._channel
        call = Call(
            route.api,
            version,
            client_id,
            channel.peer,
            channel.local,
            self._listener,
            self._principal,
        )
        self._answer(route, correlation_id, route.handle(call, request))

    def _answer(self, route: Route, correlation_id: int, answer: Any) -> None:
        kind = type(answer)
        if kind is Later:
            self._waiting.append((route, correlation_id, answer))
            answer.then(self._schedule)
        elif kind is CoroutineType:
            self._busy = True
            self._shared.tasks.spawn(self._await(route, correlation_id, answer))
        elif answer is None:
            pass
        elif self._waiting:
            later: Later[Any] = Later()
            later.resolve(answer)
            self._waiting.append((route, correlation_id, later))
        else:
            self._encode(route, correlation_id, answer)

    async def _await(self, route: Route, correlation_id: int, answer: Awaitable[Any]) -> None:
        try:
            self._answer(route, correlation_id, await answer)
        except Exception as error:
            self._fail(error)
        self._busy = False
        if self._closed:
            self._hurry()
            self._inbox.clear()
        self._work()

    def _schedule(self, _: object) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._shared.tasks.soon(self._work)

    def _encode(self, route: Route, correlation_id: int, response: object) -> None:
        head = self._tail
        start = len(head)
        head += route.header
        parts: list[Any] = route.write(response, head)
        if len(parts) == 1:
            size = len(head) - start
        else:
            size = sum(map(len, parts)) - start
            self._tail = parts.pop()
            self._parts += parts
        _RESPONSE_HEADER.pack_into(head, start, size - 4, correlation_id)
        self._unsent_bytes += size

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if self._tail:
            parts.append(self._tail)
            self._tail = bytearray()
        self._unsent_bytes = 0
        self._channel.send(parts)

    def _hurry(self) -> None:
        for _, _, later in list(self._waiting):
            if later.hurry:
                later.hurry()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, HangUpError | WireError):
            log.warning("Closing the connection from %s: %s", self._channel.peer, error)
            self._flush()
        else:
            self._shared.tasks.on_fault(error)
        self._closed = True
        self._channel.close()
