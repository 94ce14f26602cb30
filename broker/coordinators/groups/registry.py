"""The groups of one partition of `__consumer_offsets`: the machine that a shard runs.

A group exists while it has offsets, members or a stored generation. One that only keeps offsets,
as for consumers that assign their own partitions, has no `Group` and counts as empty.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from broker.coordinators.groups import expiry, records
from broker.coordinators.groups.config import GroupConfig
from broker.coordinators.groups.group import CONSUMER, Group, State
from broker.coordinators.groups.members import Application
from broker.coordinators.groups.offsets import Commit, Offsets, Place
from broker.coordinators.machine import Step, Waiter
from protocol.errors import Code, KafkaError
from protocol.messages.group_membership import JoinGroupResponse
from protocol.records import Record

EXPIRY_TIMER = "expiry"
EXPIRY_SLICE = 500  # groups and offsets looked at in one step


class Registry:
    def __init__(self, config: GroupConfig, topic_id: Callable[[str], bytes]) -> None:
        self.offsets = Offsets()
        self._config = config
        self._topic_id = topic_id
        self._stored: dict[str, records.GroupValue] = {}
        self._groups: dict[str, Group] = {}
        self._agenda = expiry.Agenda()
        self._to_check: list[str] = []

    def __contains__(self, group_id: str) -> bool:
        return group_id in self._groups or group_id in self.offsets

    def group_ids(self) -> list[str]:
        return list(dict.fromkeys([*self._groups, *self.offsets.group_ids()]))

    def get(self, group_id: str) -> Group | None:
        return self._groups.get(group_id)

    def apply(self, record: Record, offset: int, producer_id: int) -> None:
        key = records.read_key(record.key)
        if key is None:
            return
        if isinstance(key, records.GroupKey):
            if record.value is None:
                self._stored.pop(key.group_id, None)
                self._groups.pop(key.group_id, None)
            else:
                self._stored[key.group_id] = records.read_value(records.GroupValue, record.value)
        elif record.value is None:
            self.offsets.remove(key.group_id, key.topic, key.partition)
        else:
            value = records.read_value(records.OffsetValue, record.value)
            commit = Commit(value, offset, records.read_topic_id(record))
            if producer_id < 0:
                self.offsets.put(key.group_id, key.topic, key.partition, commit)
            else:
                place = key.topic, key.partition
                self.offsets.put_pending(producer_id, key.group_id, place, commit)
        self._agenda.note_change(key.group_id)

    def apply_marker(self, producer_id: int, commit: bool) -> None:
        for group_id in self.offsets.end_transaction(producer_id, commit):
            self._agenda.note_change(group_id)

    def start(self, step: Step) -> None:
        for group_id, value in self._stored.items():
            group = self._groups[group_id] = Group(group_id, self._config)
            group.restore(step, value)
        step.wake_by(EXPIRY_TIMER, step.monotonic_ms + self._config.retention_check_interval_ms)

    def wake(self, step: Step, timer: Any) -> None:
        if timer == EXPIRY_TIMER:
            self._check_expiry(step)
        elif group := self._groups.get(timer[0]):
            group.wake(step, timer[1])
            self._review(group)

    def waiters(self) -> list[Waiter[Any]]:
        return [waiter for group in self._groups.values() for waiter in group.waiters()]

    def group_of_member(self, group_id: str) -> Group:
        """The group that a member claims to be in. Raises KafkaError."""
        if group := self._groups.get(group_id):
            return group
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)

    def join(
        self,
        step: Step,
        waiter: Waiter[JoinGroupResponse],
        group_id: str,
        application: Application,
    ) -> None:
        if group_id not in self._groups and not application.has_id:
            self._groups[group_id] = Group(group_id, self._config)
        group = self.group_of_member(group_id)
        try:
            group.join(step, waiter, application)
        finally:
            self._review(group)

    def leave(self, step: Step, group_id: str, member_id: str, instance_id: str | None) -> int:
        """Returns the member's error code."""
        try:
            group = self.group_of_member(group_id)
            group.leave(step, member_id, instance_id)
        except KafkaError as error:
            return error.code
        self._review(group)
        return Code.NONE

    def admit_commit(
        self, step: Step, group_id: str, member_id: str, instance_id: str | None, generation: int
    ) -> None:
        """Raise KafkaError unless the sender may commit. A member's commit is a heartbeat too."""
        group = self._groups.get(group_id)
        if generation < 0 and (group is None or group.state is State.EMPTY):
            return
        if group_id not in self:
            raise KafkaError(Code.ILLEGAL_GENERATION)
        group = self.group_of_member(group_id)
        member = group.current(member_id, instance_id, generation)
        if group.state is State.COMPLETING:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        group.touch(step, member)

    def admit_transactional_commit(
        self, group_id: str, member_id: str, instance_id: str | None, generation: int
    ) -> None:
        """Likewise for a producer, which need not say for which member it commits."""
        group = self._groups.get(group_id)
        anonymous = not member_id and instance_id is None
        if generation < 0 and (anonymous or group is None or group.state is State.EMPTY):
            return
        self.group_of_member(group_id).current(member_id, instance_id, generation)

    def commit(
        self, step: Step, group_id: str, values: Mapping[Place, records.OffsetValue]
    ) -> None:
        step.too_large = Code.INVALID_COMMIT_OFFSET_SIZE
        for (topic, partition), value in values.items():
            key = records.offset_key(group_id, topic, partition)
            headers = records.offset_headers(self._topic_id(topic))
            step.write(key, records.offset_value(value), headers)

    def delete_offsets(self, step: Step, group_id: str, places: Iterable[Place]) -> set[str]:
        """Returns the topics whose offsets stay because members consume them."""
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        wanted = dict.fromkeys(places)
        in_use: set[str] = set()
        if (group := self._groups.get(group_id)) and group.state is not State.EMPTY:
            if group.protocol_type != CONSUMER:
                raise KafkaError(Code.NON_EMPTY_GROUP)
            subscribed = group.subscribed_topics()
            in_use = {topic for topic, _ in wanted} if subscribed is None else subscribed
        self._erase(step, group_id, {place for place in wanted if place[0] not in in_use})
        return in_use

    def delete_group(self, step: Step, group_id: str) -> None:
        if group_id not in self:
            raise KafkaError(Code.GROUP_ID_NOT_FOUND)
        if group := self._groups.get(group_id):
            if group.state is not State.EMPTY:
                raise KafkaError(Code.NON_EMPTY_GROUP)
            group.pending.clear()
        self._erase(step, group_id, self.offsets.places(group_id))

    def delete_topics(self, step: Step, topics: Iterable[str]) -> None:
        """A topic that is made again under the same name must not inherit offsets."""
        deleted = dict.fromkeys(topics)
        for group_id in dict.fromkeys(self.offsets.groups_of(deleted)):
            places = self.offsets.places(group_id)
            self._erase(step, group_id, {place for place in places if place[0] in deleted})

    def _erase(self, step: Step, group_id: str, doomed: Container[Place]) -> None:
        """Delete these offsets, and with the last of them a group that has no members."""
        step.atomic = False
        offsets_remain = False
        for place in self.offsets.places(group_id):
            if place in doomed:
                step.write(records.offset_key(group_id, *place), None)
            else:
                offsets_remain = True
        group = self._groups.get(group_id)
        if offsets_remain or not group or group.state is not State.EMPTY or group.pending:
            return
        if group_id in self._stored:
            step.write(records.group_key(group_id), None)
        else:
            del self._groups[group_id]

    def _review(self, group: Group) -> None:
        """After its members have changed: forget a group that never began, or plan its check."""
        if group.state is not State.EMPTY or group.pending:
            return
        if group.generation or group.id in self._stored:
            self._agenda.note_change(group.id)
        else:
            del self._groups[group.id]

    def _check_expiry(self, step: Step) -> None:
        self._to_check = self._to_check or self._agenda.take(step.now_ms)
        checked: list[str] = []
        budget = EXPIRY_SLICE
        while self._to_check and budget > 0:
            checked.append(self._to_check.pop())
            budget -= 1 + self._expire(step, checked[-1])
        pause_ms = 0 if self._to_check else self._config.retention_check_interval_ms
        step.wake_by(EXPIRY_TIMER, step.monotonic_ms + pause_ms)

        def check_again(_: Step) -> None:
            for group_id in checked:
                self._agenda.note_change(group_id)

        step.if_refused = check_again

    def _expire(self, step: Step, group_id: str) -> int:
        """Returns how many offsets it looked at."""
        retention_ms = self._config.retention_minutes * 60_000
        due = expiry.deadlines(group_id, self._groups.get(group_id), self.offsets, retention_ms)
        self._erase(step, group_id, {place for place in due if due[place] <= step.now_ms})
        if later := [due_ms for due_ms in due.values() if due_ms > step.now_ms]:
            self._agenda.schedule(group_id, min(later))
        return len(due)
