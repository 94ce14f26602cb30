"""/connectors/N/offsets: read them at any time, and change them while the connector is stopped."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from client.network.config import open_cluster
from connect import clients
from connect.rest.call import RestRequest, RestResponse
from connect.rest.connectors import ConnectorsResource, until
from connect.runtime.runner import WorkerServices
from connect.storage.config_store import STOPPED, WorkUnit
from connect.storage.offset_store import Entries, SinkOffsetStore, SourceOffsetStore, flat, group_of
from host.http import HttpError

_TASKS_END_S = 30


class OffsetsResource:
    def __init__(self, services: WorkerServices, connectors: ConnectorsResource) -> None:
        self._services = services
        self._connectors = connectors

    async def read(self, call: RestRequest) -> RestResponse:
        async with self._store(await self._connectors.existing(call)) as store:
            entries = await store.read()
        return RestResponse(200, {"offsets": [{"partition": p, "offset": o} for p, o in entries]})

    async def alter(self, call: RestRequest) -> RestResponse:
        try:
            entries = _entries(call.body().get("offsets"))
            async with self._store(await self._stopped(call)) as store:
                await store.write(entries)
        except ValueError as error:
            raise HttpError(400, f"offsets: {error}.") from None
        message = "The offsets for this connector have been altered successfully"
        return RestResponse(200, {"message": message})

    async def reset(self, call: RestRequest) -> RestResponse:
        async with self._store(await self._stopped(call)) as store:
            await store.write([(partition, None) for partition, _ in await store.read()])
        message = "The offsets for this connector have been reset successfully"
        return RestResponse(200, {"message": message})

    async def _stopped(self, call: RestRequest) -> str:
        """Tasks save their offsets as they end, which must not undo the change."""
        name, services = await self._connectors.existing(call), self._services
        if services.config_store.target(name) != STOPPED:
            raise HttpError(400, "The connector must be STOPPED first: PUT its /stop.")
        if not await until(lambda: not services.status_store.has_running_tasks(name), _TASKS_END_S):
            raise HttpError(409, "The connector's tasks are still stopping. Try again.")
        return name

    @asynccontextmanager
    async def _store(self, name: str) -> AsyncIterator[SourceOffsetStore | SinkOffsetStore]:
        services, kind = self._services, await self._connectors.kind(name)
        if kind == "unknown":
            raise HttpError(400, "connector.class: this worker does not have that plug-in.")
        if kind == "source":
            yield SourceOffsetStore(services.offsets, name)
            return
        config = services.config_store.config(WorkUnit(name))
        properties = clients.properties_of("consumer", services.config.given, config)
        cluster = open_cluster(services.host, properties, f"connector-offsets-{name}")
        try:
            yield SinkOffsetStore(cluster, group_of(name, clients.tuning("consumer", properties)))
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
