"""An idempotent producer: each record is written once and in order, with acks=all.

A partition has one batch under way at a time, and what is sent meanwhile gathers into the next.
A broker has one request under way, with a batch for each of its partitions that has one.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from client.cluster import Cluster, check, is_passing
from client.partitioner import partition_of
from protocol import compression
from protocol.errors import Code, KafkaError
from protocol.messages.produce import ProducePartition, ProduceRequest, ProduceTopic
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition, by_topic
from protocol.records import Record, build_batch
from protocol.settings import MAX_INT

_RECORD_OVERHEAD_BYTES = 32
_MAX_EPOCH = 32_767
_MAX_REQUEST_BYTES = 8 << 20


@dataclass(slots=True)
class _Batch:
    deadline_ms: int
    records: list[Record] = field(default_factory=list)
    offsets: list[asyncio.Future[int]] = field(default_factory=list)
    size_bytes: int = 0
    encoded: bytearray | None = None  # once set, every attempt sends these very bytes


@dataclass(slots=True, eq=False)
class _Lane:
    """The batches for one partition. Brokers keep epochs by partition, and so does this."""

    name: TopicPartition
    batches: deque[_Batch] = field(default_factory=deque)
    producer_id: int = -1
    epoch: int = 0
    sequence: int = 0


class Producer:
    def __init__(
        self,
        cluster: Cluster,
        *,
        batch_bytes: int = 256 << 10,
        buffer_bytes: int = 32 << 20,
        delivery_timeout_ms: int = 120_000,
        codec: int = compression.NONE,
    ) -> None:
        self._cluster = cluster
        self._clock = cluster.host.clock
        self._tasks = cluster.host.tasks
        self._batch_bytes = batch_bytes
        self._buffer_bytes = buffer_bytes
        self._delivery_timeout_ms = delivery_timeout_ms
        self._codec = codec
        self._producer_id = -1
        self._lanes: dict[TopicPartition, _Lane] = {}
        self._ready: dict[_Lane, None] = {}  # have batches, and none under way
        self._busy_brokers: set[int] = set()
        self._held_bytes = 0
        self._keyless_bytes = cluster.host.random.randrange(MAX_INT)
        self._due = asyncio.Event()
        self._settled = asyncio.Event()
        self._running = self._tasks.spawn(self._run())

    async def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None = None,
        *,
        partition: int | None = None,
        headers: Sequence[tuple[bytes, bytes | None]] = (),
        timestamp_ms: int | None = None,
    ) -> asyncio.Future[int]:
        """Queue a record, waiting for room if need be. The future gives its offset.

        An error from this call means that the record was not sent. After an error from the
        future it may have been written all the same.
        """
        size_bytes = _RECORD_OVERHEAD_BYTES + len(key or b"") + len(value or b"")
        size_bytes += sum(len(name) + len(content or b"") + 8 for name, content in headers)
        name = TopicPartition(topic, await self._place(topic, key, partition, size_bytes))
        while self._held_bytes and self._held_bytes + size_bytes > self._buffer_bytes:
            await self._next_settlement()
        if self._running.done() or self._running.cancelling():
            raise RuntimeError("The producer is closed.")
        lane = self._lanes.get(name) or self._lanes.setdefault(name, _Lane(name))
        if not lane.batches:
            self._offer(lane)
        batch = lane.batches[-1] if lane.batches else None
        if not batch or batch.encoded or batch.size_bytes + size_bytes > self._batch_bytes:
            batch = _Batch(self._clock.monotonic_ms() + self._delivery_timeout_ms)
            lane.batches.append(batch)
        timestamp = self._clock.now_ms() if timestamp_ms is None else timestamp_ms
        batch.records.append(Record(len(batch.records), timestamp, key, value, headers))
        batch.offsets.append(asyncio.get_running_loop().create_future())
        batch.size_bytes += size_bytes
        self._held_bytes += size_bytes
        return batch.offsets[-1]

    async def flush(self) -> None:
        """Return once every record has been written or has failed."""
        while self._held_bytes:
            await self._next_settlement()

    async def close(self) -> None:
        await self.flush()
        self._running.cancel()

    async def _place(self, topic: str, key: bytes | None, partition: int | None, size: int) -> int:
        cluster = self._cluster
        count = await cluster.persist(
            lambda: cluster.partition_count(topic), self._delivery_timeout_ms
        )
        if partition is None and key is not None:
            return partition_of(key, count)
        if partition is None:  # a batch's worth goes to each partition in turn
            self._keyless_bytes += size
            return self._keyless_bytes // self._batch_bytes % count
        if partition >= count:
            await cluster.refresh()
            count = await cluster.partition_count(topic)
        if not 0 <= partition < count:
            problem = f"Topic {topic!r} has partitions 0 to {count - 1}, not {partition}."
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, problem)
        return partition

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def _offer(self, lane: _Lane) -> None:
        self._ready[lane] = None
        self._due.set()

    async def _run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                if self._producer_id < 0:
                    request = InitProducerIdRequest(transaction_timeout_ms=MAX_INT)
                    response = await self._cluster.call_any(request)
                    check(response.error_code)
                    self._producer_id = response.producer_id
            except (OSError, KafkaError) as error:
                lanes, self._ready = self._ready, {}
                self._retry(dict.fromkeys(lanes, error))
            else:
                self._dispatch()

    def _dispatch(self) -> None:
        loads: dict[int, list[_Lane]] = {}
        sizes: dict[int, int] = {}
        errors: dict[_Lane, Exception] = {}
        for lane in list(self._ready):
            try:
                leader, _ = self._cluster.leader(lane.name)
            except KafkaError as error:
                errors[lane] = error
            else:
                if leader in self._busy_brokers or sizes.get(leader, 0) > _MAX_REQUEST_BYTES:
                    continue
                loads.setdefault(leader, []).append(lane)
                sizes[leader] = sizes.get(leader, 0) + len(self._seal(lane))
            del self._ready[lane]
        for leader, lanes in loads.items():
            self._busy_brokers.add(leader)
            self._tasks.spawn(self._deliver(leader, lanes))
        self._retry(errors)

    def _seal(self, lane: _Lane) -> bytearray:
        batch = lane.batches[0]
        if not batch.encoded:
            if lane.producer_id < 0:
                lane.producer_id = self._producer_id
            batch.encoded = build_batch(
                batch.records,
                codec=self._codec,
                producer_id=lane.producer_id,
                producer_epoch=lane.epoch,
                base_sequence=lane.sequence,
            )
        return batch.encoded

    async def _deliver(self, leader: int, lanes: list[_Lane]) -> None:
        data = by_topic(
            (name.topic, ProducePartition(index=name.partition, records=memoryview(batch)))
            for name, batch in ((lane.name, self._seal(lane)) for lane in lanes)
        )
        request = ProduceRequest(
            acks=-1,
            timeout_ms=self._cluster.request_timeout_ms,
            topic_data=[ProduceTopic(name=topic, partition_data=items) for topic, items in data],
        )
        errors: dict[_Lane, Exception] = {}
        try:
            for topic in (await self._cluster.call(leader, request)).responses:
                for result in topic.partition_responses:
                    lane = self._lanes[TopicPartition(topic.name, result.index)]
                    if result.error_code:
                        errors[lane] = KafkaError(result.error_code, result.error_message)
                    else:
                        self._succeed(lane, result.base_offset)
        except OSError as error:
            errors = dict.fromkeys(lanes, error)
        self._busy_brokers.remove(leader)
        self._due.set()
        self._retry(errors)

    def _succeed(self, lane: _Lane, base_offset: int) -> None:
        offsets = self._take(lane)
        lane.sequence = (lane.sequence + len(offsets)) & MAX_INT
        for offset, future in enumerate(offsets, base_offset):
            with suppress(asyncio.InvalidStateError):  # its owner has cancelled it
                future.set_result(offset)
        if lane.batches:
            self._offer(lane)

    def _retry(self, errors: dict[_Lane, Exception]) -> None:
        now_ms = self._clock.monotonic_ms()
        for lane, error in errors.items():
            if not is_passing(error):
                self._fail(lane, error)
            while lane.batches and lane.batches[0].deadline_ms <= now_ms:
                self._fail(lane, error)
        if lanes := [lane for lane in errors if lane.batches]:
            self._tasks.spawn(self._offer_again(lanes))

    async def _offer_again(self, lanes: list[_Lane]) -> None:
        with suppress(KafkaError):  # the next attempt reports what is wrong
            await self._cluster.recover()
        for lane in lanes:
            self._offer(lane)

    def _fail(self, lane: _Lane, error: Exception) -> None:
        if lane.batches[0].encoded:
            # Its sequence may or may not be used up. A new epoch starts at 0, and fences it.
            lane.epoch, lane.sequence = (lane.epoch + 1) % _MAX_EPOCH, 0
            if not lane.epoch:
                lane.producer_id = self._producer_id = -1
        for future in self._take(lane):
            with suppress(asyncio.InvalidStateError):
                future.set_exception(error)

    def _take(self, lane: _Lane) -> list[asyncio.Future[int]]:
        batch = lane.batches.popleft()
        self._held_bytes -= batch.size_bytes
        self._settled.set()
        return batch.offsets
