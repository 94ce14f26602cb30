"""Gives out producer ids, which idempotent producers need. Kafka's class is ProducerIdManager.

No two producers of a cluster may get the same id. So each broker takes them from a block of its
own, and asks the controller for the next block with AllocateProducerIds (KIP-730).
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from broker.cluster.peers import Peers
from broker.cluster.registration import BrokerRegistration
from protocol.errors import Code, KafkaError
from protocol.messages.producer_ids import AllocateProducerIdsRequest

_TIMEOUT_MS = 5000


class ProducerIdManager:
    """Holds what is left of this broker's block of ids."""

    def __init__(self, peers: Peers, registration: BrokerRegistration) -> None:
        self._peers = peers
        self._registration = registration
        self._block: Iterator[int] = iter(())
        self._asking = asyncio.Lock()

    async def take(self) -> int:
        """Return an unused id. Without a controller, raise a KafkaError that clients retry."""
        async with self._asking:
            if (producer_id := next(self._block, None)) is None:
                self._block = iter(await self._allocate())
                producer_id = next(self._block)
        return producer_id

    async def _allocate(self) -> range:

        request = AllocateProducerIdsRequest(
            broker_id=self._registration.id, broker_epoch=self._registration.epoch
        )
        with suppress(OSError):
            block = await self._peers.call_controller(request, _TIMEOUT_MS)
            if not block.error_code:
                first = block.producer_id_start
                return range(first, first + block.producer_id_len)
        raise KafkaError(Code.COORDINATOR_LOAD_IN_PROGRESS)
