"""The console's paths on a topic's records: a step of a search, the live tail, and a download."""

from functools import partial

from broker.http.api.request import ConsoleRequest, Json
from broker.http.records.topic_search import topic_search, unavailable
from client.search.position import PartitionPosition, SearchPosition
from common.settings import MAX_LONG
from host.http import HttpError, HttpResponse

PAGE_RECORDS = 50
STEP_MS = 300
TAIL_RECORDS = 100
TAIL_MS = 500

_PARTS = ("key", "value", "headers")


async def records(request: ConsoleRequest) -> Json:
    """Take one step of a search, from the body's `position` if there is one.

    The search goes newest first, unless it has an `offset`, a `from_ms` or `start=oldest`.
    """
    query = request.query
    async with topic_search(request) as asked:
        offset, from_ms = query.number("offset"), query.number("from_ms")
        newest_first = offset is None and from_ms is None and query.text("start") != "oldest"
        offsets = dict.fromkeys(asked.names, offset or 0)
        search = asked.search(newest_first, offsets, from_ms, await asked.sent_position())
        found = await search.step(min(query.number("most") or PAGE_RECORDS, PAGE_RECORDS), STEP_MS)
        position = search.position
        progress = {"searched": position.searched_offsets, "total": position.total_offsets}
        return await asked.answer(search, found, position) | progress | {"done": search.is_done}


async def tail(request: ConsoleRequest) -> Json:
    """The newest of the matches that have come since the body's `position`.

    It always moves on to the partitions' ends, and counts the offsets that it has had to skip.
    """
    async with topic_search(request) as asked:
        sent = await asked.sent_position()
        ends = {name: place.end for name, place in sent.partitions.items()} if sent else {}
        # A partition is followed from where it ends when it is first seen, unless it is a new one.
        unseen = {name for name in (sent.failed if sent else asked.names) if name not in ends}
        resumed = SearchPosition({}, failed=sent.failed) if sent else None
        search = asked.search(True, ends | dict.fromkeys(unseen, MAX_LONG), position=resumed)
        found = await search.step(TAIL_RECORDS, TAIL_MS)
        left, skipped = search.position, 0
        async for name, bounds in request.survey.in_slices(search.bounds.items()):
            unread = left.partitions[name]
            skipped += unread.end - unread.start + max(bounds.start - ends.get(name, MAX_LONG), 0)
            ends[name] = bounds.end
        places = {name: PartitionPosition(end, end) for name, end in ends.items()}
        position = SearchPosition(places, failed=left.failed)
        return await asked.answer(search, found, position) | {"skipped": skipped}


async def download(request: ConsoleRequest) -> HttpResponse:
    """The exact bytes of one record's key or value, or with `decoded` its JSON.

    They are whatever a producer sent, so a browser is told to save them and never to show them.
    """
    query = request.query
    async with topic_search(request) as asked:
        offset, part, decoded = query.number("offset"), query.text("part"), query.text("decoded")
        if offset is None or len(asked.names) != 1 or part not in _PARTS:
            raise HttpError(400, "Name a partition, an offset, and a part: key, value or headers.")
        [name], reader = asked.names, partial(asked.scanner.read_part, part, bool(decoded))
        search = asked.search(False, {name: offset}, scanner=reader)
        found = await search.step(1, 0)
    if sentence := unavailable(search, search.unavailable):
        raise HttpError(503, sentence)
    if not found or found[0].record.offset != offset:
        raise HttpError(404, f"{name} has no record at offset {offset}. It may have been deleted.")
    if (data := asked.scanner.part) is None or found[0].unreadable:
        raise HttpError(404, found[0].unreadable or asked.scanner.problem or f"The {part} is null.")
    ending = "txt" if part == "headers" else "json" if decoded else "bin"
    headers = {"Content-Disposition": f'attachment; filename="{name}-{offset}.{part}.{ending}"'}
    return HttpResponse(200, data, "application/octet-stream", headers)
