"""How far a start has come with its logs, for the broker's log and for /health."""

import asyncio
import logging
from dataclasses import dataclass

logger = logging.getLogger(__name__)

REPORT_INTERVAL_MS = 3000


class ReplayedBytes(int):
    """A step of the second pass, which rebuilds the producers' state. A plain int is a check's."""


@dataclass(eq=False, repr=False)
class LoadProgress:
    """`total_bytes` grows while the logs are opened, since only that shows what needs checking."""

    total_logs: int = 0
    loaded_logs: int = 0
    total_bytes: int = 0
    checked_bytes: int = 0
    replayed_bytes: int = 0

    @property
    def is_under_way(self) -> bool:
        return self.loaded_logs < self.total_logs

    def __str__(self) -> str:
        logs = f"{self.loaded_logs:,} of {self.total_logs:,} logs loaded"
        if self.total_bytes < 1e6:
            return logs
        checked_mb = min(self.checked_bytes, self.total_bytes) / 1e6
        text = f"{logs}, {checked_mb:,.0f} of {self.total_bytes / 1e6:,.0f} MB checked"
        if self.replayed_bytes:
            text += f", {self.replayed_bytes / 1e6:,.0f} MB replayed for the producers' state"
        return text

    async def report(self) -> None:
        """Log the progress every few seconds, until cancelled. A quick start logs nothing."""
        while True:
            await asyncio.sleep(REPORT_INTERVAL_MS / 1000)
            logger.info("Starting: %s", self)
