"""This broker's replica of one partition: its log, its role, and whoever waits on it.

A partition with one replica has no other copy to survive a power loss. Unless a flush setting says
otherwise, its acks=all writes are therefore committed only after an fsync, and the high watermark
waits for them as it would for a follower. Other writes ask for no fsync.
"""

import logging
from collections.abc import Callable
from typing import Protocol

from broker.replication.isr import JOIN_WAIT_MS, Isr
from broker.replication.purgatory import Purgatory
from controller.metadata.cluster import NO_LEADER, PartitionState
from host import Host
from protocol.errors import Code, KafkaError
from protocol.records.batch import Header, read_header
from protocol.records.compression import MAX_DECOMPRESSED_BYTES
from protocol.records.record import filler_batch
from storage.config import LogConfig
from storage.log.log import Log
from storage.log.validation import validate_batch

logger = logging.getLogger(__name__)

_MAX_FRESH_BYTES = 20 << 10  # holds the Java producer's batch


class Watcher(Protocol):
    def touch(self) -> None:
        """There is news. A watcher hears once, and must then watch again."""

    def committed(self) -> None:
        """For a follower: only the high watermark has moved. It goes on watching."""


class Partition:
    def __init__(
        self, host: Host, broker_id: int, propose: Callable[["Partition"], None], log: Log
    ) -> None:
        self.name = log.partition
        self.log = log
        self.state = PartitionState(())
        self.leader_epoch = self.state.leader_epoch
        self.is_leader = False
        self.isr = Isr(broker_id, 0)  # has meaning only while this replica leads
        self.consumers: dict[Watcher, None] = {}  # hear when the high watermark moves
        self.followers: dict[Watcher, None] = {}  # hear when the log grows, too
        # A small batch that has just woken them, with its base and end offsets. It spares their
        # fetches a read of the file, and lasts only for this pass of the loop.
        self.fresh: tuple[int, int, memoryview] | None = None
        self._host = host
        self._clock = host.clock
        self._id = broker_id
        self._propose = propose
        self._has_min_isr = False
        self._flushes_commits = False  # it has one replica, before or after a reassignment
        self._required_flush_offset = 0  # the high watermark waits until all below is flushed
        self._uncommitted = Purgatory(host)
        self._unflushed = Purgatory(host)
        self._untrimmed = Purgatory(host)

    @property
    def in_sync(self) -> bool:
        return self._id in self.state.isr

    @property
    def must_flush_before_fetch(self) -> bool:
        """Whether this follower must flush before a fetch reports its log end offset."""
        return self.log.flusher.must_flush or self.awaits_flush(self.log.offsets.log_end_offset)

    def awaits_flush(self, end_offset: int) -> bool:
        """Whether the records below an offset need an fsync before acks=all may count them."""
        return self._flushes_commits and self.log.offsets.recovery_point < end_offset

    def make_leader(self, state: PartitionState) -> None:
        """Lead the partition, under a newer state from the controller."""
        if not self.is_leader or state.leader_epoch != self.leader_epoch:
            self.log.assign_epoch_start_offset(state.leader_epoch)
            self.isr = Isr(self._id, self.log.offsets.log_end_offset)
        self.state, self.leader_epoch, self.is_leader = state, state.leader_epoch, True
        self._note_other_copies()
        self.isr.accept(state.replicas, state.isr, self._clock.monotonic_ms())
        if state.recovering:
            self._change_isr(state.isr)  # which tells the controller that the leader is serving
        self._await_flush()
        self._check_min_isr()
        self._alert()

    def make_follower(self, state: PartitionState) -> None:
        """Follow the leader, if any, that a newer state from the controller names."""
        self.state, self.leader_epoch, self.is_leader = state, state.leader_epoch, False
        self._note_other_copies()
        self._dismiss(Code.NOT_LEADER_OR_FOLLOWER)

    def stop(self, code: int) -> None:
        self.state = self.state._replace(leader=NO_LEADER)
        self.is_leader = False
        self._dismiss(code)

    def configure(self, config: LogConfig) -> None:
        self.log.configure(config)
        self._note_other_copies()
        if self.is_leader:
            self._await_flush()
            self._check_min_isr()

    def check_epoch(self, leader_epoch: int) -> None:
        """Refuse a request that was meant for another leader epoch. -1 is meant for any."""
        if leader_epoch > self.leader_epoch:
            raise KafkaError(Code.UNKNOWN_LEADER_EPOCH)
        if 0 <= leader_epoch < self.leader_epoch:
            raise KafkaError(Code.FENCED_LEADER_EPOCH)

    def append_records_to_leader(
        self,
        batch: memoryview,
        acks: int,
        max_unpacked_bytes: int = MAX_DECOMPRESSED_BYTES,
        *,
        from_client: bool = True,
    ) -> tuple[int, int, int]:
        """Append as the leader. Returns the base offset, the end offset and the max timestamp."""
        log = self.log
        if not self.is_leader:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        if acks < 0 and not self._has_min_isr:
            problem = f"The ISR of {self.name} is below min.insync.replicas: {self.state.isr}"
            raise KafkaError(Code.NOT_ENOUGH_REPLICAS, problem)
        now_ms = self._clock.now_ms()
        if from_client:
            batch, header = validate_batch(batch, log.config, now_ms, max_unpacked_bytes)
        else:
            header = self._own_header(batch)
        base_offset = log.offsets.log_end_offset
        if self.isr.followers:
            self.isr.appending(base_offset, self._clock.monotonic_ms())
        appended = log.append_as_leader(batch, header, self.leader_epoch, now_ms)
        is_awaited = (self.consumers or self.followers) and log.damage.from_offset is None
        if is_awaited and len(batch) <= _MAX_FRESH_BYTES and appended[0] == base_offset:
            self.fresh = base_offset, appended[1], memoryview(batch.tobytes())
            self._host.tasks.last(self._forget_fresh)
        if self._flushes_commits and acks < 0 and log.offsets.recovery_point < appended[1]:
            # A retried batch may lie below the offset that a later one has required.
            self._required_flush_offset = max(self._required_flush_offset, appended[1])
            log.flush(self._flushed)
        elif log.flusher.must_flush:
            log.flush(self._flushed)
        if self.followers:
            self.followers = _tell(self.followers)
        self.maybe_advance_high_watermark()
        return appended

    def when_committed(
        self, end_offset: int, callback: Callable[[int], None], timeout_ms: int
    ) -> None:
        """Call back with an error code, which is NONE once the high watermark is at the offset."""
        if not self.is_leader:
            callback(Code.NOT_LEADER_OR_FOLLOWER)
        elif self.log.offsets.high_watermark >= end_offset:
            if self.awaits_flush(min(end_offset, self._required_flush_offset)):
                self._unflushed.add(end_offset, callback, timeout_ms)  # first sent with acks=1
            else:
                callback(Code.NONE)
        elif not self._has_min_isr:
            callback(Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        else:
            self._uncommitted.add(end_offset, callback, timeout_ms)

    def when_flushed(
        self, end_offset: int, callback: Callable[[int], None], timeout_ms: int
    ) -> None:
        """Likewise, for the flush that an append has just begun."""
        self._unflushed.add(end_offset, callback, timeout_ms)

    def when_low_watermark_reaches(
        self, offset: int, callback: Callable[[int], None], timeout_ms: int
    ) -> None:
        """Likewise, once the log of every in-sync replica starts at `offset` or later."""
        if not self.is_leader:
            callback(Code.NOT_LEADER_OR_FOLLOWER)
            return
        self._untrimmed.add(offset, callback, timeout_ms)
        self._alert()
        self._release_trimmed()

    def follower_fetched(
        self, replica: int, broker_epoch: int, offset: int, start_offset: int
    ) -> None:
        """A follower has shown that its log agrees with ours up to `offset`."""
        isr = self.isr
        follower = isr.followers[replica]
        if broker_epoch < follower.broker_epoch:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)  # a late fetch from its earlier life
        now_ms = self._clock.monotonic_ms()
        follower.broker_epoch, follower.start_offset = broker_epoch, start_offset
        keeps_up = isr.fetched(follower, offset, self.log.offsets.log_end_offset, now_ms)
        if replica not in isr.members:
            if isr.may_join(follower, self.log.offsets.high_watermark, now_ms):
                self._change_isr((*isr.members, replica))
            elif keeps_up and now_ms >= follower.barred_until_ms:
                follower.awaited_until_ms = now_ms + JOIN_WAIT_MS
                self._host.tasks.later(JOIN_WAIT_MS + 1, self.maybe_advance_high_watermark)
        self.maybe_advance_high_watermark()
        if self._untrimmed.queue:
            self._release_trimmed()

    def bridge_gap(self) -> None:
        """If damage took the log's last records, give its readers a batch that leads past them.

        Without one no follower could reach the end, and below the minimum ISR no write would come.
        """
        if self.is_leader and self.log.ends_in_gap:
            self.append_records_to_leader(memoryview(filler_batch()), acks=1, from_client=False)

    def copied(self) -> None:
        """The leader has answered this follower, whose own consumers may now have news."""
        if self.consumers:
            self.consumers = _tell(self.consumers)

    def maybe_shrink_isr(self, now_ms: int, max_lag_ms: int) -> None:
        isr = self.isr
        if isr.proposal is None and (
            slow := isr.laggards(self.log.offsets.log_end_offset, now_ms, max_lag_ms)
        ):
            logger.info("Dropping %s from the ISR of %s: %d ms behind", slow, self.name, max_lag_ms)
            self._change_isr(tuple(replica for replica in isr.members if replica not in slow))

    def _forget_fresh(self) -> None:
        self.fresh = None

    def _own_header(self, batch: memoryview) -> Header:
        if len(batch) > self.log.config.max_message_bytes:
            raise KafkaError(Code.MESSAGE_TOO_LARGE)
        return read_header(batch)

    def _change_isr(self, members: tuple[int, ...]) -> None:
        self.isr.propose(members)
        self._propose(self)

    def _note_other_copies(self) -> None:
        """Whoever left an ISR that is below its minimum still has all that was committed."""
        state = self.state
        wanted = state.min_isr(self.log.config.given_min_isr)
        alone = tuple(state.isr) == (self._id,) and wanted == 1
        self.log.damage.set_replaceable(len(state.replicas) > 1 and not alone)
        fewest = len(state.replicas) - max(len(state.adding), len(state.removing))
        self._flushes_commits = fewest == 1 and self.log.config.flushes_single_replica

    def _check_min_isr(self) -> None:
        wanted = self.state.min_isr(self.log.config.given_min_isr)
        self._has_min_isr = len(self.state.isr) >= wanted
        if not self._has_min_isr:
            self._uncommitted.fail(Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        self.maybe_advance_high_watermark()
        self._release_trimmed()

    def maybe_advance_high_watermark(self) -> None:
        """Move the high watermark. Below the minimum ISR it stands: elections rely on that."""
        if not self.is_leader or not self._has_min_isr:
            return
        log = self.log
        waits = log.flusher.must_flush or log.offsets.recovery_point < self._required_flush_offset
        reached = log.offsets.recovery_point if waits else log.offsets.log_end_offset
        if self.isr.followers:
            reached = self.isr.committed(reached, self._clock.monotonic_ms())
        if reached > log.offsets.high_watermark:
            log.advance_high_watermark(reached)
            if self.consumers:
                self.consumers = _tell(self.consumers)
            for follower in self.followers:
                follower.committed()
            if self._uncommitted.queue:
                self._uncommitted.release(reached)

    def _await_flush(self) -> None:
        """No append of ours waits on a flush owed since a start, another role or a new setting."""
        log = self.log
        # Nothing says which of the records that are already here were sent with acks=all.
        self._required_flush_offset = log.offsets.log_end_offset if self._flushes_commits else 0
        if log.flusher.must_flush or log.offsets.recovery_point < self._required_flush_offset:
            log.flush(self._flushed)

    def _flushed(self) -> None:
        self._unflushed.release(self.log.offsets.recovery_point)
        self.maybe_advance_high_watermark()

    def _release_trimmed(self) -> None:
        isr = self.isr
        starts = [f.start_offset for r, f in isr.followers.items() if r in isr.members]
        self._untrimmed.release(min(starts, default=self.log.offsets.log_start_offset))

    def _dismiss(self, code: int) -> None:
        for waiters in (self._uncommitted, self._unflushed, self._untrimmed):
            waiters.fail(code)
        self._alert()

    def _alert(self) -> None:
        self.consumers = _tell(self.consumers)
        self.followers = _tell(self.followers)


def _tell(watchers: dict[Watcher, None]) -> dict[Watcher, None]:
    for watcher in watchers:
        watcher.touch()
    return {}
