"""One connection's responses, from the start of their requests until the channel has them.

A client matches responses to requests by their order, so a response that is ready waits behind any
that is not. Those that are ready together are encoded into one buffer and leave in one write.

A response with many list items is encoded in time slices, and is pending until that is done.
"""

import struct
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from broker.network.dispatch import ApiRoute
from broker.network.request_context import DelayedResponse
from broker.network.request_header import RequestHeader, decoded_bytes
from broker.network.socket_server import Requester
from host.network import Channel
from host.time_slice import Steps
from protocol.codec import AT_ONCE_ELEMENTS, Part, write_in_steps
from protocol.errors import TooManyElementsError

MAX_PENDING_RESPONSES = 128
MAX_PENDING_BYTES = 4 << 20

_RESPONSE_HEADER = struct.Struct(">ii")  # size, correlation id


class EncodedResponse(NamedTuple):
    """A response that was encoded in time slices. Its first part opens with room for the header."""

    parts: list[Any]
    size_bytes: int


@dataclass(slots=True)
class PendingResponse:
    """A response that is not ready, or that must follow one that is not."""

    header: RequestHeader
    correlation_id: int
    requester: Requester
    since_ms: int  # when its request was read
    weight_bytes: int  # an estimate of the memory behind it
    delayed: DelayedResponse[Any] = field(init=False)
    large_request: object = None  # is kept until the response has left, and then freed in slices

    def take(self, answer: Any, is_queued_behind: bool) -> None:
        """Take a handler's answer. One that is ready, but has to wait, is weighed as it is.

        Raises TooManyElementsError if that one is too long to be weighed at once.
        """
        self.delayed = answer if type(answer) is DelayedResponse else DelayedResponse.of(answer)
        is_ready = self.delayed is not answer and answer is not None
        if is_ready and is_queued_behind and self.header.traits.has_large_responses:
            self.weight_bytes = decoded_bytes(answer, encoded_bytes(self.header.route, answer))


class ResponseQueue:
    def __init__(self, channel: Channel) -> None:
        self.pending: deque[PendingResponse] = deque()  # in the order of their requests
        self.pending_bytes = 0  # the sum of their weights, and that of a running handler
        self.unsent_bytes = 0  # encoded, and not yet given to the channel
        self.sent_bytes = 0
        self._encoding = 0  # how many of the pending responses are being encoded
        self.unsent_parts: list[Part] = []  # what is encoded, up to the last records in it
        self._tail = bytearray()  # what is encoded after those records, or all of it
        self._channel = channel

    def is_full(self) -> bool:
        """Whether so much is pending that the connection should start no further request."""
        is_heavy = self.pending_bytes > MAX_PENDING_BYTES or self._encoding > 0
        return is_heavy or len(self.pending) >= MAX_PENDING_RESPONSES

    def add(self, response: PendingResponse, answer: Any) -> None:
        """Queue a handler's answer, which is a response, None or a `DelayedResponse`.

        Raises TooManyElementsError, and queues nothing, if it has to be encoded in time slices.
        """
        response.take(answer, is_queued_behind=bool(self.pending))
        self.pending.append(response)
        self.pending_bytes += response.weight_bytes

    def begin_encoding(self, response: PendingResponse, is_next: bool) -> None:
        """Keep the first or the last place for a response, until `end_encoding`."""
        response.delayed = DelayedResponse()
        (self.pending.appendleft if is_next else self.pending.append)(response)
        self.pending_bytes += response.weight_bytes
        self._encoding += 1

    def end_encoding(self, response: PendingResponse, encoded: EncodedResponse) -> None:
        """Make a response ready. From here on, what it weighs is its buffers."""
        held_bytes = sum(len(part) for part in encoded.parts if type(part) is bytearray)
        self.pending_bytes += held_bytes - response.weight_bytes
        response.weight_bytes = held_bytes
        self._encoding -= 1
        response.delayed.resolve(encoded)

    def count_handler(self, weight_bytes: int) -> None:
        """Add the weight of an async handler as it starts, or take it off as it ends."""
        self.pending_bytes += weight_bytes

    def pop(self) -> PendingResponse:
        """Remove the oldest pending response."""
        response = self.pending.popleft()
        self.pending_bytes -= response.weight_bytes
        return response

    def encode(self, route: ApiRoute, correlation_id: int, response: object) -> int:
        """Add a response to what the next `flush` sends, and return its size.

        Records are not copied. They stay parts of their own, between the buffers around them.
        Raises TooManyElementsError, and adds nothing, if it has to be encoded in time slices.
        """
        head = self._tail
        start = len(head)
        head += route.header
        try:
            if type(response) is bytes:  # a joint handler has encoded it
                head += response
                parts: list[Any] = [head]
            else:
                parts = route.write(response, head, AT_ONCE_ELEMENTS)
        except TooManyElementsError:
            del head[start:]
            raise
        if len(parts) == 1:
            size = len(head) - start
        else:
            size = sum(map(len, parts)) - start
            self._tail = parts.pop()
            self.unsent_parts += parts
        _RESPONSE_HEADER.pack_into(head, start, size - 4, correlation_id)
        self.unsent_bytes += size
        return size

    def add_encoded(self, correlation_id: int, response: EncodedResponse) -> None:
        """Like `encode`, for a response that has been encoded in time slices."""
        _RESPONSE_HEADER.pack_into(response.parts[0], 0, response.size_bytes - 4, correlation_id)
        if self._tail:
            self.unsent_parts.append(self._tail)
            self._tail = bytearray()
        self.unsent_parts += filter(None, response.parts)
        self.unsent_bytes += response.size_bytes

    def flush(self) -> None:
        """Give the channel all that is encoded."""
        parts, self.unsent_parts = self.unsent_parts, []
        if self._tail:
            parts.append(self._tail)
            self._tail = bytearray()
        self.sent_bytes += self.unsent_bytes
        self.unsent_bytes = 0
        self._channel.send(parts)

    def force_complete(self) -> None:
        """End the wait of each pending response that can be given early, as a fetch's can."""
        for response in list(self.pending):
            response.delayed.force_complete()

    def discard(self) -> None:
        """Drop the pending responses, since the connection has closed."""
        self.force_complete()
        self.pending.clear()


def encoded_bytes(route: ApiRoute, response: object) -> int:
    """Return the size that a response would have on the wire. Raises TooManyElementsError."""
    return sum(map(len, route.write(response, bytearray(route.header), AT_ONCE_ELEMENTS)))


def encode_in_steps(route: ApiRoute, response: Any) -> Steps[EncodedResponse]:
    head = bytearray(route.header)
    parts = yield from write_in_steps(response, route.version, route.flexible, head)
    yield
    return EncodedResponse(parts, sum(map(len, parts)))
