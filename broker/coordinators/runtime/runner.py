"""Runs one shard on its partition: loads it, runs its decisions, and carries out their effects.

A decision's records are appended and replayed at once, so the state always equals the log. Replies
wait until the high watermark has passed that state. That holds for reads too, so no client hears of
anything that a failover could undo. If a write fails after its append, or the leader epoch changes,
the shard is loaded anew.

In Kafka this is the work of CoordinatorRuntime's CoordinatorContext.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.runtime.loader import LoadQueue, ShardLoad
from broker.coordinators.runtime.shard import CoordinatorShard, Effects, Waiter
from broker.coordinators.runtime.timers import ShardTimers
from broker.coordinators.runtime.work_queue import WorkQueue, portions
from broker.network.request_context import DelayedResponse
from broker.replication.partition import Partition
from host import Host
from host.time_slice import in_slices
from protocol.errors import Code, KafkaError, code_name
from protocol.records.batch import HEADER_BYTES
from protocol.records.record import BatchRecord, build_batch

S = TypeVar("S", bound=CoordinatorShard)
R = TypeVar("R")

STEP_REPLIES = 20  # how many replies are sent without a pause, of the thousands of a rebalance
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
    _load_queue: LoadQueue
    work: WorkQueue
    partition: Partition
    shard: S | None = None  # set once it has caught up with the log, a little before it serves
    _refusal_code: int = Code.COORDINATOR_LOAD_IN_PROGRESS  # NONE while the shard serves
    _knows_topics: bool = False
    _load: ShardLoad | None = None
    _loader: asyncio.Task[None] | None = None
    _after_load: list[Callable[[S, Effects], object]] = field(default_factory=list)
    _held: dict[Waiter[Any], None] = field(default_factory=dict)  # the shard has yet to answer them

    def __post_init__(self) -> None:
        self._timers = ShardTimers(self._host, self.work, self._fire)

    def knows_topics(self) -> bool:
        """Say whether the metadata cache is at least as new as our election.

        Only then does a topic that the cache lacks count as deleted, and not as too new for it.
        The update that brings the election must have ended, since it may bring such topics too.
        """
        seen = self._cache.find(*self.partition.name)
        is_new_enough = seen is not None and seen.leader_epoch >= self.partition.leader_epoch
        self._knows_topics = is_new_enough and (self._knows_topics or not self._cache.is_updating)
        return self._knows_topics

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
        if self._refusal_code or self.shard is None:
            if self._load:
                self._load.note_request()
            return DelayedResponse.of(refusal(self._refusal_code))
        waiter = Waiter(refusal)

        def serve(shard: S, effects: Effects) -> None:
            try:
                decide(shard, effects, waiter)
            except KafkaError as error:
                effects.refuse(waiter, error.code)
            if not effects.replies or effects.replies[-1][0] is not waiter:
                self._held[waiter] = None

        self._run(self.shard, serve)
        return waiter.delayed

    def tell(self, decide: Callable[[S, Effects], object]) -> None:
        """Run a decision that no request waits for: now, or as soon as the shard has loaded."""
        if self._refusal_code == Code.COORDINATOR_LOAD_IN_PROGRESS:
            self._after_load.append(decide)
        elif self.shard is not None:
            self._run(self.shard, decide)

    def load(self, partition: Partition) -> None:
        self.unload()
        self.partition, self._knows_topics = partition, False
        self._refusal_code = Code.COORDINATOR_LOAD_IN_PROGRESS
        if partition.log.offsets.log_start_offset == partition.log.offsets.log_end_offset:
            for _ in self._activate(self._spec.new_shard(self)):
                pass
        else:
            self._loader = self._host.tasks.supervise("loading a coordinator", self._replay_log)

    def unload(self) -> None:
        self._refusal_code = Code.NOT_COORDINATOR
        if self._loader:
            self._loader.cancel()
        self._load = self._loader = None
        self._drop_shard()

    def _drop_shard(self) -> None:
        shard, self.shard = self.shard, None
        self._timers.stop()
        if shard is not None:
            self.work.add(shard.on_unloaded())
            held, self._held = self._held, {}
            self._send([(waiter, None) for waiter in held], Code.NOT_COORDINATOR)

    async def _replay_log(self) -> None:
        self._drop_shard()  # which a fault may have left half activated
        shard, is_filled = self._spec.new_shard(self), False
        load = self._load = ShardLoad(self._host.clock, self._load_queue, self.partition)
        with self._load_queue.holding(load):
            try:
                await load.fill(shard)
                is_filled = True
            except KafkaError as error:
                log.error("Cannot load the coordinator of %s: %s", self.partition.name, error)
                self._refusal_code = Code.COORDINATOR_NOT_AVAILABLE
                return
            finally:
                if not is_filled:
                    self.work.add(shard.on_unloaded())
            async for _ in in_slices(self._host.clock, self._activate(shard)):
                pass

    def _activate(self, shard: S) -> Iterator[None]:
        """Let a shard that has caught up with its log resume its work in steps, and then serve."""
        self.shard, self._timers = shard, ShardTimers(self._host, self.work, self._fire)
        resuming, is_ready = shard.on_loaded(), False
        next(resuming)

        def resume(_: S, effects: Effects) -> None:
            nonlocal is_ready
            try:
                resuming.send(effects)
            except StopIteration:
                is_ready = True

        while not is_ready:
            self._run(shard, resume)
            if self.shard is not shard:
                return
            if not is_ready:
                yield
        self._refusal_code, self._load, self._loader = Code.NONE, None, None
        self._timers.start()
        decisions, self._after_load = self._after_load, []
        for decide in decisions:
            self.tell(decide)

    def _run(self, shard: S, decide: Callable[[S, Effects], object]) -> None:
        """Decide, set the timers, append the records, and wait for the high watermark."""
        effects = Effects(self._host.clock.now_ms(), self._host.clock.monotonic_ms())
        decide(shard, effects)
        for key, due_ms in effects.timers.items():
            if due_ms is None:
                self._timers.cancel(key)
            else:
                self._timers.set(key, due_ms)
        if self._held:
            for waiter, _ in effects.replies:
                self._held.pop(waiter, None)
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
        self._send(effects.replies, _coordinator_code(effects, error.code))

    def _complete(self, shard: S, effects: Effects, code: int) -> None:
        """Carry out the effects that waited for the high watermark, or report why it never came."""
        name = self.partition.name
        if code and effects.records and shard is self.shard and self.partition.is_leader:
            log.warning("Reloading %s after a write failed: %s", name, code_name(code))
            self.load(self.partition)
        if self._spec.send_markers:
            for transactional_id in effects.markers:
                self._spec.send_markers(self, shard, transactional_id, code)
        self._send(effects.replies, code and _coordinator_code(effects, code))

    def _send(self, replies: Sequence[tuple[Waiter[Any], Any]], code: int) -> None:
        """Send replies, or refusals instead if there is an error code."""
        if len(replies) > STEP_REPLIES:
            self.work.add(self._send_in_steps(replies, code))
            return
        for waiter, response in replies:
            waiter.delayed.resolve(waiter.refusal(code) if code else response)

    def _send_in_steps(
        self, replies: Sequence[tuple[Waiter[Any], Any]], code: int
    ) -> Iterator[None]:
        for some in portions(replies, STEP_REPLIES):
            self._send(some, code)
            yield

    def _fire(self, key: Hashable) -> None:
        self.tell(lambda shard, effects: shard.on_timer(effects, key))


def _split(records: list[BatchRecord], max_bytes: int) -> Iterator[list[BatchRecord]]:
    """Cut the records into runs that each fit in a batch, and number each run from 0."""
    run: list[BatchRecord] = []
    size = HEADER_BYTES
    for record in records:
        record_bytes = RECORD_FRAMING_BYTES + len(record.key or b"") + len(record.value or b"")
        for name, content in record.headers:
            record_bytes += RECORD_FRAMING_BYTES + len(name) + len(content or b"")
        if run and size + record_bytes > max_bytes:
            yield run
            run, size = [], HEADER_BYTES
        run.append(record._replace(offset=len(run)))
        size += record_bytes
    yield run


def _coordinator_code(effects: Effects, code: int) -> int:
    """Return the error code with which a coordinator reports an error of its log."""
    if code in (Code.MESSAGE_TOO_LARGE, Code.RECORD_LIST_TOO_LARGE):
        return effects.too_large
    if code in (Code.NOT_LEADER_OR_FOLLOWER, Code.KAFKA_STORAGE_ERROR):
        return Code.NOT_COORDINATOR
    return Code.COORDINATOR_NOT_AVAILABLE
