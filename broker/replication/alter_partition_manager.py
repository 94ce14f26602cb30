"""Sends leaders' proposals for their ISRs to the controller, many in one AlterPartition request.

Kafka's class is AlterPartitionManager (KIP-497). A proposal stands until the leader gets a newer
state, which comes with the controller's next LeaderAndIsr. The response only tells whether the
proposal has to be sent again.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from broker.cluster.peers import Peers
from broker.cluster.registration import BrokerRegistration
from broker.replication.partition import Partition
from common.backoff import Backoff
from protocol.errors import Code
from protocol.messages import controller as wire
from protocol.names import by_topic

_TIMEOUT_MS = 10_000
MAX_PROPOSALS = 1000  # in one request, which is built at once and must be answered in time


class AlterPartitionManager:
    """Holds the partitions whose proposals the controller has yet to judge."""

    def __init__(self, peers: Peers, registration: BrokerRegistration) -> None:
        self._peers = peers
        self._registration = registration
        self._unsent: dict[Partition, None] = {}
        self._due = asyncio.Event()

    def add(self, partition: Partition) -> None:
        """Have a partition's proposal sent with the next request."""
        self._unsent[partition] = None
        self._due.set()

    async def run(self) -> None:
        """Send proposals as they come, one request at a time, until each has been judged."""
        backoff = Backoff()
        while await self._due.wait():
            partitions = self._take()
            judged = not partitions
            try:
                judged = judged or await self._send(partitions)
            finally:
                for partition in () if judged else partitions:
                    self.add(partition)
            if judged:
                backoff.reset()
                await asyncio.sleep(0)  # there may have been nothing to send, and so no wait
            else:
                await backoff.wait()

    async def call(
        self, changes: Iterable[tuple[bytes, wire.AlterPartitionData]]
    ) -> wire.AlterPartitionResponse:
        """Send one request, whose changes are given with their topic ids. Raises OSError."""
        topics = [
            wire.AlterPartitionTopicData(topic_id=topic_id, partitions=items)
            for topic_id, items in by_topic(changes)
        ]
        request = wire.AlterPartitionRequest(
            broker_id=self._registration.id, broker_epoch=self._registration.epoch, topics=topics
        )
        return await self._peers.call_controller(request, _TIMEOUT_MS)

    def _take(self) -> list[Partition]:
        """Return the partitions for the next request, which have waited longest."""
        oldest = list(islice(self._unsent, MAX_PROPOSALS))
        for partition in oldest:
            del self._unsent[partition]
        if not self._unsent:
            self._due.clear()
        return [each for each in oldest if each.is_leader and each.isr.proposal is not None]

    async def _send(self, partitions: list[Partition]) -> bool:
        """Send proposals, and return whether the present controller has judged them."""
        with suppress(OSError):
            response = await self.call((p.log.topic_id, self._change(p)) for p in partitions)
            codes = {result.error_code for topic in response.topics for result in topic.partitions}
            return not response.error_code and Code.NOT_CONTROLLER not in codes
        return False

    def _change(self, partition: Partition) -> wire.AlterPartitionData:
        """Describe a proposal, with the broker epoch in which each member caught up (KIP-903)."""
        epochs = partition.isr.proposed_epochs
        return wire.AlterPartitionData(
            partition_index=partition.name.partition,
            leader_epoch=partition.leader_epoch,
            partition_epoch=partition.state.partition_epoch,
            new_isr_with_epochs=[
                wire.BrokerState(broker_id=r, broker_epoch=epochs.get(r, self._registration.epoch))
                for r in partition.isr.proposal or ()
            ],
        )
