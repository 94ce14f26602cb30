"""The sessions of those who have logged in to the console. They are in memory, and end with it.

A session takes two secrets, and neither is of use alone. One is in a cookie that no script can
read. But a browser sends a cookie to every port of its host, so the other is a key that the page
keeps for its own origin and sends with each request. The cookie is named after the key, so that two
consoles on one host never replace each other's.
"""

from random import Random
from typing import NamedTuple

from broker.http.access.users import ProvenUser, digest_of
from host import Clock
from host.http import HttpRequest

KEY_HEADER = "Klamm-Session"
KEY_PARAMETER = "session"  # for a link, which cannot set a header
MAX_SESSIONS = 2000
MAX_FOR_A_USER = 50


class ConsoleSession(NamedTuple):
    user: ProvenUser
    end_ms: int


class ConsoleSessions:
    def __init__(self, clock: Clock, random: Random, lifetime_ms: int) -> None:
        self._clock = clock
        self._random = random
        self._lifetime_ms = lifetime_ms
        self._sessions: dict[bytes, ConsoleSession] = {}  # by a digest of the secrets, oldest first

    def begin(self, user: ProvenUser, uses_https: bool) -> tuple[str, str]:
        """Return the page's key, and the value of Set-Cookie."""
        self._make_room(user.name)
        key, secret = self._random.randbytes(32).hex(), self._random.randbytes(32).hex()
        lifetime_ms = min(self._lifetime_ms, user.lifetime_ms or self._lifetime_ms)
        end_ms = self._clock.monotonic_ms() + lifetime_ms
        self._sessions[digest_of(key, secret)] = ConsoleSession(user, end_ms)
        return key, _cookie(key, secret, -(-lifetime_ms // 1000), uses_https)

    def user(self, request: HttpRequest) -> ProvenUser | None:
        """Return the user of the request's session, unless it has none or that has ended."""
        digest = digest_of(*_secrets(request))
        if not (session := self._sessions.get(digest)):
            return None
        if self._clock.monotonic_ms() < session.end_ms and session.user.holds():
            return session.user
        del self._sessions[digest]
        return None

    def end(self, request: HttpRequest, uses_https: bool) -> str:
        """End the request's session, and return the Set-Cookie that removes its cookie."""
        key, secret = _secrets(request)
        self._sessions.pop(digest_of(key, secret), None)
        return _cookie(key, "", 0, uses_https)

    def _make_room(self, name: str) -> None:
        """Drop what has expired. A user who keeps logging in ends only their own sessions."""
        now_ms = self._clock.monotonic_ms()
        kept = self._sessions = {d: s for d, s in self._sessions.items() if now_ms < s.end_ms}
        own = [digest for digest, session in kept.items() if session.user.name == name]
        if len(own) >= MAX_FOR_A_USER or len(kept) >= MAX_SESSIONS:
            del kept[next(iter(own or kept))]


def _secrets(request: HttpRequest) -> tuple[str, str]:
    """Return the key and the cookie's value. http.cookies would give up at another's odd cookie."""
    key = str(request.headers.get(KEY_HEADER) or request.query.get(KEY_PARAMETER, [""])[-1])
    cookies = ";".join(map(str, request.headers.get_all("Cookie", ())))
    return key, cookies.partition(f"{_cookie_name(key)}=")[2].partition(";")[0].strip()


def _cookie_name(key: str) -> str:
    return f"klamm-{digest_of(key, '').hex()[:12]}"


def _cookie(key: str, secret: str, lifetime_s: int, uses_https: bool) -> str:
    """Without a Path a browser takes the folder of `api/login`, under any proxy's path."""
    flags = "HttpOnly; SameSite=Strict" + ("; Secure" if uses_https else "")
    return f"{_cookie_name(key)}={secret}; Max-Age={lifetime_s}; {flags}"
