"""Writes pieces to the target inside a transaction, each once and in order.

Requests are pipelined, as deep as brokers remember a producer's batches: one that is sent again
then gets the offset that it got before.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate

from client.network.cluster import ClusterClient
from client.network.errors import BAD_RECORDS, is_retriable
from client.producer.batch_builder import seal
from client.producer.transaction_manager import TransactionManager
from common.settings import MAX_INT
from connect.mirror.repack import TargetBatch
from protocol.errors import Code, KafkaError
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from protocol.names import TopicPartition, by_topic

# These concern one partition, and mean that nothing was written.
_REFUSALS = (
    *BAD_RECORDS,
    *(Code.CORRUPT_MESSAGE, Code.UNSUPPORTED_COMPRESSION_TYPE, Code.TOPIC_AUTHORIZATION_FAILED),
)
_DEPTH = 5
_REQUEST_BYTES = 8 << 20

_Outcomes = dict[TopicPartition, int | Exception]


@dataclass(slots=True, eq=False)
class Load:
    """Some pieces for one partition, and what became of them."""

    name: TopicPartition
    batches: list[TargetBatch]
    offsets: list[int] = field(default_factory=list)  # of those written
    refusal: KafkaError | None = None  # of the one after those
    sequences: list[int] = field(default_factory=list)
    sent: int = 0
    in_doubt: bool = False  # a piece without an offset may be in the log

    @property
    def is_pending(self) -> bool:
        return len(self.offsets) < len(self.batches) and not self.refusal

    @property
    def may_send(self) -> bool:
        """A broker takes any sequence from a producer that it has not met: the first goes alone."""
        known = self.sequences[0] or self.offsets
        return self.sent < len(self.batches) and bool(known or not self.sent)


class Writer:
    def __init__(
        self, cluster: ClusterClient, transactions: TransactionManager, timeout_ms: int
    ) -> None:
        self._cluster = cluster
        self._transactions = transactions
        self._timeout_ms = timeout_ms
        self._sequences: dict[TopicPartition, int] = {}

    async def write(self, loads: list[Load]) -> None:
        """After a KafkaError or OSError, the transaction must not commit."""
        for load in loads:
            counts = (batch.header.count_ for batch in load.batches)
            load.sequences = list(accumulate(counts, initial=self._sequences.get(load.name, 0)))
        await self._enrol(loads)
        while any(load.is_pending for load in loads):
            await self._cluster.retry(lambda: self._attempt(loads), self._timeout_ms)
        self._sequences.update((load.name, load.sequences[len(load.offsets)]) for load in loads)

    async def _enrol(self, loads: list[Load]) -> None:
        try:
            await self._transactions.add(load.name for load in loads)
        except KafkaError as error:
            if error.code not in _REFUSALS:
                raise
            if len(loads) == 1:
                loads[0].refusal = error
                return
            for load in loads:
                await self._enrol([load])

    async def _attempt(self, loads: list[Load]) -> None:
        led = by_topic((self._cluster.leader(x.name)[0], x) for x in loads if x.is_pending)
        errors = await asyncio.gather(*(self._stream(leader, share) for leader, share in led))
        if found := [error for each in errors for error in each]:
            raise min(found, key=is_retriable)

    async def _stream(self, leader: int, loads: list[Load]) -> list[Exception]:
        """Send one broker its pieces, each partition's until one of them fails."""
        before = {load: len(load.offsets) for load in loads}
        failed: dict[Load, Exception] = {}
        flight: deque[tuple[list[Load], asyncio.Task[_Outcomes]]] = deque()
        for load in loads:
            load.sent = len(load.offsets)
        while True:
            while len(flight) < _DEPTH and (
                ready := [load for load in loads if load.may_send and load not in failed]
            ):
                wave, request = self._next_request(ready)
                flight.append((wave, self._cluster.host.tasks.spawn(self._call(leader, request))))
            if not flight:
                break
            wave, task = flight.popleft()
            outcomes = await task
            for load in wave:
                outcome = outcomes[load.name]
                if isinstance(outcome, Exception):
                    failed.setdefault(load, outcome)
                    load.in_doubt |= is_retriable(outcome)
                elif load in failed:
                    load.in_doubt = True
                else:
                    load.offsets.append(outcome)
        return [e for load, e in failed.items() if not _settle(load, e, before[load])]

    def _next_request(self, ready: list[Load]) -> tuple[list[Load], ProduceRequest]:
        """A request may hold only one batch for each partition."""
        producer = self._transactions
        wave, items, size_bytes = [], [], 0
        for load in ready:
            header, payload, _ = load.batches[load.sent]
            sequence = load.sequences[load.sent] & MAX_INT
            batch = seal(header, payload, producer.producer_id, producer.epoch, sequence, True)
            topic, index = load.name
            items.append((topic, PartitionProduceData(index=index, records=memoryview(batch))))
            wave.append(load)
            load.sent += 1
            if (size_bytes := size_bytes + len(batch)) > _REQUEST_BYTES:
                break
        return wave, ProduceRequest(
            transactional_id=producer.id,
            acks=-1,
            timeout_ms=self._cluster.request_timeout_ms,
            topic_data=[
                TopicProduceData(name=t, partition_data=data) for t, data in by_topic(items)
            ],
        )

    async def _call(self, leader: int, request: ProduceRequest) -> _Outcomes:
        try:
            response = await self._cluster.call(leader, request)
        except (OSError, KafkaError) as error:
            return {
                TopicPartition(topic.name, data.index): error
                for topic in request.topic_data
                for data in topic.partition_data
            }
        return {
            TopicPartition(topic.name, result.index): (
                KafkaError(result.error_code, result.error_message)
                if result.error_code
                else result.base_offset
            )
            for topic in response.responses
            for result in topic.partition_responses
        }


def _settle(load: Load, error: Exception, written_before: int) -> bool:
    """Whether the transaction can go on without further ado."""
    if not isinstance(error, KafkaError):
        return False
    if error.code in _REFUSALS and not load.in_doubt:
        load.refusal = error
        return True
    # A request may overtake those that wait for a new connection.
    return error.code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER and len(load.offsets) > written_before
