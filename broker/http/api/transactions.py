"""The console's page on open transactions.

The coordinators list those that are under way. One that is open in a partition, although no
coordinator has it open there, is hanging (KIP-664): no timeout will end it.
"""

import asyncio
import math
from collections.abc import Iterable

from broker.http.api.request import ConsoleRequest, Json
from broker.security.acl.authorizer import Operation, Resource
from client.survey.survey import COORDINATOR_MOVING_NOTE, Place, Survey, portions
from protocol.errors import Code
from protocol.messages.admin import transaction_admin as wire
from protocol.names import TRANSACTIONS_TOPIC, by_topic

MAX_PARTITIONS = 10  # shown of one transaction
_IDS_PER_REQUEST = 100
_OPEN_STATES = ("Ongoing", "PrepareCommit", "PrepareAbort")
_COLUMNS = ("id", "state", "producer_id", "age_ms", "timeout_ms", "partition_count")

_Writes = set[tuple[int, Place, int]]  # a producer's id, a partition, and its first offset there


async def transactions(request: ConsoleRequest) -> Json:
    survey, viewer, search = request.survey, request.viewer, request.query.search()
    # What is open in a partition both before and after the coordinators are asked was open then.
    before = await _open_writes(survey, await _held_partitions(request), _idle_since_ms(request))
    described, is_complete = await _open_transactions(survey)
    known = {
        (each.producer_id, (topic.topic, index))
        async for each in survey.in_slices(described)
        for topic in each.topics
        for index in topic.partitions
    }
    suspects = {write async for write in survey.in_slices(before) if write[:2] not in known}
    hanging: _Writes = set()
    if is_complete:
        hanging = suspects & await _open_writes(survey, {place for _, place, _ in suspects})
    rows = [
        _row(request, each)
        async for each in survey.in_slices(described)
        if viewer.may(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, each.transactional_id)
    ]
    rows = await survey.sort(rows, key=lambda row: row["id"])
    found = [
        row
        async for row in survey.in_slices([*map(_hanging_row, sorted(hanging)), *rows])
        if any(search in text.casefold() for text in _searched(row))
    ]
    table = await request.query.table(request.host.clock, found, _COLUMNS, "-age_ms")
    for row in table["rows"]:
        del row["partitions"][MAX_PARTITIONS:]
    return {**table, "hanging": len(hanging)}


def _idle_since_ms(request: ConsoleRequest) -> float:
    """The time after which a hanging transaction has written nothing.

    Other brokers' ACLs may hide a transactional id from this one, so that its transaction seems to
    have no coordinator. Like Kafka's `find-hanging`, we then wait until any timeout has passed.
    """
    if request.config.standalone or not request.wiring.authorizer.enabled:
        return math.inf
    return request.host.clock.now_ms() - request.config.transactions.max_timeout_ms


def _searched(row: Json) -> set[str]:
    topics = (topic for topic, _ in row["partitions"])
    return {row["id"] or "", row["state"], str(row["producer_id"]), *topics}


def _row(request: ConsoleRequest, found: wire.DescribedTransaction) -> Json:
    places = sorted(
        (topic.topic, index)
        for topic in found.topics
        if request.viewer.may(Operation.DESCRIBE, Resource.TOPIC, topic.topic)
        for index in topic.partitions
    )
    return {
        "id": found.transactional_id,
        "state": found.transaction_state,
        "producer_id": found.producer_id,
        "started_ms": found.transaction_start_time_ms,
        "age_ms": max(request.host.clock.now_ms() - found.transaction_start_time_ms, 0),
        "timeout_ms": found.transaction_timeout_ms,
        "partitions": places,
        "partition_count": len(places),
    }


def _hanging_row(write: tuple[int, Place, int]) -> Json:
    producer_id, place, first_offset = write
    known = {"state": "Hanging", "producer_id": producer_id, "first_offset": first_offset}
    return dict.fromkeys(_COLUMNS) | known | {"partitions": [place], "partition_count": 1}


async def _held_partitions(request: ConsoleRequest) -> list[Place]:
    """Those with an open transaction, among the partitions whose producers the viewer may see."""
    survey = request.survey
    places = [
        (topic, index)
        async for topic in survey.in_slices(list(request.metadata.topics))
        if request.viewer.may(Operation.READ, Resource.TOPIC, topic)
        for index in survey.partitions(topic)
    ]
    ends = await survey.offsets(places)
    stable = await survey.offsets(ends, stable=True)
    return [place async for place, at in survey.in_slices(stable.items()) if at < ends[place]]


async def _open_writes(
    survey: Survey, places: Iterable[Place], until_ms: float = math.inf
) -> _Writes:
    found: _Writes = set()

    async def ask(leader: int, some: list[Place]) -> None:
        wanted = wire.DescribeProducersTopicRequest
        topics = [wanted(name=topic, partition_indexes=p) for topic, p in by_topic(some)]
        response = await survey.call(leader, wire.DescribeProducersRequest(topics=topics))
        for topic, each in ((t.name, p) for t in response.topics for p in t.partitions):
            survey.accepts(leader, each.error_code)
            async for producer in survey.in_slices(each.active_producers):
                first = producer.current_txn_start_offset
                if first >= 0 and producer.last_timestamp < until_ms:
                    found.add((producer.producer_id, (topic, each.partition_index), first))

    await survey.ask_leaders(places, ask)
    return found


async def _open_transactions(survey: Survey) -> tuple[list[wire.DescribedTransaction], bool]:
    """Return what the coordinators have open, and whether all of them have told."""
    leaders = {
        survey.leader((TRANSACTIONS_TOPIC, i)) for i in survey.partitions(TRANSACTIONS_TOPIC)
    }
    if -1 in leaders:
        survey.notes[COORDINATOR_MOVING_NOTE] = None
    found: dict[str, wire.DescribedTransaction] = {}

    async def ask_coordinator(broker_id: int) -> bool:
        with survey.noting(broker_id):
            search = wire.ListTransactionsRequest(
                state_filters=_OPEN_STATES, producer_id_filters=[]
            )
            listed = await survey.call(broker_id, search)
            is_complete = survey.accepts(broker_id, listed.error_code)
            names = [each.transactional_id for each in listed.transaction_states]
            for some in portions(names, _IDS_PER_REQUEST):
                request = wire.DescribeTransactionsRequest(transactional_ids=some)
                for each in (await survey.call(broker_id, request)).transaction_states:
                    if each.transaction_state in _OPEN_STATES:
                        found[each.transactional_id] = each
                    elif each.error_code != Code.TRANSACTIONAL_ID_NOT_FOUND:
                        is_complete &= survey.accepts(broker_id, each.error_code)
            return is_complete
        return False

    live = [leader for leader in leaders if leader is not None and leader >= 0]
    answers = await asyncio.gather(*map(ask_coordinator, live))
    return list(found.values()), all(answers) and -1 not in leaders
