"""The console's page on a topic's records."""

from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import find_topic
from broker.http.records.browser import RecordBrowser
from host.http import HttpError
from protocol.errors import WireError
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition


async def records(request: ConsoleRequest) -> Json:
    """A page of records: those from `offset` on, those before `before`, or by default the last."""
    request.viewer.require_records(request.query.text("topic"))
    metadata, survey, query = request.metadata, request.survey, request.query
    name, index = place = query.text("topic"), query.number("partition") or 0
    offset, before = query.number("offset"), query.number("before")
    found = find_topic(metadata, name)
    if not (state := found.partitions.get(index)):
        raise HttpError(404, f"The partitions of {name} are 0 to {len(found.partitions) - 1}.")
    start = (await survey.offsets([place], EARLIEST)).get(place)
    end = (await survey.offsets([place], stable=True)).get(place)
    if start is None or end is None:
        raise HttpError(503, " ".join([f"Cannot read {name}-{index}.", *survey.notes]))
    browser = RecordBrowser(survey, state.leader, TopicPartition(name, index), found.id)
    try:
        if offset is not None:
            page = await browser.forward(min(max(offset, start), end), end)
        else:
            page = await browser.backward(start, end if before is None else min(before, end))
    except (WireError, OSError) as error:
        raise HttpError(503, f"Cannot read {name}-{index}: {error}.") from None
    return {"partitions": len(found.partitions), "start": start, "end": end, **page}
