"""Runs one shard on its partition: loads it, runs its decisions, and carries out their effects.

A load replays the log to its end, and not just to the high watermark, because a new leader keeps
all that it has. A decision's records are appended and replayed at once, so the state always equals
the log. Replies wait until the high watermark has passed that state. That holds for reads too, so
no client hears of anything that a failover could undo. If a write fails after its append, or the
leader epoch changes, the shard is loaded anew.

In Kafka this is the work of CoordinatorRuntime's CoordinatorContext, and of CoordinatorLoader.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.runtime.shard import CoordinatorShard, Effects, Waiter
from broker.network.request_context import DelayedResponse
from broker.replication.partition import Partition
from host import Host
from host.tasks import Timer
from protocol.errors import Code, KafkaError, WireError, code_name
from protocol.records.batch import HEADER_BYTES, Header, batches
from protocol.records.record import BatchRecord, build_batch, read_marker, read_records

S = TypeVar("S", bound=CoordinatorShard)
R = TypeVar("R")

LOAD_READ_BYTES = 32 * 1024  # how much is read at a time, and replayed without a pause
RECORD_FRAMING_BYTES = 32  # the most that a batch needs for a record, beyond its key and value

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CoordinatorSpec(Generic[S]):
    """What the runtime must know of a coordinator."""

    topic: str
    write_timeout_ms: int
    new_shard: "Callable[[ShardRunner[S]], S]"
    # Carries out `Effects.markers`, for one transactional id. The last argument is an error code,
    # which says whether the log has been committed.
    send_markers: "Callable[[ShardRunner[S], S, str, int], None] | None" = None


@dataclass(eq=False)
class ShardRunner(Generic[S]):
    _host: Host
    _spec: CoordinatorSpec[S]
    _cache: MetadataCache
    _load_lock: asyncio.Lock
    partition: Partition
    shard: S | None = None
    _no_shard_code: int = Code.COORDINATOR_LOAD_IN_PROGRESS  # the answer while there is no shard
    _loader: asyncio.Task[None] | None = None
    _after_load: list[Callable[[S, Effects], object]] = field(default_factory=list)
    _timers: dict[Hashable, tuple[int, Timer]] = field(default_factory=dict)

    def knows_topics(self) -> bool:
        """Say whether the metadata cache is at least as new as our election.

        Only then does a topic that the cache lacks count as deleted, and not as too new for it.
        """
        seen = self._cache.find(*self.partition.name)
        return seen is not None and seen.leader_epoch >= self.partition.leader_epoch

    def ask(
        self, decide: Callable[[S, Effects], R], refusal: Callable[[int], R]
    ) -> DelayedResponse[R]:
        """Serve a request. Its reply is what `decide` returns, or `refusal` of an error code."""
        return self.submit(
            lambda shard, effects, waiter: effects.reply(waiter, decide(shard, effects)), refusal
        )

    def submit(
        self, decide: Callable[[S, Effects, Waiter[R]], None], refusal: Callable[[int], R]
    ) -> DelayedResponse[R]:
        """Serve a request that the shard may hold, to answer it in a later decision.

        Here and in `ask`, `decide` refuses the request by raising KafkaError.
        """
        if self.shard is None:
            return DelayedResponse.of(refusal(self._no_shard_code))
        waiter = Waiter(refusal)

        def serve(shard: S, effects: Effects) -> None:
            try:
                decide(shard, effects, waiter)
            except KafkaError as error:
                effects.refuse(waiter, error.code)

        self._run(self.shard, serve)
        return waiter.delayed

    def tell(self, decide: Callable[[S, Effects], object]) -> None:
        """Run a decision that no request waits for: now, or as soon as the shard has loaded."""
        if self.shard is not None:
            self._run(self.shard, decide)
        elif self._no_shard_code == Code.COORDINATOR_LOAD_IN_PROGRESS:
            self._after_load.append(decide)

    def load(self, partition: Partition) -> None:
        self.unload()
        self.partition = partition
        self._no_shard_code = Code.COORDINATOR_LOAD_IN_PROGRESS
        if partition.log.offsets.log_start_offset == partition.log.offsets.log_end_offset:
            self._activate(self._spec.new_shard(self))
        else:
            self._loader = self._host.tasks.supervise("loading a coordinator", self._replay_log)

    def unload(self) -> None:
        shard, self.shard = self.shard, None
        self._no_shard_code = Code.NOT_COORDINATOR
        if self._loader:
            self._loader.cancel()
            self._loader = None
        for _, timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        for waiter in shard.waiters() if shard else ():
            waiter.delayed.resolve(waiter.refusal(Code.NOT_COORDINATOR))

    async def _replay_log(self) -> None:
        shard, source = self._spec.new_shard(self), self.partition.log
        offsets, offset = source.offsets, source.offsets.log_start_offset
        try:
            while offset < offsets.log_end_offset:
                # All shards of a topic take turns. So a request waits behind one read and not
                # behind fifty, and a small shard is ready long before a large one.
                async with self._load_lock:
                    end_offset = offsets.log_end_offset
                    data = await source.load(max(offset, offsets.log_start_offset), LOAD_READ_BYTES)
                    offset = end_offset  # if no batch is found, compaction has left only a gap
                    for header, batch in batches(data):
                        self._replay_batch(shard, header, batch)
                        offset = header.last_offset + 1
        except KafkaError as error:
            log.error("Cannot load the coordinator of %s: %s", self.partition.name, error)
            self._no_shard_code = Code.COORDINATOR_NOT_AVAILABLE
            return
        self._loader = None
        self._activate(shard)

    def _replay_batch(self, shard: S, header: Header, batch: memoryview) -> None:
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

    def _activate(self, shard: S) -> None:
        self.shard = shard
        decisions, self._after_load = self._after_load, []
        self.tell(lambda shard, effects: shard.on_loaded(effects))
        for decide in decisions:
            self.tell(decide)

    def _run(self, shard: S, decide: Callable[[S, Effects], object]) -> None:
        """Decide, set the timers, append the records, and wait for the high watermark."""
        effects = Effects(self._host.clock.now_ms(), self._host.clock.monotonic_ms())
        decide(shard, effects)
        for key, due_ms in effects.timers.items():
            self._set_timer(key, due_ms, effects.monotonic_ms)
        offsets = self.partition.log.offsets
        if effects.records:
            try:
                self._append(shard, effects)
            except KafkaError as error:
                self._on_refused(effects, error)
                return
        elif not effects.replies and not effects.markers:
            return
        elif offsets.high_watermark == offsets.log_end_offset:
            self._complete(shard, effects, Code.NONE)
            return
        complete = partial(self._complete, shard, effects)
        self.partition.when_committed(offsets.log_end_offset, complete, self._spec.write_timeout_ms)

    def _append(self, shard: S, effects: Effects) -> None:
        partition, max_bytes = self.partition, self.partition.log.config.max_message_bytes
        producer_id, epoch = effects.producer or (-1, -1)
        for records in [effects.records] if effects.atomic else _split(effects.records, max_bytes):
            batch = build_batch(
                records,
                producer_id=producer_id,
                producer_epoch=epoch,
                transactional=producer_id >= 0,
            )
            base, _, _ = partition.append_records_to_leader(
                memoryview(batch), -1, from_client=False
            )
            for record in records:
                shard.replay(record, base + record.offset, producer_id)

    def _on_refused(self, effects: Effects, error: KafkaError) -> None:
        """The log has refused a batch. The state still equals the log, so no reload is needed."""
        log.warning("The coordinator cannot write to %s: %s", self.partition.name, error)
        if mend := effects.if_refused:
            self.tell(lambda _, effects: mend(effects))
        _send_replies(effects, error.code)

    def _complete(self, shard: S, effects: Effects, code: int) -> None:
        """Carry out the effects that waited for the high watermark, or report why it never came."""
        name = self.partition.name
        if code and effects.records and shard is self.shard and self.partition.is_leader:
            log.warning("Reloading %s after a write failed: %s", name, code_name(code))
            self.load(self.partition)
        if self._spec.send_markers:
            for transactional_id in effects.markers:
                self._spec.send_markers(self, shard, transactional_id, code)
        _send_replies(effects, code)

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


def _split(records: list[BatchRecord], max_bytes: int) -> Iterator[list[BatchRecord]]:
    """Cut the records into runs that each fit in a batch, and number each run from 0."""
    run: list[BatchRecord] = []
    size = HEADER_BYTES
    for record in records:
        record_bytes = RECORD_FRAMING_BYTES + len(record.key or b"") + len(record.value or b"")
        if run and size + record_bytes > max_bytes:
            yield run
            run, size = [], HEADER_BYTES
        run.append(record._replace(offset=len(run)))
        size += record_bytes
    yield run


def _send_replies(effects: Effects, code: int) -> None:
    """Send the replies. After an error of the log, send a coordinator's error code instead."""
    if code in (Code.MESSAGE_TOO_LARGE, Code.RECORD_LIST_TOO_LARGE):
        code = effects.too_large
    elif code in (Code.NOT_LEADER_OR_FOLLOWER, Code.KAFKA_STORAGE_ERROR):
        code = Code.NOT_COORDINATOR
    elif code:
        code = Code.COORDINATOR_NOT_AVAILABLE
    for waiter, response in effects.replies:
        waiter.delayed.resolve(waiter.refusal(code) if code else response)
