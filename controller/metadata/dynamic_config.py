"""Dynamic configuration (KIP-21 and KIP-226): the settings that can change while brokers run.

They live in the store, and each change leaves a numbered notification there for the other brokers.
Kafka's class is ZkConfigManager, which was once called DynamicConfigManager.

A topic's setting is the first that exists of: its own, this broker's dynamic one, that of all
brokers, the properties file's, and the default. The settings of users, clients and groups are all
kept in memory, since logins, quotas and heartbeats cannot wait for the store.

Settings that cannot be read may have asked to keep records for longer than the defaults do, so
nothing that they cover is deleted until they are mended. For the same reason, the settings of a
topic or of brokers stay in force if someone deletes their znode by hand.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from common.backoff import Backoff
from common.settings import ConfigError
from controller.metadata.cluster import MIN_ISR_UNKNOWN, Broker
from controller.metadata.entities import (
    GROUP_ID,
    broker_entity,
    group_entity,
    is_group,
    is_tenant,
    list_groups,
    list_tenants,
    stored_for_group,
    topic_entity,
)
from controller.store import Refusal, RefusedError, StoreSession, StoreUnavailableError, znodes
from controller.store.bulk import missing, read_each
from controller.store.notifications import ChangeNotifications
from controller.store.operations import Create, Delete, Put, Znode, ZnodeOperation
from controller.store.paths import is_legal
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from storage.config import BROKER_NAMES, LogConfig, log_defaults

log = logging.getLogger(__name__)


_MIN_ISR = "min.insync.replicas"
KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_BROKERS_KEEP_EVERYTHING = {BROKER_NAMES[name][0]: value for name, value in KEEP_EVERYTHING.items()}
_NOTIFICATION_FIELDS = {1: ("entity_type", "entity_name"), 2: ("entity_path",)}  # by version
_MALFORMED = (ValueError, KeyError, TypeError, RecursionError)


class _TopicConfig(NamedTuple):
    id: bytes
    config: LogConfig
    has_own_min_isr: bool


class DynamicConfigManager:
    """One broker's copy of the dynamic settings. Its coroutines raise StoreUnavailableError."""

    session: StoreSession  # the broker's present one, through which its other parts read too

    def __init__(self, broker_id: int, static: Mapping[str, str]) -> None:
        self.static = static  # the broker's properties
        self.of_all_brokers: dict[str, str] = {}
        self.of_this_broker: dict[str, str] = {}
        self.defaults = LogConfig(log_defaults(static))  # for a topic that sets nothing itself
        self.entities: dict[str, dict[str, str]] = {}  # the settings of users and clients
        # Listeners are called at once for each of those that changes, with its new settings.
        self.on_tenant_change: list[Callable[[str, Mapping[str, str]], None]] = []
        # The settings that single groups have, by group id. A change puts a new mapping here.
        self.groups: dict[str, Mapping[str, str]] = {}
        # These are awaited for each topic whose settings have changed, before `on_change`.
        self.on_topic_change: list[Callable[[str], Awaitable[None]]] = []
        # Listeners are called after every change, with the topics whose settings it may affect.
        self.on_change: list[Callable[[Sequence[str]], None]] = []
        # These may refuse this broker's new settings with a ConfigError. They are also given the
        # names that the request has, since setting a keystore to the same path loads it again.
        self.before_broker_change: list[
            Callable[[Mapping[str, str], Collection[str]], Awaitable[None]]
        ] = []
        # These are awaited whenever the brokers' settings have been written, changed or not.
        self.on_broker_change: list[Callable[[], Awaitable[None]]] = []
        self._broker_entities = [broker_entity(None), broker_entity(broker_id)]
        self._topics: dict[str, _TopicConfig] = {}
        self._group_ids: dict[str, str] = {}  # by entity
        self._reading = asyncio.Lock()  # so that an older read cannot overwrite a newer one
        self._stale = asyncio.Event()
        self._notifications = ChangeNotifications(znodes.CONFIG_CHANGES)

    def topic(self, name: str) -> LogConfig:
        """Return a topic's settings, which `ensure` must have read."""
        return self._topics[name].config

    def find_topic(self, name: str) -> LogConfig | None:
        """Like `topic`, but None if the topic has been deleted since."""
        return known.config if (known := self._topics.get(name)) else None

    def own_min_isr(self, topic: str) -> int | None:
        """Return the topic's own min.insync.replicas, or None if each broker's default applies."""
        known = self._topics[topic]
        return known.config.min_insync_replicas if known.has_own_min_isr else None

    async def default_min_isrs(self, brokers: Collection[Broker], watch: asyncio.Event) -> set[int]:
        """Return the values of min.insync.replicas that these brokers use as their default.

        A broker whose registration does not give its value is taken to have this one's properties,
        and to use 1 where they say nothing.
        """
        entities = [broker_entity(i) for i in (None, *(broker.id for broker in brokers))]
        nodes = await self.session.get(list(map(znodes.config_path, entities)), watch)
        of_all, *of_each = map(_usable, entities, nodes)
        values = set()
        for broker, own in zip(brokers, of_each, strict=True):
            is_known = broker.min_isr != MIN_ISR_UNKNOWN
            static = broker.min_isr if is_known else self.static.get(_MIN_ISR, 1)
            values.add(int((of_all | own).get(_MIN_ISR, static)))
        return values

    def broker(self, name: str) -> str | None:
        """Return the value in force for one of this broker's properties, or None if it is unset."""
        layers = (self.of_this_broker, self.of_all_brokers, self.static)
        return next((layer[name] for layer in layers if name in layer), None)

    async def ensure(self, topics: Iterable[tuple[str, bytes]]) -> None:
        """Read the settings of those topics, given with their ids, that are not yet known here."""
        known = self._topics
        new = [(n, i) async for n, i in sliced(topics) if n not in known or known[n].id != i]
        if new:
            async with self._reading:
                await self.session.catch_up()
                await self._read_topics(new)

    def forget(self, topics: Mapping[str, bytes]) -> None:
        """Drop the settings of deleted topics, which are given with their ids."""
        for name, topic_id in topics.items():
            if name in self._topics and self._topics[name].id == topic_id:
                del self._topics[name]

    async def attach(self, session: StoreSession) -> None:
        """Use a new session from now on, and read all settings through it."""
        self.session = session
        self._notifications.forget()
        await self._refresh()

    async def follow(self) -> None:
        """Apply changes as they come, until the session ends."""
        backoff = Backoff()
        while not self.session.ended.is_set():
            await self._stale.wait()
            try:
                await self._refresh()
                backoff.reset()
            except StoreUnavailableError:
                await backoff.wait()

    async def catch_up(self) -> None:
        """Apply every change that any broker has made so far."""
        await self.session.catch_up()
        await self._refresh()

    async def read(self, entity: str) -> dict[str, str]:
        """Return an entity's own settings, with every change so far."""
        await self.catch_up()
        [node] = await self.session.get([znodes.config_path(entity)])
        return _load(entity, node)

    async def alter(self, entity: str, edit: Callable[[dict[str, str]], dict[str, str]]) -> None:
        """Replace an entity's settings with what `edit` makes of them. Raises KafkaError.

        `edit` runs again if another change gets in between.
        """
        path = znodes.config_path(entity)
        if not is_legal(path):
            raise KafkaError(Code.INVALID_REQUEST, f"The metadata store cannot name {entity}.")
        notification = Create(
            znodes.CONFIG_CHANGES + "/config_change_",
            znodes.dump(version=2, entity_path=entity),
            sequential=True,
        )
        while True:
            [node] = await self.session.get([path])
            if not node and _is_topic(entity) and await self._is_unknown_topic(entity):
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, "The topic does not exist.")
            writes = await self._writes(entity, node, edit(_load(entity, node)))
            try:
                await self.session.multi([*writes, notification])
                break
            except RefusedError as error:
                if error.reason is Refusal.TOO_LARGE or error.operation == notification:
                    raise KafkaError(Code.INVALID_CONFIG, str(error)) from None
        await self._refresh()
        await self._notifications.delete_old(self.session)

    async def alter_group(
        self, group_id: str, edit: Callable[[dict[str, str]], dict[str, str]]
    ) -> None:
        """Like `alter`, for the settings of one group."""

        def edit_stored(stored: dict[str, str]) -> dict[str, str]:
            stored.pop(GROUP_ID, None)
            return stored_for_group(group_id, edit(stored))

        await self.alter(group_entity(group_id), edit_stored)

    async def _is_unknown_topic(self, entity: str) -> bool:
        [node] = await self.session.get([znodes.topic_path(entity.removeprefix(topic_entity("")))])
        return node is None

    async def _writes(
        self, entity: str, node: Znode | None, settings: Mapping[str, str]
    ) -> list[ZnodeOperation]:
        """Return the operations that save settings. A tenant or group with none has no znode."""
        path, data = znodes.config_path(entity), znodes.dump_config(settings)
        may_go = is_tenant(entity) or is_group(entity)
        if may_go and not settings and not await self.session.children(path):
            return [Delete(path, node.version)] if node else []
        if node:
            return [Put(path, data, node.version)]
        parents = [path[:end] for end in range(1, len(path)) if path[end] == "/"]
        return [*map(Create, await missing(self.session, parents)), Create(path, data)]

    async def _refresh(self) -> None:
        """Apply the new notifications. After a failure, the next call reads everything again."""
        async with self._reading:
            self._stale.clear()
            try:
                notifications = await self._notifications.take(self.session, self._stale)
                await self._apply(None if notifications is None else _notified(notifications))
            except BaseException:
                self._notifications.forget()
                self._stale.set()
                raise

    async def _apply(self, entities: set[str] | None) -> None:
        """Read these entities again, or with None all, and call the listeners."""
        await self._read_tenants(entities)
        await self._read_groups(entities)
        if entities is None or entities.intersection(self._broker_entities):
            entities = None
            await self._read_brokers()
            for apply in self.on_broker_change:
                await apply()
        names = list(self._topics) if entities is None else _topics_among(entities)
        topics = [(n, known.id) async for n in sliced(names) if (known := self._topics.get(n))]
        await self._read_topics(topics)
        names = [name for name, _ in topics]
        async for name in sliced(names):
            for reconfigure in self.on_topic_change:
                await reconfigure(name)
        for listener in list(self.on_change):
            listener(names)

    async def _read_tenants(self, changed: set[str] | None) -> None:
        if changed is None:
            names = [*dict.fromkeys(await list_tenants(self.session)) | self.entities]
        else:
            names = sorted(filter(is_tenant, changed))
        async for name, node in read_each(self.session, names, znodes.config_path):
            if (own := _load(name, node)) == self.entities.get(name, {}):
                continue
            if own:
                self.entities[name] = own
            else:
                del self.entities[name]
            for listener in self.on_tenant_change:
                listener(name, own)

    async def _read_groups(self, changed: set[str] | None) -> None:
        if changed is None:
            names = [*dict.fromkeys(await list_groups(self.session)) | self._group_ids]
        else:
            names = sorted(filter(is_group, changed))
        async for name, node in read_each(self.session, names, znodes.config_path):
            own = _load(name, node)
            if (former_id := self._group_ids.pop(name, None)) is not None:
                self.groups.pop(former_id, None)
            if group_id := own.pop(GROUP_ID, None):
                self._group_ids[name], self.groups[group_id] = group_id, own

    async def _read_brokers(self) -> None:
        nodes = await self.session.get([znodes.config_path(e) for e in self._broker_entities])
        of_all, of_this = map(_usable, self._broker_entities, nodes)
        of_all = of_all if nodes[0] else self.of_all_brokers
        of_this = of_this if nodes[1] else self.of_this_broker
        given = log_defaults(self.static) | log_defaults(of_all) | log_defaults(of_this)
        self.defaults = LogConfig(given)
        self.of_all_brokers, self.of_this_broker = of_all, of_this

    async def _read_topics(self, topics: Iterable[tuple[str, bytes]]) -> None:
        read = read_each(self.session, topics, lambda topic: znodes.topic_config_path(topic[0]))
        async for (name, topic_id), node in read:
            if not node and name in self._topics and self._topics[name].id == topic_id:
                continue
            own = _usable(topic_entity(name), node)
            config = LogConfig(self.defaults.given | own) if own else self.defaults
            self._topics[name] = _TopicConfig(topic_id, config, _MIN_ISR in own)


