"""Lets time pass for what the brokers hold, and waits until every consequence can be seen.

Records, transactions and offsets age by the wall clock, so the brokers only have to look at them
sooner than they would. Sessions and record locks run on the monotonic clock, which stays real, so
their deadlines are brought forward instead. That leaves live members and their rebalances alone.

One consequence can start the wait for another: offsets expire some time after their group's last
session, and a tombstone some time after its compaction. So the clock stops wherever such a first
event is due. The cost thus grows with the events, and not with the length of the jump.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from broker.coordinators.groups.classic.group import ClassicGroup
from broker.coordinators.groups.classic.members import ClassicMember
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.offsets.expiry import EXPIRY_TIMER, deadlines
from broker.coordinators.runtime.runner import ShardRunner
from broker.coordinators.runtime.shard import CoordinatorShard, Effects
from broker.coordinators.transactions.metadata import ONGOING, TransactionMetadata
from broker.coordinators.transactions.state_manager import TxnTimer
from broker.replication.partition import Partition
from broker.wiring import Wiring
from controller.metadata.cluster import NO_LEADER
from klamm._testbed.brokers import POLL_S, HostedCluster, until
from klamm._testbed.errors import MistakeError
from protocol.errors import Code
from protocol.names import INTERNAL_TOPICS
from storage.cleaner.backlog import began_before, is_compacted
from storage.log.log import Log
from storage.log.retention import newest_ms, oldest_ms

if TYPE_CHECKING:
    from broker.coordinators.groups.consumer.member import ConsumerMember
    from broker.coordinators.groups.share.member import ShareMember
    from broker.share.partition import SharePartition

_SAME_STOP_MS = 1000  # events that follow within this time, or a hundredth of a step, share a stop
_SHARE_WRITE_WAIT_S = 10  # the share coordinator, or a topic for dead letters, may be unavailable


class _MemberSession(NamedTuple):
    """A member of any kind of group."""

    runner: ShardRunner[GroupMetadataManager]
    group_id: str
    member: "ClassicMember | ConsumerMember | ShareMember"

    @property
    def deadline_ms(self) -> int:
        if isinstance(self.member, ClassicMember):
            return self.member.deadline_ms
        return self.member.session_deadline_ms

    def age(self, step_ms: int, manager: GroupMetadataManager, effects: Effects) -> None:
        if isinstance(self.member, ClassicMember):
            self.member.deadline_ms -= step_ms
        else:
            self.member.session_deadline_ms -= step_ms
        if shared := manager.share_group(self.group_id):
            shared.on_timer(effects, self.member.id)
        else:
            manager.on_timer(effects, (self.group_id, self.member.id))


class Ageing:
    """One jump of the clock. `silent` is True for all members, or else has some client ids."""

    def __init__(self, cluster: HostedCluster, silent: Collection[str] | bool = False) -> None:
        self._cluster = cluster
        self._clock = cluster.clock
        self._clients = cluster.clients
        self._wirings = [broker.wiring for broker in cluster.running()]
        self._is_all_silent = silent is True
        self._silent_ids = set() if isinstance(silent, bool) else set(silent)

    async def advance(self, jump_ms: int) -> None:
        await asyncio.sleep(POLL_S)  # to see the end of a client that was killed a moment ago
        await self._await_rest()
        self._check_silent_ids()
        await asyncio.gather(*(_age_locks(*each, jump_ms) for each in self._share_partitions()))
        left_ms = jump_ms
        while True:
            step_ms = self._next_step_ms(left_ms)
            left_ms -= step_ms
            self._clock.note_ends(log for wiring in self._wirings for log in wiring.logs.all())
            self._clock.advance(step_ms)
            for session in self._silent_sessions():
                session.runner.tell(partial(session.age, step_ms))
            for runner, txn in self._transactions():
                runner.tell(partial(_fire, (TxnTimer.DEADLINE, txn.id)))
            await self._await_rest()
            await asyncio.gather(*map(self._compact, self._wirings))
            if not left_ms:
                break
        for wiring in self._wirings:
            await _expire_offsets(wiring, jump_ms)
        await asyncio.gather(*(wiring.logs.apply_retention() for wiring in self._wirings))
        await self._await_rest()

    def _next_step_ms(self, left_ms: int) -> int:
        """Return the time until the clock's next stop."""
        now_ms, monotonic_ms = self._clock.now_ms(), self._clock.monotonic_ms()
        waits_ms = [session.deadline_ms - monotonic_ms for session in self._silent_sessions()]
        for _, txn in self._transactions():
            if txn.status.state is ONGOING:
                waits_ms.append(txn.status.started_ms + txn.status.timeout_ms - now_ms)
        for wiring in self._wirings:
            for log in filter(is_compacted, _logs_of_the_test(wiring)):
                waits_ms += (due_ms - now_ms for due_ms in _compaction_times_ms(log))
        waits_ms = [wait_ms for wait_ms in waits_ms if 0 < wait_ms < left_ms] + [left_ms]
        first_ms = min(waits_ms)
        last_ms = first_ms + max(first_ms // 100, _SAME_STOP_MS)
        return max(wait_ms for wait_ms in waits_ms if wait_ms <= last_ms)

    # Groups and transactions

    def _sessions(self) -> Iterator[_MemberSession]:
        for runner in (each for wiring in self._wirings for each in wiring.groups.runtime.all()):
            if (manager := runner.shard) is None:
                continue
            for name in manager.group_ids():
                group = manager.group(name) or manager.share_group(name)
                if isinstance(group, ClassicGroup):
                    yield from (_MemberSession(runner, name, m) for m in group.members)
                elif group:
                    yield from (_MemberSession(runner, name, m) for m in group.members.values())

    def _silent_sessions(self) -> list[_MemberSession]:
        return [
            each
            for each in self._sessions()
            if self._is_all_silent
            or not self._clients.is_alive(each.group_id, each.member.id)
            or self._clients.client_id(each.group_id, each.member.id) in self._silent_ids
        ]

    def _check_silent_ids(self) -> None:
        known = {self._clients.client_id(s.group_id, s.member.id) or "" for s in self._sessions()}
        if unknown := self._silent_ids - known:
            raise MistakeError(
                f"No member of a group has the client id {min(unknown)!r}. "
                f"The members have {sorted(known)}."
            )

    def _transactions(self) -> list[tuple[ShardRunner[Any], TransactionMetadata]]:
        return [
            (runner, txn)
            for wiring in self._wirings
            for runner in wiring.transactions.runtime.all()
            if runner.shard is not None
            for txn in runner.shard.transactions.values()
        ]

    def _share_partitions(self) -> list[tuple[Wiring, "SharePartition"]]:
        return [
            (wiring, share)
            for wiring in self._wirings
            if "share_partitions" in vars(wiring)  # a broker makes them at their first use
            for share in wiring.share_partitions.partitions.values()
        ]

    # Logs

    async def _compact(self, wiring: Wiring) -> None:
        """Roll the segments that are older than segment.ms, and clean all that is due."""
        cleaner = wiring.logs.cleaner
        for log in _logs_of_the_test(wiring):
            if began_before(log, log.segments[-1], self._clock.now_ms() - log.config.segment_ms):
                log.roll()
        while cleaner.is_enabled:
            await cleaner.run()
            if not any(map(cleaner.is_cleaning, wiring.logs.all())):
                return
            await asyncio.sleep(POLL_S)  # a pass from before the jump is still under way

    # Waiting

    async def _await_rest(self) -> None:
        """Wait for roles, coordinators, markers and replication, as far as brokers are there."""
        await until(self._has_roles)
        runtimes = [each.runtime for w in self._wirings for each in (w.groups, w.transactions)]
        await until(lambda: not any(_is_loading(r) for each in runtimes for r in each.all()))
        await _until_each_was_absent(self._ending_transactions)
        ends = {name: led.log.offsets.log_end_offset for name, led in self._writable().items()}
        await _until_each_was_absent(partial(self._uncommitted, ends))

    def _leaders(self) -> dict[tuple[str, int], Partition]:
        held = (each for wiring in self._wirings for each in wiring.replicas.partitions.items())
        return {name: partition for name, partition in held if partition.is_leader}

    def _writable(self) -> dict[tuple[str, int], Partition]:
        """Return the leaders that have enough replicas in sync to commit anything."""
        return {
            name: led
            for name, led in self._leaders().items()
            if len(led.state.isr)
            >= min(led.log.config.min_insync_replicas, len(led.state.replicas))
        }

    def _has_roles(self) -> bool:
        leaders = self._leaders()
        return all(
            state.leader == NO_LEADER or (name, index) in leaders
            for wiring in self._wirings
            for name, topic in wiring.metadata.topics.items()
            for index, state in topic.partitions.items()
        )

    def _ending_transactions(self) -> set[object]:
        """Return the transactions that lack markers which can be written."""
        writable = self._writable()
        return {
            txn.id
            for runner, txn in self._transactions()
            if txn.is_ending
            and all(
                name in writable or not self._cluster.metadata().has_partition(*name)
                for name in (runner.partition.name, *txn.unmarked)
            )
        }

    def _uncommitted(self, ends: dict[tuple[str, int], int]) -> set[object]:
        """Return the partitions of which a replica in sync has a high watermark below `ends`."""
        return {
            name
            for name, led in self._writable().items()
            for wiring in self._wirings
            if wiring.metadata.broker_id in led.state.isr
            and (replica := wiring.replicas.partitions.get(name))
            and replica.log.offsets.high_watermark
            < min(ends.get(name, 0), led.log.offsets.log_end_offset)
        }


async def _until_each_was_absent(find: Callable[[], set[object]]) -> None:
    """Wait for what is found now. Busy clients may cause more, which is not waited for."""
    pending = find()
    while pending:
        await asyncio.sleep(POLL_S)
        pending &= find()


def _fire(timer: object, shard: CoordinatorShard, effects: Effects) -> None:
    shard.on_timer(effects, timer)


def _is_loading(runner: ShardRunner[Any]) -> bool:
    answer = runner.ask(lambda *_: 0, int)
    return answer.done and answer.response == Code.COORDINATOR_LOAD_IN_PROGRESS


async def _expire_offsets(wiring: Wiring, jump_ms: int) -> None:
    """Make the check for expired offsets, if one is due or the jump has passed the check's time.

    The check also deletes empty groups that have no offsets, which a short jump must not do.
    """
    config, now_ms = wiring.groups.config, wiring.host.clock.now_ms()
    for runner in wiring.groups.runtime.all():
        due_ms = _offset_deadlines_ms(runner.shard, config.retention_minutes * 60_000)
        if jump_ms >= config.retention_check_interval_ms or any(at <= now_ms for at in due_ms):
            for _ in range(2):  # the first may only finish a check from before the jump
                while _check_some_offsets(runner):
                    await asyncio.sleep(0)


def _offset_deadlines_ms(manager: GroupMetadataManager | None, retention_ms: int) -> Iterator[int]:
    if manager is not None:
        for name in manager.offsets.group_ids():
            group, keys = manager.group(name), manager.offsets.partitions(name)
            yield from deadlines(name, group, manager.offsets, retention_ms, keys).values()


def _check_some_offsets(runner: ShardRunner[GroupMetadataManager]) -> bool:
    """Take one step of the check for expired offsets. Return whether it wants another at once."""
    has_more = False

    def check(manager: GroupMetadataManager, effects: Effects) -> None:
        nonlocal has_more
        manager.on_timer(effects, EXPIRY_TIMER)
        has_more = effects.timers[EXPIRY_TIMER] == effects.monotonic_ms

    runner.tell(check)
    return has_more


async def _age_locks(wiring: Wiring, share: "SharePartition", step_ms: int) -> None:
    """Bring a share partition's locks forward, and wait until those that are over have gone."""
    from protocol.messages.share.share_state import ARCHIVING

    now_ms = wiring.host.clock.monotonic_ms

    def release() -> None:
        share.release(lambda lock: lock.due_ms is not None and lock.due_ms <= now_ms())

    locks = {each.status.lock for each in share.records.ranges}
    for lock in locks:
        if lock and lock.due_ms is not None:
            lock.due_ms -= step_ms
            wiring.host.tasks.later(lock.due_ms - now_ms() + 1, release)
    if any(locks) and share.is_current():
        release()
        stored: list[int] = []
        share.store(stored.append)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHARE_WRITE_WAIT_S):
                await until(lambda: bool(stored) and not share.records.in_state(ARCHIVING))


def _logs_of_the_test(wiring: Wiring) -> list[Log]:
    """Leave out internal topics. Nobody would see their compaction, which costs a process."""
    logs = (log for log in wiring.logs.all() if log.configured and not log.local.changes.pending)
    return [log for log in logs if log.partition.topic not in INTERNAL_TOPICS]


def _compaction_times_ms(log: Log) -> Iterator[int]:
    """Yield the wall times at which a pass over a log may become possible."""
    config, active = log.config, log.segments[-1]
    if active.size_bytes:
        yield oldest_ms(log, active) + config.segment_ms + 1
    for segment in log.segments:
        if segment.size_bytes and segment.end_offset > log.offsets.first_dirty_offset:
            yield oldest_ms(log, segment) + config.max_compaction_lag_ms + 1
            if config.min_compaction_lag_ms:
                yield newest_ms(log, segment) + config.min_compaction_lag_ms
