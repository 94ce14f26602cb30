"""The brokers' wall clock, which a test can move ahead, and the age that records have by it.

The monotonic clock never moves. It times connections, requests, logins, quotas and replication,
where the other side lives in real time.

A client's clock does not move either, so by their timestamps the records that it writes after a
jump would be old from the start. Those timestamps are the test's data, and stay as they are.
Instead the clock notes where each log ended at each jump, and a record is aged only by the jumps
that came after it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from host.real.clock import RealClock
from storage.log.log import Log

Offsets: TypeAlias = dict[tuple[bytes, int], int]  # by topic id and partition

_ROUNDING_MS = 1  # some clients round their time up


@dataclass
class _Period:
    """The time from one jump to the next. Its start and end are by the machine's clock."""

    ahead_ms: int
    start_ms: int
    end_ms: int | None = None
    end_offsets: Offsets = field(default_factory=dict)


class MovableClock(RealClock):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._periods = [_Period(0, super().now_ms())]

    @property
    def ahead_ms(self) -> int:
        return self._periods[-1].ahead_ms

    def now_ms(self) -> int:
        return super().now_ms() + self.ahead_ms

    def note_ends(self, logs: Iterable[Log]) -> None:
        """Note where logs end. Call it before each jump, and before a broker closes its logs."""
        ends = self._periods[-1].end_offsets
        for log in logs:
            key = log.topic_id, log.partition.partition
            ends[key] = max(ends.get(key, 0), log.offsets.log_end_offset)

    def advance(self, step_ms: int) -> None:
        real_ms = self._periods[-1].end_ms = super().now_ms()
        self._periods.append(_Period(self.ahead_ms + step_ms, real_ms))

    def written_ms(self, topic_id: bytes, partition: int, offset: int, timestamp_ms: int) -> int:
        """Return the time on this clock from which a record's age counts."""
        key, last = (topic_id, partition), self._periods[-1]
        period = next((p for p in self._periods if offset < p.end_offsets.get(key, 0)), last)
        if timestamp_ms <= (period.end_ms or super().now_ms()) + _ROUNDING_MS:
            return timestamp_ms + period.ahead_ms
        # It was ahead of the machine, so it is by this clock already, as under LogAppendTime.
        # As a segment's largest timestamp, it may come from an earlier period than the last record.
        return max(timestamp_ms, period.start_ms + period.ahead_ms)