def _notified(notifications: Sequence[bytes]) -> set[str] | None:
    """Return the entities that the notifications name, or None if one of them cannot be read."""
    try:
        return {
            "/".join(each[field] for field in _NOTIFICATION_FIELDS[each["version"]])
            for each in map(json.loads, notifications)
        }
    except _MALFORMED:
        log.warning("A notice in %s cannot be read; reading all settings", znodes.CONFIG_CHANGES)
        return None


def _topics_among(entities: Iterable[str]) -> list[str]:
    return sorted(each.removeprefix(topic_entity("")) for each in entities if _is_topic(each))


def _keep_everything(entity: str) -> dict[str, str]:
    return KEEP_EVERYTHING if _is_topic(entity) else _BROKERS_KEEP_EVERYTHING


def _is_topic(entity: str) -> bool:
    return entity.startswith(topic_entity(""))


def _load(entity: str, node: Znode | None) -> dict[str, str]:
    """Return an entity's own settings, or safe ones in their place if its znode is malformed."""
    if not node and _is_topic(entity):
        return dict(KEEP_EVERYTHING)  # a topic is created with this znode, so it has been lost
    try:
        own = znodes.load_config(node)
        if all(isinstance(text, str) for pair in own.items() for text in pair):
            return own
    except _MALFORMED:
        pass
    safe: dict[str, str]
    if is_group(entity):
        outcome, safe = "its group has the brokers' defaults", {}
    elif is_tenant(entity):
        outcome, safe = "it has no password and no quota", {}
    else:
        outcome, safe = "no records that it covers are deleted", dict(_keep_everything(entity))
    log.error(
        'The znode %r is not of the form {"version":1,"config":{"name":"value"}}. Until its '
        "settings are set again, %s",
        znodes.config_path(entity),
        outcome,
    )
    return safe


def _usable(entity: str, node: Znode | None) -> dict[str, str]:
    """Return the settings of a topic or of brokers, without those whose values are invalid."""
    own = _load(entity, node)
    check = LogConfig if _is_topic(entity) else log_defaults
    try:
        check(own)
    except ConfigError as error:
        log.error("No records of %s are deleted until its settings are mended: %s", entity, error)
        return {n: v for n, v in own.items() if _passes(check, {n: v})} | _keep_everything(entity)
    return own


def _passes(check: Callable[[Mapping[str, str]], object], settings: Mapping[str, str]) -> bool:
    try:
        check(settings)
    except ConfigError:
        return False
    return True
