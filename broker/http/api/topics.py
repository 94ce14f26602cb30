"""The console's pages on topics and partitions. A number that is not known is null.

The figures count offsets and say so, since a transaction's marker takes an offset as a record does.
"""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import chain

from broker.cluster.metadata_cache import CachedTopic
from broker.http.api.holding import holders
from broker.http.api.request import ConsoleRequest, Json
from broker.http.conditions import TROUBLES, Conditions
from broker.http.health import is_offline
from broker.security.acl.authorizer import Operation, Resource
from client.survey.survey import Place
from controller.metadata.cluster import PartitionInfo
from host.http import HttpError
from host.time_slice import sliced
from protocol.messages.log_offsets import EARLIEST
from protocol.names import INTERNAL_TOPICS

# Only a list that is sorted by one of these needs them for more than the page that is shown.
_MEASURED = "start", "end", "kept", "size_bytes"
_TOPIC_COLUMNS = "name", "trouble", "partitions", "replicas", "rate", *_MEASURED
_PARTITION_COLUMNS = "name", "trouble", "leader", "in_sync", *_MEASURED

_RATE_INTERVAL_S = 1


def total(numbers: Iterable[int | None]) -> int | None:
    """The sum, or None if a part is unknown, since a partial sum would pass for the whole."""
    known = list(numbers)
    return None if None in known else sum(filter(None, known))


def visible_topic(request: ConsoleRequest, name: str) -> CachedTopic:
    """A topic that the viewer may not describe gets the same 404 as one that does not exist."""
    found = request.metadata.topics.get(name)
    if not found or not request.viewer.may(Operation.DESCRIBE, Resource.TOPIC, name):
        raise HttpError(404, f"There is no topic named {name}.")
    return found


async def visible_topics(request: ConsoleRequest, search: str = "") -> dict[str, CachedTopic]:
    known, may = dict(request.metadata.topics), request.viewer.may
    return {
        name: topic
        async for name, topic in sliced(known.items())
        if search in name.casefold() and may(Operation.DESCRIBE, Resource.TOPIC, name)
    }


async def topics(request: ConsoleRequest) -> Json:
    survey, query = request.survey, request.query
    order = query.order(_TOPIC_COLUMNS, "name")
    known = await visible_topics(request, query.search())
    conditions = await Conditions.find(request.wiring, survey, known)
    names = await survey.sort(list(known), key=lambda name: (name in INTERNAL_TOPICS, name.lower()))
    rows = [_topic_row(name, known[name], conditions) async for name in sliced(names)]
    if query.text("show") == "troubled":
        rows = [row async for row in sliced(rows) if row["trouble"] is None or any(row["trouble"])]

    async def measure(some: Sequence[Json]) -> None:
        places = {
            row["name"]: _places(row["name"], known[row["name"]]) async for row in sliced(some)
        }
        measured = await _measure(request, [place for each in places.values() for place in each])
        async for row in sliced(some):
            row |= _totals([measured[place] for place in places[row["name"]]])

    if order.column in _MEASURED:
        await measure(rows)
    elif order.column == "rate":
        await _add_rates(request, rows, known)
    if str(order) != "name":  # by name, the brokers' own topics come last
        rows = await order.sort(survey.clock, rows, lambda row: row[order.column])
    shown, position = query.page(rows)
    if order.column not in _MEASURED:
        await measure(shown)
    return {"topics": shown, "sort": str(order), **position}


async def _add_rates(
    request: ConsoleRequest, rows: list[Json], known: dict[str, CachedTopic]
) -> None:
    """Find the offsets written to each topic in a second, by asking for its ends twice."""
    survey, clock = request.survey, request.host.clock
    places = {row["name"]: _places(row["name"], known[row["name"]]) async for row in sliced(rows)}
    begun_ms, before = clock.monotonic_ms(), await survey.offsets(chain(*places.values()))
    await asyncio.sleep(_RATE_INTERVAL_S)
    passed_ms, after = clock.monotonic_ms() - begun_ms, await survey.offsets(before)
    async for row in sliced(rows):
        grown = (max(after[p] - before[p], 0) if p in after else None for p in places[row["name"]])
        written = total(grown)
        row["rate"] = written and written * 1000 / passed_ms


