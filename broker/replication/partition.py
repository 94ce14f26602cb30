"""This broker's replica of one partition: its log, its role, and whoever waits on it.

Kafka's class is Partition too. As the leader, it appends producers' batches, learns from each
follower's fetches how much of the log that follower has, and from that moves the high watermark and
proposes changes to the ISR, by the rules in isr.py. As a follower it does little, since fetcher.py
fills its log.

A partition with one replica has no other copy to survive a power loss. Unless a flush setting says
otherwise, its acks=all writes are therefore committed only after an fsync, and the high watermark
waits for that as it would for a follower. Other writes ask for no fsync.
"""

import logging
from collections.abc import Callable
from typing import Protocol

from broker.replication.isr import JOIN_WAIT_MS, Isr
from broker.replication.purgatory import Callback, Purgatory
from controller.metadata.cluster import NO_LEADER, PartitionState
from host import Host
from protocol.errors import Code, KafkaError
from protocol.records.batch import read_header
from protocol.records.compression import MAX_DECOMPRESSED_BYTES
from protocol.records.record import filler_batch
from storage.config import LogConfig
from storage.log.log import Appended, Log, RunHeaders
from storage.log.validation import validate_batch
from storage.producer_state.accounts import PrincipalAccount

logger = logging.getLogger(__name__)

_MAX_KEPT_BYTES = 20 << 10  # enough for a batch of the Java producer's default size


class Watcher(Protocol):
    """A fetch session's interest in a partition."""

    def touch(self, wake: bool = True) -> None:
        """Note that there is news. Without `wake`, it is not worth ending a fetch's wait for."""


