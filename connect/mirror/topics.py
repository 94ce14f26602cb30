"""Keeps a copy of each chosen topic on the target, with the same partitions and settings.

In MirrorMaker 2, MirrorSourceConnector does this. A topic that cannot be copied is reported and
tried again, and holds up no other.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from client.admin.admin import SET_ON_TOPIC, Admin
from client.network.cluster import MAX_LAG_MS, same_topic
from client.network.errors import is_retriable
from common.backoff import SLOW_MS, Backoff
from connect.mirror.config import Flow, matches
from connect.mirror.naming import copy_name, is_withheld, way_back
from connect.mirror.problem_log import ProblemLog, explain
from host import Clock
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import MetadataResponseTopic
from protocol.names import TopicPartition
from protocol.wire import NO_UUID

log = logging.getLogger(__name__)

# For `list_offsets`, so that a partition without a leader holds up no other.
LEADERLESS = (Code.LEADER_NOT_AVAILABLE,)

_LEAST_INTERVAL_MS = 200  # between two rounds, however often `sync_soon` is called
_LIMIT = "max.message.bytes"
_RETENTION = ("retention.ms", "retention.bytes", "cleanup.policy")
_KEEP_TIMESTAMPS = {"message.timestamp.type": "CreateTime"}  # or the target may stamp them anew


class TopicRoute(NamedTuple):
    """The name of a topic's copy, and both topics' ids. A new id on either side is a new route."""

    copy: str
    source_id: bytes
    target_id: bytes


Routes = dict[str, tuple[TopicRoute, int]]  # by topic, with the count of partitions to copy


class _TopicSettings(NamedTuple):
    own: dict[str, str]  # those that are set on the topic
    effective: dict[str, str]  # with those that come from its brokers


def _keeps_more(key: str, value: str, other: str) -> bool:
    """Whether a retention setting keeps records longer with `value` than with `other`."""
    if key == "cleanup.policy":
        return "delete" not in value and "delete" in other
    return int(other) >= 0 and not 0 <= int(value) <= int(other)


async def ensure(
    admin: Admin, name: str, partitions: int, replicas: int | None, settings: Mapping[str, str]
) -> None:
    """Create one of the mirror's own topics unless it exists. An error names the topic."""
    try:
        await admin.ensure_topic(name, partitions, replicas, settings)
    except KafkaError as error:
        raise KafkaError(error.code, f"Cannot create {name}: {error}") from None


