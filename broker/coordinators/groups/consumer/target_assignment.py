"""Works out a group's target assignment, a slice at a time.

A plan starts from a snapshot of the members. It matches their patterns, looks up their topics,
runs the assignor, and writes each target that has changed. The target epoch is written last, so
a plan that is cut short is simply made again. Half-written targets may overlap, which is
harmless: a partition is handed out only while nobody holds it.
"""

import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import (
    ASSIGNORS,
    TopicIdPartition,
    TopicPool,
    Work,
)
from broker.coordinators.groups.consumer.member import ConsumerMember, MemberSubscription
from broker.coordinators.groups.consumer.records import GroupRecord, KeyType
from broker.coordinators.runtime.shard import Effects
from common.regex import PatternError, Regex

if TYPE_CHECKING:
    from broker.coordinators.groups.consumer.group import ConsumerGroup

SLICE = 3000  # units of work in one step, each about a microsecond
RECORD_WORK = 100


class _MemberSnapshot(NamedTuple):
    """A member as the plan found it. They sort static members first, by what outlasts restarts."""

    is_dynamic: bool
    name: str
    id: str
    subscription: MemberSubscription
    target: Mapping[TopicIdPartition, None]


class TargetAssignmentBuilder:
    def __init__(self, group: "ConsumerGroup") -> None:
        self.too_costly: dict[str, str] = {}  # patterns that were given up on, and why
        self._group = group
        self._plan: Iterator[int | GroupRecord] | None = None
        self._topics_version = -1  # the view's, when the last finished plan began
        self._next_assignment_ms = 0
        self._next_match_ms = 0
        self._now_ms = self._monotonic_ms = 0

    def begin_if_due(self, effects: Effects, may_describe: Callable[[str], bool]) -> None:
        """Patterns match only the topics that `may_describe` lets through."""
        group, now_ms = self._group, effects.monotonic_ms
        if self._plan or now_ms < self._next_assignment_ms:
            return
        outdated = self._topics_version != group.cache.topics_version
        outdated |= bool(group.matches) and now_ms >= self._next_match_ms
        if (outdated or group.epoch > group.target_epoch) and group.knows_topics():
            self._plan = self._work(may_describe, outdated)
            self.resume(effects)

    def resume(self, effects: Effects) -> None:
        if not self._plan:
            return
        self._now_ms, self._monotonic_ms = effects.now_ms, effects.monotonic_ms
        effects.atomic = False
        effects.if_refused = lambda _: self.abandon()
        budget = SLICE
        for item in self._plan:
            if isinstance(item, GroupRecord):
                effects.write(*records.write(item))
            elif (budget := budget - item) < 0:
                effects.schedule((self._group.id, None), effects.monotonic_ms)
                return
        self._plan = None

    def hurry(self) -> None:
        """Let the next plan begin without the usual pause."""
        self._next_assignment_ms = 0

    def abandon(self) -> None:
        self._plan, self._topics_version = None, -1
        self.hurry()

    def _work(
        self, may_describe: Callable[[str], bool], outdated: bool
    ) -> Iterator[int | GroupRecord]:
        group = self._group
        epoch, topics_version = group.epoch, group.cache.topics_version
        members = [_seen(member) for member in group.members.values()]
        yield len(members)
        members.sort()
        subscribers: dict[MemberSubscription, list[int]] = {}
        for number, member in enumerate(members):
            subscribers.setdefault(member.subscription, []).append(number)
            yield 2 + len(member.subscription.topics) // 32
        patterns = list(dict.fromkeys(pattern for _, pattern in subscribers if pattern))
        matches = yield from self._match(patterns, may_describe, outdated)
        pools, topics_hash = yield from self._pools(subscribers, matches)
        if topics_hash != group.topics_hash or matches != group.matches:
            if epoch == group.target_epoch:
                if group.epoch > epoch:
                    return  # the members have changed meanwhile, so another plan follows
                epoch += 1
            value = records.GroupEpochValue(epoch=max(epoch, group.epoch), topics_hash=topics_hash)
            yield GroupRecord(KeyType.GROUP_EPOCH, group.id, "", value)
            yield from self._store_matches(matches)
        if epoch > group.target_epoch:
            yield from self._assign(members, pools)
            yield GroupRecord(
                KeyType.TARGET_EPOCH, group.id, "", records.TargetEpochValue(epoch=epoch)
            )
            pause_ms = group.config.consumer_assignment_interval_ms
            self._next_assignment_ms = self._monotonic_ms + pause_ms
        self._topics_version = topics_version

    def _match(
        self, patterns: list[str], may_describe: Callable[[str], bool], outdated: bool
    ) -> Work[dict[str, list[str]]]:
        group = self._group
        self.too_costly = {
            text: self.too_costly[text] for text in patterns if text in self.too_costly
        }
        if outdated:
            pause_ms = group.config.consumer_regex_refresh_interval_ms
            self._next_match_ms = self._monotonic_ms + pause_ms
        matches: dict[str, list[str]] = {}
        for text in patterns:
            if text in self.too_costly or (text in group.matches and not outdated):
                matches[text] = group.matches.get(text, [])
                continue
            allowed = []
            try:
                pattern = Regex(text, re2=True)
                yield 4 * len(text) + pattern.program.size
                for name in (yield from pattern.select(list(group.cache.topics))):
                    if may_describe(name):
                        allowed.append(name)
                    yield 4
            except PatternError as error:
                self.too_costly[text] = str(error)
            matches[text] = sorted(allowed)
        return matches

    def _store_matches(self, matches: Mapping[str, Sequence[str]]) -> Iterator[int | GroupRecord]:
        group = self._group
        for text in {**group.matches, **matches}:
            if text not in matches:
                yield GroupRecord(KeyType.REGULAR_EXPRESSION, group.id, text, None)
            elif matches[text] != group.matches.get(text):
                value = records.RegularExpressionValue(topics=matches[text], timestamp=self._now_ms)
                yield GroupRecord(KeyType.REGULAR_EXPRESSION, group.id, text, value)
            yield RECORD_WORK + len(matches.get(text, ()))

    def _pools(
        self,
        subscribers: Mapping[MemberSubscription, list[int]],
        matches: Mapping[str, Sequence[str]],
    ) -> Work[tuple[list[TopicPool], int]]:
        """The topics that exist, in pools, and a hash that changes if they do."""
        audiences: dict[str, list[int]] = {}  # by topic, the numbers of its subscriptions
        for number, (topics, pattern) in enumerate(subscribers):
            for name in topics.union(matches.get(pattern, ())):
                if name in self._group.cache.topics:  # others could be too many to sort
                    audiences.setdefault(name, []).append(number)
                yield 1
        digest = hashlib.blake2b(digest_size=8)
        pooled: dict[tuple[int, ...], dict[bytes, int]] = {}
        for name in sorted(audiences):
            if topic := self._group.cache.topics.get(name):
                count = len(topic.partitions)
                pooled.setdefault(tuple(audiences[name]), {})[topic.id] = count
                digest.update(topic.id + count.to_bytes(4))
            yield 2 + len(audiences[name]) // 32
        pools, members = [], list(subscribers.values())
        for audience, counts in pooled.items():
            pools.append(TopicPool(counts, sorted(one for n in audience for one in members[n])))
            yield 1 + len(pools[-1].members) // 4
        return pools, int.from_bytes(digest.digest(), signed=True) if pools else 0

    def _assign(
        self, members: list[_MemberSnapshot], pools: list[TopicPool]
    ) -> Generator[int | GroupRecord, None, None]:
        group = self._group
        assign = ASSIGNORS[group.assignor()]
        targets = yield from assign(pools, [member.target for member in members])
        for member, target in zip(members, targets, strict=True):
            now = group.members.get(member.id)
            if now and dict.fromkeys(target) != now.target:
                value = records.TargetAssignmentValue(topics=records.nest(target))
                yield GroupRecord(KeyType.TARGET_ASSIGNMENT, group.id, member.id, value)
                yield RECORD_WORK
            yield 1 + len(target)


def _seen(member: ConsumerMember) -> _MemberSnapshot:
    instance_id = member.metadata.instance_id
    name = instance_id or member.id
    return _MemberSnapshot(instance_id is None, name, member.id, member.subscription, member.target)