class Partition:
    def __init__(
        self, host: Host, broker_id: int, propose: Callable[["Partition"], None], log: Log
    ) -> None:
        """`propose` sends the controller the change that `isr.proposal` holds."""
        self.name = log.partition
        self.log = log
        self.state = PartitionState(())  # the replicas, leader and ISR, from the controller
        self.leader_epoch = self.state.leader_epoch
        self.is_leader = False
        self.isr = Isr(broker_id, 0)  # has meaning only while this replica leads
        self._offsets = log.offsets
        self._host = host
        self._clock = host.clock
        self._id = broker_id
        self._propose = propose
        self._has_min_isr = False
        # Whether acks=all needs an fsync, because the partition has one replica. That includes one
        # that is being reassigned from or to a single replica.
        self._flushes_commits = False
        self._required_flush_offset = 0  # the high watermark waits until all below it is flushed
        self._high_watermark_watchers: dict[Watcher, None] = {}  # consumers
        self._log_end_watchers: dict[Watcher, None] = {}  # followers
        self._kept: tuple[int, int, memoryview] | None = None  # see `_keep_batch`
        self._commit_purgatory = Purgatory(host)  # writes that wait for the high watermark
        self._flush_purgatory = Purgatory(host)  # writes that wait for an fsync
        self._delete_purgatory = Purgatory(host)  # DeleteRecords that wait for the followers

    # Roles

    @property
    def in_sync(self) -> bool:
        return self._id in self.state.isr

    def make_leader(self, state: PartitionState) -> None:
        """Lead the partition, under a newer state from the controller.

        This is also how a leader learns of a changed ISR, within its leader epoch.
        """
        if not self.is_leader or state.leader_epoch != self.leader_epoch:
            self.log.assign_epoch_start_offset(state.leader_epoch)
            self.isr = Isr(self._id, self._offsets.log_end_offset)
        self._set_state(state, is_leader=True)
        self.isr.accept(state.replicas, state.isr, self._clock.monotonic_ms())
        if state.recovering:
            # The election was unclean. Any proposal tells the controller that this leader serves.
            self._propose_isr(state.isr)
        self._flush_existing_records()
        self._check_min_isr()
        self.wake_fetches()

    def make_follower(self, state: PartitionState) -> None:
        """Follow the leader, if any, that a newer state from the controller names."""
        self._set_state(state, is_leader=False)
        self._fail_waiting(Code.NOT_LEADER_OR_FOLLOWER)

    def stop(self, code: int) -> None:
        """Give up any role. Whoever waits on the partition gets this error code."""
        self.state = self.state._replace(leader=NO_LEADER)
        self.is_leader = False
        self._fail_waiting(code)

    def configure(self, config: LogConfig) -> None:
        """Apply the topic's settings."""
        self.log.configure(config)
        self._note_other_copies()
        if self.is_leader:
            self._flush_existing_records()
            self._check_min_isr()

    def check_epoch(self, leader_epoch: int) -> None:
        """Refuse a request that was meant for another leader epoch (KIP-320). -1 means any."""
        if leader_epoch > self.leader_epoch:
            raise KafkaError(Code.UNKNOWN_LEADER_EPOCH)
        if 0 <= leader_epoch < self.leader_epoch:
            raise KafkaError(Code.FENCED_LEADER_EPOCH)

    def _set_state(self, state: PartitionState, is_leader: bool) -> None:
        self.state, self.leader_epoch, self.is_leader = state, state.leader_epoch, is_leader
        self._note_other_copies()

    def _note_other_copies(self) -> None:
        """Work out whether other replicas can make up for damage here, or for a power loss.

        A replica outside the ISR can count too. If its leaving took the ISR below its minimum,
        nothing has been committed without it.
        """
        state = self.state
        min_isr = state.min_isr(self.log.config.given_min_isr)
        is_alone = tuple(state.isr) == (self._id,) and min_isr == 1
        self.log.damage.set_replaceable(len(state.replicas) > 1 and not is_alone)
        fewest = len(state.replicas) - max(len(state.adding), len(state.removing))
        self._flushes_commits = fewest == 1 and self.log.config.flushes_single_replica

    # Appending

    def check_may_append(self, acks: int) -> None:
        """Raise KafkaError unless this replica leads, with enough in-sync replicas for `acks`."""
        if not self.is_leader:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        if acks < 0 and not self._has_min_isr:
            problem = f"The ISR of {self.name} is below min.insync.replicas: {self.state.isr}"
            raise KafkaError(Code.NOT_ENOUGH_REPLICAS, problem)

    def append_records_to_leader(
        self,
        batch: memoryview,
        acks: int,
        max_unpacked_bytes: int = MAX_DECOMPRESSED_BYTES,
        account: PrincipalAccount | None = None,
        *,
        from_client: bool = True,
    ) -> Appended:
        """Check a batch and append it. Raises KafkaError.

        One that this broker has built itself, or has checked already, is checked only for its size.
        """
        self.check_may_append(acks)
        log, now_ms = self.log, self._clock.now_ms()
        if from_client:
            batch, header = validate_batch(batch, log.config, now_ms, max_unpacked_bytes)
        elif len(batch) > log.config.max_message_bytes:
            raise KafkaError(Code.MESSAGE_TOO_LARGE)
        else:
            header = read_header(batch)
        earlier_end_offset = self._offsets.log_end_offset
        if self.isr.followers:
            self.isr.appending(earlier_end_offset, self._clock.monotonic_ms())

        appended = log.append_as_leader(batch, header, self.leader_epoch, now_ms, account)

        base_offset, end_offset, _ = appended
        is_retry = base_offset != earlier_end_offset  # a retry has its original's offsets
        self._after_append(None if is_retry else batch, base_offset, end_offset, acks)
        return appended

    def append_run_to_leader(
        self, data: bytearray, headers: RunHeaders, acks: int
    ) -> list[Appended]:
        """Append checked batches in one write, or none if each needs an answer of its own.

        `acks` is -1 if any of them has that. Raises KafkaError if the write fails.
        """
        if not (self.is_leader and self._has_min_isr):
            return []
        base_offset, now_ms = self._offsets.log_end_offset, self._clock.now_ms()
        if self.isr.followers:
            self.isr.appending(base_offset, self._clock.monotonic_ms())
        if appended := self.log.append_run_as_leader(data, headers, self.leader_epoch, now_ms):
            self._after_append(memoryview(data), base_offset, self._offsets.log_end_offset, acks)
        return appended

    def _after_append(
        self, written: memoryview | None, base_offset: int, end_offset: int, acks: int
    ) -> None:
        """Ask for any fsync that the records need, wake the followers, and commit what can be."""
        log = self.log
        if (self._high_watermark_watchers or self._log_end_watchers) and written:
            self._keep_batch(written, base_offset, end_offset)
        if self._flushes_commits and acks < 0 and self.awaits_flush(end_offset):
            # A retried batch may lie below the offset that a later one has required.
            self._required_flush_offset = max(self._required_flush_offset, end_offset)
            log.flush(self._flushed)
        elif log.flusher.must_flush:
            log.flush(self._flushed)
        if self._log_end_watchers:
            _wake(self._log_end_watchers)
        self.maybe_advance_high_watermark()

    def bridge_gap(self) -> None:
        """If damage took the log's last records, append an empty batch that leads past them.

        Followers advance only by batches, so without one none could reach the log end offset and
        join the ISR. No producer's batch may come either, while the ISR is below its minimum.
        """
        if self.is_leader and self.log.ends_in_gap:
            self.append_records_to_leader(memoryview(filler_batch()), acks=1, from_client=False)

    # The high watermark and the ISR

    def maybe_advance_high_watermark(self) -> None:
        """Raise the high watermark to the lowest log end offset in the ISR, and tell who waits.

        The records below it are then committed. While the ISR is below its minimum the high
        watermark stands still. Elections rely on that, to trust the replicas that left it last.
        """
        if not self.is_leader or not self._has_min_isr:
            return
        log, offsets = self.log, self._offsets
        needs_flush = log.flusher.must_flush or offsets.recovery_point < self._required_flush_offset
        committed = offsets.recovery_point if needs_flush else offsets.log_end_offset
        if self.isr.followers:
            committed = self.isr.committed(committed, self._clock.monotonic_ms())
        if committed > offsets.high_watermark:
            log.advance_high_watermark(committed)
            if self._high_watermark_watchers:
                _wake(self._high_watermark_watchers)
            for follower in self._log_end_watchers:
                follower.touch(wake=False)  # it can wait for the next records to hear of this
            if self._commit_purgatory.queue:
                self._commit_purgatory.complete_up_to(committed)

    def update_follower_fetch_state(
        self, replica: int, broker_epoch: int, offset: int, log_start_offset: int
    ) -> None:
        """Note that a follower's log agrees with ours up to `offset`, as its fetch has shown."""
        isr, now_ms = self.isr, self._clock.monotonic_ms()
        follower = isr.followers[replica]
        if broker_epoch < follower.broker_epoch:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)  # a late fetch, from before its restart
        follower.note_origin(broker_epoch, log_start_offset)
        keeps_up = isr.fetched(follower, offset, self._offsets.log_end_offset, now_ms)
        if replica not in isr.members:
            self._maybe_expand_isr(replica, keeps_up, now_ms)
        self.maybe_advance_high_watermark()
        if self._delete_purgatory.queue:
            self._complete_deletions()

    def _maybe_expand_isr(self, replica: int, keeps_up: bool, now_ms: int) -> None:
        """Propose a follower for the ISR if it has caught up, or let it catch up if it is close."""
        isr, follower = self.isr, self.isr.followers[replica]
        if isr.may_join(follower, self._offsets.high_watermark, now_ms):
            self._propose_isr((*isr.members, replica))
        elif keeps_up and isr.wait_for(follower, now_ms):
            self._host.tasks.later(JOIN_WAIT_MS + 1, self.maybe_advance_high_watermark)

    def maybe_shrink_isr(self, now_ms: int, max_lag_ms: int) -> None:
        """Propose an ISR without the followers that have been behind for too long."""
        isr, log_end_offset = self.isr, self._offsets.log_end_offset
        if isr.proposal is None and (slow := isr.out_of_sync(log_end_offset, now_ms, max_lag_ms)):
            logger.info("Dropping %s from the ISR of %s: %d ms behind", slow, self.name, max_lag_ms)
            self._propose_isr(tuple(replica for replica in isr.members if replica not in slow))

    def _propose_isr(self, members: tuple[int, ...]) -> None:
        self.isr.propose(members)
        self._propose(self)

    def _check_min_isr(self) -> None:
        """Act on a change of the ISR or of min.insync.replicas."""
        self._has_min_isr = len(self.state.isr) >= self.state.min_isr(self.log.config.given_min_isr)
        if not self._has_min_isr:
            self._commit_purgatory.fail_all(Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        self.maybe_advance_high_watermark()
        self._complete_deletions()

    # Flushing

    @property
    def must_flush_before_fetch(self) -> bool:
        """Whether this follower must flush before a fetch reports its log end offset."""
        return self.log.flusher.must_flush or self.awaits_flush(self._offsets.log_end_offset)

    def awaits_flush(self, end_offset: int) -> bool:
        """Whether the records below an offset need an fsync before acks=all may count them."""
        return self._flushes_commits and self._offsets.recovery_point < end_offset

    def _flush_existing_records(self) -> None:
        """Flush the records that are already in the log, if the high watermark waits for that.

        Normally an append starts the flush, but after an election or a change of settings there may
        be no append. The log does not say which records were sent with acks=all, so all count.
        """
        self._required_flush_offset = self._offsets.log_end_offset if self._flushes_commits else 0
        if self.log.flusher.must_flush or self.awaits_flush(self._required_flush_offset):
            self.log.flush(self._flushed)

    def _flushed(self) -> None:
        self._flush_purgatory.complete_up_to(self._offsets.recovery_point)
        self.maybe_advance_high_watermark()

    # Delayed operations. Each callback gets one error code, which is NONE for success.

    def is_committed(self, end_offset: int) -> bool:
        """Whether an acks=all write that ends at this offset may be acknowledged at once."""
        offsets = self._offsets
        is_safe = not self._flushes_commits or offsets.recovery_point >= end_offset
        return is_safe and offsets.high_watermark >= end_offset

    def when_committed(self, end_offset: int, callback: Callback, timeout_ms: int) -> None:
        """Call back once the high watermark has reached an offset."""
        if not self.is_leader:
            callback(Code.NOT_LEADER_OR_FOLLOWER)
        elif self._offsets.high_watermark >= end_offset:
            if self.awaits_flush(min(end_offset, self._required_flush_offset)):
                # This is an acks=all retry of a batch that was first sent with acks=1.
                self._flush_purgatory.add(end_offset, callback, timeout_ms)
            else:
                callback(Code.NONE)
        elif not self._has_min_isr:
            callback(Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        else:
            self._commit_purgatory.add(end_offset, callback, timeout_ms)

    def when_flushed(self, end_offset: int, callback: Callback, timeout_ms: int) -> None:
        """Call back once the flush that an append has just begun has reached an offset."""
        self._flush_purgatory.add(end_offset, callback, timeout_ms)

    def when_low_watermark_reaches(self, offset: int, callback: Callback, timeout_ms: int) -> None:
        """Call back once the log of every in-sync replica starts at `offset` or later."""
        if not self.is_leader:
            callback(Code.NOT_LEADER_OR_FOLLOWER)
            return
        self._delete_purgatory.add(offset, callback, timeout_ms)
        self.wake_fetches()  # so that the followers hear of the new log start offset
        self._complete_deletions()

    def _complete_deletions(self) -> None:
        isr = self.isr
        starts = [f.start_offset for replica, f in isr.followers.items() if replica in isr.members]
        self._delete_purgatory.complete_up_to(min(starts, default=self._offsets.log_start_offset))

    def _fail_waiting(self, code: int) -> None:
        for purgatory in (self._commit_purgatory, self._flush_purgatory, self._delete_purgatory):
            purgatory.fail_all(code)
        self.wake_fetches()

    # Fetches. A watcher is woken once, and watches again when it next reads.

    def watch_high_watermark(self, watcher: Watcher) -> None:
        self._high_watermark_watchers[watcher] = None

    def watch_log_end(self, watcher: Watcher) -> None:
        self._log_end_watchers[watcher] = None

    def unwatch(self, watcher: Watcher) -> None:
        self._high_watermark_watchers.pop(watcher, None)
        self._log_end_watchers.pop(watcher, None)

    def wake_fetches(self) -> None:
        """Have every fetch that watches this partition read it again."""
        _wake(self._high_watermark_watchers)
        _wake(self._log_end_watchers)

    def kept_batch(self, offset: int, until_offset: int) -> memoryview | None:
        """Return what the latest write has just appended, if that holds exactly these offsets."""
        if not self._kept:
            return None
        base_offset, end_offset, batch = self._kept
        return batch if base_offset == offset and end_offset == until_offset else None

    def _keep_batch(self, batch: memoryview, base_offset: int, end_offset: int) -> None:
        """Keep a copy of a small batch until the end of this pass of the loop.

        The fetches that it wakes then need not read it back, which takes 5% off their latency.
        """
        if len(batch) <= _MAX_KEPT_BYTES and self.log.damage.from_offset is None:
            self._kept = base_offset, end_offset, memoryview(batch.tobytes())
            self._host.tasks.last(self._forget_batch)

    def _forget_batch(self) -> None:
        self._kept = None


def _wake(watchers: dict[Watcher, None]) -> None:
    for watcher in watchers:
        watcher.touch()
    watchers.clear()
