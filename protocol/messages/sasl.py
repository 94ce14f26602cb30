"""SaslHandshake and SaslAuthenticate: a connection's login.

After SaslHandshake 0 the mechanism's tokens travel as bare frames, and a refusal closes the
connection. After version 1 they travel in SaslAuthenticate, which can say why it refuses.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import Int16, Int64, Message, Request, since


class SaslHandshakeResponse(Message):
    error_code: Int16 = 0
    mechanisms: Sequence[str] = ()


class SaslHandshakeRequest(Request[SaslHandshakeResponse]):
    mechanism: str


class SaslAuthenticateResponse(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    auth_bytes: bytes = b""
    session_lifetime_ms: Annotated[Int64, since(1)] = 0


class SaslAuthenticateRequest(Request[SaslAuthenticateResponse]):
    auth_bytes: bytes
