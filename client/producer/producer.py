"""An idempotent producer: each record is written once and in order, with acks=all.

A partition has one batch under way at a time, and what is sent meanwhile gathers into the next.
A broker has one request under way, with a batch for each of its partitions that has one.
A batch that is refused for its size or its records is halved until only those at fault are left.
Added partitions are used within seconds. Records for a topic that has been deleted fail.

With a `transactional_id`, call `init_transactions` once, and send only between `begin` and
`commit` or `abort`.
"""

import asyncio
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from client.network.cluster import ClusterClient
from client.network.errors import BAD_RECORDS, check, is_retriable
from client.producer.accumulator import PartitionQueue, PendingSend, RecordAccumulator
from client.producer.batch_builder import Headers, encode_content, seal
from client.producer.partitioner import partition_of
from client.producer.transaction_manager import TransactionManager
from common.settings import MAX_INT
from protocol.errors import Code, KafkaError
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition, by_topic
from protocol.records import compression

_MAX_EPOCH = 32_767
_MAX_REQUEST_BYTES = 8 << 20


class Outgoing(NamedTuple):
    """A record for `send_all`. A plain tuple of all five fields does too, and is cheaper."""

    value: bytes | None
    key: bytes | None = None
    partition: int | None = None
    headers: Headers = ()
    timestamp_ms: int | None = None


_Fields = tuple[bytes | None, bytes | None, int | None, Headers, int | None]


