"""Slows the producers of the logs on which the cleaner is too far behind.

A pass reads a log twice. So if those producers together write a quarter of what the cleaner reads,
each pass finds about half the dirty bytes of the one before. Kafka has nothing like this.
"""

from collections.abc import Collection

from host import Clock
from storage.log.log import Log

_SHARE_OF_READS = 0.25
_FIRST_READ_RATE = 100e6  # bytes a second, assumed until a pass has shown otherwise
_LEAST_RATE = 256 << 10  # for each log, so that no producer is stopped altogether
_SMOOTHING_MS = 5000
MAX_DELAY_MS = 5000  # five requests in flight must not outlast a client's usual 30 s timeout


class CleanerThrottle:
    def __init__(self, clock: Clock) -> None:
        # The throttled logs, each with the time until which its last writes use up its rate.
        self.logs: dict[Log, float] = {}
        self.delayed_ms = 0  # the sum of all throttle times
        self._now_ms = clock.monotonic_ms
        self._read_rate = _FIRST_READ_RATE

    def note_reading(self, size_bytes: int, elapsed_ms: int) -> None:
        """Take into account how much the cleaner has read in a time in which it was at work."""
        if elapsed_ms > 0:
            weight = min(elapsed_ms / _SMOOTHING_MS, 1)
            self._read_rate += weight * (size_bytes * 1000 / elapsed_ms - self._read_rate)

    def apply_to(self, logs: Collection[Log]) -> None:
        """Throttle these logs, and no others."""
        for log in [log for log in self.logs if log not in logs]:
            del self.logs[log]
        for log in logs:
            self.logs.setdefault(log, 0)

    def wait_ms(self, log: Log) -> int:
        """How long the next write to a log has to wait."""
        return max(int(self.logs.get(log, 0) - self._now_ms()), 0)

    def charge(self, log: Log, size_bytes: int) -> int:
        """Count a write to a throttled log, and return its throttle time."""
        rate = max(self._read_rate * _SHARE_OF_READS / len(self.logs), _LEAST_RATE)
        now_ms = self._now_ms()
        paid_ms = max(self.logs[log], now_ms) + size_bytes * 1000 / rate
        self.logs[log] = min(paid_ms, now_ms + MAX_DELAY_MS)
        self.delayed_ms += (throttle_ms := self.wait_ms(log))
        return throttle_ms
