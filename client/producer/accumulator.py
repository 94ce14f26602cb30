"""What a producer has yet to deliver: for each partition, a lane of batches.

A call's records may be spread over batches, and a batch may hold the records of many calls. Each
call has a receipt, and each batch knows which of its records are whose.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from client.producer.batch_builder import BatchBuilder
from protocol.names import TopicPartition


class PendingSend:
    """Its future gives the offset of the record that was written last, or the first error."""

    __slots__ = ("_left", "future")

    def __init__(self, count: int) -> None:
        self.future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._left = count
        self.settle(0, -1)

    def settle(self, count: int, last_offset: int) -> None:
        self._left -= count
        if not self._left and not self.future.done():  # its owner may have cancelled it
            self.future.set_result(last_offset)

    def fail(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


@dataclass(slots=True, eq=False)
class ProducerBatch:
    deadline_ms: int
    records: BatchBuilder = field(default_factory=BatchBuilder)
    owners: list[tuple[PendingSend, int]] = field(default_factory=list)  # with counts, in order
    encoded: bytearray | None = None  # once set, every attempt sends these very bytes

    def succeed(self, base_offset: int) -> None:
        for receipt, count in self.owners:
            base_offset += count
            receipt.settle(count, base_offset - 1)

    def fail(self, error: Exception) -> None:
        for receipt, _ in self.owners:
            receipt.fail(error)

    def halves(self) -> list["ProducerBatch"]:
        first, second = (ProducerBatch(self.deadline_ms, half) for half in self.records.halves())
        left = len(first.records)
        for receipt, count in self.owners:
            if early := min(count, left):
                first.owners.append((receipt, early))
            if count > early:
                second.owners.append((receipt, count - early))
            left -= early
        return [first, second]


@dataclass(slots=True, eq=False)
class PartitionQueue:
    """The batches for one partition. Brokers keep epochs by partition, and so does this."""

    name: TopicPartition
    batches: deque[ProducerBatch] = field(default_factory=deque)
    producer_id: int = -1
    epoch: int = 0
    sequence: int = 0
    leader_epoch: int = -1  # of the leader that its last attempt was meant for


class RecordAccumulator:
    def __init__(self) -> None:
        self.lanes: dict[TopicPartition, PartitionQueue] = {}
        self.held_bytes = 0
        self._shrunk = asyncio.Event()

    def lane(self, name: TopicPartition) -> PartitionQueue:
        return self.lanes.get(name) or self.lanes.setdefault(name, PartitionQueue(name))

    def add(
        self,
        lane: PartitionQueue,
        receipt: PendingSend,
        timestamps: list[int],
        contents: list[bytes],
        room: int,
        deadline_ms: int,
    ) -> None:
        """Fill the lane's last batch up to `room` bytes, and then new ones."""
        start, batches = 0, lane.batches
        is_open = bool(batches) and not batches[-1].encoded
        while start < len(contents):
            if not is_open:
                batches.append(ProducerBatch(deadline_ms))
            records, is_open = batches[-1].records, False
            size_bytes = records.size_bytes
            if count := records.fill(timestamps, contents, start, room):
                batches[-1].owners.append((receipt, count))
                self.held_bytes += records.size_bytes - size_bytes
                start += count

    def take(self, lane: PartitionQueue) -> ProducerBatch:
        batch = lane.batches.popleft()
        self.held_bytes -= batch.records.size_bytes
        self._shrunk.set()
        return batch

    async def fall_below(self, limit_bytes: int) -> None:
        while self.held_bytes >= limit_bytes:
            self._shrunk.clear()
            await self._shrunk.wait()
