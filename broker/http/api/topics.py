"""The console's pages on topics and partitions. A number that is not known is null."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from broker.cluster.metadata_cache import CachedTopic, MetadataCache
from broker.http.api.request import ConsoleRequest, Json
from broker.http.health import is_offline
from controller.metadata.cluster import PartitionInfo
from host.http import HttpError
from host.time_slice import sliced
from protocol.messages.log_offsets import EARLIEST
from protocol.names import INTERNAL_TOPICS


def total(numbers: Iterable[int | None]) -> int | None:
    """The sum, or None if a part is unknown, since a partial sum would pass for the whole."""
    known = list(numbers)
    return None if None in known else sum(filter(None, known))


def condition(state: PartitionInfo, metadata: MetadataCache) -> str:
    if is_offline(state, metadata):
        return "offline"
    return "under_replicated" if len(state.isr) < len(state.replicas) else "in_sync"


async def _conditions(topic: CachedTopic, metadata: MetadataCache) -> Counter[str]:
    states = sliced(list(topic.partitions.values()))
    return Counter([condition(state, metadata) async for state in states])


def find_topic(metadata: MetadataCache, name: str) -> CachedTopic:
    if not (found := metadata.topics.get(name)):
        raise HttpError(404, f"There is no topic named {name}.")
    return found


async def topics(request: ConsoleRequest) -> Json:
    metadata, survey, query = request.metadata, request.survey, request.query
    search, troubled = query.search(), query.text("show") == "troubled"
    known = dict(metadata.topics)
    names = [
        name
        async for name in sliced(known)
        if search in name.casefold()
        and not (troubled and (await _conditions(known[name], metadata)).keys() <= {"in_sync"})
    ]
    names = await survey.sort(names, key=lambda name: (name in INTERNAL_TOPICS, name.lower()))
    shown, position = query.page(names)
    places = {name: [(name, i) for i in known[name].partitions] async for name in sliced(shown)}
    every = [place for some in places.values() for place in some]
    ends, sizes = await asyncio.gather(survey.offsets(every), survey.sizes(every))
    rows = [
        {
            "name": name,
            "internal": name in INTERNAL_TOPICS,
            "partitions": await _conditions(known[name], metadata),
            "replicas": max((len(p.replicas) for p in known[name].partitions.values()), default=0),
            "written": total(map(ends.get, places[name])),
            "size_bytes": total(map(sizes.get, places[name])),
        }
        async for name in sliced(shown)
    ]
    return {"topics": rows, **position}


async def topic(request: ConsoleRequest) -> Json:
    metadata, survey, query = request.metadata, request.survey, request.query
    name = query.text("name")
    found = find_topic(metadata, name)
    every = [(name, index) for index in sorted(found.partitions)]
    shown, position = query.page(every)
    starts, ends, sizes = await asyncio.gather(
        survey.offsets(shown, EARLIEST), survey.offsets(every), survey.sizes(every)
    )

    def row(state: PartitionInfo) -> Json:
        place = name, state.partition_index
        return {
            "index": state.partition_index,
            "leader": None if is_offline(state, metadata) else state.leader,
            "replicas": list(state.replicas),
            "isr": list(state.isr),
            "start": starts.get(place),
            "end": ends.get(place),
            "size_bytes": sizes.get(place),
        }

    return {
        "partitions": await _conditions(found, metadata),
        "written": total(map(ends.get, every)),
        "size_bytes": total(map(sizes.get, every)),
        "rows": [row(found.partitions[index]) for _, index in shown],
        **position,
    }
