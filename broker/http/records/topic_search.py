"""One request's search of one topic: what the address asks for, and what the page is told."""

import json
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from broker.http.api.holding import holders
from broker.http.api.query import Query
from broker.http.api.request import ConsoleRequest, Json
from broker.http.records.logs import PeerLogs
from broker.http.records.positions import read_position, write_position
from broker.http.records.scanner import HelperScanner
from broker.http.schemas.access import open_registry
from client.search.logs import Scanner
from client.search.position import SearchPosition, SearchScope
from client.search.record_filter import FieldFilter, HeaderFilter, RecordFilter
from client.search.record_search import RecordSearch
from client.search.scan import FoundRecord
from common.settings import MAX_LONG
from host.helpers import HelperDiedError
from host.http import HttpError
from host.time_slice import finish_steps
from protocol.errors import Code, KafkaError, code_name
from protocol.names import TopicPartition

MAX_FILTER_LENGTH = 2000  # of each condition

_MOST_NAMED = 10  # of the partitions that have one kind of trouble
_CAUSES: dict[int, str] = {
    Code.LEADER_NOT_AVAILABLE: "There is no leader.",
    Code.NOT_LEADER_OR_FOLLOWER: "The leader is changing.",
    Code.OFFSET_NOT_AVAILABLE: "A new leader has not caught up yet.",
    Code.KAFKA_STORAGE_ERROR: "The leader cannot read its log.",
}


@asynccontextmanager
async def topic_search(request: ConsoleRequest) -> AsyncIterator["TopicSearch"]:
    """Raises HttpError unless the viewer may read the topic."""
    request.viewer.require_records(request.query.text("topic"))
    async with open_registry(request) as registry:
        try:
            yield TopicSearch(request, HelperScanner(request, registry))
        except HelperDiedError as error:
            raise HttpError(503, str(error)) from None


class TopicSearch:
    def __init__(self, request: ConsoleRequest, scanner: HelperScanner) -> None:
        self.scanner = scanner
        self.topic = topic = request.query.text("topic")
        if not (found := request.metadata.topics.get(topic)):
            raise HttpError(404, f"There is no topic named {topic}.")
        self._request = request
        self._topic_id = found.id
        self._indexes: Collection[int] = frozenset(found.partitions)
        if (index := request.query.number("partition")) is not None:
            if index not in self._indexes:
                last = len(self._indexes) - 1
                raise HttpError(404, f"The partitions of {topic} are 0 to {last}.")
            self._indexes = (index,)
        self.names = [TopicPartition(topic, index) for index in sorted(self._indexes)]
        self.wanted = _read_filter(request.query)

    async def sent_position(self) -> SearchPosition | None:
        if (text := self._request.body.get("position")) is None:
            return None
        steps = read_position(text, self.topic, self._topic_id, self._indexes)
        return await finish_steps(self._request.host.clock, steps)

    def search(
        self,
        newest_first: bool,
        from_offsets: Mapping[TopicPartition, int],
        from_ms: int | None = None,
        position: SearchPosition | None = None,
        scanner: Scanner | None = None,
    ) -> RecordSearch:
        from_ms = from_ms and min(from_ms, MAX_LONG)
        scope = SearchScope(
            self.names, self.wanted, newest_first, from_ms, from_offsets, with_aborted=True
        )
        logs = PeerLogs(self._request, self._topic_id)
        return RecordSearch(logs, scanner or self.scanner.scan, scope, position)

    async def answer(
        self, search: RecordSearch, found: list[FoundRecord], position: SearchPosition
    ) -> Json:
        """`position` is what the page is to send next."""
        notes, clock = search.notes[:_MOST_NAMED], self._request.host.clock
        if more := len(search.notes) - len(notes):
            notes.append(f"The search has lost offsets in {more:,} more places.")
        if problem := self.scanner.problem:
            notes.append(f"Some values cannot be decoded, and are searched as bytes. {problem}")
        return {
            "records": [json.loads(e.shown) async for e in self._request.survey.in_slices(found)],
            "position": await finish_steps(clock, write_position(position, self._topic_id)),
            "partitions": len(self.names),
            "notes": notes,
            "unavailable": unavailable(search, position.failed),
            "held": await self._held(search),
        }

    async def _held(self, search: RecordSearch) -> Json | None:
        """The partitions whose end is behind an open transaction, if this step has looked."""
        held = sorted(n for n, at in search.bounds.items() if at.end < at.high_watermark)
        if not held:
            return None
        named = held[:_MOST_NAMED]
        transactions = await holders(self._request, named)

        def describe(name: TopicPartition) -> Json:
            _, _, end, high_watermark = search.bounds[name]
            offsets = {"partition": name.partition, "first": end, "last": high_watermark - 1}
            return offsets | transactions.get(name, {})

        return {"count": len(held), "first": list(map(describe, named))}


def unavailable(search: RecordSearch, failed: Collection[TopicPartition]) -> str | None:
    """Say which partitions have not been read, and why."""
    if not failed:
        return None
    indexes = sorted(name.partition for name in failed)
    named = ", ".join(map(str, indexes[:_MOST_NAMED]))
    if len(indexes) > _MOST_NAMED:
        named += f" and {len(indexes) - _MOST_NAMED:,} more"
    causes = dict.fromkeys(map(_cause, search.unavailable.values()))
    sentence = f"Partition{'s' * (len(indexes) > 1)} {named} cannot be read."
    return " ".join([sentence, *list(causes)[:3]])


def _cause(error: Exception) -> str:
    if isinstance(error, KafkaError) and not error.message:
        return _CAUSES.get(error.code) or f"The leader answers {code_name(error.code)}."
    return f"{str(error).rstrip('.')}."


def _read_filter(query: Query) -> RecordFilter:
    key, header, text, field = given = [query.text(n) for n in ("key", "header", "text", "field")]
    if max(map(len, given)) > MAX_FILTER_LENGTH:
        raise HttpError(400, f"A condition may have {MAX_FILTER_LENGTH:,} characters at most.")
    try:
        headers = (HeaderFilter.parse(header),) if header.strip() else ()
        fields = (FieldFilter.parse(field),) if field.strip() else ()
    except ValueError as error:
        raise HttpError(400, str(error)) from None
    return RecordFilter(key or None, headers, text or None, fields)
