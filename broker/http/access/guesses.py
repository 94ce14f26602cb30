"""Limits how fast passwords can be guessed.

The limits are by address, so that a stranger cannot lock a user out from elsewhere. The tighter one
is for one name, so that a scraper with an old password does not lock out its neighbours.

Many callers may share an address, as behind a container's published port. So a password that has
worked from there passes even when a neighbour has used up the address's limit. The name's limit
still holds, or that password could be guessed at any speed.
"""

import hmac
from collections.abc import Hashable
from ipaddress import ip_network
from random import Random
from typing import NamedTuple, TypeVar

from host import Clock
from host.http import HttpError

# How many failures may come at once, and the time after which one more may.
FOR_A_NAME = 10, 10_000
FOR_AN_ADDRESS = 100, 1000
MAX_TRACKED = 10_000

_V = TypeVar("_V")


class LoginAttempt(NamedTuple):
    address: str
    user: str | None  # None for a token
    secret: str


class GuessLimit:
    """An attempt counts from its start, so that many cannot be made at once."""

    def __init__(self, clock: Clock, random: Random) -> None:
        self._clock = clock
        self._paid_off_ms: dict[Hashable, int] = {}  # when the failures will all be forgotten
        self._proven: dict[Hashable, bytes] = {}  # a digest of what last worked for a name
        self._digest_key = random.randbytes(32)

    def charge(self, attempt: LoginAttempt) -> None:
        """Count an attempt, or raise a 429 if there have been too many."""
        source, name = _keys(attempt)
        name_wait_ms = self._wait_ms(name, *FOR_A_NAME)
        if address_wait_ms := self._wait_ms(source, *FOR_AN_ADDRESS):
            digest, proven = self._digest(attempt), self._proven.get(name)
            if proven and not name_wait_ms:
                self._add(name, FOR_A_NAME[1])
                if hmac.compare_digest(proven, digest):
                    self._add(source, FOR_AN_ADDRESS[1])
                    return
        if wait_ms := address_wait_ms or name_wait_ms:
            wait_s = -(-wait_ms // 1000)
            message = f"Too many failed logins. Try again in {wait_s} s."
            raise HttpError(429, message, {"Retry-After": str(wait_s)})
        self._add(name, FOR_A_NAME[1])
        self._add(source, FOR_AN_ADDRESS[1])

    def refund(self, attempt: LoginAttempt) -> None:
        """Take back the charge for an attempt that has succeeded."""
        source, name = _keys(attempt)
        self._add(name, -FOR_A_NAME[1])
        self._add(source, -FOR_AN_ADDRESS[1])
        _keep(self._proven, name, self._digest(attempt))

    def _wait_ms(self, key: Hashable, burst: int, cost_ms: int) -> int:
        return max(self._owed_ms(key) - (burst - 1) * cost_ms, 0)

    def _owed_ms(self, key: Hashable) -> int:
        now_ms = self._clock.monotonic_ms()
        return max(self._paid_off_ms.get(key, now_ms) - now_ms, 0)

    def _add(self, key: Hashable, cost_ms: int) -> None:
        _keep(self._paid_off_ms, key, self._clock.monotonic_ms() + self._owed_ms(key) + cost_ms)

    def _digest(self, attempt: LoginAttempt) -> bytes:
        return hmac.digest(self._digest_key, attempt.secret.encode(errors="replace"), "sha256")


def _keys(attempt: LoginAttempt) -> tuple[Hashable, Hashable]:
    """Return the keys of the address's limit and of the name's. Each token is a name of its own.

    One machine commonly has a whole /64 of IPv6 addresses.
    """
    address, user, secret = attempt
    source = ip_network((address, 64), strict=False) if ":" in address else address
    return source, (source, hash(secret if user is None else user))


def _keep(table: dict[Hashable, _V], key: Hashable, value: _V) -> None:
    """Store a value. A full table forgets what was stored longest ago."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_TRACKED:
        del table[next(iter(table))]
