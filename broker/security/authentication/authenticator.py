"""A connection to a secured listener, from its accept until its user is known.

A stranger gets little: a deadline, a few small requests, and no read past the end of a frame. So
when the login ends, nothing is left over, and `admit` makes the receiver that takes over.
"""

import logging
import struct
from collections.abc import Callable
from typing import Any, cast

from broker.network.dispatch import Dispatch
from broker.network.request_context import ANONYMOUS, CloseConnectionError, RequestContext
from broker.security.authentication.listener_security import ListenerSecurity
from broker.security.authentication.principal_mapping import subject
from broker.security.authentication.sasl import LoginRefusedError, SaslServer
from host.network import Channel, Receiver, SecureChannel, TlsError
from protocol import apis
from protocol.errors import Code, WireError
from protocol.frames import skip_tags
from protocol.messages.sasl import SaslAuthenticateResponse, SaslHandshakeResponse

log = logging.getLogger(__name__)

_MAX_FRAMES = 8  # a login takes four or five
_MAX_ELEMENTS = 100
_MAX_NAME_SHOWN = 256

_SIZE = struct.Struct(">i")
_HEADER = struct.Struct(">hhih")  # key, version, correlation id, length of the client id


class Authenticator:
    def __init__(
        self,
        door: ListenerSecurity,
        dispatch: Dispatch,
        admit: Callable[[Channel, str], Receiver],
        channel: Channel,
    ) -> None:
        self._door = door
        self._dispatch = dispatch
        self._channel = channel
        self._admit = admit
        self._admitted: Receiver | None = None
        self._exchange: SaslServer | None = None
        self._mechanism = ""
        self._bare_tokens = False
        self._ended = False
        self._frames = 0
        self._buffer = bytearray(_SIZE.size)  # for a frame's size, then for the frame
        self._has_size = False
        self._filled = 0
        self._timer = door.host.tasks.later(door.config.timeout_ms, self._time_out)

    def receive_buffer(self) -> memoryview:
        if self._admitted:
            return self._admitted.receive_buffer()
        return memoryview(self._buffer)[self._filled :]

    def received(self, count: int) -> None:
        if self._admitted:
            self._admitted.received(count)
            return
        self._filled += count
        try:
            if self._ended:
                return
            if not self._door.mechanisms:
                self._know_by_certificate()
            elif self._filled == len(self._buffer):
                self._advance()
        except (CloseConnectionError, LoginRefusedError, WireError) as error:
            self._refuse(error)

    def drained(self) -> None:
        if self._admitted:
            self._admitted.drained()

    def closed(self, error: OSError | None) -> None:
        self._timer.cancel()
        self._door.forget(self._channel)
        if self._admitted:
            self._admitted.closed(error)
        elif isinstance(error, TlsError) and not self._ended:
            self._log(f"TLS has failed: {error}")
        self._ended = True

    def _know_by_certificate(self) -> None:
        if not (certificate := cast(SecureChannel, self._channel).certificate()):
            self._let_in(ANONYMOUS)
        elif user := self._door.rules.user(name := subject(certificate)):
            self._let_in(f"User:{user}")
        else:
            raise LoginRefusedError(f"ssl.principal.mapping.rules gives no name to {_shown(name)}")

    def _let_in(self, principal: str) -> None:
        self._timer.cancel()
        self._exchange = None
        admitted = self._admitted = self._admit(self._channel, principal)
        if self._filled:  # what came with the end of a TLS handshake
            admitted.receive_buffer()[: self._filled] = self._buffer[: self._filled]
            admitted.received(self._filled)

    def _advance(self) -> None:
        whole, self._filled = self._buffer, 0
        if not self._has_size:
            [size] = _SIZE.unpack(whole)
            if whole.startswith(b"\x16\x03"):
                raise WireError("it speaks TLS, and this listener does not")
            if not 0 < size <= self._door.config.max_frame_bytes:
                raise WireError(f"a frame of {size} bytes is outside sasl.server.max.receive.size")
            self._buffer, self._has_size = bytearray(size), True
            return
        self._buffer, self._has_size = bytearray(_SIZE.size), False
        self._frames += 1
        if self._frames > _MAX_FRAMES:
            raise CloseConnectionError(f"it has sent {_MAX_FRAMES} requests without logging in")
        if self._exchange and self._bare_tokens:
            token = self._exchange.step(bytes(whole))
            self._channel.send([_SIZE.pack(len(token)) + token])
        else:
            self._request(memoryview(whole))
        if self._exchange and self._exchange.proven:
            user = self._exchange.user or ""
            self._let_in(f"User:{user}")
            self._door.logged_in(self._channel, self._mechanism, user)

    def _request(self, frame: memoryview) -> None:
        if len(frame) < _HEADER.size:
            raise WireError(f"a frame of {len(frame)} bytes is too short for a request")
        key, version, correlation_id, length = _HEADER.unpack_from(frame)
        due = (
            (apis.SASL_AUTHENTICATE,)
            if self._exchange
            else (apis.API_VERSIONS, apis.SASL_HANDSHAKE)
        )
        if all(key != api.key for api in due):
            raise CloseConnectionError(f"it asked for API {key} before it had logged in by SASL")
        route = self._dispatch.route(key, version)
        position = _HEADER.size + max(length, 0)
        position = skip_tags(frame, position) if route.flexible else position
        request, _ = route.read(frame, position, _MAX_ELEMENTS)

        def framed(response: object) -> bytes:
            parts: list[Any] = route.write(response, bytearray(route.header))
            body = b"".join(parts)[8:]
            return _SIZE.pack(len(body) + 4) + _SIZE.pack(correlation_id) + body

        if self._exchange:
            self._authenticate(self._exchange, request.auth_bytes, framed)
        elif route.api is apis.SASL_HANDSHAKE:
            self._bare_tokens = version == 0
            self._choose(request.mechanism, framed)
        else:
            channel = self._channel
            context = RequestContext(
                route.api, version, "", channel.peer, channel.local, self._door.listener
            )
            channel.send([framed(route.handle(context, request))])

    def _choose(self, mechanism: str, framed: Callable[[object], bytes]) -> None:
        response = SaslHandshakeResponse(mechanisms=self._door.mechanisms)
        if mechanism in self._door.mechanisms:
            self._mechanism, self._exchange = mechanism, self._door.exchange(mechanism)
            self._channel.send([framed(response)])
        else:
            response.error_code = Code.UNSUPPORTED_SASL_MECHANISM
            self._refuse(f"the mechanism {_shown(mechanism)} is not enabled", framed(response))

    def _authenticate(
        self, exchange: SaslServer, token: bytes, framed: Callable[[object], bytes]
    ) -> None:
        try:
            answer = SaslAuthenticateResponse(auth_bytes=exchange.step(token))
            self._channel.send([framed(answer)])
        except LoginRefusedError as error:
            code, words = Code.SASL_AUTHENTICATION_FAILED, exchange.refusal
            self._refuse(
                error, framed(SaslAuthenticateResponse(error_code=code, error_message=words))
            )

    def _refuse(self, cause: object, reply: bytes = b"") -> None:
        """The delay slows down guessing."""
        self._log(cause)
        self._ended = True
        self._channel.pause_reading()
        self._timer.cancel()

        def hang_up() -> None:
            if reply:
                self._channel.send([reply])
            self._channel.close()

        self._timer = self._door.host.tasks.later(self._door.config.failure_delay_ms, hang_up)

    def _time_out(self) -> None:
        self._refuse("it took longer than connection.authentication.timeout.ms")

    def _log(self, cause: object) -> None:
        user = self._exchange and self._exchange.user
        claim = f" as {_shown(f'User:{user}')}" if user else ""
        peer, listener = self._channel.peer, self._door.listener
        log.warning("Failed login%s from %s on %s: %s", claim, peer, listener, cause)


def _shown(text: str) -> str:
    """A stranger's text, in a form that cannot pass for a line of the log."""
    return repr(text[:_MAX_NAME_SHOWN])
