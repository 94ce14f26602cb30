"""/connectors: their configs, states, tasks and topics."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote

from client.table import Changes, Value
from common.settings import suggestion
from connect.plugins.finder import kind_of
from connect.rest.call import RestRequest, RestResponse, as_settings
from connect.runtime.connector_config import ConfigValidation
from connect.runtime.runner import WorkerServices
from connect.runtime.task_thread import off_the_loop
from connect.storage import config_store, status_store
from connect.storage.config_store import WorkUnit
from host.http import HttpError
from klamm.connector import Connector

log = logging.getLogger(__name__)

_INITIAL = {
    "RUNNING": config_store.STARTED,
    "PAUSED": config_store.PAUSED,
    "STOPPED": config_store.STOPPED,
}
_SETTLE_S = 3
_GLANCE_S = 0.02


async def until(holds: Callable[[], object], limit_s: float) -> bool:
    """Whether it came to hold in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(limit_s):
            while not holds():
                await asyncio.sleep(_GLANCE_S)
    return bool(holds())


class ConnectorsResource:
    def __init__(self, services: WorkerServices) -> None:
        self._services = services
        self._config_store = services.config_store
        self._status_store = services.status_store

    async def names(self, call: RestRequest) -> RestResponse:
        await self._sync()
        if not (wanted := call.request.query.get("expand")):
            return RestResponse(200, self._config_store.names())
        views = {"status": self._status, "info": self._info}
        kinds = {name: await self.kind(name) for name in self._config_store.names()}
        return RestResponse(
            200,
            {
                name: {key: view(name, kind) for key, view in views.items() if key in wanted}
                for name, kind in kinds.items()
                if name in self._config_store
            },
        )

    async def create(self, call: RestRequest) -> RestResponse:
        body = call.body()
        for stray in body.keys() - {"name", "config", "initial_state"}:
            raise HttpError(400, f"{stray}: it belongs in config, beside which stands only name.")
        config = as_settings(body.get("config"))
        if not isinstance(name := body.get("name") or config.get("name", ""), str):
            raise HttpError(400, "name: expected a string.")
        if not (target := _INITIAL.get(str(body.get("initial_state") or "RUNNING").upper())):
            raise HttpError(400, f"initial_state: expected one of {', '.join(_INITIAL)}.")
        await self.add(name.strip(), config, target)
        return await self._configured(name.strip(), created=True)

    async def add(
        self, name: str, given: Mapping[str, str], target: str = config_store.STARTED
    ) -> None:
        config = await self._validated(name, given)

        def decide() -> Changes:
            if name in self._config_store:
                raise HttpError(409, f"Connector {name} already exists")
            return {
                **self._config_store.put_target_state(name, target),
                **self._config_store.put_connector_config(name, config),
            }

        await self._config_store.table.change(decide)

    async def put_config(self, call: RestRequest) -> RestResponse:
        name = call.name.strip()
        config, created = await self._validated(name, as_settings(call.body())), False

        def decide() -> Changes:
            nonlocal created
            created = name not in self._config_store
            return self._config_store.put_connector_config(name, config)

        await self._config_store.table.change(decide)
        return await self._configured(name, created)

    async def patch_config(self, call: RestRequest) -> RestResponse:
        patch = call.body()
        while not await self._patch(await self.existing(call), patch):
            pass
        return await self._configured(call.name, created=False)

    async def _patch(self, name: str, patch: Value) -> bool:
        """False if the config was changed by someone else while this was being validated."""
        before, unchanged = self._config_store.config(WorkUnit(name)), False
        config = await self._validated(name, as_settings(before | patch))

        def decide() -> Changes:
            nonlocal unchanged
            unchanged = self._config_store.config(WorkUnit(name)) == before
            return self._config_store.put_connector_config(name, config) if unchanged else {}

        await self._config_store.table.change(decide)
        return unchanged

    async def delete(self, call: RestRequest) -> RestResponse:
        await self._change(call.name, lambda: self._config_store.remove_connector(call.name))
        await until(lambda: not self._status_store.has_running_tasks(call.name), _SETTLE_S)
        await self._status_store.forget_topics(call.name)
        return RestResponse(204)

    async def info(self, call: RestRequest) -> RestResponse:
        return RestResponse(200, self._info(await self.existing(call), await self.kind(call.name)))

    async def config(self, call: RestRequest) -> RestResponse:
        return RestResponse(200, self._config_store.config(WorkUnit(await self.existing(call))))

    async def status(self, call: RestRequest) -> RestResponse:
        return RestResponse(
            200, self._status(await self.existing(call), await self.kind(call.name))
        )

    async def set_target_state(self, target: str, call: RestRequest) -> RestResponse:
        await self._change(
            call.name, lambda: self._config_store.put_target_state(call.name, target)
        )
        return RestResponse(204 if target == config_store.STOPPED else 202)

    async def restart(self, call: RestRequest) -> RestResponse:
        with_tasks, only_failed = call.flag("includeTasks"), call.flag("onlyFailed")
        name, kind = await self.existing(call), await self.kind(call.name)
        status = self._status(name, kind)
        shown = {WorkUnit(name): status["connector"]}
        if with_tasks:
            shown |= {WorkUnit(name, task["id"]): task for task in status["tasks"]}
        units = [u for u in shown if not only_failed or shown[u]["state"] == status_store.FAILED]
        await self._change(name, lambda: self._config_store.put_restart_requests(units))
        if not with_tasks and not only_failed:
            await self._settle(WorkUnit(name))
            return RestResponse(204)
        for unit in units:
            shown[unit]["state"] = status_store.RESTARTING
            shown[unit].pop("trace", None)
        return RestResponse(202, status)

    async def tasks(self, call: RestRequest) -> RestResponse:
        units = self._config_store.tasks(await self.existing(call))
        return RestResponse(
            200, [{"id": u._asdict(), "config": self._config_store.config(u)} for u in units]
        )

    async def tasks_config(self, call: RestRequest) -> RestResponse:
        units = self._config_store.tasks(await self.existing(call))
        return RestResponse(
            200, {f"{u.connector}-{u.task}": self._config_store.config(u) for u in units}
        )

    async def task_status(self, call: RestRequest) -> RestResponse:
        return RestResponse(200, self._task_state(await self._task(call)))

    async def restart_task(self, call: RestRequest) -> RestResponse:
        unit = await self._task(call)
        await self._change(call.name, lambda: self._config_store.put_restart_requests([unit]))
        await self._settle(unit)
        return RestResponse(204)

    async def topics(self, call: RestRequest) -> RestResponse:
        self._check_tracking()
        topics = self._status_store.topics(await self.existing(call))
        return RestResponse(200, {call.name: {"topics": sorted(topics.values())}})

    async def reset_topics(self, call: RestRequest) -> RestResponse:
        self._check_tracking()
        if not self._services.config.resets_topics:
            raise HttpError(403, "The worker has topic.tracking.allow.reset=false.")
        await self._status_store.forget_topics(await self.existing(call))
        return RestResponse(202)

    async def existing(self, call: RestRequest) -> str:
        """The connector's name, once the tables are up to date."""
        await self._sync()
        self._require(call.name)
        return call.name

    async def kind(self, name: str) -> str:
        plugin = self._config_store.config(WorkUnit(name)).get("connector.class", "").strip()
        find = self._services.plugins.find
        try:
            return kind_of(await off_the_loop(lambda: find(plugin, Connector))) or "unknown"
        except ValueError:  # another worker has it
            return "unknown"

    async def _sync(self) -> None:
        await self._config_store.table.sync()
        await self._status_store.table.sync()

    def _require(self, name: str) -> None:
        if name not in self._config_store:
            raise HttpError(404, f"Connector {name} not found")

    async def _change(self, name: str, decide: Callable[[], Changes]) -> None:
        def if_it_exists() -> Changes:
            self._require(name)
            return decide()

        await self._config_store.table.change(if_it_exists)

    async def _validated(self, name: str, given: Mapping[str, str]) -> dict[str, str]:
        if given.get("name", name).strip() != name:
            raise HttpError(400, f"name: the config says {given['name']!r}, but this is {name!r}.")
        config = {**given, "name": name}
        validation = await off_the_loop(lambda: ConfigValidation(config, self._services))
        try:
            validation.connector_config()
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        for key in validation.ignored()[:20]:
            hint = suggestion(key, validation.options)
            log.warning("Connector %r does not declare the setting %.200r.%s", name, key, hint)
        return config

    async def _configured(self, name: str, created: bool) -> RestResponse:
        await self._settle(WorkUnit(name))
        info = self._info(name, await self.kind(name))
        if created:
            return RestResponse(201, info, f"/connectors/{quote(name, safe='')}")
        return RestResponse(200, info)

    async def _settle(self, unit: WorkUnit) -> None:
        """Give a unit a moment to start, so that the answer and the next call can show it."""
        waiting = (status_store.UNASSIGNED, status_store.RESTARTING)
        await until(lambda: self._status_store.of(unit)["state"] not in waiting, _SETTLE_S)

    async def _task(self, call: RestRequest) -> WorkUnit:
        for unit in self._config_store.tasks(await self.existing(call)):
            if str(unit.task) == call.names[1]:
                return unit
        raise HttpError(404, f"Connector {call.name} has no task {call.names[1]}")

    def _info(self, name: str, kind: str) -> Value:
        config = self._config_store.config(WorkUnit(name))
        tasks = [unit._asdict() for unit in self._config_store.tasks(name)]
        return {"name": name, "config": config, "tasks": tasks, "type": kind}

    def _status(self, name: str, kind: str) -> Value:
        state = self._status_store.of(WorkUnit(name))
        tasks = list(map(self._task_state, self._config_store.tasks(name)))
        return {"name": name, "connector": state, "tasks": tasks, "type": kind}

    def _task_state(self, unit: WorkUnit) -> Value:
        return {"id": unit.task, **self._status_store.of(unit)}

    def _check_tracking(self) -> None:
        if not self._services.config.tracks_topics:
            raise HttpError(403, "The worker has topic.tracking.enable=false.")
