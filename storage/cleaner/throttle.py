"""Slows the producers of the logs on which the cleaner is too far behind.

A pass reads a log twice. So if those producers together write a quarter of what the cleaner reads,
each pass finds about half the dirty bytes of the one before. Kafka has nothing like this.
"""

from collections.abc import Collection

from host import Clock
from protocol.names import TopicPartition

_SHARE_OF_READS = 0.25
_FIRST_READ_RATE = 100e6  # bytes a second, assumed until a pass has shown otherwise
_LEAST_RATE = 256 << 10  # for each log, so that no producer is stopped altogether
_SMOOTHING_MS = 5000
MAX_DELAY_MS = 5000  # five requests in flight must not outlast a client's usual 30 s timeout


class CleanerThrottle:
    def __init__(self, clock: Clock) -> None:
        # The throttled partitions, each with the time until which its writes use up its rate.
        self.partitions: dict[tuple[str, int], float] = {}
        self.writes = 0  # how many batches it has counted
        self._now_ms = clock.monotonic_ms
        self._read_rate = _FIRST_READ_RATE

    def note_reading(self, size_bytes: int, elapsed_ms: int) -> None:
        """Take into account how much the cleaner has read in a time in which it was at work."""
        if elapsed_ms > 0:
            weight = min(elapsed_ms / _SMOOTHING_MS, 1)
            self._read_rate += weight * (size_bytes * 1000 / elapsed_ms - self._read_rate)

    def apply_to(self, partitions: Collection[TopicPartition]) -> None:
        """Throttle these partitions, and no others."""
        self.partitions = {each: self.partitions.get(each, 0) for each in partitions}

    def wait_ms(self, partition: tuple[str, int]) -> int:
        """How long the next write to a partition has to wait."""
        paid_ms = self.partitions.get(partition)
        return max(int(paid_ms - self._now_ms()), 0) if paid_ms else 0

    def charge(self, partition: TopicPartition, size_bytes: int) -> int:
        """Count a write to a throttled partition, and return its throttle time."""
        rate = max(self._read_rate * _SHARE_OF_READS / len(self.partitions), _LEAST_RATE)
        now_ms = self._now_ms()
        paid_ms = max(self.partitions[partition], now_ms) + size_bytes * 1000 / rate
        self.partitions[partition] = min(paid_ms, now_ms + MAX_DELAY_MS)
        self.writes += 1
        return self.wait_ms(partition)
