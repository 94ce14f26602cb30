"""The pause between a failed attempt and the next one. Kafka's class is ExponentialBackoff.

The first pause is short, because most failures end within moments, as when a leader moves. Each
further pause is twice as long, up to a limit, so that a long outage costs little work.
"""

import asyncio
from random import Random

# The two limits that klamm uses. Where clients wait for the outcome, as in a failover, the limit
# is low, since they may wait for one whole pause after the cause has gone.
QUICK_MS = 100
SLOW_MS = 500  # for work in the background, and for attempts that write to the log when they fail


class Backoff:
    """The pauses of one series of attempts. Call `reset` after a success, to start a new series."""

    __slots__ = ("_first_ms", "_longest_ms", "_random", "_upcoming_ms", "failures")

    def __init__(
        self, longest_ms: int = QUICK_MS, *, first_ms: int = 0, random: Random | None = None
    ) -> None:
        """The first pause is a tenth of the longest, unless `first_ms` is given.

        With `random`, a random part of each pause is left out. That is for competitors that would
        otherwise retry at the same moment, and get in each other's way again.
        """
        self._longest_ms = longest_ms
        self._first_ms = min(first_ms or max(longest_ms // 10, 1), longest_ms)
        self._random = random
        self.reset()

    def reset(self) -> None:
        self.failures = 0  # in this series, so a caller can log only the first
        self._upcoming_ms = self._first_ms

    def next_ms(self) -> int:
        """Count a failure, and return the pause that follows it. This is for setting a timer."""
        pause_ms = self._upcoming_ms
        self.failures += 1
        self._upcoming_ms = min(2 * pause_ms, self._longest_ms)
        return self._random.randint(0, pause_ms) if self._random else pause_ms

    async def wait(self) -> None:
        """Count a failure, and sleep for the pause that follows it."""
        await asyncio.sleep(self.next_ms() / 1000)
