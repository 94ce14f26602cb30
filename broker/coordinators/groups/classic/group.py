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
from broker.coordinators.groups.classic.members import ClassicMember, ClassicMembers, JoinRequest
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.runtime.shard import Effects, Waiter
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import (
    HeartbeatRequest,
    HeartbeatResponse,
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


class ClassicGroupState(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


TRANSITIONS = {
    ClassicGroupState.EMPTY: (ClassicGroupState.PREPARING,),
    ClassicGroupState.PREPARING: (ClassicGroupState.COMPLETING, ClassicGroupState.EMPTY),
    ClassicGroupState.COMPLETING: (ClassicGroupState.STABLE, ClassicGroupState.PREPARING),
    ClassicGroupState.STABLE: (ClassicGroupState.PREPARING,),
}


def join_refusal(code: int, member_id: str) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=code, leader="", member_id=member_id, members=())


class ClassicGroup:
    def __init__(self, group_id: str, config: GroupCoordinatorConfig) -> None:
        self.id = group_id
        self.state = ClassicGroupState.EMPTY
        self.state_timestamp = -1
        self.generation = 0
        self.protocol_type = ""  # "" until a member has joined
        self.protocol: str | None = None
        self.leader: str | None = None
        self.members = ClassicMembers()
        self.pending: dict[str, int] = {}  # ids that were handed out and not used, with deadlines
        self._config = config
        self._round_deadline_ms = 0
        self._delay_limit_ms: int | None = None  # set during the initial delay
        self._grew_during_delay = False

    def restore(self, effects: Effects, value: records.GroupMetadataValue) -> None:
        """Resume a stored generation. Every member gets a whole session to find us again."""
        self.state = ClassicGroupState.STABLE if value.members else ClassicGroupState.EMPTY
        self.state_timestamp = value.current_state_timestamp
        self.generation, self.leader = value.generation, value.leader
        self.protocol_type, self.protocol = value.protocol_type, value.protocol
        for stored in value.members:
            member = ClassicMember.restored(stored, value.protocol or "")
            if twin := self.members.static(member.instance_id):  # some old brokers stored both
                self.members.remove(twin)
            self.members.add(member)
            self.touch(effects, member)
        if len(self.members) > self._config.max_size:
            self._rebalance(effects, "it is larger than group.max.size")

    def take_over(self, effects: Effects, value: records.GroupMetadataValue) -> None:
        """Succeed a consumer group, and let the members' own assignor have its say."""
        self.restore(effects, value)
        effects.write(records.group_key(self.id), records.group_value(value))
        self._rebalance(effects, "only classic members are left")

    @property
    def is_empty(self) -> bool:
        return self.state is ClassicGroupState.EMPTY

    def waiters(self) -> list[Waiter[Any]]:
        return [*self.members.joining.values(), *self.members.syncing.values()]

    def subscribed_topics(self) -> set[str] | None:
        """None if the members are not consumers, or their metadata cannot be read."""
        return self.members.subscribed_topics() if self.protocol_type == CONSUMER else None

    def join(
        self, effects: Effects, waiter: Waiter[JoinGroupResponse], request: JoinRequest
    ) -> None:
        asked, has_id, protocol_type, version = request
        known = self.members.get(asked.id) if has_id else self.members.static(asked.instance_id)
        if not self._has_room(known):
            if known:
                self._remove(effects, known, "exceeds group.max.size")
            effects.reply(waiter, join_refusal(Code.GROUP_MAX_SIZE_REACHED, ""))
            return
        same_type = protocol_type == self.protocol_type or not self.members
        if not protocol_type or not same_type or self.members.common(asked.protocols) is None:
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        if has_id and (asked.id not in self.pending or asked.instance_id is not None):
            self._rejoin(effects, waiter, self.members.identify(asked.id, asked.instance_id), asked)
        elif known:
            self._replace(effects, waiter, known, asked, can_skip_assignment=version >= 9)
        elif has_id or asked.instance_id is not None or version < 4:
            self.protocol_type = protocol_type
            self._add_member(effects, waiter, asked)
        else:
            self.pending[asked.id] = effects.monotonic_ms + asked.session_timeout_ms
            effects.schedule((self.id, asked.id), self.pending[asked.id])
            effects.reply(waiter, join_refusal(Code.MEMBER_ID_REQUIRED, asked.id))

    def sync(
        self, effects: Effects, waiter: Waiter[SyncGroupResponse], request: SyncGroupRequest
    ) -> None:
        member = self.current(request.member_id, request.group_instance_id, request.generation_id)
        same_type = request.protocol_type in (None, self.protocol_type)
        if not same_type or request.protocol_name not in (None, self.protocol):
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        if self.state is ClassicGroupState.PREPARING:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        self.members.unsynced.pop(member.id, None)
        if not self.members.unsynced:
            effects.cancel((self.id, None))
        if earlier := self.members.syncing.get(member.id):
            effects.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.members.syncing[member.id] = waiter
        if self.state is ClassicGroupState.COMPLETING and member.id == self.leader:
            self._assign(effects, {item.member_id: item.assignment for item in request.assignments})
        if self.state is ClassicGroupState.STABLE:
            self._answer_syncs(effects)

    def heartbeat(self, effects: Effects, request: HeartbeatRequest) -> HeartbeatResponse:
        member = self.current(request.member_id, request.group_instance_id, request.generation_id)
        self.touch(effects, member)
        must_join = self.state is ClassicGroupState.PREPARING
        return HeartbeatResponse(error_code=Code.REBALANCE_IN_PROGRESS if must_join else Code.NONE)

    def leave(self, effects: Effects, member_id: str, instance_id: str | None) -> None:
        """LeaveGroup. An operator names a static member by its instance id alone."""
        if member_id in self.pending:
            self._forget_pending(effects, member_id)
        elif not member_id and (member := self.members.static(instance_id)):
            self._remove(effects, member, "was removed")
        else:
            self._remove(effects, self.members.identify(member_id, instance_id), "left")

    def current(self, member_id: str, instance_id: str | None, generation: int) -> ClassicMember:
        """The sender of a request, if it belongs to this generation. Raises KafkaError."""
        member = self.members.identify(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(Code.ILLEGAL_GENERATION)
        return member

    def touch(self, effects: Effects, member: ClassicMember) -> None:
        """Start a member's session timeout again."""
        timeout_ms = NEW_MEMBER_TIMEOUT_MS if member.is_new else member.session_timeout_ms
        member.deadline_ms = effects.monotonic_ms + timeout_ms
        effects.schedule((self.id, member.id), member.deadline_ms)

    def on_timer(self, effects: Effects, member_id: str | None) -> None:
        if member_id is None:
            if self._is_due(effects, None, self._round_deadline_ms):
                self._end_round(effects)
        elif member_id in self.pending:
            if self._is_due(effects, member_id, self.pending[member_id]):
                self._forget_pending(effects, member_id)
        elif member := self.members.get(member_id):
            # A member cannot send heartbeats while we hold its request. The answer touches it.
            waits = member_id in self.members.joining or member_id in self.members.syncing
            if self._is_due(effects, member_id, member.deadline_ms) and (
                member.is_new or not waits
            ):
                self._remove(effects, member, "let its session expire")

    def _is_due(self, effects: Effects, member_id: str | None, deadline_ms: int) -> bool:
        if effects.monotonic_ms < deadline_ms:
            effects.schedule((self.id, member_id), deadline_ms)
        return effects.monotonic_ms >= deadline_ms

    def _has_room(self, known: ClassicMember | None) -> bool:
        if self.state is ClassicGroupState.PREPARING:
            joining = self.members.joining
            return len(joining) < self._config.max_size or bool(known and known.id in joining)
        return len(self.members) < self._config.max_size or known is not None

    def _add_member(
        self, effects: Effects, waiter: Waiter[JoinGroupResponse], member: ClassicMember
    ) -> None:
        self.pending.pop(member.id, None)
        member.is_new = True
        self.members.add(member)
        self.touch(effects, member)
        self._grew_during_delay = self._delay_limit_ms is not None
        self._await_generation(effects, waiter, member, "joined")

    def _rejoin(
        self,
        effects: Effects,
        waiter: Waiter[JoinGroupResponse],
        member: ClassicMember,
        asked: ClassicMember,
    ) -> None:
        unchanged = list(member.protocols.items()) == list(asked.protocols.items())
        # The leader of a stable group joins again to assign anew, as when a topic has grown.
        # Anyone else with the same terms has only lost our answer.
        follows = self.state is ClassicGroupState.STABLE and member.id != self.leader
        if unchanged and (follows or self.state is ClassicGroupState.COMPLETING):
            effects.reply(waiter, self._joined(member))
        else:
            self.members.update(member, asked)
            self._await_generation(effects, waiter, member, "joined again")

    def _replace(
        self,
        effects: Effects,
        waiter: Waiter[JoinGroupResponse],
        old: ClassicMember,
        member: ClassicMember,
        can_skip_assignment: bool,
    ) -> None:
        """A static member has restarted: it fences its former self, and takes its assignment."""
        leader_before = self.leader
        self._drop(effects, old, Code.FENCED_INSTANCE_ID)
        member.assignment, member.is_new = old.assignment, old.is_new
        self.members.add(member)
        self.touch(effects, member)
        if leader_before == old.id:
            self.leader = member.id
        stable = self.state is ClassicGroupState.STABLE
        if not stable or self.members.elect_protocol(self.protocol) != self.protocol:
            self._await_generation(effects, waiter, member, "restarted")
            return
        self._store(effects)
        response = self._joined(member)
        if can_skip_assignment:
            response.skip_assignment = self.leader == member.id
        else:  # an older client that learns that it leads would assign, to no effect
            response.leader, response.members = leader_before or "", ()
        effects.reply(waiter, response)

    def _await_generation(
        self,
        effects: Effects,
        waiter: Waiter[JoinGroupResponse],
        member: ClassicMember,
        reason: str,
    ) -> None:
        if earlier := self.members.joining.get(member.id):
            effects.refuse(earlier, Code.REBALANCE_IN_PROGRESS)
        self.members.joining[member.id] = waiter
        self._rebalance(effects, f"{member.id!r} {reason}")

    def _remove(self, effects: Effects, member: ClassicMember, reason: str) -> None:
        self._drop(effects, member, Code.UNKNOWN_MEMBER_ID)
        self._rebalance(effects, f"{member.id!r} {reason}")

    def _drop(self, effects: Effects, member: ClassicMember, code: int) -> None:
        self.members.remove(member)
        effects.cancel((self.id, member.id))
        if joining := self.members.joining.pop(member.id, None):
            own_id = "" if code == Code.UNKNOWN_MEMBER_ID else member.id
            effects.reply(joining, join_refusal(code, own_id))
        if syncing := self.members.syncing.pop(member.id, None):
            effects.refuse(syncing, code)

    def _forget_pending(self, effects: Effects, member_id: str) -> None:
        del self.pending[member_id]
        effects.cancel((self.id, member_id))
        if self.state is ClassicGroupState.PREPARING:
            self._start_generation_if_ready(effects)

    def _rebalance(self, effects: Effects, reason: str) -> None:
        """Open the round of joins if it is not open, and close it if nobody is missing."""
        if self.state is ClassicGroupState.PREPARING:
            self._start_generation_if_ready(effects)
            return
        log.info("Group %r rebalances: %s", self.id, reason)
        was_empty = self.state is ClassicGroupState.EMPTY
        self._transition_to(effects, ClassicGroupState.PREPARING)
        self.members.unsynced.clear()
        self._answer_syncs(effects)
        timeout_ms = self.members.rebalance_timeout_ms()
        if not was_empty:
            self._set_round(effects, timeout_ms)
            self._start_generation_if_ready(effects)
        elif self._config.initial_rebalance_delay_ms:
            self._delay_limit_ms = effects.monotonic_ms + timeout_ms
            self._set_round(effects, self._config.initial_rebalance_delay_ms)
        else:
            self._start_generation(effects)

    def _start_generation_if_ready(self, effects: Effects) -> None:
        all_joined = len(self.members.joining) == len(self.members) and not self.pending
        if all_joined and self._delay_limit_ms is None:
            self._start_generation(effects)

    def _end_round(self, effects: Effects) -> None:
        if self.state is not ClassicGroupState.PREPARING:
            late = [member for member in self.members if member.id in self.members.unsynced]
            for member in late:
                self._drop(effects, member, Code.UNKNOWN_MEMBER_ID)
            if late:
                self._rebalance(effects, f"{late[0].id!r} did not ask for its assignment")
        elif self._grew_during_delay and effects.monotonic_ms < (self._delay_limit_ms or 0):
            left_ms = (self._delay_limit_ms or 0) - effects.monotonic_ms
            self._grew_during_delay = False
            self._set_round(effects, min(self._config.initial_rebalance_delay_ms, left_ms))
        else:
            self._start_generation(effects)

    def _start_generation(self, effects: Effects) -> None:
        joining = self.members.joining
        self._delay_limit_ms, self._grew_during_delay = None, False
        for member in list(self.members):
            if member.id not in joining and member.instance_id is None:
                log.info("Group %r drops %r, which did not join in time", self.id, member.id)
                self._drop(effects, member, Code.UNKNOWN_MEMBER_ID)
        if self.members and not joining:  # only absent static members, and none to lead them
            self._set_round(effects, max(self.members.rebalance_timeout_ms(), LEAST_OVERTIME_MS))
            return
        self.generation += 1
        self.protocol = self.members.elect_protocol(self.protocol)
        if self.leader not in joining:
            self.leader = next(iter(joining), None)
        if not self.members:
            self._transition_to(effects, ClassicGroupState.EMPTY)
            effects.cancel((self.id, None))
            self._store(effects)
            return
        self._transition_to(effects, ClassicGroupState.COMPLETING)
        self._set_round(effects, self.members.rebalance_timeout_ms())
        for member in self.members:
            member.is_new = False
            self.members.unsynced[member.id] = None
            self.touch(effects, member)
            if waiter := joining.pop(member.id, None):
                effects.reply(waiter, self._joined(member))

    def _assign(self, effects: Effects, assignments: Mapping[str, bytes]) -> None:
        for member in self.members:
            member.assignment = assignments.get(member.id, b"")
        self._transition_to(effects, ClassicGroupState.STABLE)
        self._store(effects)
        size = len(self.members)
        log.info("Group %r is stable at generation %d, of size %d", self.id, self.generation, size)

    def _answer_syncs(self, effects: Effects) -> None:
        waiting, self.members.syncing = self.members.syncing, {}
        for member_id, waiter in waiting.items():
            member = self.members.identify(member_id, None)
            self.touch(effects, member)
            if self.state is ClassicGroupState.PREPARING:
                effects.refuse(waiter, Code.REBALANCE_IN_PROGRESS)
                continue
            response = SyncGroupResponse(
                protocol_type=self.protocol_type,
                protocol_name=self.protocol,
                assignment=member.assignment,
            )
            effects.reply(waiter, response)

    def _joined(self, member: ClassicMember) -> JoinGroupResponse:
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

    def _store(self, effects: Effects) -> None:
        value = records.GroupMetadataValue(
            protocol_type=self.protocol_type,
            generation=self.generation,
            protocol=self.protocol,
            leader=self.leader,
            current_state_timestamp=self.state_timestamp,
            members=[member.stored(self.protocol or "") for member in self.members],
        )
        effects.write(records.group_key(self.id), records.group_value(value))
        if self.members:
            effects.if_refused = lambda effects: self._rebalance(effects, "it could not be stored")

    def _set_round(self, effects: Effects, duration_ms: int) -> None:
        self._round_deadline_ms = effects.monotonic_ms + duration_ms
        effects.schedule((self.id, None), self._round_deadline_ms)

    def _transition_to(self, effects: Effects, state: ClassicGroupState) -> None:
        assert state in TRANSITIONS[self.state], f"{self.state} cannot become {state}"
        self.state, self.state_timestamp = state, effects.now_ms
