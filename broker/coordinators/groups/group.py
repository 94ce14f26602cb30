"""One group's membership: the classic rebalance protocol as a state machine.

A rebalance has two rounds. Every member sends JoinGroup and waits until all have, or until the
rebalance timeout; that starts a generation. Every member then sends SyncGroup and waits for the
leader's, which carries the assignments. Only the outcome is stored: a stable or an empty group.

Timers are named (group id, member id) for a session, and (group id, None) for the current round.
"""

import logging
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from broker.coordinators.groups import records
from broker.coordinators.groups.config import GroupConfig
from broker.coordinators.groups.members import Application, Member, Members
from broker.coordinators.machine import Step, Waiter
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import (
    JoinGroupResponse,
    JoinGroupResponseMember,
    SyncGroupRequest,
    SyncGroupResponse,
)

CONSUMER = "consumer"

# A client that gives up on its first JoinGroup comes back as someone else, so a member that has
# never been answered must not be kept for as long as a rebalance may last.
NEW_MEMBER_TIMEOUT_MS = 300_000
LEAST_OVERTIME_MS = 1_000

log = logging.getLogger(__name__)


class State(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


TRANSITIONS = {
    State.EMPTY: (State.PREPARING,),
    State.PREPARING: (State.COMPLETING, State.EMPTY),
    State.COMPLETING: (State.STABLE, State.PREPARING),
    State.STABLE: (State.PREPARING,),
}


def join_refusal(code: int, member_id: str) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=code, leader="", member_id=member_id, members=())


