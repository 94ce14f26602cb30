"""Admission: whether a connection may start its next request now, and what it pays for it.

A connection waits for one of three things, and is not read from meanwhile:

- Its turn, once it has had the loop for a time slice.
- Its client's quota, until the debt of earlier requests is paid (broker/quotas/client_quotas.py).
- Memory for a request that is still arriving (memory_pool.py).

Kafka calls a connection that is not read from muted (KIP-72 and KIP-219).
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

from broker.network.memory_pool import FREE_BYTES, ORDINARY_BYTES
from broker.network.request_context import CloseConnectionError, RequestContext
from broker.network.request_header import RequestHeader
from broker.network.responses import EncodedResponse, ResponseQueue, encode_in_steps, encoded_bytes
from broker.network.socket_server import SocketServer
from broker.quotas.client_quotas import FETCH, TIME, Tenant
from host.network import Channel
from host.time_slice import Steps, TimeSlice, is_slicing
from protocol.frames import FrameReader

_REWEIGH_MS = 500


@dataclass(eq=False)
class Admission:
    """The admission of one connection. The memory pools know it as a `MemoryHolder`."""

    server: SocketServer
    channel: Channel
    frames: FrameReader
    responses: ResponseQueue
    resume: Callable[[], None]  # called when a wait is over
    fail: Callable[[Exception], None]  # called when the connection must close

    def __post_init__(self) -> None:
        self.requester = self.server.unidentified  # who sent the latest request
        self.is_muted = False
        self._now_ms = self.server.clock.monotonic_ms
        self._time_slice = TimeSlice(self.server.clock)
        self._is_first_of_turn = True
        self._is_running = False  # an async handler has yet to return
        self._is_pausing = False  # it waits for its next time slice
        self._is_resuming = False  # this turn has waited for its time slice
        self._charged_ms = 0  # the tenant has paid for the loop's time until then
        self._request_bytes = 0  # held in the pool for requests
        self._response_bytes = 0  # held in the pool for responses
        self._is_reweighing = False
        self._closed = False

    # Turns and quotas

    def begin_turn(self) -> int:
        """Note that the loop has turned to this connection, and return the time."""
        self._is_first_of_turn = True
        self._charged_ms = now_ms = self._now_ms()
        return now_ms

    def admits(self, header: RequestHeader) -> bool:
        """Whether a request may start now. If not, the connection is muted."""
        if self._is_first_of_turn:
            self._is_first_of_turn = False
            # Only a turn with more than one request needs timing.
            if self.frames.held_bytes and not self._is_resuming:
                self._time_slice.restart()
        elif self._time_slice.is_over():
            self._is_pausing = True
            self._time_slice.pause_then(self.server.tasks, self._resume_slices)
            return self._mute()
        valid_for = header.context.client_id, self.server.quotas.version
        if valid_for != self.requester.valid_for and not self._identify(header.context):
            return self._mute()  # for good, since its channel has been closed
        tenant = self.requester.tenant
        if tenant and tenant.must_wait(header.traits.byte_quota, self.granted):
            return self._mute()
        return True

    def is_another(self, header: RequestHeader) -> bool:
        """Whether other limits may apply to a request than to the one before it."""
        return (header.context.client_id, self.server.quotas.version) != self.requester.valid_for

    def throttle(self, tenant: Tenant, header: RequestHeader, response: Any) -> Any:
        """Charge a tenant for a response, and return the response with its throttle time.

        Raises TooManyElementsError, before any charge, if it is too long to be measured at once.
        """
        quota = header.traits.byte_quota
        sent_bytes = encoded_bytes(header.route, response) if quota == FETCH else 0
        return _throttled(response, tenant.charge(quota, sent_bytes), self._charge_time(tenant))

    def end_turn(self, is_running: bool) -> None:
        """Charge for the turn's time, and tell the pools what memory the connection needs now.

        While a handler is running, its request points into the buffer, which must stay as it is.
        """
        self._is_running = is_running
        if self.requester.tenant:
            self._charge_time(self.requester.tenant)
        is_heavy = self.channel.backlog_bytes or self.responses.pending_bytes > FREE_BYTES
        if is_heavy or self._response_bytes:
            self.weigh_responses()
        if not (is_running or self.is_muted) and (self.frames.settle() or self._request_bytes):
            self._claim_request_memory()

    def close(self) -> None:
        """Give back all memory, and leave any line in which the connection waits."""
        self._closed = True
        # These refer to the connection, which a reference cycle would keep in memory.
        self.resume, self.fail = lambda: None, lambda error: None
        self.requester.pools.release(self)
        if self.requester.tenant:
            self.requester.tenant.stop_waiting(self.granted)

    def _resume_slices(self) -> None:
        self._is_pausing, self._is_resuming = False, True
        self.granted()
        self._is_resuming = False

    def _mute(self) -> bool:
        self.is_muted = True
        return False

    def _identify(self, context: RequestContext) -> bool:
        """Look up the limits for a new client id. Return whether the connection may stay open."""
        earlier, self.requester = self.requester, self.server.identify(context)
        if self.requester.pools is not earlier.pools:
            earlier.pools.release(self)
            self._request_bytes = self._response_bytes = 0
        return self.server.connection_quotas.admits(self.channel, self.requester.is_broker)

    def _charge_time(self, tenant: Tenant) -> int:
        since_ms, self._charged_ms = self._charged_ms, self._now_ms()
        return tenant.charge(TIME, self._charged_ms - since_ms)

    # Memory

    def weigh_responses(self) -> None:
        """Tell the pool for responses what the connection holds.

        A backlog is weighed again for as long as it moves, since it takes more memory as records
        are read from the disk.
        """
        backlog_bytes = self.channel.backlog_bytes
        self._hold_response_memory(backlog_bytes)
        if backlog_bytes and not self._is_reweighing:
            self._is_reweighing = True
            self.server.tasks.later(_REWEIGH_MS, lambda: self._reweigh(backlog_bytes))

    def _reweigh(self, earlier_backlog_bytes: int) -> None:
        self._is_reweighing = False
        if self.channel.backlog_bytes == earlier_backlog_bytes:
            self._hold_response_memory(earlier_backlog_bytes)
        else:
            self.weigh_responses()

    def _hold_response_memory(self, backlog_bytes: int) -> None:
        size_bytes = self.responses.pending_bytes
        size_bytes += self.channel.buffered_bytes() if backlog_bytes else 0
        size_bytes = size_bytes if size_bytes > FREE_BYTES else 0
        if size_bytes != self._response_bytes and not self._closed:
            self._response_bytes = size_bytes
            self.requester.pools.responses.hold(self, size_bytes, excused=not backlog_bytes)

    def _claim_request_memory(self) -> None:
        """Ask for the memory that the next read needs, or give back what it does not need."""
        frames, pool = self.frames, self.requester.pools.requests
        if pool.is_short or self._request_bytes > 2 * ORDINARY_BYTES:
            frames.shrink()
        if (size_bytes := frames.needed_bytes()) <= FREE_BYTES:
            size_bytes = 0
        elif frames.frame_bytes <= ORDINARY_BYTES:
            # An ordinary request claims all of its size at once, so that it never waits halfway.
            size_bytes = max(size_bytes, frames.frame_bytes + 4)
        earlier_bytes, self._request_bytes = self._request_bytes, size_bytes
        if size_bytes > earlier_bytes:
            self.is_muted = not pool.ask(self, size_bytes, frames.frame_bytes)
        elif size_bytes < earlier_bytes:
            pool.hold(self, size_bytes)

    # What a memory pool calls

    def moved_bytes(self) -> int:
        sent_bytes = self.responses.sent_bytes - self.channel.backlog_bytes
        return self.frames.received_bytes + sent_bytes

    def waits_for_loop(self) -> bool:
        """A handler that is running counts as busy for as long as any time slices are running."""
        is_busy = self._is_pausing or (self._is_running and is_slicing())
        return is_busy or self.channel.waits_for_turn

    def granted(self) -> None:
        """End a wait: for memory, but also for a turn or a quota."""
        self.is_muted = False
        self.resume()

    def evict(self, reason: str) -> None:
        self.is_muted = True  # thousands may be evicted at once, so each closes in its own turn
        self.server.tasks.soon(lambda: self.fail(CloseConnectionError(reason)))


def throttle_and_encode(
    tenant: Tenant | None, header: RequestHeader, response: Any
) -> Steps[EncodedResponse]:
    """Like `Admission.throttle`, for a long response, which it encodes too."""
    encoded = yield from encode_in_steps(header.route, response)
    if not tenant:
        return encoded
    quota = header.traits.byte_quota
    bytes_ms = tenant.charge(quota, encoded.size_bytes if quota == FETCH else 0)
    throttled = _throttled(response, bytes_ms, tenant.charge(TIME, 0))
    if throttled is response:
        return encoded
    return (yield from encode_in_steps(header.route, throttled))


def _throttled(response: Any, for_bytes_ms: int, for_time_ms: int) -> Any:
    throttle_ms = max(for_bytes_ms, for_time_ms)
    if throttle_ms and throttle_ms > getattr(response, "throttle_time_ms", throttle_ms):
        response = copy(response)  # a handler may give the same one to others
        response.throttle_time_ms = throttle_ms
    return response
