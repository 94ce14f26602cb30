"""The settings that change while brokers run, as one broker knows them.

They live in the store, and each change leaves a numbered notice there for the other brokers. A
topic's setting is its own, or else this broker's, all brokers', the file's or the default. Those
of users and clients are all kept in memory, since logins and quotas cannot wait for the store.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from controller import znodes
from controller.entities import is_tenant, list_tenants
from controller.store import (
    Create,
    Delete,
    Node,
    Operation,
    Put,
    Refusal,
    RefusedError,
    Session,
    StoreUnavailableError,
)
from controller.store.paths import is_legal
from protocol.errors import Code, KafkaError
from protocol.properties import ConfigError
from storage.config import LogConfig, log_defaults

log = logging.getLogger(__name__)

_NOTICES_KEPT = 100
KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


class _Known(NamedTuple):
    id: bytes
    config: LogConfig


class LiveSettings:
    session: Session

    def __init__(self, broker_id: int, static: Mapping[str, str]) -> None:
        self.static = static
        self.of_all_brokers: dict[str, str] = {}
        self.of_this_broker: dict[str, str] = {}
        self.defaults = LogConfig(log_defaults(static))
        # Of the users and clients that have settings. A change makes a new dictionary.
        self.entities: dict[str, dict[str, str]] = {}
        self.on_change: list[Callable[[Sequence[str]], None]] = []  # given the topics affected
        self._broker_entities = [znodes.broker_entity(None), znodes.broker_entity(broker_id)]
        self._topics: dict[str, _Known] = {}
        self._reading = asyncio.Lock()  # so that an older read cannot overwrite a newer one
        self._stale = asyncio.Event()
        self._last_notice: str | None = None

    def topic(self, name: str) -> LogConfig:
        """The settings of a topic that `ensure` has been given."""
        return self._topics[name].config

    def broker(self, name: str) -> str | None:
        layers = (self.of_this_broker, self.of_all_brokers, self.static)
        return next((layer[name] for layer in layers if name in layer), None)

    async def ensure(self, topics: Mapping[str, bytes]) -> None:
        """Read the settings of those topics, given with their ids, that are new here."""
        new = {n: i for n, i in topics.items() if n not in self._topics or self._topics[n].id != i}
        if new:
            async with self._reading:
                await self.session.catch_up()
                await self._read_topics(new)

    def forget(self, topics: Mapping[str, bytes]) -> None:
        for name, topic_id in topics.items():
            if name in self._topics and self._topics[name].id == topic_id:
                del self._topics[name]

    async def attach(self, session: Session) -> None:
        """Read through a new session from now on."""
        self.session = session
        self._last_notice = None
        await self._refresh()

    async def follow(self) -> None:
        """Apply changes as they come, until the session ends."""
        while not self.session.ended.is_set():
            await self._stale.wait()
            with suppress(StoreUnavailableError):
                await self._refresh()

    async def catch_up(self) -> None:
        """Apply every change made so far."""
        await self.session.catch_up()
        await self._refresh()

    async def read(self, entity: str) -> dict[str, str]:
        """An entity's own settings, after catching up."""
        await self.catch_up()
        [node] = await self.session.get([znodes.config_path(entity)])
        return znodes.load_config(node)

    async def alter(self, entity: str, edit: Callable[[dict[str, str]], dict[str, str]]) -> None:
        """Change an entity's settings. `edit` runs again if another change gets in between."""
        path = znodes.config_path(entity)
        if not is_legal(path):
            raise KafkaError(Code.INVALID_REQUEST, f"The metadata store cannot name {entity}.")
        notice = Create(
            znodes.CONFIG_CHANGES + "/config_change_",
            znodes.dump(version=2, entity_path=entity),
            sequential=True,
        )
        while True:
            [node] = await self.session.get([path])
            if not node and entity.startswith(znodes.topic_entity("")):
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, "The topic does not exist.")
            writes = await self._writes(entity, node, edit(znodes.load_config(node)))
            old = (await self.session.children(znodes.CONFIG_CHANGES))[:-_NOTICES_KEPT]
            purge = [Delete(f"{znodes.CONFIG_CHANGES}/{name}") for name in old[:_NOTICES_KEPT]]
            try:
                await self.session.multi([*writes, notice, *purge])
                break
            except RefusedError as error:
                if error.reason is Refusal.TOO_LARGE or error.operation == notice:
                    raise KafkaError(Code.INVALID_CONFIG, str(error)) from None
        await self._refresh()

    async def _writes(
        self, entity: str, node: Node | None, settings: Mapping[str, str]
    ) -> list[Operation]:
        path, data = znodes.config_path(entity), znodes.dump_config(settings)
        if is_tenant(entity) and not settings and not await self.session.children(path):
            return [Delete(path, node.version)] if node else []
        if node:
            return [Put(path, data, node.version)]
        parents = [path[:end] for end in range(1, len(path)) if path[end] == "/"]
        found = zip(parents, await self.session.get(parents), strict=True)
        return [*(Create(parent) for parent, there in found if not there), Create(path, data)]

    async def _refresh(self) -> None:
        async with self._reading:
            self._stale.clear()
            try:
                notices = await self.session.children(znodes.CONFIG_CHANGES, self._stale)
                await self._apply(await self._changed(notices))
            except StoreUnavailableError:
                self._stale.set()
                raise
            self._last_notice = notices[-1] if notices else ""

    async def _changed(self, notices: Sequence[str]) -> set[str] | None:
        """The entities named since the last look, or None if some notices may be gone."""
        last = self._last_notice
        if last is None or (last not in notices and len(notices) >= _NOTICES_KEPT):
            return None
        nodes = await self.session.get(
            [f"{znodes.CONFIG_CHANGES}/{n}" for n in notices if n > last]
        )
        if None in nodes:
            return None
        return {znodes.load(node)["entity_path"] for node in nodes if node}

    async def _apply(self, entities: set[str] | None) -> None:
        await self._read_tenants(entities)
        if entities is None or entities.intersection(self._broker_entities):
            entities = None
            await self._read_brokers()
        topics = {
            name: known.id
            for name, known in self._topics.items()
            if entities is None or znodes.topic_entity(name) in entities
        }
        await self._read_topics(topics)
        for listener in list(self.on_change):
            listener(list(topics))

    async def _read_tenants(self, changed: set[str] | None) -> None:
        if changed is None:
            names, kept = await list_tenants(self.session), {}
        elif names := sorted(filter(is_tenant, changed)):
            kept = {name: own for name, own in self.entities.items() if name not in changed}
        else:
            return
        nodes = await self.session.get([znodes.config_path(name) for name in names])
        read = zip(names, map(znodes.load_config, nodes), strict=True)
        self.entities = kept | {name: own for name, own in read if own}

    async def _read_brokers(self) -> None:
        nodes = await self.session.get([znodes.config_path(e) for e in self._broker_entities])
        of_all, of_this = map(znodes.load_config, nodes)
        try:
            given = log_defaults(self.static) | log_defaults(of_all) | log_defaults(of_this)
            self.defaults = LogConfig(given)
            self.of_all_brokers, self.of_this_broker = of_all, of_this
        except ConfigError as error:
            log.error("Ignoring the brokers' settings in the metadata store: %s", error)

    async def _read_topics(self, topics: Mapping[str, bytes]) -> None:
        nodes = await self.session.get([znodes.config_path(znodes.topic_entity(n)) for n in topics])
        for (name, topic_id), node in zip(topics.items(), nodes, strict=True):
            own = znodes.load_config(node)
            try:
                config = LogConfig(self.defaults.given | own) if own else self.defaults
            except ConfigError as error:
                log.error("Topic %s deletes nothing until its settings are mended: %s", name, error)
                config = LogConfig(self.defaults.given | KEEP_EVERYTHING)
            self._topics[name] = _Known(topic_id, config)
