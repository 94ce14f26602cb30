"""Authenticates one connection to a secured listener (Kafka's `SaslServerAuthenticator`).

On an SSL listener the client's certificate names the user. On a SASL listener the client chooses a
mechanism with SaslHandshake (KIP-43), and then sends tokens in SaslAuthenticate (KIP-152).

Until then the client is not trusted, so it gets a deadline and a few small requests. Nothing is
read past the end of a frame, so no bytes are left over when the ordinary `Connection` takes over.
"""

import asyncio
import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

from broker.network.connection import Connection
from broker.network.dispatch import Dispatch
from broker.network.request_context import ANONYMOUS, CloseConnectionError, RequestContext
from broker.security.authentication.listener_security import ListenerSecurity
from broker.security.authentication.principal_mapping import subject
from broker.security.authentication.sasl import LoginRefusedError, SaslServer
from broker.security.authentication.session import SaslSession
from host.network import Channel, SecureChannel, TlsError
from protocol import apis
from protocol.errors import Code, WireError
from protocol.frames import skip_tags
from protocol.messages.sasl import SaslAuthenticateResponse, SaslHandshakeResponse

log = logging.getLogger(__name__)

# From a refusal to the connection's end. kafka-python drops a reply if it reads the two together.
_TIME_TO_READ_MS = 250
_MAX_FRAMES = 8  # a login takes four or five
_MAX_ELEMENTS = 100
_MAX_NAME_SHOWN = 256

_BEFORE_SASL = apis.API_VERSIONS.key, apis.SASL_HANDSHAKE.key
_DURING_SASL = (apis.SASL_AUTHENTICATE.key,)

_SIZE = struct.Struct(">i")
_HEADER = struct.Struct(">hhih")  # key, version, correlation id, length of the client id

_Framing: TypeAlias = Callable[[object], bytes]  # encodes the response to one request


