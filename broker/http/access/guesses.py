"""Limits how fast passwords can be guessed.

The limits are by address, so that a stranger cannot lock a user out from elsewhere. The tighter one
is for one name, so that a scraper with an old password does not lock out its neighbours.
"""

from collections.abc import Hashable
from ipaddress import ip_network

from host import Clock
from host.http import HttpError

# How many failures may come at once, and the time after which one more may.
FOR_A_NAME = 10, 10_000
FOR_AN_ADDRESS = 100, 1000
MAX_TRACKED = 10_000


class GuessLimit:
    """An attempt counts from its start, so that many cannot be made at once."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._paid_off_ms: dict[Hashable, int] = {}  # when the failures will all be forgotten

    def charge(self, address: str, user: str) -> None:
        """Count an attempt, or raise a 429 if there have been too many."""
        now_ms, debts = self._clock.monotonic_ms(), {}
        for key, (burst, cost_ms) in _limits(address, user).items():
            debts[key] = max(self._paid_off_ms.get(key, now_ms), now_ms) + cost_ms
            if (wait_ms := debts[key] - now_ms - burst * cost_ms) > 0:
                wait_s = -(-wait_ms // 1000)
                message = f"Too many failed logins. Try again in {wait_s} s."
                raise HttpError(429, message, {"Retry-After": str(wait_s)})
        for key, paid_off_ms in debts.items():
            self._paid_off_ms.pop(key, None)  # which keeps the oldest first
            self._paid_off_ms[key] = paid_off_ms
        while len(self._paid_off_ms) > MAX_TRACKED:
            del self._paid_off_ms[next(iter(self._paid_off_ms))]

    def refund(self, address: str, user: str) -> None:
        """Take back the charge for an attempt that has succeeded."""
        for key, (_, cost_ms) in _limits(address, user).items():
            if key in self._paid_off_ms:
                self._paid_off_ms[key] -= cost_ms


def _limits(address: str, user: str) -> dict[Hashable, tuple[int, int]]:
    """One machine commonly has a whole /64 of IPv6 addresses."""
    source = ip_network((address, 64), strict=False) if ":" in address else address
    return {(source, hash(user)): FOR_A_NAME, source: FOR_AN_ADDRESS}
