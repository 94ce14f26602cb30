"""/connectors/N/offsets: read them at any time, and change them while the connector is stopped."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from client.network.config import open_cluster
from connect import clients
from connect.catalog import STOPPED, Unit
from connect.offsets import Entries, SinkOffsets, SourceOffsets, flat, group_of
from connect.rest.call import Answer, Call
from connect.rest.connectors import Connectors, until
from connect.running.runner import Shared
from host.http import HttpError

_TASKS_END_S = 30


class Offsets:
    def __init__(self, shared: Shared, connectors: Connectors) -> None:
        self._shared = shared
        self._connectors = connectors

    async def read(self, call: Call) -> Answer:
        async with self._store(await self._connectors.existing(call)) as store:
            entries = await store.read()
        return Answer(200, {"offsets": [{"partition": p, "offset": o} for p, o in entries]})

    async def alter(self, call: Call) -> Answer:
        try:
            entries = _entries(call.body().get("offsets"))
            async with self._store(await self._stopped(call)) as store:
                await store.write(entries)
        except ValueError as error:
            raise HttpError(400, f"offsets: {error}.") from None
        message = "The offsets for this connector have been altered successfully"
        return Answer(200, {"message": message})

    async def reset(self, call: Call) -> Answer:
        async with self._store(await self._stopped(call)) as store:
            await store.write([(partition, None) for partition, _ in await store.read()])
        message = "The offsets for this connector have been reset successfully"
        return Answer(200, {"message": message})

    async def _stopped(self, call: Call) -> str:
        """Tasks save their offsets as they end, which must not undo the change."""
        name, shared = await self._connectors.existing(call), self._shared
        if shared.catalog.target(name) != STOPPED:
            raise HttpError(400, "The connector must be STOPPED first: PUT its /stop.")
        if not await until(lambda: not shared.states.any_task_runs(name), _TASKS_END_S):
            raise HttpError(409, "The connector's tasks are still stopping. Try again.")
        return name

    @asynccontextmanager
    async def _store(self, name: str) -> AsyncIterator[SourceOffsets | SinkOffsets]:
        shared, kind = self._shared, await self._connectors.kind(name)
        if kind == "unknown":
            raise HttpError(400, "connector.class: this worker does not have that plug-in.")
        if kind == "source":
            yield SourceOffsets(shared.offsets, name)
            return
        config = shared.catalog.config(Unit(name))
        properties = clients.properties_of("consumer", shared.config.given, config)
        cluster = open_cluster(shared.host, properties, f"connector-offsets-{name}")
        try:
            yield SinkOffsets(cluster, group_of(name, clients.tuning("consumer", properties)))
        finally:
            cluster.close()


def _entries(given: object) -> Entries:
    if not isinstance(given, list) or not given or not all(isinstance(e, dict) for e in given):
        raise ValueError("Expected a list of one or more {partition, offset}")
    if not all("offset" in entry for entry in given):
        raise ValueError("Each entry needs an offset, or null to remove it")
    return [
        (
            flat(entry.get("partition"), "A partition"),
            None if entry["offset"] is None else flat(entry["offset"], "An offset"),
        )
        for entry in given
    ]
