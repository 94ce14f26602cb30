"""The herder: it validates and stores changes to connectors, and tells the worker what to run.

`Herder` serves a lone worker, which runs everything (Kafka's `StandaloneHerder`). A change is only
a write to the config store, which the worker follows. So unlike in Kafka, a group's herders need no
leader to forward requests to, and `DistributedHerder` adds only the sharing out of the work.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeAlias

from client.table import Changes
from connect.plugins.finder import kind_of
from connect.runtime.connector_config import ConfigValidation
from connect.runtime.services import WorkerServices
from connect.runtime.task_thread import off_the_loop
from connect.runtime.worker import Worker
from connect.storage.config_store import STARTED, WorkUnit
from connect.storage.status_store import RESTARTING, UNASSIGNED
from host.http import HttpError
from klamm.connector import Connector

Config: TypeAlias = Mapping[str, str]

log = logging.getLogger("connect.rest.connectors")

_SETTLE_S = 3  # how long a REST call waits for its change to show
_POLL_S = 0.02


class Herder:
    """A request that it refuses raises HttpError, with the status that the REST API gives."""

    def __init__(self, services: WorkerServices) -> None:
        self.services = services
        self._store = services.config_store

    async def start(self) -> None:
        """Begin to run connectors and tasks. Configs can be stored before this."""
        self._worker = Worker(self.services)
        self._worker.assign(None)

    async def stop(self) -> None:
        await self._worker.stop()

    async def sync(self) -> None:
        """Catch up with what any worker has written to the config store and the status store."""
        await self._store.table.sync()
        await self.services.status_store.table.sync()

    async def existing(self, name: str) -> str:
        """Catch up with the stores, and return `name` if there is such a connector."""
        await self.sync()
        self._require(name)
        return name

    async def connector_type(self, name: str) -> str:
        """Return "source" or "sink", or "unknown" if only other workers have the plug-in."""
        plugin = self._store.config(WorkUnit(name)).get("connector.class", "").strip()
        try:
            found = await off_the_loop(lambda: self.services.plugins.find(plugin, Connector))
        except ValueError:
            return "unknown"
        return kind_of(found) or "unknown"

    async def validate(self, config: Config) -> ConfigValidation:
        return await off_the_loop(lambda: ConfigValidation(config, self.services))

    async def create(self, name: str, given: Config, target: str = STARTED) -> None:
        store, config = self._store, await self._checked(name, given)

        def decide() -> Changes:
            if name in store:
                raise HttpError(409, f"Connector {name} already exists")
            state = store.put_target_state(name, target)
            return {**state, **store.put_connector_config(name, config)}

        await store.table.change(decide)

    async def put_config(self, name: str, given: Config, expected: Config | None = None) -> Config:
        """Create a connector or replace its config, and return the config that it had before.

        With `expected`, nothing is written unless the config before was that one.
        """
        config, before = await self._checked(name, given), {}

        def decide() -> Changes:
            nonlocal before
            before = self._store.config(WorkUnit(name))
            may_write = expected is None or expected == before
            return self._store.put_connector_config(name, config) if may_write else {}

        await self._store.table.change(decide)
        return before

    async def delete(self, name: str) -> None:
        """Delete a connector. Its tasks end first, or they could record its topics again."""
        await self._change(name, lambda: self._store.remove_connector(name))
        await self.await_tasks_ended(name, _SETTLE_S)
        await self.services.status_store.forget_topics(name)

    async def set_target_state(self, name: str, target: str) -> None:
        await self._change(name, lambda: self._store.put_target_state(name, target))

    async def restart(self, name: str, units: list[WorkUnit]) -> None:
        await self._change(name, lambda: self._store.put_restart_requests(units))

    async def await_start(self, unit: WorkUnit) -> None:
        """Give a unit a moment to start, so that the response and the next call can show it."""
        status = self.services.status_store.status
        await _until(lambda: status(unit)["state"] not in (UNASSIGNED, RESTARTING), _SETTLE_S)

    async def await_tasks_ended(self, name: str, limit_s: float) -> bool:
        """Wait until no worker runs a task of this connector, and say whether that came in time."""
        return await _until(lambda: not self.services.status_store.has_running_tasks(name), limit_s)

    def _require(self, name: str) -> None:
        if name not in self._store:
            raise HttpError(404, f"Connector {name} not found")

    async def _change(self, name: str, decide: Callable[[], Changes]) -> None:
        def if_it_exists() -> Changes:
            self._require(name)
            return decide()

        await self._store.table.change(if_it_exists)

    async def _checked(self, name: str, given: Config) -> dict[str, str]:
        """Return the config to store, which includes the name, or raise a 400 with its errors."""
        if given.get("name", name).strip() != name:
            raise HttpError(400, f"name: the config says {given['name']!r}, but this is {name!r}.")
        validation = await self.validate(config := {**given, "name": name})
        try:
            validation.parsed()
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        for key in validation.ignored()[:20]:
            hint = validation.hint(key)
            log.warning("Connector %r does not declare the setting %.200r.%s", name, key, hint)
        for warning in validation.warnings[:20]:
            log.warning("Connector %r: %s", name, warning)
        return config


async def _until(holds: Callable[[], bool], limit_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(limit_s):
            while not holds():
                await asyncio.sleep(_POLL_S)
    return holds()