async def topic(request: ConsoleRequest) -> Json:
    name = request.query.text("name")
    found = visible_topic(request, name)
    conditions = await Conditions.find(request.wiring, request.survey, [name])
    states = sorted(found.partitions.items())
    measured = await _measure(request, [(name, index) for index, _ in states])
    rows = [
        _partition_row(request, name, state, conditions) | measured[name, index]
        async for index, state in sliced(states)
    ]
    table = await request.query.table(request.host.clock, rows, _PARTITION_COLUMNS, "name")
    held = await holders(request, [row["name"] for row in table["rows"]])
    for row in table["rows"]:
        row["transaction"] = held.get(row["name"])
    return _topic_row(name, found, conditions) | _totals(rows) | table


async def partitions(request: ConsoleRequest) -> Json:
    """The partitions behind a figure: those with some trouble, or on some broker, or both.

    With a broker, `role` may say that it is their leader, or that its replica is behind.
    """
    query = request.query
    show, broker, role = query.text("show"), query.number("broker"), query.text("role")
    if show not in ("", "troubled", *TROUBLES) or role not in ("", "leader", "behind"):
        raise HttpError(400, "There is no such list of partitions.")
    known = await visible_topics(request, query.search())
    known = {name: known[name] for name in known if query.text("topic") in ("", name)}
    if not (conditions := await Conditions.find(request.wiring, request.survey, known)):
        raise HttpError(503, " ".join(request.survey.notes))

    def is_wanted(name: str, state: PartitionInfo) -> bool:
        troubles = conditions.troubles.get((name, state.partition_index), [])
        if show and not (troubles if show == "troubled" else show in troubles):
            return False
        if broker is None or broker not in state.replicas:
            return broker is None
        if role == "behind":
            return bool(troubles) and (
                broker not in state.isr or is_offline(state, request.metadata)
            )
        return role != "leader" or state.leader == broker

    every = ((name, p) for name, topic in known.items() for p in list(topic.partitions.values()))
    rows = [
        _partition_row(request, name, state, conditions)
        async for name, state in sliced(every)
        if is_wanted(name, state)
    ]
    return await query.table(request.host.clock, rows, _PARTITION_COLUMNS[:4], "name")


def _places(name: str, topic: CachedTopic) -> list[Place]:
    return [(name, index) for index in topic.partitions]


def _topic_row(name: str, topic: CachedTopic, conditions: Conditions | None) -> Json:
    counts = conditions and conditions.counts(name)
    return {
        "name": name,
        "internal": name in INTERNAL_TOPICS,
        "partitions": len(topic.partitions),
        "replicas": min((len(p.replicas) for p in topic.partitions.values()), default=0),
        "conditions": counts,
        "trouble": list(counts.values()) if counts else None,  # sorts the worst last
    }


def _partition_row(
    request: ConsoleRequest, name: str, state: PartitionInfo, conditions: Conditions | None
) -> Json:
    place, has_leader = (name, state.partition_index), not is_offline(state, request.metadata)
    troubles = conditions.troubles.get(place, []) if conditions else None
    # Without a leader, the ISR names the replicas that the controller is waiting for.
    isr = list(state.isr) if has_leader else []
    return {
        "name": place,
        "condition": None if troubles is None else next(iter(troubles), "in_sync"),
        "trouble": None if troubles is None else [each in troubles for each in TROUBLES],
        "leader": state.leader if has_leader and conditions else None,
        "replicas": list(state.replicas),
        "isr": isr if conditions else None,
        "in_sync": len(isr) if conditions else None,
    }


async def _measure(request: ConsoleRequest, places: list[Place]) -> dict[Place, Json]:
    survey = request.survey
    may_know_sizes = request.viewer.may(Operation.DESCRIBE, Resource.CLUSTER)  # DescribeLogDirs

    async def offsets() -> tuple[dict[Place, int], dict[Place, int]]:
        return await survey.offsets(places, EARLIEST), await survey.offsets(places)

    (starts, ends), sizes = await asyncio.gather(
        offsets(), survey.sizes(places if may_know_sizes else ())
    )
    return {
        place: {
            "start": starts.get(place),
            "end": ends.get(place),
            "kept": ends[place] - starts[place] if place in ends and place in starts else None,
            "size_bytes": sizes.get(place),
        }
        async for place in sliced(places)
    }


def _totals(rows: Sequence[Json]) -> Json:
    return {column: total(row[column] for row in rows) for column in _MEASURED}
