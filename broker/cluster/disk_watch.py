"""Takes a broker out of the cluster while one of its disks hangs.

Such a broker's session would live on, so nothing else would move its partitions to brokers that can
write. Kafka has no such check.
"""

import asyncio
import logging
from contextlib import suppress

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.registration import BrokerRegistration
from broker.config.broker_config import BrokerConfig
from host import Host

log = logging.getLogger(__name__)

PROBE_FILE = ".klamm-probe"
_PATIENCE = 5  # in session timeouts, since a busy disk can take seconds over an fsync


async def watch_disks(
    host: Host, config: BrokerConfig, metadata: MetadataCache, registration: BrokerRegistration
) -> None:
    """Write a file to each log directory at intervals, and leave the cluster if that hangs."""

    def probe() -> None:
        for directory in config.storage.directories:
            with suppress(OSError):  # storage deals with a disk that answers with an error
                host.disk.replace(f"{directory}/{PROBE_FILE}", b"")

    while True:
        granted_ms = registration.session.granted_timeout_ms if registration.session else 0
        period_s = (granted_ms or config.zookeeper_session_timeout_ms) / 1000
        await asyncio.sleep(period_s)
        if len(metadata.brokers) < 2:
            continue  # nobody could take over
        probing = host.tasks.spawn(host.blocking(probe))
        await asyncio.wait([probing], timeout=_PATIENCE * period_s)
        if not probing.done():
            log.error("A log directory hangs; leaving the cluster until it answers")
            await registration.leave_until(probing)
