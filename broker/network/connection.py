"""One client's connection: it cuts requests out of the stream, and answers them in their order.

Kafka's KafkaChannel and Processor do this, and hand each request to a thread. Here a request is a
plain call of its handler. The next one starts once that handler has returned, so pipelined writes
are appended one after another, and only their responses wait side by side.

A connection stops reading while a handler is running, while too many responses are pending, while
the client does not take what it has been sent, and while admission.py has muted it. That bounds its
memory, and leaves the receive buffer alone while a request's records point into it.

When many small requests come at once, they are handled together at the end of the loop's pass
(request_channel.py). Any other request behind them on this connection waits until then.
Likewise, a large request may be read while earlier ones are being checked (request_line.py).

A request with many list items is decoded by a task, in time slices. A response that is ready, and
whose turn has come, is the matter of responder.py.
"""

import asyncio
import logging
from collections.abc import Coroutine
from types import CoroutineType
from typing import Any

from broker.network.admission import Admission
from broker.network.memory_pool import FREE_BYTES
from broker.network.request_channel import MAX_REQUEST_BYTES, QueuedRequest
from broker.network.request_context import ANONYMOUS, CloseConnectionError, DelayedResponse
from broker.network.request_header import HeaderReader, RequestHeader, Router
from broker.network.request_line import MIN_REQUEST_BYTES, RequestLine
from broker.network.responder import Responder
from broker.network.responses import PendingResponse, ResponseQueue
from broker.network.socket_server import SocketServer
from common.settings import MAX_LONG
from host.network import Channel
from protocol.errors import TooManyElementsError, WireError
from protocol.frames import FrameReader

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 256 << 10  # that the client has yet to take, before reading stops


