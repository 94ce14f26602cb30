"""Keeps this broker from starting beside Apache Kafka's, and reports those that come later."""

import asyncio
import logging
from contextlib import suppress

from broker.config.broker_config import BrokerConfig
from controller.metadata import kafka_brokers
from controller.store import StoreSession, StoreUnavailableError

log = logging.getLogger(__name__)

_REPEAT_MS = 60_000
_RETRY_MS = 500


async def refuse_to_start_beside_kafka(config: BrokerConfig) -> None:
    """Call this before anything is written. Raises ConfigError or StoreUnavailableError."""
    if not config.zookeeper_connect:
        return
    from controller.store.zookeeper import ZooKeeperStore

    timeouts = config.zookeeper_session_timeout_ms, config.zookeeper_connection_timeout_ms
    store = ZooKeeperStore(config.zookeeper_connect, *timeouts, config.digest)
    try:
        # Locking the znodes would shut Kafka out of them.
        await kafka_brokers.refuse(await store.connect_without_locking())
    finally:
        await store.close()


class KafkaWatch:
    def __init__(self) -> None:
        self.warning: str | None = None  # for as long as a Kafka broker is registered

    async def run(self, session: StoreSession) -> None:
        stale = asyncio.Event()
        while not session.ended.is_set():
            stale.clear()
            try:
                self._report(await kafka_brokers.registered(session, stale))
            except StoreUnavailableError:
                await asyncio.sleep(_RETRY_MS / 1000)
                continue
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
