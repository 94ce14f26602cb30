"""The batches that a producer has yet to deliver, in one queue for each partition.

This is Kafka's RecordAccumulator. `Producer` adds records to the last batch of a queue, and
`Sender` takes the first batch away once it is written or has failed.

The records of one call may be spread over batches, and a batch may hold the records of many calls.
So each batch lists the calls that wait for it, and how many of its records belong to each.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from client.producer.batch_builder import BatchBuilder, WholeBatch
from common.settings import MAX_INT
from protocol.errors import KafkaError
from protocol.names import TopicPartition

_MAX_EPOCH = 32_767


class PendingSend:
    """One call's records. The future gives the last one's offset, or the first error."""

    __slots__ = ("_left", "future")

    def __init__(self, count: int) -> None:
        self.future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._left = count
        self.succeed(0, 0)  # a call without records is done at once

    def succeed(self, base_offset: int, count: int) -> None:
        self._left -= count
        if not self._left and not self.future.done():  # the caller may have cancelled it
            self.future.set_result(base_offset + count - 1)

    def fail(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


@dataclass(slots=True)
class Delivery:
    """What has become of the whole batches that one call sent to one partition."""

    offsets: list[int] = field(default_factory=list)  # the base offsets of those that were written
    refusal: KafkaError | None = None  # why the next one was not; none after it was written either

    def succeed(self, base_offset: int, count: int) -> None:
        self.offsets.append(base_offset)

    def fail(self, error: Exception) -> None:
        if isinstance(error, KafkaError):
            self.refusal = error


@dataclass(slots=True, eq=False)
class ProducerBatch:
    """A batch in a queue, and the calls that wait for it."""

    deadline_ms: int  # an attempt that fails after this time is the last
    records: BatchBuilder | WholeBatch
    calls: list[tuple[PendingSend | Delivery, int]] = field(default_factory=list)  # with counts
    encoded: bytearray | None = None  # once it is set, every attempt sends these very bytes

    @property
    def is_whole(self) -> bool:
        return isinstance(self.records, WholeBatch)

    def succeed(self, base_offset: int) -> None:
        for call, count in self.calls:
            call.succeed(base_offset, count)
            base_offset += count

    def fail(self, error: Exception) -> None:
        for call, _ in self.calls:
            call.fail(error)

    def split(self) -> list["ProducerBatch"]:
        """Two batches with half of the records each."""
        assert isinstance(self.records, BatchBuilder)
        first, second = (ProducerBatch(self.deadline_ms, half) for half in self.records.halves())
        left = len(first.records)
        for call, count in self.calls:
            if early := min(count, left):
                first.calls.append((call, early))
            if count > early:
                second.calls.append((call, count - early))
            left -= early
        return [first, second]


@dataclass(slots=True, eq=False)
class PartitionQueue:
    """One partition's batches, and the numbers by which its leader recognizes a repeated one.

    The epoch is kept here, and not once for the producer, because brokers keep it by partition too.
    """

    name: TopicPartition
    batches: deque[ProducerBatch] = field(default_factory=deque)
    producer_id: int = -1
    epoch: int = 0
    sequence: int = 0  # of the first record in the first batch
    in_doubt: int = 0  # how many of the first batches may be in the log, though unacknowledged

    def write_as(self, producer_id: int, epoch: int) -> None:
        """Use this producer id and epoch. If either is new, sequences start again at 0."""
        if (producer_id, epoch) != (self.producer_id, self.epoch):
            self.producer_id, self.epoch, self.sequence = producer_id, epoch, 0

    def bump_epoch(self) -> None:
        """Go on to the next epoch. After the last, the queue needs a new producer id."""
        epoch = (self.epoch + 1) % _MAX_EPOCH
        self.write_as(self.producer_id if epoch else -1, epoch)

    def encode(self, index: int, codec: int, transactional: bool) -> bytearray:
        """The bytes to send for one of the batches. From now on, it takes no more records."""
        batch = self.batches[index]
        if not batch.encoded:
            sequence = self.sequence + sum(len(b.records) for b in islice(self.batches, index))
            whole = batch.records
            if isinstance(whole, BatchBuilder):
                whole = whole.finish(codec)
            batch.encoded = whole.seal(
                self.producer_id, self.epoch, sequence & MAX_INT, transactional
            )
        return batch.encoded

    def note_doubt(self, count: int) -> None:
        self.in_doubt = max(self.in_doubt, count)

    def split_first(self) -> None:
        self.batches.extendleft(reversed(self.batches.popleft().split()))

    def take_first(self, is_written: bool) -> ProducerBatch:
        batch, self.in_doubt = self.batches.popleft(), max(self.in_doubt - 1, 0)
        if is_written:
            self.sequence = (self.sequence + len(batch.records)) & MAX_INT
        return batch


class RecordAccumulator:
    """All the queues of one producer, and the count of bytes by which its memory is bounded."""

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._queues: dict[TopicPartition, PartitionQueue] = {}
        self._held_bytes = 0
        self._awaited_bytes = 0  # the highest limit that a `fall_below` is waiting for
        self._shrunk = asyncio.Event()

    def queue(self, name: TopicPartition) -> PartitionQueue:
        return self._queues.get(name) or self._queues.setdefault(name, PartitionQueue(name))

    def append(
        self,
        queue: PartitionQueue,
        call: PendingSend,
        timestamps: list[int],
        contents: list[bytes],
        deadline_ms: int,
    ) -> None:
        """Fill the queue's last batch with records if it has not been sent, and then new ones."""
        start, batches = 0, queue.batches
        builder = batches[-1].records if batches and not batches[-1].encoded else None
        while start < len(contents):
            if not isinstance(builder, BatchBuilder):
                builder = BatchBuilder()
                batches.append(ProducerBatch(deadline_ms, builder))
            size_bytes = builder.size_bytes
            if count := builder.fill(timestamps, contents, start, self._batch_bytes):
                batches[-1].calls.append((call, count))
                self._held_bytes += builder.size_bytes - size_bytes
                start += count
            builder = None

    def append_whole(
        self, queue: PartitionQueue, call: Delivery, batch: WholeBatch, deadline_ms: int
    ) -> None:
        queue.batches.append(ProducerBatch(deadline_ms, batch, [(call, len(batch))]))
        self._held_bytes += batch.size_bytes

    def take(self, queue: PartitionQueue, *, is_written: bool = False) -> ProducerBatch:
        """Remove a queue's first batch. The caller tells it whether it has succeeded or failed."""
        batch = queue.take_first(is_written)
        self._held_bytes -= batch.records.size_bytes
        if self._held_bytes < self._awaited_bytes:
            self._awaited_bytes = 0
            self._shrunk.set()
        return batch

    async def fall_below(self, limit_bytes: int) -> None:
        """Wait until the queues hold fewer bytes than this."""
        while self._held_bytes >= limit_bytes:
            self._awaited_bytes = max(self._awaited_bytes, limit_bytes)
            self._shrunk.clear()
            await self._shrunk.wait()