@dataclass(eq=False, repr=False)
class Authenticator:
    """A channel's `Receiver`. After the login it passes each event on to the new connection."""

    _security: ListenerSecurity
    _dispatch: Dispatch
    _new_connection: Callable[[Channel, str], Connection]
    _channel: Channel

    def __post_init__(self) -> None:
        self._connection: Connection | None = None  # once the login has succeeded
        self._session: SaslSession | None = None  # if that login has an end
        self._preparing: asyncio.Task[None] | None = None
        self._sasl: SaslServer | None = None
        self._mechanism = ""
        self._bare_tokens = False  # after SaslHandshake version 0, tokens have no request header
        self._ended = False  # the login has failed, or the channel is closed
        self._frames = 0
        self._buffer = bytearray(_SIZE.size)  # for a frame's size, then for the frame
        self._has_size = False
        self._filled = 0
        timeout_ms = self._security.config.timeout_ms
        self._timer = self._security.host.tasks.later(timeout_ms, self._time_out)

    def receive_buffer(self) -> memoryview:
        if self._connection:
            return self._connection.receive_buffer()
        return memoryview(self._buffer)[self._filled :]

    def received(self, count: int) -> None:
        if self._connection:
            self._connection.received(count)
            return
        self._filled += count
        try:
            if self._ended or self._preparing:
                return
            if not self._security.mechanisms:
                self._authenticate_by_certificate()
            elif self._filled == len(self._buffer):
                self._buffer_filled()
        except (CloseConnectionError, LoginRefusedError, WireError) as error:
            self._fail(error)

    def drained(self) -> None:
        if self._connection:
            self._connection.drained()

    def closed(self, error: OSError | None) -> None:
        self._timer.cancel()
        self._security.forget(self._channel)
        if self._preparing:
            self._preparing.cancel()
        if self._session:
            self._session.close()
        if self._connection:
            self._connection.closed(error)
        elif self._sasl and self._sasl.problem and not self._ended:
            self._log(self._sasl.problem)
        elif isinstance(error, TlsError) and not self._ended:
            self._log(f"TLS has failed: {error}")
        self._ended = True

    def _authenticate_by_certificate(self) -> None:
        if not (certificate := cast(SecureChannel, self._channel).certificate()):
            self._succeed(ANONYMOUS)
        elif user := self._security.principal_mapper.user(name := subject(certificate)):
            self._succeed(f"User:{user}")
        else:
            raise LoginRefusedError(f"ssl.principal.mapping.rules gives no name to {_shown(name)}")

    def _succeed(self, principal: str) -> Connection:
        self._timer.cancel()
        self._sasl = None
        connection = self._connection = self._new_connection(self._channel, principal)
        if self._filled:  # the first bytes of a request came with the end of the TLS handshake
            connection.receive_buffer()[: self._filled] = self._buffer[: self._filled]
            connection.received(self._filled)
        return connection

    def _buffer_filled(self) -> None:
        """Go on after a frame's size, or a whole frame, has arrived."""
        whole, self._filled = self._buffer, 0
        if not self._has_size:
            [size] = _SIZE.unpack(whole)
            if whole.startswith(b"\x16\x03"):
                raise WireError("it speaks TLS, and this listener does not")
            if not 0 < size <= self._security.config.max_frame_bytes:
                raise WireError(f"a frame of {size} bytes is outside sasl.server.max.receive.size")
            self._buffer, self._has_size = bytearray(size), True
            return
        self._buffer, self._has_size = bytearray(_SIZE.size), False
        self._frames += 1
        if self._frames > _MAX_FRAMES:
            raise CloseConnectionError(f"it has sent {_MAX_FRAMES} requests without logging in")
        if self._sasl and self._bare_tokens:
            self._take_token(self._sasl, bytes(whole), None)
        else:
            self._handle_request(memoryview(whole))

    def _handle_request(self, frame: memoryview) -> None:
        """Serve one of the three APIs that a client may call before it has logged in."""
        if len(frame) < _HEADER.size:
            raise WireError(f"a frame of {len(frame)} bytes is too short for a request")
        key, version, correlation_id, length = _HEADER.unpack_from(frame)
        if key not in (_DURING_SASL if self._sasl else _BEFORE_SASL):
            raise CloseConnectionError(f"it asked for API {key} before it had logged in by SASL")
        route = self._dispatch.route(key, version)
        position = _HEADER.size + max(length, 0)
        position = skip_tags(frame, position) if route.flexible else position
        request, _ = route.read(frame, position, _MAX_ELEMENTS)

        def framed(response: object) -> bytes:
            parts: list[Any] = route.write(response, bytearray(route.header))
            body = b"".join(parts)[8:]
            return _SIZE.pack(len(body) + 4) + _SIZE.pack(correlation_id) + body

        if self._sasl:
            self._take_token(self._sasl, bytes(request.auth_bytes), framed)
        elif route.api is apis.SASL_HANDSHAKE:
            self._bare_tokens = version == 0
            self._handshake(request.mechanism, framed)
        else:
            channel = self._channel
            context = RequestContext(
                route.api, version, "", channel.peer, channel.local, self._security.listener
            )
            channel.send([framed(route.handle(context, request))])

    def _handshake(self, mechanism: str, framed: _Framing) -> None:
        response = SaslHandshakeResponse(mechanisms=self._security.mechanisms)
        if mechanism in self._security.mechanisms:
            self._mechanism, self._sasl = mechanism, self._security.sasl_server(mechanism)
            self._channel.send([framed(response)])
        else:
            response.error_code = Code.UNSUPPORTED_SASL_MECHANISM
            self._fail(f"the mechanism {_shown(mechanism)} is not enabled", framed(response))

    def _take_token(self, sasl: SaslServer, token: bytes, framed: _Framing | None) -> None:
        """Answer a token, in a response or else bare. Nothing is read while it is checked."""
        step = partial(self._step, sasl, token, framed)
        if work := sasl.prepare(token):
            self._channel.pause_reading()
            self._preparing = self._security.host.tasks.spawn(work)
            self._preparing.add_done_callback(partial(self._prepared, step))
        else:
            step()

    def _prepared(self, step: Callable[[], None], task: asyncio.Task[None]) -> None:
        self._preparing = None
        if self._ended or task.cancelled():
            return
        if task.exception():
            self._fail("there was an internal error")
        else:
            self._channel.resume_reading()
            self._security.host.tasks.serve(step)

    def _step(self, sasl: SaslServer, token: bytes, framed: _Framing | None) -> None:
        try:
            reply = sasl.step(token)
        except LoginRefusedError as error:
            code = Code.SASL_AUTHENTICATION_FAILED
            answer = SaslAuthenticateResponse(error_code=code, error_message=sasl.refusal)
            self._fail(error, framed(answer) if framed else b"")
            return
        security, mechanism = self._security, self._mechanism
        lifetime_ms = security.lifetime_ms(mechanism, sasl) if sasl.proven else None
        answer = SaslAuthenticateResponse(auth_bytes=reply, session_lifetime_ms=lifetime_ms or 0)
        self._channel.send([framed(answer) if framed else _SIZE.pack(len(reply)) + reply])
        if sasl.proven:
            user, channel = sasl.user or "", self._channel
            connection = self._succeed(f"User:{user}")
            if lifetime_ms is not None:
                self._session = SaslSession(
                    security, self._dispatch, channel, connection, mechanism, user, lifetime_ms
                )
            security.logged_in(channel, mechanism, user)

    def _fail(self, cause: object, reply: bytes = b"") -> None:
        """Log why the login has failed, and hang up after a delay that slows down guessing."""
        self._log(cause)
        self._ended = True
        self._channel.pause_reading()
        self._timer.cancel()

        def refuse() -> None:
            self._channel.send([reply])
            self._timer = later(_TIME_TO_READ_MS, self._channel.close)

        later, delay_ms = self._security.host.tasks.later, self._security.config.failure_delay_ms
        self._timer = later(delay_ms, refuse if reply else self._channel.close)

    def _time_out(self) -> None:
        self._fail("it took longer than connection.authentication.timeout.ms")

    def _log(self, cause: object) -> None:
        user = self._sasl and self._sasl.user
        claim = f" as {_shown(f'User:{user}')}" if user else ""
        peer, listener = self._channel.peer, self._security.listener
        log.warning("Failed login%s from %s on %s: %s", claim, peer, listener, cause)


def _shown(text: str) -> str:
    """Quote and shorten a client's text, so that it cannot pass for a line of the log."""
    return repr(text[:_MAX_NAME_SHOWN])
