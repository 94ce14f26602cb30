"""Keeps what this worker runs equal to its share of the catalog, and the status table true.

It reacts to the state of things and not to events, so it does not matter what it missed. A unit's
next runner starts only after its last has ended and has saved its offsets.
"""

import asyncio
from collections.abc import Callable, Container

from connect.catalog import PAUSED, Unit
from connect.plan import Plan
from connect.plugins import kind_of
from connect.running.connector import ConnectorJob
from connect.running.runner import Job, Runner, Shared
from connect.running.sink import SinkJob
from connect.running.source import SourceJob


def _job(runner: Runner, plan: Plan) -> Job:
    if not runner.unit.is_task:
        return ConnectorJob(runner, plan)
    return (SinkJob if kind_of(plan.connector.plugin) == "sink" else SourceJob)(runner, plan)


class Worker:
    def __init__(self, shared: Shared) -> None:
        self.runners: dict[Unit, Runner] = {}
        self.watchers: list[Callable[[], object]] = []  # called when a runner may have ended
        self._shared = shared
        self._share: Container[Unit] | None = ()
        self._unpublished = asyncio.Event()
        shared.catalog.table.watchers.append(self._reconcile)
        shared.states.table.watchers.append(self._unpublished.set)
        shared.host.tasks.spawn(self._publish())

    def assign(self, share: Container[Unit] | None) -> None:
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
        catalog, share = self._shared.catalog, self._share
        wanted = {unit: None for unit in catalog.units() if share is None or unit in share}
        for unit in wanted:
            if unit not in self.runners:
                runner = self.runners[unit] = Runner(unit, self._shared, self._unpublished.set)
                self._shared.host.tasks.spawn(self._run(runner))
        for unit, runner in self.runners.items():
            if unit not in wanted or runner.version != catalog.version(unit):
                runner.stop()
            elif unit.is_task:
                runner.pause(catalog.target(unit.connector) == PAUSED)
        self._unpublished.set()
        for watcher in self.watchers:
            watcher()

    async def _run(self, runner: Runner) -> None:
        await runner.run(_job)
        del self.runners[runner.unit]
        self._reconcile()

    async def _publish(self) -> None:
        states = self._shared.states
        while True:
            await self._unpublished.wait()
            self._unpublished.clear()
            own = {unit: runner.status for unit, runner in self.runners.items()}
            if changes := states.corrections(own):
                await states.table.put(changes)
