"""Names the open transaction that holds a partition's last stable offset back (KIP-664).

The partition's leader knows the producer, and only the transaction's coordinator knows that
producer's transactional id and when the transaction began.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from client.survey.survey import Place, Survey, portions
from protocol.errors import Code
from protocol.messages.admin import transaction_admin as wire
from protocol.names import by_topic

_IDS_PER_REQUEST = 100


class HoldingTransaction(NamedTuple):
    """A partition's oldest open transaction. What could not be found out is None."""

    first_offset: int  # a read_committed consumer gets no further than this
    producer_id: int | None = None
    transactional_id: str | None = None
    age_ms: int | None = None


async def holding_transactions(
    survey: Survey, places: Iterable[Place]
) -> dict[Place, HoldingTransaction]:
    """The transaction that holds each of these partitions. Those that none holds are left out."""
    # In this order, a transaction that begins between the two requests is not seen.
    ends = await survey.offsets(places)
    stable = await survey.offsets(ends, stable=True)
    held = {place: at async for place, at in survey.in_slices(stable.items()) if at < ends[place]}
    return await name_transactions(survey, held)


async def name_transactions(
    survey: Survey, held: Mapping[Place, int]
) -> dict[Place, HoldingTransaction]:
    """Name the transaction in each partition whose last stable offset is known to be behind."""
    producers = await _producers(survey, held)
    described = await _described(survey, list(set(producers.values())))
    now_ms, found = survey.clock.now_ms(), {}
    async for place, offset in survey.in_slices(held.items()):
        producer_id = producers.get(place)
        found[place] = HoldingTransaction(offset, producer_id)
        if producer_id is not None and (known := described.get(producer_id)):
            # A coordinator that is done with the transaction has the time of another one.
            is_open = known.transaction_state in ("Ongoing", "PrepareCommit", "PrepareAbort")
            age_ms = max(now_ms - known.transaction_start_time_ms, 0) if is_open else None
            found[place] = HoldingTransaction(offset, producer_id, known.transactional_id, age_ms)
    return found


async def _producers(survey: Survey, held: Mapping[Place, int]) -> dict[Place, int]:
    """The producer whose open transaction has reached each last stable offset."""
    found = {}

    async def ask(leader: int, some: list[Place]) -> None:
        wanted = wire.DescribeProducersTopicRequest
        topics = [wanted(name=topic, partition_indexes=p) for topic, p in by_topic(some)]
        response = await survey.call(leader, wire.DescribeProducersRequest(topics=topics))
        for topic in response.topics:
            for each in topic.partitions:
                place = topic.name, each.partition_index
                if each.error_code != Code.TOPIC_AUTHORIZATION_FAILED:  # it needs Read
                    survey.accepts(leader, each.error_code)
                async for producer in survey.in_slices(each.active_producers):
                    if 0 <= producer.current_txn_start_offset <= held[place]:
                        found[place] = producer.producer_id

    await survey.ask_leaders(held, ask)
    return found


async def _described(
    survey: Survey, producer_ids: list[int]
) -> dict[int, wire.DescribedTransaction]:
    found = {}

    async def ask_coordinator(broker_id: int) -> None:
        with survey.noting(broker_id):
            search = wire.ListTransactionsRequest(
                state_filters=[], producer_id_filters=producer_ids
            )
            listed = await survey.call(broker_id, search)
            survey.accepts(broker_id, listed.error_code)
            names = [each.transactional_id for each in listed.transaction_states]
            for some in portions(names, _IDS_PER_REQUEST):
                request = wire.DescribeTransactionsRequest(transactional_ids=some)
                for each in (await survey.call(broker_id, request)).transaction_states:
                    if survey.accepts(broker_id, each.error_code):
                        found[each.producer_id] = each

    if producer_ids:
        await asyncio.gather(*map(ask_coordinator, survey.broker_ids()))
    return found
