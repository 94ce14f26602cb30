"""Limits the rate at which replicas outside the ISR are copied, as during a reassignment.

Kafka's class is ReplicationQuotaManager (KIP-73). A broker has one throttle for what it sends as a
leader, and one for what it fetches as a follower.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from broker.replication.partition import Partition
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Clock
from storage.config import LogConfig

log = logging.getLogger(__name__)

_BURST_MS = 1000  # how much unused time can be saved up


@dataclass(eq=False, repr=False)
class ReplicationThrottle:
    """One side's throttle. Bytes move first, and are then paid for by waiting."""

    side: Literal["leader", "follower"]
    broker_id: int
    settings: DynamicConfigManager
    clock: Clock

    def __post_init__(self) -> None:
        self._rate = 0
        self._listed: WeakKeyDictionary[LogConfig, frozenset[str]] = WeakKeyDictionary()
        self._paid_until_ms = 0.0
        self.settings.on_change.append(self._settings_changed)

    def covers(self, partition: Partition) -> bool:
        """Whether the topic's settings list this replica among the throttled ones."""
        config = partition.log.config
        if (listed := self._listed.get(config)) is None:
            given = getattr(config, f"{self.side}_replication_throttled_replicas")
            listed = self._listed[config] = frozenset(given)
        return "*" in listed or f"{partition.name.partition}:{self.broker_id}" in listed

    def delay_ms(self) -> float:
        """Return how long it is until more may be copied."""
        return max(self._paid_until_ms - self.clock.monotonic_ms(), 0)

    def spend(self, size_bytes: int) -> None:
        if rate := self._rate:
            start_ms = max(self._paid_until_ms, self.clock.monotonic_ms() - _BURST_MS)
            self._paid_until_ms = start_ms + size_bytes * 1000 / rate

    def _settings_changed(self, topics: Sequence[str]) -> None:
        """Read the rate again. A debt that was run up at the old rate is forgiven."""
        name = f"{self.side}.replication.throttled.rate"
        try:
            rate = max(int(self.settings.broker(name) or 0), 0)
        except ValueError:
            log.error("Ignoring %s in the metadata store, since it is not a whole number", name)
            rate = 0
        if rate != self._rate:
            self._rate, self._paid_until_ms = rate, 0.0
