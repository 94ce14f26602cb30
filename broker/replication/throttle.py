"""Limits the rate at which replicas that are out of sync are copied, as for a reassignment."""

import logging
from collections.abc import Sequence
from typing import Literal

from broker.replication.partition import Partition
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Clock

log = logging.getLogger(__name__)

_BURST_MS = 1000


class ReplicationThrottle:
    """One side's throttle. Bytes are paid for after they have moved, with time."""

    def __init__(
        self,
        side: Literal["leader", "follower"],
        broker_id: int,
        settings: DynamicConfigManager,
        clock: Clock,
    ) -> None:
        self._side = side
        self._broker_id = broker_id
        self._settings = settings
        self._clock = clock
        self._rate = 0
        self._paid_until_ms = 0.0
        settings.on_change.append(self._settings_changed)

    def covers(self, partition: Partition) -> bool:
        listed = getattr(partition.log.config, f"{self._side}_replication_throttled_replicas")
        return "*" in listed or f"{partition.name.partition}:{self._broker_id}" in listed

    def delay_ms(self) -> float:
        """How long until more may be copied."""
        return max(self._paid_until_ms - self._clock.monotonic_ms(), 0)

    def spend(self, size_bytes: int) -> None:
        if rate := self._rate:
            start_ms = max(self._paid_until_ms, self._clock.monotonic_ms() - _BURST_MS)
            self._paid_until_ms = start_ms + size_bytes * 1000 / rate

    def _settings_changed(self, topics: Sequence[str]) -> None:
        """What is owed at one rate is not carried over to the next."""
        name = f"{self._side}.replication.throttled.rate"
        try:
            rate = max(int(self._settings.broker(name) or 0), 0)
        except ValueError:
            log.error("Ignoring %s in the metadata store, since it is not a whole number", name)
            rate = 0
        if rate != self._rate:
            self._rate, self._paid_until_ms = rate, 0.0
