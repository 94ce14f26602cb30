"""Gives a search's batches to the helper processes, with the schemas that their records name."""

import asyncio
from collections.abc import Iterable

from broker.http.api.request import ConsoleRequest
from broker.http.records import jobs
from broker.http.records.jobs import ShownScan
from broker.http.records.schemas import FetchedSchema, SchemaUse
from broker.http.schemas.access import ViewedRegistry, has_registry
from client.search.scan import ScanOrder, ScanResult
from host.http import HttpError


class HelperScanner:
    """It serves one request, so the schemas that it keeps are those that one user may see."""

    def __init__(self, request: ConsoleRequest, registry: ViewedRegistry) -> None:
        self.problem = ""  # why a value could not be decoded, if one could not
        self.part: bytearray | None = None  # what `read_part` has read
        self._helpers = request.host.helpers
        self._registry = registry
        self._known: dict[SchemaUse, FetchedSchema | str] | None = (
            {} if has_registry(request) else None
        )
        self._outage = ""
        self._fetching = asyncio.Lock()

    async def scan(self, order: ScanOrder) -> ScanResult:
        """Each scan waits its turn among the helpers' other short jobs."""
        while (done := await self._helpers.run(jobs.scan_and_show, order, self._known)).missing:
            await self._fetch(order.name.topic, done.missing)
        self.problem = self.problem or done.problem
        return done.result

    async def read_part(self, part: str, decoded: bool, order: ScanOrder) -> ScanResult:
        """Scan, and keep the whole of the first match's key, value or headers in `part`."""
        while True:
            data = bytearray()
            async with self._helpers.steps(
                jobs.read_part, order, self._known, part, decoded
            ) as steps:
                async for step in steps:
                    if isinstance(step, ShownScan):
                        done = step
                    else:
                        data += step
            if not done.missing:
                self.part, self.problem = data if done.has_part else None, done.problem
                return done.result
            await self._fetch(order.name.topic, done.missing)

    async def _fetch(self, topic: str, uses: Iterable[SchemaUse]) -> None:
        assert self._known is not None
        async with self._fetching:
            for use in uses:
                if use not in self._known:
                    self._known[use] = self._outage or await self._source(topic, use)

    async def _source(self, topic: str, use: SchemaUse) -> FetchedSchema | str:
        subject = f"{topic}-{'key' if use[1] else 'value'}"
        try:
            schema = await self._registry.schema(use[0], subject)
            texts = await self._registry.dependencies(schema.references, subject)
        except HttpError as error:
            if error.status >= 500:  # each further schema would take as long to fail
                self._outage = str(error)
            return str(error)
        return FetchedSchema(schema.schema_type, schema.text, tuple(texts.items()))
