"""Writes one partition's records to the target, each once, however often a restore is run.

The producer id follows from the backup and from the offset of the first restored record, and a
record's sequence number is its place among the restored ones. So the log itself tells a later run
which of its records are this backup's, and how many. And the leader refuses a batch that a killed
or a concurrent run has written already. The client's `Producer` chooses its own id and sequence
numbers, which is why it is not used.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256

from client.consumer.batches import BatchIterator, fetch_once
from client.network.errors import TOO_LARGE, check_response
from client.producer.repack import TargetBatch, is_tiny, repack
from common.settings import MAX_INT
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartitionData
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from protocol.names import TopicPartition
from protocol.records.batch import Header
from protocol.records.compression import GZIP, NONE

_MAX_IN_FLIGHT = 5  # a broker remembers this many batches of a producer, to recognize retries
_ID_BYTES = 6
_FIRST_ID = 1 << 8 * _ID_BYTES  # far above where a cluster's own ids begin

# Each batch is a request and a write to the leader's disk. Merging one with fewer records and bytes
# than these costs less than that.
_MERGED_RECORDS, _MERGED_PLAIN_BYTES, _MERGED_COMPRESSED_BYTES = 200, 100 << 10, 20 << 10


@dataclass(eq=False)
class TargetPartition:
    brokers: CommandClient
    name: TopicPartition
    origin: str  # it differs for each topic of each backup
    total: int  # the records that the backup has
    base: int = 0  # the offset of the first of them on the target
    present: int = 0  # how many of them have been written, by any run
    new_offsets: dict[int, int] = field(default_factory=dict)  # by the source's offsets

    def __post_init__(self) -> None:
        self._taken = 0  # the records that `take` has seen
        self._positions: list[int] = []  # that are still to be translated, the lowest last
        self._queue: deque[TargetBatch] = deque()
        self._is_known = False  # whether the leader has taken a batch from this run
        self._sending = asyncio.Lock()

    async def recognize(self, start: int, end: int) -> bool:
        """Find out how far earlier runs have come. False if the log has other records."""
        if start == end:
            self.base = start
            return True
        if (base := await self._base_at(start)) is None:
            return False
        self.base, self.present = base, min(end - base, self.total)
        last = base + self.present - 1
        return last < start or await self._base_at(last) == base

    def translate(self, offsets: Iterable[int]) -> None:
        """Have `take` find for each offset of the source where the next record is on the target."""
        self._positions = sorted(set(offsets), reverse=True)
        self.new_offsets = dict.fromkeys(self._positions, self.base + self.total)

    def take(self, data: memoryview, batch_bytes: int) -> int:
        """Queue the backup's next batches, without the records that the target has.

        Returns how many of the backup's records it has been given so far.
        """
        batches, first_missing = self._repacked(data, 0, batch_bytes), None
        is_all_missing = self._taken >= self.present
        for first, count in (span for batch in batches for span in batch.spans):
            while self._positions and self._positions[-1] < first + count:
                old = self._positions.pop()
                self.new_offsets[old] = self.base + self._taken + max(0, old - first)
            if self._taken <= self.present < self._taken + count:
                first_missing = first + self.present - self._taken
            self._taken += count
        if is_all_missing:
            self._queue += batches
        elif first_missing is not None:
            self._queue += self._repacked(data, first_missing, batch_bytes)
        return self._taken

    async def flush(self, goal: int) -> None:
        """Send queued batches until the target has `goal` records. Calls may overlap."""
        try:
            async with self._sending:
                while self.present < goal:
                    send = partial(self._send_queue, goal)
                    await self.brokers.retry(send, self.brokers.timeout_ms)
        except KafkaError as error:
            if error.code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
                problem = "another restore is writing to it, or its log was truncated"
            elif error.code in TOO_LARGE:
                problem = "a record is larger than the brokers take; see its segment.bytes"
            elif error.code in (Code.INVALID_RECORD, Code.CORRUPT_MESSAGE):
                problem = f"its leader refuses the backup's records ({error})"
            else:
                raise
            raise CommandError(f"Cannot restore {self.name}, as {problem}.") from None

    def _producer_id(self, base: int) -> int:
        return _FIRST_ID + int.from_bytes(
            sha256(f"{self.origin} {base}".encode()).digest()[:_ID_BYTES]
        )

    async def _base_at(self, offset: int) -> int | None:
        """If the first batch from `offset` on is this backup's, where its restore began."""

        async def attempt() -> FetchPartitionData:
            call = partial(self.brokers.call, self.brokers.leader(self.name)[0])
            topic_id = self.brokers.topics[self.name.topic].topic_id
            return await fetch_once(call, self.name, topic_id, offset, 1, read_committed=False)

        for header, _, _ in BatchIterator(
            await self.brokers.retry(attempt, self.brokers.timeout_ms)
        ):
            # Sequence numbers start again after 2**31 records.
            for base in range(header.base_offset - header.base_sequence, -1, -MAX_INT - 1):
                if header.producer_id == self._producer_id(base):
                    return base
            break
        return None

    def _repacked(self, data: memoryview, position: int, batch_bytes: int) -> list[TargetBatch]:
        fetched = FetchPartitionData(partition_index=0, high_watermark=0, records=data)
        result = repack(fetched, position, batch_bytes, is_worth_merging=_is_worth_merging)
        if result.damage:
            raise CommandError(f"Cannot restore {self.name}: {result.damage}.")
        return result.batches

    async def _send_queue(self, goal: int) -> None:
        """Send batches until the first error, which is raised only if none was written.

        A leader takes any sequence number from a producer that it does not know, and so would not
        notice that a batch is missing. That is why the first one goes alone.
        """
        in_flight: deque[asyncio.Task[int]] = deque()
        leader, _ = self.brokers.leader(self.name)
        before = sent = self.present
        try:
            while self.present < goal:
                room = _MAX_IN_FLIGHT if self._is_known else 1
                while len(in_flight) < room and sent < goal:
                    batch = self._queue[len(in_flight)]
                    in_flight.append(asyncio.create_task(self._produce(leader, batch, sent)))
                    sent += len(batch)
                if await in_flight[0] != self.base + self.present:
                    raise CommandError(
                        f"Another client is writing to {self.name}. Stop it, delete the topic, "
                        "and restore again."
                    )
                in_flight.popleft()
                self.present += len(self._queue.popleft())
                self._is_known = True
        except (OSError, KafkaError):
            self._is_known = False
            await asyncio.wait(in_flight)
            if self.present == before:
                raise
        finally:
            for task in in_flight:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # these errors only follow from the first

    async def _produce(self, leader: int, batch: TargetBatch, place: int) -> int:
        sealed = batch.seal(self._producer_id(self.base), 0, place & MAX_INT, transactional=False)
        data = PartitionProduceData(index=self.name.partition, records=memoryview(sealed))
        request = ProduceRequest(
            acks=-1,
            timeout_ms=self.brokers.request_timeout_ms,
            topic_data=[TopicProduceData(name=self.name.topic, partition_data=[data])],
        )
        response = await self.brokers.call(leader, request)
        check_response(response)
        return response.responses[0].partition_responses[0].base_offset


def _is_worth_merging(header: Header) -> bool:
    if header.codec == GZIP:  # it is too slow to compress more than a few records again
        return is_tiny(header)
    most_bytes = _MERGED_PLAIN_BYTES if header.codec == NONE else _MERGED_COMPRESSED_BYTES
    return header.count_ < _MERGED_RECORDS and header.length < most_bytes