@dataclass(eq=False)
class TopicSync:
    flow: Flow
    flows: Sequence[Flow]  # all of the file, which are searched for circles
    source: Admin
    target: Admin
    clock: Clock

    def __post_init__(self) -> None:
        self.routes: Routes = {}  # replaced and never changed, so that the copier can compare it
        self._is_due = asyncio.Event()
        self._settings = self.flow.settings
        self._problems = ProblemLog(f"{self.flow}: topics", self.clock)
        self._refusals = ProblemLog(str(self.flow), self.clock)
        self._chosen: dict[str, str | None] | None = None
        self._latest: dict[str, TopicRoute] = {}
        self._replaced_ms: dict[bytes, int] = {}  # when each old topic id gave way to a new one
        self._first_ids: dict[str, bytes] | None = None  # of the source's topics at the start
        self._withheld: set[str] = set()
        self._settings_synced_ms: dict[TopicRoute, int] = {}

    async def run(self) -> None:
        periods = self._settings.refresh_topics_ms, self._settings.sync_settings_ms
        usual_ms = min((period for period in periods if period), default=60_000)
        backoff = Backoff(SLOW_MS)
        while True:
            self._is_due.clear()
            try:
                await self._sync()
                self._problems.over()
                backoff.reset()
                wait_ms = usual_ms
            except (OSError, KafkaError) as error:
                self._problems.report(explain(error))
                wait_ms = backoff.next_ms()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_ms / 1000):
                    await asyncio.sleep(_LEAST_INTERVAL_MS / 1000)
                    await self._is_due.wait()

    def sync_soon(self) -> None:
        """Start the next round early, since something suggests that a topic has changed."""
        self._is_due.set()

    async def partitions(self) -> list[TopicPartition]:
        """All that the flow should copy, as the source lists them now."""
        originals = await self.source.list_topics()
        return [
            TopicPartition(topic, index)
            for topic in self._choose_among(originals)
            for index in range(len(originals[topic].partitions))
        ]

    def is_from_before_the_start(self, topic: str, source_id: bytes) -> bool:
        """Whether the source had this very topic when the mirror started."""
        first_ids = self._first_ids or {}
        return topic in first_ids and same_topic(first_ids[topic], source_id)

    def _choose_among(self, originals: dict[str, MetadataResponseTopic]) -> dict[str, str]:
        """The names of the copies, by the topics that the flow copies."""
        if self._first_ids is None:
            self._first_ids = {name: topic.topic_id for name, topic in originals.items()}
        if self._settings.refresh_topics_ms or self._chosen is None:
            self._chosen = {t: self._choose(t) for t in originals if not originals[t].is_internal}
        return {topic: copy for topic, copy in self._chosen.items() if copy and topic in originals}

    async def _sync(self) -> None:
        """One round: bring the copies into line with their topics, and publish their routes."""
        originals = await self.source.list_topics()
        chosen = self._choose_among(originals)
        copies = await self.target.list_topics()
        routes, now_ms, every_ms = {}, self.clock.monotonic_ms(), self._settings.sync_settings_ms
        for topic, name in chosen.items():
            original, copy = originals[topic], copies.get(name)
            if original.error_code or (copy and copy.error_code):
                continue
            try:
                await self._create_or_grow(topic, original, name, copy)
                if not copy:
                    continue
                route = self._route(topic, TopicRoute(name, original.topic_id, copy.topic_id))
                synced_ms = self._settings_synced_ms.get(route)
                if every_ms and (not synced_ms or now_ms >= synced_ms + every_ms):
                    await self._sync_settings(topic, name)
                    self._settings_synced_ms[route] = now_ms
                routes[topic] = route, min(len(original.partitions), len(copy.partitions))
            except KafkaError as error:
                if is_retriable(error):
                    raise
                self._refusals.report(f"cannot copy {topic} to {name}: {explain(error)}")
        for topic in self.routes:
            if topic not in originals:
                message = "%s: %s no longer lists %s; records that were not copied yet are lost"
                log.warning(message, self.flow, self.flow.source, topic)
        if routes != self.routes:
            self.routes = routes

    def _choose(self, topic: str) -> str | None:
        if circle := way_back(self.flow, topic, self.flows):
            flows = " and ".join(map(str, circle))
            self._refusals.report(f"{topic} is not copied, because {flows} would bring it back")
            return None
        if topic not in self._withheld and is_withheld(self.flow, topic):
            self._withheld.add(topic)
            message = "%s: %s is not copied, because __*, *.internal and *-internal never are"
            log.warning(message, self.flow, topic)
        return copy_name(self.flow, topic)

    def _route(self, topic: str, seen: TopicRoute) -> TopicRoute:
        """The route to use, given the one that the brokers show now.

        A broker that lags may show an id that has just been replaced. Believing it would start the
        copy over.
        """
        latest = self._latest.get(topic, seen)
        now_ms, replaced_ms = self.clock.monotonic_ms(), self._replaced_ms
        if any(id_ in replaced_ms and now_ms - replaced_ms[id_] < MAX_LAG_MS for id_ in seen[1:]):
            return latest
        if latest != seen:
            replaced_ms.update(dict.fromkeys(set(latest[1:]) - {*seen[1:], NO_UUID}, now_ms))
            self._settings_synced_ms.pop(latest, None)
        self._latest[topic] = seen
        return seen

    async def _create_or_grow(
        self,
        topic: str,
        original: MetadataResponseTopic,
        name: str,
        copy: MetadataResponseTopic | None,
    ) -> None:
        """Create the copy, or give it more partitions. The next round finds the result."""
        count = len(original.partitions)
        if not copy:
            await self._create(topic, name, count)
            self.sync_soon()
        elif len(copy.partitions) < count:
            try:
                await self.target.grow_topic(name, count)
                self.sync_soon()
            except KafkaError as error:
                self._refusals.report(f"cannot give {name} {count} partitions: {explain(error)}")

    async def _create(self, topic: str, name: str, count: int) -> None:
        settings = _KEEP_TIMESTAMPS | (await self._describe(self.source, topic)).own
        try:
            await self.target.create_topic(name, count, self._settings.replicas, settings)
        except KafkaError as error:
            if error.code != Code.INVALID_CONFIG:
                raise
            await self.target.create_topic(name, count, self._settings.replicas, {})
            await self._alter(name, dict(settings))

    async def _sync_settings(self, topic: str, name: str) -> None:
        try:
            wanted, original = await self._describe(self.source, topic)
            present, copy = await self._describe(self.target, name)
        except KafkaError as error:
            self._refusals.report(f"cannot compare the settings of {topic}: {explain(error)}")
            return
        for key in _RETENTION:  # the target's defaults must not delete what the source's keep
            if key in original and (key in present or _keeps_more(key, original[key], copy[key])):
                wanted[key] = original[key]
        if int(present.get(_LIMIT, 0)) > int(wanted.get(_LIMIT, 0)):
            # It is never lowered, since the source may still hold larger records.
            wanted[_LIMIT] = present[_LIMIT]
        names = (key for key in present | wanted if present.get(key) != wanted.get(key))
        await self._alter(name, {key: wanted.get(key) for key in names})

    async def _alter(self, name: str, changes: dict[str, str | None]) -> None:
        """Change settings one at a time, so that one which the target refuses stops no other."""
        for key, value in changes.items():
            try:
                await self.target.alter_configs(name, {key: value})
            except KafkaError as error:
                self._refusals.report(f"cannot set {key} on {name}: {explain(error)}")

    async def _describe(self, admin: Admin, topic: str) -> _TopicSettings:
        if (described := (await admin.describe_configs([topic])).get(topic)) is None:
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, f"Topic {topic} is gone.")
        effective = {
            setting.name: setting.value
            for setting in described
            if setting.value is not None
            and not matches(self._settings.settings_exclude, setting.name)
        }
        own = {setting.name for setting in described if setting.config_source == SET_ON_TOPIC}
        return _TopicSettings(
            {key: value for key, value in effective.items() if key in own}, effective
        )
