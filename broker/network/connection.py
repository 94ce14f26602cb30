"""One client's connection: frames in, replies out in the same order.

The requests that one read brought are handled in a row, until others are due their turn. The
connection stops reading while a request has yet to take effect, while too many replies wait,
while the client is not taking what it has been sent, and while it waits for its quota or for
memory. That bounds its memory, and leaves the buffer alone while records point into it.
"""

import logging
import struct
from collections.abc import Coroutine
from copy import copy
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from broker.network.dispatch import ApiRoute
from broker.network.memory_pool import FREE_BYTES, ORDINARY_BYTES
from broker.network.request_context import (
    ANONYMOUS,
    TURN_MS,
    CloseConnectionError,
    DelayedResponse,
    RequestContext,
)
from broker.network.responses import (
    PendingResponse,
    ResponseQueue,
    decoded_bytes,
    encoded_bytes,
    request_weight_bytes,
)
from broker.network.socket_server import SocketServer
from broker.quotas.client_quotas import FETCH, PRODUCE, TIME, Tenant
from common.settings import MAX_LONG
from host.network import Channel
from protocol import apis
from protocol.errors import WireError
from protocol.extensions import BROKER_CLIENT_ID
from protocol.frames import FrameReader, skip_tags

if TYPE_CHECKING:
    from broker.network.request_metrics import Meters

log = logging.getLogger(__name__)

MAX_BROKER_ELEMENTS = 3_000_000  # in all the arrays of one request
MAX_OWED_REPLIES = 128
MAX_OWED_BYTES = 4 << 20
MAX_BACKLOG_BYTES = 256 << 10
BULKY_BYTES = 1 << 20

_REQUEST_HEADER = struct.Struct(">hhih")  # key, version, correlation id, length of the client id
_MAX_USUAL_HEADER_BYTES = 256
_BYTE_QUOTAS = {apis.PRODUCE.key: PRODUCE, apis.FETCH.key: FETCH}


