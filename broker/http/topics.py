"""The console's pages on brokers, topics and partitions. A number that is not known is null."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from broker.cluster.metadata_cache import CachedTopic, MetadataCache
from broker.http.health import is_offline
from broker.http.query import Query
from broker.http.records import Json, RecordBrowser
from broker.http.survey import ClusterSurvey
from controller.metadata.cluster import PartitionInfo
from host.http import HttpError
from host.time_slice import sliced
from protocol.errors import WireError
from protocol.messages.log_offsets import EARLIEST
from protocol.names import INTERNAL_TOPICS, TopicPartition


def total(numbers: Iterable[int | None]) -> int | None:
    """The sum, or None if a part is unknown, since a partial sum would pass for the whole."""
    known = list(numbers)
    return None if None in known else sum(filter(None, known))


def _condition(state: PartitionInfo, metadata: MetadataCache) -> str:
    if is_offline(state, metadata):
        return "offline"
    return "under_replicated" if len(state.isr) < len(state.replicas) else "in_sync"


async def _conditions(topic: CachedTopic, metadata: MetadataCache) -> Counter[str]:
    states = sliced(list(topic.partitions.values()))
    return Counter([_condition(state, metadata) async for state in states])


def _find(metadata: MetadataCache, name: str) -> CachedTopic:
    if not (found := metadata.topics.get(name)):
        raise HttpError(404, f"There is no topic named {name}.")
    return found


async def cluster(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
    conditions: Counter[str] = Counter()
    leaders: Counter[int] = Counter()
    replicas: Counter[int] = Counter()
    topics = list(metadata.topics.values())
    async for state in sliced(p for topic in topics for p in list(topic.partitions.values())):
        conditions[_condition(state, metadata)] += 1
        leaders[state.leader] += 1
        for replica in state.replicas:
            replicas[replica] += 1

    own = [len(t.partitions) for name, t in metadata.topics.items() if name not in INTERNAL_TOPICS]

    async def describe(broker_id: int) -> Json:
        broker = metadata.brokers.get(broker_id)
        directories = await survey.directories(broker_id) if broker else ()
        working = [directory for directory in directories if not directory.error_code]
        fullest = min(working, key=lambda directory: directory.usable_bytes, default=None)
        return {
            "id": broker_id,
            "live": broker is not None,
            "addresses": [str(at) for at in broker.endpoints.values()] if broker else [],
            "rack": broker.rack if broker else None,
            "leaders": leaders[broker_id],
            "replicas": replicas[broker_id],
            "free_bytes": fullest.usable_bytes if fullest else None,
            "failed_directories": len(directories) - len(working),
        }

    return {
        "brokers": await asyncio.gather(*map(describe, sorted({*metadata.brokers, *replicas}))),
        "controller": metadata.controller_id,
        "topics": len(own),
        "partitions": sum(own),
        "conditions": conditions,
    }


async def topics(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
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


async def topic(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
    name = query.text("name")
    found = _find(metadata, name)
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


async def records(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
    """A page of records: those from `offset` on, those before `before`, or by default the last."""
    name, index = place = query.text("topic"), query.number("partition") or 0
    offset, before = query.number("offset"), query.number("before")
    found = _find(metadata, name)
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