class Connection:
    def __init__(
        self, server: SocketServer, listener: str, channel: Channel, principal: str = ANONYMOUS
    ) -> None:
        self._server = server
        self._channel = channel
        self._frames = FrameReader(server.buffers, server.limits.max_request_bytes)
        self.receive_buffer = self._frames.space
        self._headers = HeaderReader(server.dispatch, listener, channel, principal)
        self._responses = ResponseQueue(channel)
        self._admission = Admission(
            server, channel, self._frames, self._responses, self._take_turn, self._fail
        )
        self._responder = Responder(self._admission)
        self.moved_bytes = self._admission.moved_bytes
        self._is_running = False  # an async handler has yet to return
        self._has_queued = False  # some of its requests are in the `RequestChannel`
        self._line = RequestLine(server.tasks)
        self._decoding: asyncio.Task[None] | None = None  # of a large request
        self._is_reading = True
        self._is_scheduled = False  # a turn is coming, since a delayed response is ready
        self._closed = False
        server.connection_quotas.watch(channel, self)

    # What the channel calls, beside `receive_buffer`

    def received(self, count: int) -> None:
        self._frames.filled(count)
        self._take_turn()

    def drained(self) -> None:
        self._take_turn()

    def closed(self, error: OSError | None) -> None:
        if not self._closed and self._is_inside_request():
            log.warning("The connection from %s ended inside a request", self._channel.peer)
        self._closed = True
        if self._decoding:
            self._decoding.cancel()
        self._headers.connection_end.announce(self._server.tasks.soon)
        self._responses.discard()
        self._admission.close()
        self._frames.clear(in_use=self._is_running)

    # What a login that can expire calls

    def route_by(self, route: Router) -> None:
        self._headers.route_by(route)

    def complete_waits(self) -> None:
        self._responses.force_complete()

    # What the request channel calls

    def answer_queued(self, queued: QueuedRequest, answer: Any) -> None:
        if type(answer) is CloseConnectionError:
            self._fail(answer)
        if self._closed:
            return
        try:
            header, request, size_bytes = queued.header, queued.request, queued.size_bytes
            self._take_answer(
                header, queued.correlation_id, request, size_bytes, answer, queued.since_ms
            )
        except Exception as error:
            self._fail(error)

    def end_queued(self) -> None:
        self._has_queued = False
        self._responder.send_unsent()
        if not self._is_reading or self._responses.pending_bytes > FREE_BYTES:
            self._completed(None)

    # Requests

    def _take_turn(self) -> None:
        """Start the requests that may start, and send the responses that are ready."""
        self._is_scheduled = False
        if self._closed:
            return
        admission = self._admission
        try:
            wants_more = self._serve_requests(admission.begin_turn())
        except Exception as error:
            if self._has_queued:  # the requests before the faulty one still get their responses
                self._server.request_channel.serve()
            self._fail(error)
            return
        if self._responses.unsent_bytes:
            self._responder.send()
        admission.end_turn(self._is_running)
        should_read = wants_more and not admission.is_muted
        if should_read != self._is_reading:
            self._is_reading = should_read
            (self._channel.resume_reading if should_read else self._channel.pause_reading)()

    def _serve_requests(self, now_ms: int) -> bool:
        """Serve the requests in the buffer. Return True if it stopped only for lack of more."""
        responses, pending = self._responses, self._responses.pending
        while True:
            while pending and pending[0].delayed.done:
                self._responder.respond_to_pending(responses.pop())
            if responses.unsent_bytes > MAX_BACKLOG_BYTES:
                responses.flush()
            if self._is_running or self._admission.is_muted:
                return False
            if self._channel.backlog_bytes > MAX_BACKLOG_BYTES or (pending and responses.is_full()):
                return False
            if (frame := self._frames.next_frame()) is None:
                return True
            if not self._start_request(frame, now_ms):
                self._frames.put_back(frame)
                return False

    def _start_request(self, frame: memoryview, since_ms: int) -> bool:
        """Decode a request and call its handler. Return False if it may not start yet."""
        header, correlation_id = self._headers.read(frame)
        pending = self._responses.pending
        if pending:
            if header.traits.waits_for_earlier_responses:
                return False
            if header.traits.completes_delayed_fetch:
                self._responses.force_complete()
        if (self._has_queued or self._line.waiting) and self._admission.is_another(header):
            return False  # their answers are charged to whoever sent the latest request
        if not self._admission.admits(header):
            return False

        route, requester = header.route, self._admission.requester
        try:
            request, _ = route.read(frame, header.size_bytes, requester.at_once_elements)
        except TooManyElementsError:
            if self._has_queued or self._line.waiting:
                return False
            response = PendingResponse(header, correlation_id, requester, since_ms, 0)
            self._is_running = True
            self._server.tasks.spawn(
                self._await_handler(response, self._serve_large(response, frame), may_wait=False)
            )
            return True
        return self._handle(header, correlation_id, request, len(frame), since_ms)

    def _handle(
        self,
        header: RequestHeader,
        correlation_id: int,
        request: Any,
        size_bytes: int,
        since_ms: int,
    ) -> bool:
        """Call a handler, or queue the request. Return False if it has to wait for queued ones."""
        route, tenant, queue = (
            header.route,
            self._admission.requester.tenant,
            self._server.request_channel,
        )
        # A tenant pays for the time of its own turns, so its requests are served in those.
        begin = route.begin if size_bytes > MIN_REQUEST_BYTES and not tenant else None
        if begin and not self._has_queued and (finish := begin(header.context, request)):
            self._line.add(
                QueuedRequest(self, header, correlation_id, request, finish, size_bytes, since_ms)
            )
            return True
        if self._line.waiting:
            return False
        joint = route.joint_handler if size_bytes <= MAX_REQUEST_BYTES and not tenant else None
        taken = joint and joint.take(header.context, request)
        if taken and queue.has_place(size_bytes, self._frames.held_bytes):
            self._has_queued = True
            queue.add(
                QueuedRequest(self, header, correlation_id, request, taken, size_bytes, since_ms)
            )
            return True
        if self._has_queued:
            return False
        if tenant:
            tenant.admit(header.traits.byte_quota, request, size_bytes + 4)
        answer = (
            joint.handle_all([taken])[0]
            if joint and taken
            else route.handle(header.context, request)
        )
        self._take_answer(header, correlation_id, request, size_bytes, answer, since_ms)
        return True

    def _take_answer(
        self,
        header: RequestHeader,
        correlation_id: int,
        request: object,
        size_bytes: int,
        answer: Any,
        since_ms: int,
    ) -> None:
        """Respond with what a handler has returned, or keep its place among the responses."""
        requester, is_async = self._admission.requester, type(answer) is CoroutineType
        if requester.metrics is not None:
            requester.metrics[header.route.api.key].received_bytes += size_bytes + 4
        is_behind = self._responses.pending and answer is not None
        if is_async or is_behind or type(answer) is DelayedResponse:
            weight_bytes = header.traits.waiting_bytes(request, size_bytes)
            response = PendingResponse(header, correlation_id, requester, since_ms, weight_bytes)
            (self._start_task if is_async else self._enqueue)(response, answer)
        else:
            self._responder.respond(header, correlation_id, requester, answer, since_ms)

    def _start_task(self, response: PendingResponse, work: Coroutine[Any, Any, Any]) -> None:
        """Run an async handler. No other request starts until it has returned."""
        if not self._server.reserve_for_handler(response.weight_bytes, response.requester):
            work.close()
            name = response.header.route.api.name
            raise CloseConnectionError(f"queued.max.response.bytes has no room for its {name}")
        self._is_running = True
        self._responses.count_handler(response.weight_bytes)
        may_wait = response.header.traits.may_wait_for_quota
        self._server.tasks.spawn(self._await_handler(response, work, may_wait))

    async def _serve_large(self, response: PendingResponse, frame: memoryview) -> Any:
        """Do what `_start_request` does, in time slices, and return the handler's answer."""
        header, requester = response.header, response.requester
        large_requests = requester.pools.large_requests
        self._decoding = asyncio.current_task()
        try:
            request, weight_bytes = await large_requests.decode(
                header, frame, requester.max_elements
            )
        finally:
            self._decoding = None
        try:
            response.large_request, response.weight_bytes = request, weight_bytes
            if requester.tenant:
                requester.tenant.admit(header.traits.byte_quota, request, len(frame) + 4)
            if requester.metrics is not None:
                requester.metrics[header.route.api.key].received_bytes += len(frame) + 4
            answer = header.route.handle(header.context, request)
            if type(answer) is CoroutineType:
                answer = await answer
        finally:
            large_requests.release(weight_bytes)
        if type(answer) is not DelayedResponse:
            response.weight_bytes = 0  # it does not wait
        return answer

    async def _await_handler(
        self, response: PendingResponse, work: Coroutine[Any, Any, Any], may_wait: bool
    ) -> None:
        tenant, weight_bytes = response.requester.tenant, response.weight_bytes
        try:
            self._enqueue(response, await (tenant.timed(work, may_wait) if tenant else work))
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError:
            self._frames.clear()
            raise
        self._is_running = False
        self._responses.count_handler(-weight_bytes)
        self._server.release_from_handler(weight_bytes)
        if self._closed:
            self._responses.discard()
            self._frames.clear()
        self._take_turn()

    # Responses

    def _enqueue(self, response: PendingResponse, answer: Any) -> None:
        try:
            self._responses.add(response, answer)
        except TooManyElementsError:
            self._responder.start_encoding(response, answer, is_next=False)
        if type(answer) is DelayedResponse:
            answer.then(self._completed)

    def _completed(self, _: object) -> None:
        """Take a turn for a delayed response, once whoever completed it has finished its work."""
        if not self._is_scheduled:
            self._is_scheduled = True
            self._server.tasks.soon(self._take_turn)

    # Silence and closing

    def max_silence_ms(self) -> int:
        limits = self._server.limits
        if self._is_inside_request():
            return min(limits.max_stall_ms, limits.max_idle_ms)
        waits_for_us = self._responses.pending and self._is_reading
        is_broker = self._admission.requester.is_broker
        return MAX_LONG if waits_for_us or is_broker else limits.max_idle_ms

    def expire(self) -> None:
        if self._is_inside_request():
            reason = "it has stalled inside a request; see connections.max.stall.ms"
            self._fail(CloseConnectionError(reason))
        self._closed = True
        self._channel.close()

    def _is_inside_request(self) -> bool:
        """Whether a part of a request has come, and the connection is waiting for the rest."""
        return self._is_reading and self._frames.held_bytes > 0

    def _fail(self, error: Exception) -> None:
        """Close the connection. After the peer's mistake, earlier responses still go out."""
        if not isinstance(error, CloseConnectionError | WireError):
            self._server.tasks.on_fault(error)
        elif not self._closed:
            log.warning("Closing the connection from %s: %s", self._channel.peer, error)
            self._responses.flush()
        self._closed = True
        self._channel.close()