class Group:
    def __init__(self, group_id: str, config: GroupConfig) -> None:
        self.id = group_id
        self.state = State.EMPTY
        self.state_timestamp = -1
        self.generation = 0
        self.protocol_type = ""  # "" until a member has joined
        self.protocol: str | None = None
        self.leader: str | None = None
        self.members = Members()
        self.pending: dict[str, int] = {}  # ids that were handed out and not used, with deadlines
        self._config = config
        self._round_deadline_ms = 0
        self._delay_limit_ms: int | None = None  # set during the initial delay
        self._grew_during_delay = False

    def restore(self, step: Step, value: records.GroupValue) -> None:
        """Resume a stored generation. Every member gets a whole session to find us again."""
        self.state = State.STABLE if value.members else State.EMPTY
        self.state_timestamp = value.current_state_timestamp
        self.generation, self.leader = value.generation, value.leader
        self.protocol_type, self.protocol = value.protocol_type, value.protocol
        for stored in value.members:
            member = Member.restored(stored, value.protocol or "")
            if twin := self.members.static(member.instance_id):  # some old brokers stored both
                self.members.remove(twin)
            self.members.add(member)
            self.touch(step, member)
        if len(self.members) > self._config.max_size:
            self._rebalance(step, "it is larger than group.max.size")

    def take_over(self, step: Step, value: records.GroupValue) -> None:
        """Succeed a consumer group, and let the members' own assignor have its say."""
        self.restore(step, value)
        step.write(records.group_key(self.id), records.group_value(value))
        self._rebalance(step, "only classic members are left")

    @property
    def is_empty(self) -> bool:
        return self.state is State.EMPTY

    def waiters(self) -> list[Waiter[Any]]:
        return [*self.members.joining.values(), *self.members.syncing.values()]

    def subscribed_topics(self) -> set[str] | None:
        """None if the members are not consumers, or their metadata cannot be read."""
        return self.members.subscribed_topics() if self.protocol_type == CONSUMER else None

    def join(self, step: Step, waiter: Waiter[JoinGroupResponse], application: Application) -> None:
        asked, has_id, protocol_type, version = application
        known = self.members.get(asked.id) if has_id else self.members.static(asked.instance_id)
        if not self._has_room(known):
            if known:
                self._remove(step, known, "exceeds group.max.size")
            step.reply(waiter, join_refusal(Code.GROUP_MAX_SIZE_REACHED, ""))
            return
        same_type = protocol_type == self.protocol_type or not self.members
        if not protocol_type or not same_type or self.members.common(asked.protocols) is None:
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        if has_id and (asked.id not in self.pending or asked.instance_id is not None):
            self._rejoin(step, waiter, self.members.identify(asked.id, asked.instance_id), asked)
        elif known:
            self._replace(step, waiter, known, asked, can_skip_assignment=version >= 9)
        elif has_id or asked.instance_id is not None or version < 4:
            self.protocol_type = protocol_type
            self._admit(step, waiter, asked)
        else:
            self.pending[asked.id] = step.monotonic_ms + asked.session_timeout_ms
            step.wake_by((self.id, asked.id), self.pending[asked.id])
            step.reply(waiter, join_refusal(Code.MEMBER_ID_REQUIRED, asked.id))

    def sync(
        self, step: Step, waiter: Waiter[SyncGroupResponse], request: SyncGroupRequest
    ) -> None:
        member = self.current(request.member_id, request.group_instance_id, request.generation_id)
        same_type = request.protocol_type in (None, self.protocol_type)
        if not same_type or request.protocol_name not in (None, self.protocol):
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        if self.state is State.PREPARING:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        self.members.unsynced.pop(member.id, None)
        if not self.members.unsynced:
            step.cancel((self.id, None))
        if earlier := self.members.syncing.get(member.id):
            step.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.members.syncing[member.id] = waiter
        if self.state is State.COMPLETING and member.id == self.leader:
            self._assign(step, {item.member_id: item.assignment for item in request.assignments})
        if self.state is State.STABLE:
            self._answer_syncs(step)

    def heartbeat(self, step: Step, member: Member) -> int:
        self.touch(step, member)
        return Code.REBALANCE_IN_PROGRESS if self.state is State.PREPARING else Code.NONE

    def leave(self, step: Step, member_id: str, instance_id: str | None) -> None:
        """LeaveGroup. An operator names a static member by its instance id alone."""
        if member_id in self.pending:
            self._forget_pending(step, member_id)
        elif not member_id and (member := self.members.static(instance_id)):
            self._remove(step, member, "was removed")
        else:
            self._remove(step, self.members.identify(member_id, instance_id), "left")

    def current(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        """The sender of a request, if it belongs to this generation. Raises KafkaError."""
        member = self.members.identify(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(Code.ILLEGAL_GENERATION)
        return member

    def touch(self, step: Step, member: Member) -> None:
        """Start a member's session timeout again."""
        timeout_ms = NEW_MEMBER_TIMEOUT_MS if member.is_new else member.session_timeout_ms
        member.deadline_ms = step.monotonic_ms + timeout_ms
        step.wake_by((self.id, member.id), member.deadline_ms)

    def wake(self, step: Step, member_id: str | None) -> None:
        if member_id is None:
            if self._is_due(step, None, self._round_deadline_ms):
                self._end_round(step)
        elif member_id in self.pending:
            if self._is_due(step, member_id, self.pending[member_id]):
                self._forget_pending(step, member_id)
        elif member := self.members.get(member_id):
            # A member cannot send heartbeats while we hold its request. The answer touches it.
            waits = member_id in self.members.joining or member_id in self.members.syncing
            if self._is_due(step, member_id, member.deadline_ms) and (member.is_new or not waits):
                self._remove(step, member, "let its session expire")

    def _is_due(self, step: Step, member_id: str | None, deadline_ms: int) -> bool:
        if step.monotonic_ms < deadline_ms:
            step.wake_by((self.id, member_id), deadline_ms)
        return step.monotonic_ms >= deadline_ms

    def _has_room(self, known: Member | None) -> bool:
        if self.state is State.PREPARING:
            joining = self.members.joining
            return len(joining) < self._config.max_size or bool(known and known.id in joining)
        return len(self.members) < self._config.max_size or known is not None

    def _admit(self, step: Step, waiter: Waiter[JoinGroupResponse], member: Member) -> None:
        self.pending.pop(member.id, None)
        member.is_new = True
        self.members.add(member)
        self.touch(step, member)
        self._grew_during_delay = self._delay_limit_ms is not None
        self._await_generation(step, waiter, member, "joined")

    def _rejoin(
        self, step: Step, waiter: Waiter[JoinGroupResponse], member: Member, asked: Member
    ) -> None:
        unchanged = list(member.protocols.items()) == list(asked.protocols.items())
        # The leader of a stable group joins again to assign anew, as when a topic has grown.
        # Anyone else with the same terms has only lost our answer.
        follows = self.state is State.STABLE and member.id != self.leader
        if unchanged and (follows or self.state is State.COMPLETING):
            step.reply(waiter, self._joined(member))
        else:
            self.members.update(member, asked)
            self._await_generation(step, waiter, member, "joined again")

    def _replace(
        self,
        step: Step,
        waiter: Waiter[JoinGroupResponse],
        old: Member,
        member: Member,
        can_skip_assignment: bool,
    ) -> None:
        """A static member has restarted: it fences its former self, and takes its assignment."""
        leader_before = self.leader
        self._evict(step, old, Code.FENCED_INSTANCE_ID)
        member.assignment, member.is_new = old.assignment, old.is_new
        self.members.add(member)
        self.touch(step, member)
        if leader_before == old.id:
            self.leader = member.id
        stable = self.state is State.STABLE
        if not stable or self.members.elect_protocol(self.protocol) != self.protocol:
            self._await_generation(step, waiter, member, "restarted")
            return
        self._store(step)
        response = self._joined(member)
        if can_skip_assignment:
            response.skip_assignment = self.leader == member.id
        else:  # an older client that learns that it leads would assign, to no effect
            response.leader, response.members = leader_before or "", ()
        step.reply(waiter, response)

    def _await_generation(
        self, step: Step, waiter: Waiter[JoinGroupResponse], member: Member, deed: str
    ) -> None:
        if earlier := self.members.joining.get(member.id):
            step.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.members.joining[member.id] = waiter
        self._rebalance(step, f"{member.id!r} {deed}")

    def _remove(self, step: Step, member: Member, deed: str) -> None:
        self._evict(step, member, Code.UNKNOWN_MEMBER_ID)
        self._rebalance(step, f"{member.id!r} {deed}")

    def _evict(self, step: Step, member: Member, code: int) -> None:
        self.members.remove(member)
        step.cancel((self.id, member.id))
        if joining := self.members.joining.pop(member.id, None):
            own_id = "" if code == Code.UNKNOWN_MEMBER_ID else member.id
            step.reply(joining, join_refusal(code, own_id))
        if syncing := self.members.syncing.pop(member.id, None):
            step.refuse(syncing, code)

    def _forget_pending(self, step: Step, member_id: str) -> None:
        del self.pending[member_id]
        step.cancel((self.id, member_id))
        if self.state is State.PREPARING:
            self._start_generation_if_ready(step)

    def _rebalance(self, step: Step, reason: str) -> None:
        """Open the round of joins if it is not open, and close it if nobody is missing."""
        if self.state is State.PREPARING:
            self._start_generation_if_ready(step)
            return
        log.info("Group %r rebalances: %s", self.id, reason)
        was_empty = self.state is State.EMPTY
        self._enter(step, State.PREPARING)
        self.members.unsynced.clear()
        self._answer_syncs(step)
        timeout_ms = self.members.rebalance_timeout_ms()
        if not was_empty:
            self._set_round(step, timeout_ms)
            self._start_generation_if_ready(step)
        elif self._config.initial_rebalance_delay_ms:
            self._delay_limit_ms = step.monotonic_ms + timeout_ms
            self._set_round(step, self._config.initial_rebalance_delay_ms)
        else:
            self._start_generation(step)

    def _start_generation_if_ready(self, step: Step) -> None:
        all_joined = len(self.members.joining) == len(self.members) and not self.pending
        if all_joined and self._delay_limit_ms is None:
            self._start_generation(step)

    def _end_round(self, step: Step) -> None:
        if self.state is not State.PREPARING:
            late = [member for member in self.members if member.id in self.members.unsynced]
            for member in late:
                self._evict(step, member, Code.UNKNOWN_MEMBER_ID)
            if late:
                self._rebalance(step, f"{late[0].id!r} did not ask for its assignment")
        elif self._grew_during_delay and step.monotonic_ms < (self._delay_limit_ms or 0):
            left_ms = (self._delay_limit_ms or 0) - step.monotonic_ms
            self._grew_during_delay = False
            self._set_round(step, min(self._config.initial_rebalance_delay_ms, left_ms))
        else:
            self._start_generation(step)

    def _start_generation(self, step: Step) -> None:
        joining = self.members.joining
        self._delay_limit_ms, self._grew_during_delay = None, False
        for member in list(self.members):
            if member.id not in joining and member.instance_id is None:
                log.info("Group %r drops %r, which did not join in time", self.id, member.id)
                self._evict(step, member, Code.UNKNOWN_MEMBER_ID)
        if self.members and not joining:  # only absent static members, and none to lead them
            self._set_round(step, max(self.members.rebalance_timeout_ms(), LEAST_OVERTIME_MS))
            return
        self.generation += 1
        self.protocol = self.members.elect_protocol(self.protocol)
        if self.leader not in joining:
            self.leader = next(iter(joining), None)
        if not self.members:
            self._enter(step, State.EMPTY)
            step.cancel((self.id, None))
            self._store(step)
            return
        self._enter(step, State.COMPLETING)
        self._set_round(step, self.members.rebalance_timeout_ms())
        for member in self.members:
            member.is_new = False
            self.members.unsynced[member.id] = None
            self.touch(step, member)
            if waiter := joining.pop(member.id, None):
                step.reply(waiter, self._joined(member))

    def _assign(self, step: Step, assignments: Mapping[str, bytes]) -> None:
        for member in self.members:
            member.assignment = assignments.get(member.id, b"")
        self._enter(step, State.STABLE)
        self._store(step)
        size = len(self.members)
        log.info("Group %r is stable at generation %d, of size %d", self.id, self.generation, size)

    def _answer_syncs(self, step: Step) -> None:
        waiting, self.members.syncing = self.members.syncing, {}
        for member_id, waiter in waiting.items():
            member = self.members.identify(member_id, None)
            self.touch(step, member)
            if self.state is State.PREPARING:
                step.refuse(waiter, Code.REBALANCE_IN_PROGRESS)
                continue
            response = SyncGroupResponse(
                protocol_type=self.protocol_type,
                protocol_name=self.protocol,
                assignment=member.assignment,
            )
            step.reply(waiter, response)

    def _joined(self, member: Member) -> JoinGroupResponse:
        roster = [
            JoinGroupResponseMember(
                member_id=other.id,
                group_instance_id=other.instance_id,
                metadata=other.protocols[self.protocol or ""],
            )
            for other in (self.members if member.id == self.leader else ())
        ]
        return JoinGroupResponse(
            generation_id=self.generation,
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            leader=self.leader or "",
            member_id=member.id,
            members=roster,
        )

    def _store(self, step: Step) -> None:
        value = records.GroupValue(
            protocol_type=self.protocol_type,
            generation=self.generation,
            protocol=self.protocol,
            leader=self.leader,
            current_state_timestamp=self.state_timestamp,
            members=[member.stored(self.protocol or "") for member in self.members],
        )
        step.write(records.group_key(self.id), records.group_value(value))
        if self.members:
            step.if_refused = lambda step: self._rebalance(step, "it could not be stored")

    def _set_round(self, step: Step, duration_ms: int) -> None:
        self._round_deadline_ms = step.monotonic_ms + duration_ms
        step.wake_by((self.id, None), self._round_deadline_ms)

    def _enter(self, step: Step, state: State) -> None:
        assert state in TRANSITIONS[self.state], f"{self.state} cannot become {state}"
        self.state, self.state_timestamp = state, step.now_ms
