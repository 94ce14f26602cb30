"""One connection's replies, from the moment that they are owed until the network has them.

They leave in the order of their requests, and those that are ready together leave in one write.
The memory that they hold meanwhile counts against the broker's budget for responses.
"""

import struct
from collections import deque
from typing import Any, NamedTuple

from broker.network.dispatch import ApiRoute
from broker.network.memory_pool import FREE_BYTES, MemoryHolder, MemoryPool
from broker.network.request_context import DelayedResponse
from broker.quotas.client_quotas import Tenant
from host.network import Channel
from host.tasks import Tasks
from protocol import apis
from protocol.codec import Part
from protocol.wire import Message

_RESPONSE_HEADER = struct.Struct(">ii")  # size, correlation id
_PARTITION_BYTES = 600  # what one costs in a Produce or Fetch that waits
_ITEM_BYTES = 300  # what any other list item costs, with its part of the answer
_REWEIGH_MS = 500


class PendingResponse(NamedTuple):
    route: ApiRoute
    correlation_id: int
    tenant: Tenant | None
    later: DelayedResponse[Any]
    weight_bytes: int
    since_ms: int


class ResponseQueue:
    def __init__(
        self, channel: Channel, tasks: Tasks, budget: MemoryPool, holder: MemoryHolder
    ) -> None:
        self.owed: deque[PendingResponse] = deque()
        self.owed_bytes = 0  # an estimate of the memory behind them
        self.unsent_bytes = 0  # encoded, and not yet given to the channel
        self.sent_bytes = 0
        self.share_bytes = 0  # of the budget
        self._channel = channel
        self._tasks = tasks
        self._budget = budget
        self._holder = holder
        self._parts: list[Part] = []  # encoded replies, up to their last records
        self._tail = bytearray()  # and from there on
        self._reweighing = False
        self._closed = False

    def encode(self, route: ApiRoute, correlation_id: int, response: object) -> int:
        """Returns its size."""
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
        self.unsent_bytes += size
        return size

    def post(self) -> None:
        """Send what is encoded. A few bytes without records wait for the end of the loop's pass.

        Handling many connections' requests and then sending their replies keeps each step's code in
        the processor's cache, which saves a quarter of a small request's CPU. It also lets a
        waiting consumer hear of a record before its producer does.
        """
        if self._parts or self.unsent_bytes > FREE_BYTES:
            self.flush()
        else:
            self._tasks.last(self._send_posted)

    def flush(self) -> None:
        parts, self._parts = self._parts, []
        if self._tail:
            parts.append(self._tail)
            self._tail = bytearray()
        self.sent_bytes += self.unsent_bytes
        self.unsent_bytes = 0
        self._channel.send(parts)

    def hurry(self) -> None:
        for owed in list(self.owed):
            if owed.later.hurry:
                owed.later.hurry()

    def weigh(self) -> None:
        """Tell the budget what is held. A backlog can grow later, as cold records are read."""
        backlog_bytes = self._channel.backlog_bytes
        self._hold(backlog_bytes)
        if backlog_bytes and not self._reweighing:
            self._reweighing = True
            self._tasks.later(_REWEIGH_MS, lambda: self._reweigh(backlog_bytes))

    def move_to(self, budget: MemoryPool) -> None:
        """The next `weigh` counts against this one."""
        self._budget.release(self._holder)
        self._budget, self.share_bytes = budget, 0

    def close(self) -> None:
        self._closed = True
        self.hurry()
        self.owed.clear()
        self._budget.release(self._holder)

    def _send_posted(self) -> None:
        if self.unsent_bytes:
            self.flush()
            if self._channel.backlog_bytes:
                self.weigh()

    def _reweigh(self, earlier_backlog_bytes: int) -> None:
        self._reweighing = False
        if self._channel.backlog_bytes == earlier_backlog_bytes:
            self._hold(earlier_backlog_bytes)
        else:
            self.weigh()

    def _hold(self, backlog_bytes: int) -> None:
        if self._closed:
            return
        size_bytes = self.owed_bytes + (self._channel.buffered_bytes() if backlog_bytes else 0)
        size_bytes = size_bytes if size_bytes > FREE_BYTES else 0
        if size_bytes != self.share_bytes:
            self.share_bytes = size_bytes
            self._budget.hold(self._holder, size_bytes, excused=not backlog_bytes)


def encoded_bytes(route: ApiRoute, response: object) -> int:
    return sum(map(len, route.write(response, bytearray(route.header))))


def request_weight_bytes(route: ApiRoute, request: Any, frame_bytes: int) -> int:
    """The memory behind a request whose reply must wait."""
    if route.api is apis.PRODUCE:
        return sum(
            len(t.name) + _PARTITION_BYTES * len(t.partition_data) for t in request.topic_data
        )
    if route.api is apis.FETCH:
        return frame_bytes + _PARTITION_BYTES * sum(len(t.partitions) for t in request.topics)
    return decoded_bytes(request, frame_bytes)


def decoded_bytes(message: Message, size_bytes: int) -> int:
    """The memory behind a message that takes `size_bytes` on the wire."""
    return 2 * size_bytes + _ITEM_BYTES * _count_items(message)


def _count_items(message: Message) -> int:
    count = 0
    for name in message.__slots__:  # type: ignore[var-annotated]
        if type(items := getattr(message, name)) is list:
            count += len(items)
            if items and isinstance(items[0], Message):
                count += sum(map(_count_items, items))
    return count
