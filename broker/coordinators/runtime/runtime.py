"""The runtime of every coordinator: a machine for each partition of its topic that we lead.

A shard replays its log to the end, not just to the high watermark, since a new leader keeps all
that it has. It then runs decisions one at a time. Records are appended and applied at once, so
the state always equals the log; replies, to reads too, wait until the high watermark has passed
that state. A write that fails after its append, or a new leader epoch, loads a new machine.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Generic, TypeAlias, TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.runtime.shard import CoordinatorShard, Effects, Waiter
from broker.network.request_context import DelayedResponse
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from host import Host
from host.tasks import Timer
from protocol.errors import Code, KafkaError, WireError, code_name
from protocol.names import TopicPartition
from protocol.records.batch import HEADER_BYTES, Header, batches
from protocol.records.record import BatchRecord, build_batch, read_marker, read_records

M = TypeVar("M", bound=CoordinatorShard)
R = TypeVar("R")

# A decision may raise KafkaError to refuse the request that it serves.
Decision: TypeAlias = Callable[[M, Effects], object]

LOAD_SLICE_BYTES = 32 * 1024
RECORD_FRAMING_BYTES = 32

log = logging.getLogger(__name__)


def partition_for(key: str, count: int) -> int:
    """The partition that Kafka gives a key, from Java's `String.hashCode`."""
    code = 0
    units = key.encode("utf-16-be")
    for high, low in zip(units[::2], units[1::2], strict=True):
        code = (code * 31 + (high << 8 | low)) & 0xFFFFFFFF
    magnitude = code if code < 1 << 31 else (1 << 32) - code
    return (magnitude & 0x7FFFFFFF) % count


def coordinator_of(metadata: MetadataCache, topic: str, key: str) -> int | None:
    """Return the broker that leads the key's partition, or None if the topic does not exist."""
    known = metadata.topics.get(topic)
    return known.partitions[partition_for(key, len(known.partitions))].leader if known else None


class CoordinatorRuntime(Generic[M]):
    """Routes each key to its shard, and follows the leadership of the topic's partitions."""

    def __init__(
        self,
        host: Host,
        topic: str,
        new_shard: Callable[["ShardRunner[M]"], M],
        timeout_ms: int,
        replicas: ReplicaManager,
        cluster_view: MetadataCache,
    ) -> None:
        self._topic = topic
        self._cluster_view = cluster_view
        self._new_runner = partial(ShardRunner, host, new_shard, timeout_ms, asyncio.Lock())
        self._led: dict[int, ShardRunner[M]] = {}
        replicas.observe(topic, self._lead, self._resign)

    def all(self) -> list["ShardRunner[M]"]:
        return list(self._led.values())

    def of(self, key: str) -> "ShardRunner[M] | None":
        """The shard that holds `key`, if this broker leads it."""
        topic = self._cluster_view.topics.get(self._topic)
        return self._led.get(partition_for(key, len(topic.partitions))) if topic else None

    def knows_topics(self, runner: "ShardRunner[M]") -> bool:
        """Whether the view is as new as our election, so that a topic it lacks was deleted."""
        seen = self._cluster_view.find(*runner.partition.name)
        return seen is not None and seen.leader_epoch >= runner.partition.leader_epoch

    def replay_marker(self, index: int, producer_id: int, commit: bool) -> None:
        """A marker has just been appended. A shard that is loading will come to it by itself."""
        if (runner := self._led.get(index)) and runner.shard is not None:
            runner.shard.replay_marker(producer_id, commit)

    def _lead(self, partition: Partition) -> None:
        index = partition.name.partition
        if index not in self._led:
            self._led[index] = self._new_runner(partition)
        self._led[index].load(partition)

    def _resign(self, name: TopicPartition) -> None:
        if runner := self._led.pop(name.partition, None):
            runner.unload()


