"""Reports brokers of Apache Kafka that register in the ZooKeeper of a running cluster.

`controller.metadata.kafka_brokers` says why the two cannot share a cluster.
"""

import asyncio
import logging
from contextlib import suppress

from common.backoff import SLOW_MS, Backoff
from controller.metadata import kafka_brokers
from controller.store import StoreSession, StoreUnavailableError

log = logging.getLogger(__name__)

_REPEAT_MS = 60_000


class KafkaWatch:
    """Warns in the log, and on the operators' port, while a Kafka broker is registered."""

    def __init__(self) -> None:
        self.warning: str | None = None  # for as long as a Kafka broker is registered

    async def run(self, session: StoreSession) -> None:
        """Watch the registrations until the session ends, and repeat a warning once a minute."""
        stale, backoff = asyncio.Event(), Backoff(SLOW_MS)
        while not session.ended.is_set():
            stale.clear()
            try:
                self._report(await kafka_brokers.registered(session, stale))
            except StoreUnavailableError:
                await backoff.wait()
                continue
            backoff.reset()
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPEAT_MS / 1000 if self.warning else None):
                    await stale.wait()

    def _report(self, broker_ids: list[int]) -> None:
        if broker_ids:
            self.warning = (
                f"{kafka_brokers.describe(broker_ids)} Stop Kafka: its brokers count as down, and "
                "until they are gone no klamm broker can start or register again."
            )
            log.error("%s", self.warning)
        elif self.warning:
            self.warning = None
            log.info("No broker of Apache Kafka is registered any more")
