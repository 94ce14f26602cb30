"""/connectors: their configs, states, tasks and topics."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote

from common.settings import suggestion
from connect import catalog, states
from connect.catalog import Unit
from connect.plan import Review
from connect.plugins import kind_of
from connect.rest.call import Answer, Call, as_settings
from connect.running.runner import Shared
from connect.strand import off_the_loop
from connect.tables import Changes, Value
from host.http import HttpError
from klamm.connector import Connector

log = logging.getLogger(__name__)

_INITIAL = {"RUNNING": catalog.STARTED, "PAUSED": catalog.PAUSED, "STOPPED": catalog.STOPPED}
_SETTLE_S = 3
_GLANCE_S = 0.02


async def until(holds: Callable[[], object], limit_s: float) -> bool:
    """Whether it came to hold in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(limit_s):
            while not holds():
                await asyncio.sleep(_GLANCE_S)
    return bool(holds())


class Connectors:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._catalog = shared.catalog
        self._states = shared.states

    async def names(self, call: Call) -> Answer:
        await self._sync()
        if not (wanted := call.request.query.get("expand")):
            return Answer(200, self._catalog.names())
        views = {"status": self._status, "info": self._info}
        kinds = {name: await self.kind(name) for name in self._catalog.names()}
        return Answer(
            200,
            {
                name: {key: view(name, kind) for key, view in views.items() if key in wanted}
                for name, kind in kinds.items()
                if name in self._catalog
            },
        )

    async def create(self, call: Call) -> Answer:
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

    async def add(self, name: str, given: Mapping[str, str], target: str = catalog.STARTED) -> None:
        config = await self._validated(name, given)

        def decide() -> Changes:
            if name in self._catalog:
                raise HttpError(409, f"Connector {name} already exists")
            return {**self._catalog.aiming(name, target), **self._catalog.configuring(name, config)}

        await self._catalog.table.change(decide)

    async def put_config(self, call: Call) -> Answer:
        name = call.name.strip()
        config, created = await self._validated(name, as_settings(call.body())), False

        def decide() -> Changes:
            nonlocal created
            created = name not in self._catalog
            return self._catalog.configuring(name, config)

        await self._catalog.table.change(decide)
        return await self._configured(name, created)

    async def patch_config(self, call: Call) -> Answer:
        patch = call.body()
        while not await self._patch(await self.existing(call), patch):
            pass
        return await self._configured(call.name, created=False)

    async def _patch(self, name: str, patch: Value) -> bool:
        """False if the config was changed by someone else while this was being validated."""
        before, unchanged = self._catalog.config(Unit(name)), False
        config = await self._validated(name, as_settings(before | patch))

        def decide() -> Changes:
            nonlocal unchanged
            unchanged = self._catalog.config(Unit(name)) == before
            return self._catalog.configuring(name, config) if unchanged else {}

        await self._catalog.table.change(decide)
        return unchanged

    async def delete(self, call: Call) -> Answer:
        await self._change(call.name, lambda: self._catalog.deleting(call.name))
        await until(lambda: not self._states.any_task_runs(call.name), _SETTLE_S)
        await self._states.forget_topics(call.name)
        return Answer(204)

    async def info(self, call: Call) -> Answer:
        return Answer(200, self._info(await self.existing(call), await self.kind(call.name)))

    async def config(self, call: Call) -> Answer:
        return Answer(200, self._catalog.config(Unit(await self.existing(call))))

    async def status(self, call: Call) -> Answer:
        return Answer(200, self._status(await self.existing(call), await self.kind(call.name)))

    async def aim(self, target: str, call: Call) -> Answer:
        await self._change(call.name, lambda: self._catalog.aiming(call.name, target))
        return Answer(204 if target == catalog.STOPPED else 202)

    async def restart(self, call: Call) -> Answer:
        with_tasks, only_failed = call.flag("includeTasks"), call.flag("onlyFailed")
        name, kind = await self.existing(call), await self.kind(call.name)
        status = self._status(name, kind)
        shown = {Unit(name): status["connector"]}
        if with_tasks:
            shown |= {Unit(name, task["id"]): task for task in status["tasks"]}
        units = [u for u in shown if not only_failed or shown[u]["state"] == states.FAILED]
        await self._change(name, lambda: self._catalog.restarting(units))
        if not with_tasks and not only_failed:
            await self._settle(Unit(name))
            return Answer(204)
        for unit in units:
            shown[unit]["state"] = states.RESTARTING
            shown[unit].pop("trace", None)
        return Answer(202, status)

    async def tasks(self, call: Call) -> Answer:
        units = self._catalog.tasks(await self.existing(call))
        return Answer(200, [{"id": u._asdict(), "config": self._catalog.config(u)} for u in units])

    async def tasks_config(self, call: Call) -> Answer:
        units = self._catalog.tasks(await self.existing(call))
        return Answer(200, {f"{u.connector}-{u.task}": self._catalog.config(u) for u in units})

    async def task_status(self, call: Call) -> Answer:
        return Answer(200, self._task_state(await self._task(call)))

    async def restart_task(self, call: Call) -> Answer:
        unit = await self._task(call)
        await self._change(call.name, lambda: self._catalog.restarting([unit]))
        await self._settle(unit)
        return Answer(204)

    async def topics(self, call: Call) -> Answer:
        self._check_tracking()
        topics = self._states.topics(await self.existing(call))
        return Answer(200, {call.name: {"topics": sorted(topics.values())}})

    async def reset_topics(self, call: Call) -> Answer:
        self._check_tracking()
        if not self._shared.config.resets_topics:
            raise HttpError(403, "The worker has topic.tracking.allow.reset=false.")
        await self._states.forget_topics(await self.existing(call))
        return Answer(202)

    async def existing(self, call: Call) -> str:
        """The connector's name, once the tables are up to date."""
        await self._sync()
        self._require(call.name)
        return call.name

    async def kind(self, name: str) -> str:
        plugin = self._catalog.config(Unit(name)).get("connector.class", "").strip()
        find = self._shared.plugins.find
        try:
            return kind_of(await off_the_loop(lambda: find(plugin, Connector))) or "unknown"
        except ValueError:  # another worker has it
            return "unknown"

    async def _sync(self) -> None:
        await self._catalog.table.sync()
        await self._states.table.sync()

    def _require(self, name: str) -> None:
        if name not in self._catalog:
            raise HttpError(404, f"Connector {name} not found")

    async def _change(self, name: str, decide: Callable[[], Changes]) -> None:
        def if_it_exists() -> Changes:
            self._require(name)
            return decide()

        await self._catalog.table.change(if_it_exists)

    async def _validated(self, name: str, given: Mapping[str, str]) -> dict[str, str]:
        if given.get("name", name).strip() != name:
            raise HttpError(400, f"name: the config says {given['name']!r}, but this is {name!r}.")
        config = {**given, "name": name}
        review = await off_the_loop(lambda: Review(config, self._shared))
        try:
            review.plan()
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        for key in review.ignored()[:20]:
            hint = suggestion(key, review.options)
            log.warning("Connector %r does not declare the setting %.200r.%s", name, key, hint)
        return config

    async def _configured(self, name: str, created: bool) -> Answer:
        await self._settle(Unit(name))
        info = self._info(name, await self.kind(name))
        if created:
            return Answer(201, info, f"/connectors/{quote(name, safe='')}")
        return Answer(200, info)

    async def _settle(self, unit: Unit) -> None:
        """Give a unit a moment to start, so that the answer and the next call can show it."""
        waiting = (states.UNASSIGNED, states.RESTARTING)
        await until(lambda: self._states.of(unit)["state"] not in waiting, _SETTLE_S)

    async def _task(self, call: Call) -> Unit:
        for unit in self._catalog.tasks(await self.existing(call)):
            if str(unit.task) == call.names[1]:
                return unit
        raise HttpError(404, f"Connector {call.name} has no task {call.names[1]}")

    def _info(self, name: str, kind: str) -> Value:
        config = self._catalog.config(Unit(name))
        tasks = [unit._asdict() for unit in self._catalog.tasks(name)]
        return {"name": name, "config": config, "tasks": tasks, "type": kind}

    def _status(self, name: str, kind: str) -> Value:
        state = self._states.of(Unit(name))
        tasks = list(map(self._task_state, self._catalog.tasks(name)))
        return {"name": name, "connector": state, "tasks": tasks, "type": kind}

    def _task_state(self, unit: Unit) -> Value:
        return {"id": unit.task, **self._states.of(unit)}

    def _check_tracking(self) -> None:
        if not self._shared.config.tracks_topics:
            raise HttpError(403, "The worker has topic.tracking.enable=false.")
