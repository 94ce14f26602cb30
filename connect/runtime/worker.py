"""Keeps what this worker runs equal to its share of the catalog, and the status table true.

It reacts to the state of things and not to events, so it does not matter what it missed. A unit's
next runner starts only after its last has ended and has saved its offsets.
"""

import asyncio
from collections.abc import Callable, Container

from connect.plugins.finder import kind_of
from connect.runtime.connector_config import ConnectorConfig
from connect.runtime.runner import Job, UnitRunner, WorkerServices
from connect.runtime.worker_connector import WorkerConnector
from connect.runtime.worker_sink_task import WorkerSinkTask
from connect.runtime.worker_source_task import WorkerSourceTask
from connect.storage.config_store import PAUSED, WorkUnit


def _job(runner: UnitRunner, connector_config: ConnectorConfig) -> Job:
    if not runner.unit.is_task:
        return WorkerConnector(runner, connector_config)
    return (
        WorkerSinkTask if kind_of(connector_config.connector.plugin) == "sink" else WorkerSourceTask
    )(runner, connector_config)


class Worker:
    def __init__(self, services: WorkerServices) -> None:
        self.runners: dict[WorkUnit, UnitRunner] = {}
        self.watchers: list[Callable[[], object]] = []  # called when a runner may have ended
        self._services = services
        self._share: Container[WorkUnit] | None = ()
        self._unpublished = asyncio.Event()
        services.config_store.table.watchers.append(self._reconcile)
        services.status_store.table.watchers.append(self._unpublished.set)
        services.host.tasks.spawn(self._publish())

    def assign(self, share: Container[WorkUnit] | None) -> None:
        """Run these units and no others. None means all."""
        self._share = share
        self._reconcile()

    async def stop(self) -> None:
        ended = asyncio.Event()
        self.watchers.append(ended.set)
        self.assign(())
        while self.runners:
            ended.clear()
            await ended.wait()
        self.watchers.remove(ended.set)

    def _reconcile(self) -> None:
        config_store, share = self._services.config_store, self._share
        wanted = {unit: None for unit in config_store.units() if share is None or unit in share}
        for unit in wanted:
            if unit not in self.runners:
                runner = self.runners[unit] = UnitRunner(
                    unit, self._services, self._unpublished.set
                )
                self._services.host.tasks.spawn(self._run(runner))
        for unit, runner in self.runners.items():
            if unit not in wanted or runner.version != config_store.version(unit):
                runner.stop()
            elif unit.is_task:
                runner.pause(config_store.target(unit.connector) == PAUSED)
        self._unpublished.set()
        for watcher in self.watchers:
            watcher()

    async def _run(self, runner: UnitRunner) -> None:
        await runner.run(_job)
        del self.runners[runner.unit]
        self._reconcile()

    async def _publish(self) -> None:
        status_store = self._services.status_store
        while True:
            await self._unpublished.wait()
            self._unpublished.clear()
            own = {unit: runner.status for unit, runner in self.runners.items()}
            if changes := status_store.corrections(own):
                await status_store.table.put(changes)