class Producer:
    def __init__(
        self,
        cluster: ClusterClient,
        *,
        batch_bytes: int = 256 << 10,
        buffer_bytes: int = 32 << 20,
        delivery_timeout_ms: int = 120_000,
        codec: int = compression.NONE,
        transactional_id: str | None = None,
        transaction_timeout_ms: int = 60_000,
        on_refusal: Callable[[TopicPartition, KafkaError], None] | None = None,
    ) -> None:
        """Outside transactions, `on_refusal` may take a refused record in place of its future."""
        self._cluster = cluster
        self._clock = cluster.host.clock
        self._tasks = cluster.host.tasks
        self._batch_bytes = batch_bytes
        self._buffer_bytes = buffer_bytes
        self._delivery_timeout_ms = delivery_timeout_ms
        self._codec = codec
        self._producer_id = -1
        self._on_refusal = on_refusal
        self._backlog = RecordAccumulator()
        self._ready: dict[PartitionQueue, None] = {}  # have batches, and none under way
        self._busy_brokers: set[int] = set()
        self._keyless_bytes = cluster.host.random.randrange(MAX_INT)
        self._transactions = None
        if transactional_id is not None:
            self._transactions = TransactionManager(
                cluster, transactional_id, transaction_timeout_ms, delivery_timeout_ms
            )
        self._may_send = transactional_id is None
        self._failure: Exception | None = None  # what keeps the transaction from committing
        self._due = asyncio.Event()
        self._running = self._tasks.spawn(self._run())

    async def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None = None,
        *,
        partition: int | None = None,
        headers: Headers = (),
        timestamp_ms: int | None = None,
    ) -> asyncio.Future[int]:
        """Queue a record, waiting for room if need be. The future gives its offset.

        An error from this call means that the record was not sent. After an error from the
        future it may have been written all the same.
        """
        return await self.send_all(topic, [(value, key, partition, headers, timestamp_ms)])

    async def send_all(self, topic: str, records: Sequence[_Fields]) -> asyncio.Future[int]:
        """Like `send` for many `Outgoing` records, at a fraction of the cost for each.

        All are queued or none. The future is done when all are written, or when the first fails.
        Room is waited for only once, so the buffer may be overdrawn by the size of one call.
        """
        values, keys, named, headers, times = zip(*records, strict=True) if records else [()] * 5
        contents = list(map(encode_content, keys, values, headers))
        if None in named:
            await self._cluster.refresh_if_old()
        count = await self._count_partitions(topic, set(named) - {None})
        await self._backlog.fall_below(self._buffer_bytes)
        self._check_open()
        now_ms, room = self._clock.now_ms(), self._batch_bytes
        timestamps = array("q", [now_ms if ms is None else ms for ms in times]).tolist()
        self._keyless_bytes += min(room, sum(map(len, contents)))
        turn = self._keyless_bytes // room % count  # a batch's worth goes to each partition in turn
        shares = _share_out(keys, named, count, turn)
        receipt = PendingSend(len(records))
        deadline_ms = self._clock.monotonic_ms() + self._delivery_timeout_ms
        for partition, share in shares.items():
            lane = self._backlog.lane(TopicPartition(topic, partition))
            if not lane.batches:
                self._offer(lane)
            columns = [timestamps[i] for i in share], [contents[i] for i in share]
            self._backlog.add(lane, receipt, *columns, room, deadline_ms)
        return receipt.future

    async def flush(self) -> None:
        """Return once every record has been written or has failed."""
        await self._backlog.fall_below(1)

    async def close(self) -> None:
        await self.flush()
        self._running.cancel()

    async def init_transactions(self) -> None:
        """Fence earlier producers with this id, and abort what they left open."""
        await self._transactional().init()
        self._start_afresh()

    def begin(self) -> None:
        if self._transactional().producer_id < 0 or self._may_send:
            raise RuntimeError("Call begin after init_transactions, commit or abort.")
        self._may_send = True

    async def send_offsets(
        self,
        group: str,
        offsets: Mapping[TopicPartition, int],
        generation: int = -1,
        member_id: str = "",
    ) -> None:
        """Commit a group's offsets with the transaction. Given a member, only if it is current."""
        self._check_open()
        try:
            await self._transactional().send_offsets(group, offsets, generation, member_id)
        except (OSError, KafkaError) as error:
            self._failure = self._failure or error
            raise

    async def commit(self) -> None:
        """Raises what made a record fail, and then only `abort` is left.

        If `is_retriable` holds for an error and no record failed, the outcome is unknown: commit
        again, or let `init_transactions` settle it.
        """
        await self.flush()
        if self._failure:
            raise self._failure
        await self._transactional().end(commit=True)
        self._may_send = False

    async def abort(self) -> None:
        """Raises an error in FENCED if this producer is done for."""
        await self.flush()
        transactions = self._transactional()
        try:
            await transactions.end(commit=False)
        except KafkaError as error:  # this one if the request that would have opened it failed
            if not self._failure or error.code != Code.INVALID_TXN_STATE:
                raise
        if self._failure:  # sequences are in doubt, and a lost request may still arrive
            await transactions.init(renew=True)
            self._start_afresh()
        self._may_send = False

    def _transactional(self) -> TransactionManager:
        if not self._transactions:
            raise RuntimeError("The producer has no transactional id.")
        return self._transactions

    def _start_afresh(self) -> None:
        transactions = self._transactional()
        self._producer_id, self._failure, self._may_send = transactions.producer_id, None, False
        for lane in self._backlog.lanes.values():
            lane.producer_id = -1

    def _check_open(self) -> None:
        if self._running.done() or self._running.cancelling():
            raise RuntimeError("The producer is closed.")
        if not self._may_send:
            raise RuntimeError("No transaction has begun.")

    async def _count_partitions(self, topic: str, named: set[int]) -> int:
        cluster = self._cluster

        async def attempt() -> int:
            try:
                return await cluster.partition_count(topic)
            except KafkaError:
                cluster.check_not_deleted(TopicPartition(topic, 0))
                raise

        count = await cluster.retry(attempt, self._delivery_timeout_ms)
        if named and max(named) >= count:
            await cluster.refresh()
            count = await cluster.partition_count(topic)
        for partition in sorted(named):
            if not 0 <= partition < count:
                problem = f"Topic {topic!r} has partitions 0 to {count - 1}, not {partition}."
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, problem)
        return count

    def _offer(self, lane: PartitionQueue) -> None:
        self._ready[lane] = None
        self._due.set()

    async def _run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._prepare()
            except (OSError, KafkaError) as error:
                lanes, self._ready = self._ready, {}
                self._retry(dict.fromkeys(lanes, error))
            else:
                self._dispatch()

    async def _prepare(self) -> None:
        """What must come before the ready batches are sent."""
        if transactions := self._transactions:
            while not self._failure and (
                new := [
                    lane.name for lane in self._ready if lane.name not in transactions.partitions
                ]
            ):
                await transactions.add(new)
            if self._failure:
                raise KafkaError(
                    Code.TRANSACTION_ABORTABLE, f"An earlier send failed: {self._failure}"
                )
        elif self._producer_id < 0:
            request = InitProducerIdRequest(transaction_timeout_ms=MAX_INT)
            response = await self._cluster.call_any(request)
            check(response.error_code)
            self._producer_id = response.producer_id

    def _dispatch(self) -> None:
        loads: dict[int, list[PartitionQueue]] = {}
        sizes: dict[int, int] = {}
        errors: dict[PartitionQueue, Exception] = {}
        for lane in list(self._ready):
            try:
                self._cluster.check_not_deleted(lane.name)
                leader, lane.leader_epoch = self._cluster.leader(lane.name)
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

    def _seal(self, lane: PartitionQueue) -> bytearray:
        batch = lane.batches[0]
        if not batch.encoded:
            if lane.producer_id < 0:
                lane.producer_id, lane.sequence = self._producer_id, 0
                lane.epoch = self._transactions.epoch if self._transactions else 0
            header, payload = batch.records.finish(self._codec)
            batch.encoded = seal(
                header,
                payload,
                lane.producer_id,
                lane.epoch,
                lane.sequence,
                bool(self._transactions),
            )
        return batch.encoded

    async def _deliver(self, leader: int, lanes: list[PartitionQueue]) -> None:
        data = by_topic(
            (name.topic, PartitionProduceData(index=name.partition, records=memoryview(batch)))
            for name, batch in ((lane.name, self._seal(lane)) for lane in lanes)
        )
        request = ProduceRequest(
            transactional_id=self._transactions.id if self._transactions else None,
            acks=-1,
            timeout_ms=self._cluster.request_timeout_ms,
            topic_data=[
                TopicProduceData(name=topic, partition_data=items) for topic, items in data
            ],
        )
        errors: dict[PartitionQueue, Exception] = {}
        try:
            for topic in (await self._cluster.call(leader, request)).responses:
                for result in topic.partition_responses:
                    lane = self._backlog.lanes[TopicPartition(topic.name, result.index)]
                    if not result.error_code:
                        self._succeed(lane, result.base_offset)
                        continue
                    refusal = KafkaError(result.error_code, result.error_message)
                    if not self._sift(lane, refusal):
                        errors[lane] = refusal
        except (OSError, KafkaError) as error:  # a login may fail too
            errors = dict.fromkeys(lanes, error)
        self._busy_brokers.remove(leader)
        self._due.set()
        await self._doubt_gaps(errors)
        self._retry(errors)

    async def _doubt_gaps(self, errors: dict[PartitionQueue, Exception]) -> None:
        """A deposed leader that has yet to hear so misses the batches that its successor took."""
        gaps = [
            lane
            for lane, error in errors.items()
            if isinstance(error, KafkaError) and error.code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER
        ]
        if gaps:
            await self._cluster.refresh_from_all()
        for lane in gaps:
            if self._cluster.has_epoch_after(lane.name, lane.leader_epoch):
                errors[lane] = KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
            else:
                problem = f"{lane.name} was truncated, and has lost records that it acknowledged."
                errors[lane] = KafkaError(Code.OUT_OF_ORDER_SEQUENCE_NUMBER, problem)

    def _succeed(self, lane: PartitionQueue, base_offset: int) -> None:
        batch = self._backlog.take(lane)
        lane.sequence = (lane.sequence + len(batch.records)) & MAX_INT
        batch.succeed(base_offset)
        if lane.batches:
            self._offer(lane)

    def _sift(self, lane: PartitionQueue, refusal: KafkaError) -> bool:
        """Whether the lane can go on at once, with smaller batches or without one bad record."""
        if refusal.code not in BAD_RECORDS:
            return False
        if len(lane.batches[0].records) > 1:
            lane.batches.extendleft(reversed(lane.batches.popleft().halves()))
        elif self._on_refusal and not self._transactions:
            self._on_refusal(lane.name, refusal)
            self._renew(lane)
            self._backlog.take(lane).succeed(-1)
        else:
            return False
        if lane.batches:
            self._offer(lane)
        return True

    def _retry(self, errors: dict[PartitionQueue, Exception]) -> None:
        now_ms = self._clock.monotonic_ms()
        for lane, error in errors.items():
            if not is_retriable(error):
                self._fail(lane, error)
            while lane.batches and lane.batches[0].deadline_ms <= now_ms:
                self._fail(lane, error)
        if lanes := [lane for lane in errors if lane.batches]:
            self._tasks.spawn(self._offer_again(lanes))

    async def _offer_again(self, lanes: list[PartitionQueue]) -> None:
        with suppress(KafkaError):  # the next attempt reports what is wrong
            await self._cluster.recover()
        for lane in lanes:
            self._offer(lane)

    def _fail(self, lane: PartitionQueue, error: Exception) -> None:
        if self._transactions:
            self._failure = self._failure or error
        elif lane.batches[0].encoded:
            self._renew(lane)
        self._backlog.take(lane).fail(error)

    def _renew(self, lane: PartitionQueue) -> None:
        """A dropped batch may have used up its sequence. A new epoch starts at 0, and fences it."""
        lane.epoch, lane.sequence = (lane.epoch + 1) % _MAX_EPOCH, 0
        if not lane.epoch:
            lane.producer_id = self._producer_id = -1


def _share_out(
    keys: Sequence[bytes | None], named: Sequence[int | None], count: int, turn: int
) -> Mapping[int, Sequence[int]]:
    """The indexes of each partition's records."""
    if 0 < len(keys) == keys.count(None) == named.count(None):
        return {turn: range(len(keys))}
    shares: dict[int, list[int]] = defaultdict(list)
    for index, (key, partition) in enumerate(zip(keys, named, strict=True)):
        if partition is None:
            partition = turn if key is None else partition_of(key, count)
        shares[partition].append(index)
    return shares