class Connection:
    _header: tuple[ApiRoute, RequestContext, int]  # what the latest one said, and its size

    def __init__(
        self, shared: SocketServer, listener: str, channel: Channel, principal: str = ANONYMOUS
    ) -> None:
        shared.connection_quotas.accepted[channel].watched = self
        self._shared = shared
        self._quotas = shared.quotas
        self._now_ms = shared.clock.monotonic_ms
        self._listener = listener
        self._principal = principal
        self._channel = channel
        self._inbox = FrameReader(shared.pool, shared.limits.max_request_bytes)
        self._requests = shared.for_clients.requests
        self._replies = ResponseQueue(channel, shared.tasks, shared.for_clients.responses, self)
        self._received_bytes = 0
        self._share_bytes = 0  # of the budget for requests
        self._layout = ">ii0s"  # splits a header into its API and version, its id, and the rest
        self._usual: object = None  # the first and last of those, and the quotas' version
        self._identity: tuple[str, int] | None = None  # the client id, and the quotas' version
        self._is_broker = False
        self._max_elements = 0
        self._tenant: Tenant | None = None
        self._charged_ms = 0  # the tenant has paid for the loop's time until then
        self._meters: Meters | None = None
        self._since_ms = 0  # when the turn began that read the latest request
        self._busy = False  # a request has yet to take effect
        self._held = False  # until `granted`: for its turn, its quota or memory
        self._paused = False
        self._scheduled = False
        self._closed = False

    def receive_buffer(self) -> memoryview:
        return self._inbox.space()

    def received(self, count: int) -> None:
        self._received_bytes += count
        self._inbox.filled(count)
        self._work()

    def drained(self) -> None:
        if self._paused or self._replies.share_bytes:
            self._work()

    def closed(self, error: OSError | None) -> None:
        if not self._closed and not self._paused and self._inbox.held_bytes:
            log.warning("The connection from %s ended inside a request", self._channel.peer)
        self._closed = True
        self._replies.close()
        self._requests.release(self)
        if self._tenant:
            self._tenant.withdraw(self.granted)
        self._inbox.clear(in_use=self._busy)

    # What the gate, the budgets and the quotas need

    def moved_bytes(self) -> int:
        return self._received_bytes + self._replies.sent_bytes - self._channel.backlog_bytes

    def patience_ms(self) -> int:
        limits = self._shared.limits
        if not self._paused and self._inbox.held_bytes:
            return min(limits.max_stall_ms, limits.max_idle_ms)
        awaits_us = self._replies.owed and not self._paused
        return MAX_LONG if self._is_broker or awaits_us else limits.max_idle_ms

    def expire(self) -> None:
        if not self._paused and self._inbox.held_bytes:
            self.evict("it has stalled inside a request; see connections.max.stall.ms")
        self._close()

    def evict(self, reason: str) -> None:
        if not self._closed:
            self._fail(CloseConnectionError(reason))

    def granted(self) -> None:
        self._held = False
        self._work()

    # Requests

    def _work(self) -> None:
        """Send the replies that are ready, and start the requests that may start."""
        self._scheduled = False
        if self._closed:
            return
        channel, inbox, replies = self._channel, self._inbox, self._replies
        try:
            blocked = self._take_turn()
        except Exception as error:
            self._fail(error)
            return
        if replies.unsent_bytes:
            replies.post()
        if self._tenant:
            self._charge_time(self._tenant)
        if channel.backlog_bytes or replies.share_bytes or replies.owed_bytes > FREE_BYTES:
            replies.weigh()
        if not (self._busy or self._held) and (inbox.settle() or self._share_bytes):
            self._claim_memory()
            blocked |= self._held
        if blocked != self._paused:
            self._paused = blocked
            (channel.pause_reading if blocked else channel.resume_reading)()

    def _take_turn(self) -> bool:
        """Returns whether it stopped for another reason than a lack of requests."""
        inbox, replies, owed = self._inbox, self._replies, self._replies.owed
        started_ms = self._charged_ms = self._now_ms()
        if not self._busy:
            self._since_ms = started_ms
        first = True
        while True:
            while owed and owed[0].later.done:
                route, correlation_id, tenant, later, weight_bytes, since_ms = owed.popleft()
                replies.owed_bytes -= weight_bytes
                self._finish(route, correlation_id, tenant, later.response, since_ms)
            if replies.unsent_bytes > MAX_BACKLOG_BYTES:
                replies.flush()
            if self._busy or self._held or self._channel.backlog_bytes > MAX_BACKLOG_BYTES:
                return True
            if owed and (len(owed) >= MAX_OWED_REPLIES or replies.owed_bytes > MAX_OWED_BYTES):
                return True
            if (frame := inbox.next_frame()) is None:
                return False
            if not first and self._now_ms() - started_ms >= TURN_MS:
                self._held = True
                self._shared.tasks.later(0, self.granted)
            if self._held or not self._start(frame):
                inbox.put_back(frame)
                return True
            first = False

    def _start(self, frame: memoryview) -> bool:
        """False if the request must wait."""
        try:
            kind, correlation_id, sender = struct.unpack_from(self._layout, frame)
        except struct.error:
            kind = sender = None
        if (kind, sender, self._quotas.version) != self._usual:
            if not self._read_header(frame):
                return False
            correlation_id = _REQUEST_HEADER.unpack_from(frame)[2]
        route, context, position = self._header
        api = route.api
        if self._replies.owed:
            if api is apis.FETCH:
                return False  # a few bytes can ask for a session's worth of partitions
            if api is apis.LIST_OFFSETS:
                self._replies.hurry()  # whoever asks where the log ends is done waiting for more
        if (tenant := self._tenant) and tenant.holds(_BYTE_QUOTAS.get(api.key), self.granted):
            self._held = True
            return False
        request, _ = route.read(frame, position, self._max_elements)
        if tenant:
            tenant.admit(_BYTE_QUOTAS.get(api.key), request, len(frame) + 4)
        if self._meters is not None:
            self._meters[api.key].received_bytes += len(frame) + 4
        answer = route.handle(context, request)
        if type(answer) is CoroutineType:
            self._run(
                route, correlation_id, answer, request_weight_bytes(route, request, len(frame))
            )
            return True
        if api is apis.PRODUCE and not (tenant or self._inbox.held_bytes):
            # Waiting fetches are answered first. No request is left that could overtake this one.
            self._shared.tasks.give_way()
        if type(answer) is DelayedResponse or (self._replies.owed and answer is not None):
            self._owe(
                route, correlation_id, answer, request_weight_bytes(route, request, len(frame))
            )
        else:
            self._finish(route, correlation_id, tenant, answer, self._since_ms)
        return True

    def _read_header(self, frame: memoryview) -> bool:
        """For a request that begins unlike the one before. False if the connection has no place."""
        if len(frame) < _REQUEST_HEADER.size:
            raise WireError(f"a frame of {len(frame)} bytes is too short for a request")
        key, version, _, length = _REQUEST_HEADER.unpack_from(frame)
        dispatch, channel = self._shared.dispatch, self._channel
        route = dispatch.route(key, version)
        position = 10 + max(length, 0)
        client_id = str(frame[10:position], "utf-8", "replace")
        ends = channel.peer, channel.local
        context = RequestContext(
            route.api, version, client_id, *ends, self._listener, self._principal
        )
        if (client_id, self._quotas.version) != self._identity and not self._identify(context):
            return False
        if route.flexible:
            position = skip_tags(frame, position)
        self._header, self._usual = (route, context, position), None
        lasts = self._identity and (key, version) in dispatch.routes
        if lasts and position <= min(len(frame), _MAX_USUAL_HEADER_BYTES):
            self._layout = f">ii{position - 8}s"
            kind, _, sender = struct.unpack_from(self._layout, frame)
            self._usual = kind, sender, self._quotas.version
        return True

    def _identify(self, context: RequestContext) -> bool:
        """Find the limits of a new client id. False if the connection has no place."""
        shared = self._shared
        self._is_broker = is_broker = shared.is_broker(context)
        if not shared.connection_quotas.admits(self._channel, is_broker):
            self._replies.flush()
            self._close()
            return False
        self._tenant = (
            None if is_broker else shared.quotas.tenant(context.principal, context.client_id)
        )
        budgets = shared.for_brokers if is_broker else shared.for_clients
        if budgets.requests is not self._requests:
            self._requests.release(self)
            self._requests, self._share_bytes = budgets.requests, 0
            self._replies.move_to(budgets.responses)
        if traffic := shared.traffic:
            self._meters = traffic.brokers if is_broker else traffic.clients
        self._max_elements = (
            MAX_BROKER_ELEMENTS if is_broker else shared.limits.max_request_partitions
        )
        awaits_permission = not is_broker and context.client_id.startswith(BROKER_CLIENT_ID)
        self._identity = None if awaits_permission else (context.client_id, shared.quotas.version)
        return True

    def _run(
        self,
        route: ApiRoute,
        correlation_id: int,
        work: Coroutine[Any, Any, Any],
        weight_bytes: int,
    ) -> None:
        """A handler cannot be stopped once it runs, so a bulky one must find room beforehand."""
        shared = self._shared
        others_bytes, most_bytes = shared.running_bytes, shared.limits.queued_response_bytes
        crowded = others_bytes > BULKY_BYTES and others_bytes + weight_bytes > most_bytes
        if crowded and weight_bytes > BULKY_BYTES and not self._is_broker:
            work.close()
            raise CloseConnectionError(
                f"queued.max.response.bytes has no room for its {route.api.name}"
            )
        self._busy = True
        self._replies.owed_bytes += weight_bytes
        shared.running_bytes += weight_bytes
        shared.tasks.spawn(self._await(route, correlation_id, work, weight_bytes))

    async def _await(
        self,
        route: ApiRoute,
        correlation_id: int,
        work: Coroutine[Any, Any, Any],
        weight_bytes: int,
    ) -> None:
        try:
            answer = await (self._tenant.timed(work) if self._tenant else work)
            self._replies.owed_bytes -= weight_bytes
            self._owe(route, correlation_id, answer, weight_bytes)
        except Exception as error:
            self._fail(error)
        self._busy = False
        self._shared.running_bytes -= weight_bytes
        if self._closed:
            self._replies.close()
            self._inbox.clear()
        self._work()

    def _owe(self, route: ApiRoute, correlation_id: int, answer: Any, weight_bytes: int) -> None:
        """Queue a reply that is not ready, or must follow one that is not."""
        if type(answer) is DelayedResponse:
            answer.then(self._schedule)
        else:
            if answer is not None and self._replies.owed and route.api is not apis.PRODUCE:
                weight_bytes = decoded_bytes(answer, encoded_bytes(route, answer))
            answer = DelayedResponse.of(answer)
        self._replies.owed_bytes += weight_bytes
        self._replies.owed.append(
            PendingResponse(
                route, correlation_id, self._tenant, answer, weight_bytes, self._since_ms
            )
        )

    def _finish(
        self,
        route: ApiRoute,
        correlation_id: int,
        tenant: Tenant | None,
        response: Any,
        since_ms: int,
    ) -> None:
        """Every request that is served ends here, and is accounted for. None is no reply."""
        if tenant:
            kind = _BYTE_QUOTAS.get(route.api.key)
            sent_bytes = encoded_bytes(route, response) if kind == FETCH else 0
            throttle_ms = max(tenant.charge(kind, sent_bytes), self._charge_time(tenant))
            if throttle_ms and hasattr(response, "throttle_time_ms"):
                response = copy(response)  # a handler may give the same one to others
                response.throttle_time_ms = throttle_ms
        size = 0 if response is None else self._replies.encode(route, correlation_id, response)
        if self._meters is not None:
            api = route.api
            self._meters[api.key].served(api, response, size, self._now_ms() - since_ms)

    def _charge_time(self, tenant: Tenant) -> int:
        since_ms, self._charged_ms = self._charged_ms, self._now_ms()
        return tenant.charge(TIME, self._charged_ms - since_ms)

    def _claim_memory(self) -> None:
        """An ordinary request claims all of its size at once, so that it never waits halfway."""
        inbox, budget = self._inbox, self._requests
        if budget.is_short or self._share_bytes > 2 * ORDINARY_BYTES:
            inbox.shrink()
        if (size_bytes := inbox.needed_bytes()) <= FREE_BYTES:
            size_bytes = 0
        elif inbox.frame_bytes <= ORDINARY_BYTES:
            size_bytes = max(size_bytes, inbox.frame_bytes + 4)
        earlier_bytes, self._share_bytes = self._share_bytes, size_bytes
        if size_bytes > earlier_bytes:
            self._held = not budget.ask(self, size_bytes, inbox.frame_bytes)
        elif size_bytes < earlier_bytes:
            budget.hold(self, size_bytes)

    def _schedule(self, _: object) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._shared.tasks.soon(self._work)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, CloseConnectionError | WireError):
            log.warning("Closing the connection from %s: %s", self._channel.peer, error)
            self._replies.flush()
        else:
            self._shared.tasks.on_fault(error)
        self._close()

    def _close(self) -> None:
        self._closed = True
        self._channel.close()
