"""Takes a connection's responses from ready to sent: it charges for, encodes and counts each.

The connection decides when a response's turn has come, and responses.py keeps what is encoded. A
response with many list items is encoded by a task, in time slices.
"""

from typing import Any

from broker.network.admission import Admission, throttle_and_encode
from broker.network.memory_pool import FREE_BYTES
from broker.network.request_context import CloseConnectionError
from broker.network.request_header import RequestHeader
from broker.network.responses import EncodedResponse, PendingResponse
from broker.network.socket_server import Requester
from host.time_slice import finish_steps
from protocol.errors import TooManyElementsError


class Responder:
    __slots__ = ("_admission", "_channel", "_responses", "_server")

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._server = admission.server
        self._channel = admission.channel
        self._responses = admission.responses

    def respond_to_pending(self, ready: PendingResponse) -> None:
        """Respond with what had to wait, once it is ready and the oldest."""
        response = ready.delayed.response
        if type(response) is EncodedResponse:
            self._responses.add_encoded(ready.correlation_id, response)
        else:
            self.respond(
                ready.header, ready.correlation_id, ready.requester, response, ready.since_ms
            )
        if ready.large_request:
            self._server.free_in_slices([ready.large_request])

    def respond(
        self,
        header: RequestHeader,
        correlation_id: int,
        requester: Requester,
        response: Any,
        since_ms: int,
    ) -> None:
        """Charge for a response, encode it and count it. A request with acks=0 has None."""
        route = header.route
        try:
            if requester.tenant:
                response = self._admission.throttle(requester.tenant, header, response)
            size = (
                0 if response is None else self._responses.encode(route, correlation_id, response)
            )
        except TooManyElementsError:
            pending = PendingResponse(header, correlation_id, requester, since_ms, 0)
            self.start_encoding(pending, response, is_next=True)
            return
        if requester.metrics is not None:
            duration_ms = self._server.clock.monotonic_ms() - since_ms
            requester.metrics[route.api.key].served(route.api, response, size, duration_ms)

    def start_encoding(self, pending: PendingResponse, response: Any, is_next: bool) -> None:
        """Do what `respond` does in a task, for a long response."""
        self._responses.begin_encoding(pending, is_next)
        self._server.tasks.spawn(self._encode(pending, [response]))

    async def _encode(self, pending: PendingResponse, held: list[Any]) -> None:
        """`held` has the only reference to the response, so that it can be freed in slices."""
        header, requester, clock = pending.header, pending.requester, self._server.clock
        tenant, api = requester.tenant, header.route.api
        try:
            work = finish_steps(clock, throttle_and_encode(tenant, header, held[0]))
            encoded = await (tenant.timed(work, may_wait=False) if tenant else work)
        except Exception:
            self._admission.fail(CloseConnectionError("its response could not be encoded"))
            raise
        if requester.metrics is not None:
            metrics = requester.metrics[api.key]
            await finish_steps(clock, metrics.count_errors_in_steps(api, held[0]))
            metrics.served(api, None, encoded.size_bytes, clock.monotonic_ms() - pending.since_ms)
        self._server.free_in_slices(held)
        self._responses.end_encoding(pending, encoded)
        self._admission.resume()

    def send(self) -> None:
        """Send what is encoded: at once if it holds records, else at the end of the loop's pass.

        Handling many connections' requests first, and sending their small responses afterwards,
        keeps each step's code in the processor's cache. That saves 10% of a small request's CPU.
        A connection that was also the last to send is probably alone, and saves a pass instead.
        """
        server, responses = self._server, self._responses
        is_alone, server.last_sender = server.last_sender == id(self), id(self)
        if is_alone or responses.unsent_parts or responses.unsent_bytes > FREE_BYTES:
            responses.flush()
        else:
            server.tasks.last(self.send_unsent)

    def send_unsent(self) -> None:
        """Send what is encoded at once, and count any of it that the client has yet to take."""
        if self._responses.unsent_bytes:
            self._responses.flush()
            if self._channel.backlog_bytes:
                self._admission.weigh_responses()
