"""Which brokers are down and which partitions are in trouble, for the console and the metrics.

A broker that has lost its place in the cluster hears of no more changes. What its metadata cache
says is then out of date, so these figures are not known.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from broker.config.broker_config import BrokerConfig
from broker.http.health import is_offline
from broker.http.survey import ClusterSurvey, Place
from broker.wiring import Wiring
from client.admin.reassignments import replicas_due
from controller.metadata import brokers
from controller.metadata.cluster import PartitionInfo, default_min_isr
from controller.store import StoreUnavailableError
from protocol.messages.admin.leadership import ListPartitionReassignmentsRequest

TROUBLES = OFFLINE, UNDER_MIN_ISR, UNDER_REPLICATED = "offline", "under_min_isr", "under_replicated"

_STORE_TIMEOUT_S = 2
_CUT_OFF_NOTE = "This broker is cut off from the cluster, and cannot tell what state that is in."


async def broker_roll(wiring: Wiring) -> dict[int, bool] | None:
    """Whether each broker is live, by id. None if this one is cut off from the cluster.

    A broker that has ever joined belongs to the cluster until `retired.broker.ids` names it.
    """
    session, metadata = wiring.registration.session, wiring.metadata
    if not session or not session.connected:
        return None
    try:
        async with asyncio.timeout(_STORE_TIMEOUT_S):
            if await wiring.registration.why_unregistered():
                return None
            known = await brokers.admitted_ids(session)
    except (TimeoutError, StoreUnavailableError):
        return None
    setting = BrokerConfig.retired_brokers
    known.difference_update(setting.parse(wiring.settings.broker(setting.name)))
    return {each: each in metadata.brokers for each in sorted({*known, *metadata.brokers})}


class Conditions:
    """The state of the brokers, and of the partitions of some topics."""

    def __init__(self, roll: dict[int, bool]) -> None:
        self.brokers = roll
        self.troubles: dict[Place, list[str]] = {}  # the worst first
        self._by_topic: dict[str, Counter[str]] = {}
        self._all: Counter[str] = Counter()

    @classmethod
    async def find(
        cls, wiring: Wiring, survey: ClusterSurvey, topics: Iterable[str]
    ) -> Self | None:
        """None, with a note, if this broker is cut off from the cluster."""
        if (roll := await broker_roll(wiring)) is not None:
            found = cls(roll)
            try:
                await found._examine(wiring, survey, topics)
                return found
            except (TimeoutError, StoreUnavailableError):
                pass
        survey.notes[_CUT_OFF_NOTE] = None
        return None

    def counts(self, topic: str | None = None) -> dict[str, int]:
        """How many partitions have each trouble, in one topic or in all."""
        counted = self._all if topic is None else self._by_topic.get(topic, Counter())
        return {trouble: counted[trouble] for trouble in TROUBLES}

    async def _examine(self, wiring: Wiring, survey: ClusterSurvey, topics: Iterable[str]) -> None:
        metadata = wiring.metadata
        short: dict[Place, PartitionInfo] = {}
        ids: dict[str, bytes] = {}
        known = ((name, topic) for name in topics if (topic := metadata.topics.get(name)))
        every = ((n, t.id, state) for n, t in known for state in list(t.partitions.values()))
        async for name, topic_id, state in survey.in_slices(every):
            if is_offline(state, metadata):
                self._add((name, state.partition_index), [OFFLINE])
            elif len(state.isr) < len(state.replicas):
                short[name, state.partition_index], ids[name] = state, topic_id
        if not short:
            return
        adding = await _replicas_being_added(survey, metadata.controller_id)
        async with asyncio.timeout(_STORE_TIMEOUT_S):
            await wiring.settings.ensure(ids.items())
        async for place, state in survey.in_slices(short.items()):
            count = replicas_due(state.replicas, adding.get(place, ()))
            if len(state.isr) < count and (config := wiring.settings.find_topic(place[0])):
                is_below = len(state.isr) < (config.given_min_isr or default_min_isr(count))
                self._add(
                    place, [UNDER_MIN_ISR, UNDER_REPLICATED] if is_below else [UNDER_REPLICATED]
                )

    def _add(self, place: Place, troubles: list[str]) -> None:
        self.troubles[place] = troubles
        self._by_topic.setdefault(place[0], Counter()).update(troubles)
        self._all.update(troubles)


async def _replicas_being_added(
    survey: ClusterSurvey, controller: int
) -> dict[Place, Sequence[int]]:
    if controller in survey.broker_ids():
        with survey.noting(controller):
            response = await survey.call(controller, ListPartitionReassignmentsRequest())
            every = survey.in_slices((t.name, p) for t in response.topics for p in t.partitions)
            return {(name, p.partition_index): p.adding_replicas async for name, p in every}
    return {}
