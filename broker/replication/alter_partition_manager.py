"""Carries leaders' ISR proposals to the controller, many in one request.

A proposal is sent until it is answered by a newer state, which comes with the controller's next
LeaderAndIsr. The response only tells whether sending it again would help.
"""

import asyncio
from contextlib import suppress

from broker.cluster.peers import Peers
from broker.cluster.registration import BrokerRegistration
from broker.replication.partition import Partition
from protocol.errors import Code
from protocol.messages.controller import (
    AlterPartitionData,
    AlterPartitionRequest,
    AlterPartitionTopicData,
    BrokerState,
)
from protocol.names import by_topic

_RETRY_MS = 100
_TIMEOUT_MS = 10_000


class AlterPartitionManager:
    def __init__(self, peers: Peers, registration: BrokerRegistration) -> None:
        self._peers = peers
        self._registration = registration
        self._unsent: dict[Partition, None] = {}
        self._due = asyncio.Event()

    def add(self, partition: Partition) -> None:
        self._unsent[partition] = None
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            partitions = [p for p in self._unsent if p.is_leader and p.isr.proposal is not None]
            self._unsent = {}
            judged = not partitions
            try:
                judged = judged or await self._send(partitions)
            finally:
                for partition in () if judged else partitions:
                    self.add(partition)
            if not judged:
                await asyncio.sleep(_RETRY_MS / 1000)

    async def _send(self, partitions: list[Partition]) -> bool:
        """Returns whether the controller in office has judged them."""
        changes = by_topic((p.log.topic_id, self._change(p)) for p in partitions)
        request = AlterPartitionRequest(
            broker_id=self._registration.id,
            broker_epoch=self._registration.epoch,
            topics=[
                AlterPartitionTopicData(topic_id=topic_id, partitions=items)
                for topic_id, items in changes
            ],
        )
        with suppress(OSError):
            response = await self._peers.call_controller(request, _TIMEOUT_MS)
            codes = {result.error_code for topic in response.topics for result in topic.partitions}
            return not response.error_code and Code.NOT_CONTROLLER not in codes
        return False

    def _change(self, partition: Partition) -> AlterPartitionData:
        epochs = partition.isr.proposed_epochs
        return AlterPartitionData(
            partition_index=partition.name.partition,
            leader_epoch=partition.leader_epoch,
            partition_epoch=partition.state.partition_epoch,
            new_isr_with_epochs=[
                BrokerState(broker_id=r, broker_epoch=epochs.get(r, self._registration.epoch))
                for r in partition.isr.proposal or ()
            ],
        )
