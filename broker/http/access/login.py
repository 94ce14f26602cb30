"""The console's login, which finds out who is behind a request.

A browser posts a password or a token to `api/login`, and gets a session. A scraper sends one with
each request for /metrics. That counts nowhere else, because a browser that was once given a
password for /metrics sends it along unasked.
"""

import asyncio
import logging
from collections.abc import Mapping

from broker.http.access.caller import CallerFinder, ConsoleCaller
from broker.http.access.guesses import GuessLimit, LoginAttempt
from broker.http.access.policy import IN_THE_CLEAR, ConsolePolicy
from broker.http.access.sessions import ConsoleSessions
from broker.http.access.users import ConsoleUsers, ProvenUser
from broker.http.access.viewer import Viewer
from broker.network.request_context import ANONYMOUS, RequestContext
from broker.security.authentication.listener_security import ListenerSecurity
from broker.security.authentication.sasl import LoginRefusedError
from broker.wiring import Wiring
from common.rest import json_object, json_response
from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.access import basic_credentials, login_required
from protocol import apis

log = logging.getLogger(__name__)

_MAX_LOGIN_BYTES = 32 << 10
_NO_PROMPT = {"WWW-Authenticate": "Session"}  # a browser would answer `Basic` with its own dialog


class ConsoleLogin:
    def __init__(
        self, wiring: Wiring, policy: ConsolePolicy, security: Mapping[str, ListenerSecurity]
    ) -> None:
        config, clock, random = wiring.config, wiring.host.clock, wiring.host.random
        listeners = [security[name] for name in config.user_listeners]
        self._policy = policy
        self._authorizer = wiring.authorizer
        self._allows_cleartext = config.http.cleartext_login
        self._failure_delay_ms = max(
            (each.config.failure_delay_ms for each in listeners),
            default=config.login.failure_delay_ms,
        )
        self._callers = CallerFinder(config.http)
        self._users = ConsoleUsers(config.http, listeners)
        self._sessions = ConsoleSessions(clock, random, config.http.session_timeout_ms)
        self._guesses = GuessLimit(clock, random)

    def viewer(self, request: HttpRequest) -> Viewer:
        """Return who asks for a page or an action, or raise a 401."""
        user = self._sessions.user(request)
        if self._policy.why_closed or (self._policy.has_login and not user):
            raise HttpError(401, self._policy.why_closed or "Log in first.", _NO_PROMPT)
        return self._viewer(self._callers.find(request), user)

    def anyone(self, request: HttpRequest) -> Viewer | None:
        """Return who a caller of /health is: nobody, unless the console is open without a login."""
        if self._policy.why_closed or self._policy.has_login:
            return None
        return self._viewer(self._callers.find(request), None)

    async def scraper(self, request: HttpRequest) -> Viewer:
        """Return who asks for /metrics, by HTTP Basic or with a bearer token. Raises HttpError."""
        caller = self._callers.find(request)
        if refusal := self._refusal(caller):
            raise HttpError(403, refusal)
        if not self._policy.has_login:
            return self._viewer(caller, None)
        scheme, _, token = str(request.headers.get("Authorization", "")).strip().partition(" ")
        if scheme.lower() == "bearer":
            user = await self._prove(caller, None, token)
        elif credentials := basic_credentials(request):
            name, _, password = credentials.decode(errors="replace").partition(":")
            user = await self._prove(caller, name, password)
        else:
            user = None
        if not user:
            raise login_required()
        return self._viewer(caller, user)

    async def describe(self, request: HttpRequest) -> HttpResponse:
        """Tell the login form what to ask for, or why it must not ask."""
        form = {
            "takes_password": self._users.take_passwords,
            "takes_token": self._users.take_tokens,
            "refusal": self._refusal(self._callers.find(request)),
            "refusal_over_http": None if self._allows_cleartext else IN_THE_CLEAR,
        }
        return json_response(200, form)

    async def log_in(self, request: HttpRequest) -> HttpResponse:
        """Take `user` and `password`, or `token`. Answer with a session's key and its cookie."""
        caller = self._callers.find(request)
        if refusal := self._refusal(caller):
            raise HttpError(403, refusal)
        if not self._policy.has_login:
            raise HttpError(400, "This console has no login.")
        name, secret = _read_login(request)
        if not (user := await self._prove(caller, name, secret)):
            wrong = "The token is not valid." if name is None else "Wrong user name or password."
            raise HttpError(401, wrong, _NO_PROMPT)
        log.info("%.256r has logged in to the console from %s", f"User:{user.name}", caller.address)
        key, cookie = self._sessions.begin(user, caller.uses_https)
        return json_response(200, {"key": key}, {"Set-Cookie": cookie})

    async def log_out(self, request: HttpRequest) -> HttpResponse:
        cookie = self._sessions.end(request, self._callers.find(request).uses_https)
        return json_response(200, {}, {"Set-Cookie": cookie})

    def _refusal(self, caller: ConsoleCaller) -> str | None:
        """Say why this caller is not even asked for a password."""
        if self._policy.has_login and not (caller.is_private or self._allows_cleartext):
            return IN_THE_CLEAR
        return self._policy.why_closed

    async def _prove(
        self, caller: ConsoleCaller, name: str | None, secret: str
    ) -> ProvenUser | None:
        """Check a password, or without a name a token. Raises a 429 after too many failures."""
        attempt = LoginAttempt(caller.address, name, secret)
        self._guesses.charge(attempt)
        try:
            if name is None:
                user = await self._users.by_token(secret.strip())
            else:
                user = await self._users.by_password(name, secret)
        except LoginRefusedError as error:
            claim = f" as {f'User:{name}'[:256]!r}" if name else ""
            log.warning("Failed login%s from %s on the console: %s", claim, caller.address, error)
            await asyncio.sleep(self._failure_delay_ms / 1000)
            return None
        self._guesses.refund(attempt)
        return user

    def _viewer(self, caller: ConsoleCaller, user: ProvenUser | None) -> Viewer:
        peer, principal = Address(caller.address, 0), f"User:{user.name}" if user else ANONYMOUS
        context = RequestContext(apis.METADATA, 0, "console", peer, peer, "", principal)
        hidden = self._policy.why_records_hidden(caller.is_private)
        name = user.name if user else None
        return Viewer(self._authorizer, context, name, hidden, self._policy.why_read_only())


def _read_login(request: HttpRequest) -> tuple[str | None, str]:
    """Return the name and the password, or None and the token."""
    if len(request.body) > _MAX_LOGIN_BYTES:
        raise HttpError(413, f"A login may have {_MAX_LOGIN_BYTES} bytes at most.")
    match json_object(request.body):
        case {"user": str(name), "password": str(password)}:
            return _encodable(name), _encodable(password)
        case {"token": str(token)}:
            return None, _encodable(token)
    raise HttpError(400, "Send a user and a password, or a token.")


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="surrogatepass").decode(errors="replace")