class ShardRunner(Generic[M]):
    """One partition and its machine."""

    def __init__(
        self,
        host: Host,
        new_shard: Callable[["ShardRunner[M]"], M],
        timeout_ms: int,
        load_turn: asyncio.Lock,
        partition: Partition,
    ) -> None:
        self._host = host
        self._new_shard = new_shard
        self._timeout_ms = timeout_ms
        self._load_turn = load_turn
        self.partition = partition
        self.shard: M | None = None
        self._absence = Code.COORDINATOR_LOAD_IN_PROGRESS  # why there is no machine
        self._loader: asyncio.Task[None] | None = None
        self._deferred: list[Decision[M]] = []
        self._timers: dict[Hashable, tuple[int, Timer]] = {}

    def ask(
        self, decide: Callable[[M, Effects], R], refusal: Callable[[int], R]
    ) -> DelayedResponse[R]:
        """Serve a request whose reply is what `decide` returns."""
        return self.submit(
            lambda shard, effects, waiter: effects.reply(waiter, decide(shard, effects)), refusal
        )

    def submit(
        self, decide: Callable[[M, Effects, Waiter[R]], None], refusal: Callable[[int], R]
    ) -> DelayedResponse[R]:
        """Serve a request that the machine may hold, to answer it in a later step."""
        waiter = Waiter(refusal)

        def serve(shard: M, effects: Effects) -> None:
            try:
                decide(shard, effects, waiter)
            except KafkaError as error:
                effects.refuse(waiter, error.code)

        if self.shard is None:
            waiter.later.resolve(refusal(self._absence))
        else:
            self._run(self.shard, serve)
        return waiter.later

    def tell(self, decide: Decision[M]) -> None:
        """Run a decision that nobody waits for: now, or as soon as the shard has loaded."""
        if self.shard is not None:
            self._run(self.shard, decide)
        elif self._absence == Code.COORDINATOR_LOAD_IN_PROGRESS:
            self._deferred.append(decide)

    def load(self, partition: Partition) -> None:
        self.unload()
        self.partition = partition
        self._absence = Code.COORDINATOR_LOAD_IN_PROGRESS
        if partition.log.offsets.log_start_offset == partition.log.offsets.log_end_offset:
            self._start(self._new_shard(self))
        else:
            self._loader = self._host.tasks.supervise(
                "loading a coordinator", lambda: self._replay(self._new_shard(self))
            )

    def unload(self) -> None:
        shard, self.shard = self.shard, None
        self._absence = Code.NOT_COORDINATOR
        if self._loader:
            self._loader.cancel()
            self._loader = None
        for _, timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        for waiter in shard.waiters() if shard else ():
            waiter.later.resolve(waiter.refusal(Code.NOT_COORDINATOR))

    async def _replay(self, shard: M) -> None:
        source = self.partition.log
        offset = source.offsets.log_start_offset
        try:
            while offset < source.offsets.log_end_offset:
                # One slice at a time for all shards: a request waits behind one, not behind
                # fifty, and a small shard is ready long before a large one.
                async with self._load_turn:
                    end_offset = source.offsets.log_end_offset
                    data = await source.load(
                        max(offset, source.offsets.log_start_offset), LOAD_SLICE_BYTES
                    )
                    offset = end_offset  # unless a batch is found, only a gap was left
                    for header, batch in batches(data):
                        self._replay_batch(shard, header, batch)
                        offset = header.last_offset + 1
        except KafkaError as error:
            log.error("Cannot load the coordinator of %s: %s", self.partition.name, error)
            self._absence = Code.COORDINATOR_NOT_AVAILABLE
            return
        self._loader = None
        self._start(shard)

    def _replay_batch(self, shard: M, header: Header, batch: memoryview) -> None:
        if not header.count_:  # the cleaner keeps a producer's last batch, even if it is empty
            return
        if header.is_control:
            shard.replay_marker(header.producer_id, read_marker(batch).commit)
            return
        producer_id = header.producer_id if header.is_transactional else -1
        for record in read_records(batch):
            try:
                shard.replay(record, record.offset, producer_id)
            except WireError as error:
                name = self.partition.name
                log.error("Skipped the damaged record %d of %s: %s", record.offset, name, error)

    def _start(self, shard: M) -> None:
        self.shard = shard
        deferred, self._deferred = self._deferred, []
        self.tell(lambda shard, effects: shard.on_loaded(effects))
        for decide in deferred:
            self.tell(decide)

    def _run(self, shard: M, decide: Decision[M]) -> None:
        clock, partition = self._host.clock, self.partition
        effects = Effects(clock.now_ms(), clock.monotonic_ms())
        decide(shard, effects)
        for key, due_ms in effects.timers.items():
            self._set_timer(key, due_ms, effects.monotonic_ms)
        if effects.records:
            try:
                self._append(shard, effects)
            except KafkaError as error:
                self._refused(effects, error)
                return
        elif (
            not effects.replies
            or partition.log.offsets.high_watermark == partition.log.offsets.log_end_offset
        ):
            _release(effects, Code.NONE)
            return
        settle = partial(self._settle, shard, effects)
        partition.when_committed(partition.log.offsets.log_end_offset, settle, self._timeout_ms)

    def _append(self, shard: M, effects: Effects) -> None:
        limit_bytes = self.partition.log.config.max_message_bytes
        producer_id, epoch = effects.producer or (-1, -1)
        for records in (
            [effects.records] if effects.atomic else _split(effects.records, limit_bytes)
        ):
            batch = build_batch(
                records,
                producer_id=producer_id,
                producer_epoch=epoch,
                transactional=producer_id >= 0,
            )
            base_offset, _, _ = self.partition.append_records_to_leader(
                memoryview(batch), -1, from_client=False
            )
            for record in records:
                shard.replay(record, base_offset + record.offset, producer_id)

    def _refused(self, effects: Effects, error: KafkaError) -> None:
        """The log took nothing, so the state still equals it, and other keys need no reload."""
        log.warning("The coordinator cannot write to %s: %s", self.partition.name, error)
        if mend := effects.if_refused:
            self.tell(lambda _, effects: mend(effects))
        _release(effects, error.code)

    def _settle(self, shard: M, effects: Effects, code: int) -> None:
        if code and effects.records and shard is self.shard and self.partition.is_leader:
            log.warning(
                "Reloading %s after a write failed: %s", self.partition.name, code_name(code)
            )
            self.load(self.partition)
        _release(effects, code)

    def _set_timer(self, key: Hashable, due_ms: int | None, now_ms: int) -> None:
        if current := self._timers.get(key):
            if due_ms is not None and current[0] <= due_ms:
                return
            self._timers.pop(key)[1].cancel()
        if due_ms is not None:
            timer = self._host.tasks.later(max(due_ms - now_ms, 0), partial(self._fire, key))
            self._timers[key] = due_ms, timer

    def _fire(self, key: Hashable) -> None:
        del self._timers[key]
        self.tell(lambda shard, effects: shard.on_timer(effects, key))


def _split(records: list[BatchRecord], limit_bytes: int) -> Iterator[list[BatchRecord]]:
    """Runs of records that each fit in a batch, numbered from 0."""
    run: list[BatchRecord] = []
    size = HEADER_BYTES
    for record in records:
        record_bytes = RECORD_FRAMING_BYTES + len(record.key or b"") + len(record.value or b"")
        if run and size + record_bytes > limit_bytes:
            yield run
            run, size = [], HEADER_BYTES
        run.append(record._replace(offset=len(run)))
        size += record_bytes
    yield run


def _release(effects: Effects, code: int) -> None:
    """Send a step's replies, or in their place what a client makes of the log's error."""
    if code in (Code.MESSAGE_TOO_LARGE, Code.RECORD_LIST_TOO_LARGE):
        code = effects.too_large
    elif code in (Code.NOT_LEADER_OR_FOLLOWER, Code.KAFKA_STORAGE_ERROR):
        code = Code.NOT_COORDINATOR
    elif code:
        code = Code.COORDINATOR_NOT_AVAILABLE
    for waiter, response in effects.replies:
        waiter.later.resolve(waiter.refusal(code) if code else response)
