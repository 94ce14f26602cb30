"""The survey by which commands find the same figures as the console."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from client.survey import survey
from client.survey.next_records import fetch_next_record
from client.survey.survey import NextRecord, Place, Survey
from client.survey.transactions import HoldingTransaction
from common.backoff import Backoff
from klamm.cli.admin import output
from klamm.cli.admin.cluster import CommandClient
from protocol.names import TopicPartition
from protocol.wire import M, Request

T = TypeVar("T")

_LASTING = {survey.NO_LEADER_NOTE, survey.DENIED_NOTE}


class CommandSurvey(Survey):
    """It knows the topics that the client has last refreshed."""

    def __init__(self, brokers: CommandClient) -> None:
        super().__init__(brokers.host.clock)
        self._brokers = brokers

    def broker_ids(self) -> list[int]:
        return list(self._brokers.brokers)

    def partitions(self, topic: str) -> Iterable[int]:
        known = self._brokers.topics.get(topic)
        return [each.partition_index for each in known.partitions] if known else ()

    def leader(self, place: Place) -> int | None:
        known, name = self._brokers.topics.get(place[0]), TopicPartition(*place)
        if not known or not 0 <= name.partition < len(known.partitions):
            return None
        return self._brokers.leader(name)[0] if self._brokers.has_leader(name) else -1

    async def _send(self, broker_id: int, request: Request[M]) -> M:
        return await self._brokers.call(broker_id, request)

    async def next_records(
        self, wanted: Collection[tuple[Place, int]]
    ) -> dict[tuple[Place, int], NextRecord]:
        """What the leaders do not tell, as Apache Kafka's do not, is fetched."""
        found = await super().next_records(wanted)
        left: dict[Place, list[int]] = {}
        for place, offset in set(wanted) - found.keys():
            left.setdefault(place, []).append(offset)

        async def fetch(leader: int, some: list[Place]) -> None:
            for name in map(TopicPartition._make, some):
                topic_id = self._brokers.topics[name.topic].topic_id
                with self.noting(leader):
                    for at in left[name]:
                        found[name, at] = await fetch_next_record(self, leader, name, topic_id, at)

        await self.ask_leaders(left, fetch)
        return found


async def surveyed(
    brokers: CommandClient, topics: Collection[str], work: Callable[[Survey], Awaitable[T]]
) -> T:
    """Repeat a survey while its gaps may close, until the timeout. Then tell of those left."""
    clock, backoff = brokers.host.clock, Backoff()
    deadline_ms = clock.monotonic_ms() + brokers.timeout_ms
    while True:
        await brokers.retry(lambda: brokers.refresh(topics), brokers.timeout_ms)
        found = await work(attempt := CommandSurvey(brokers))
        if attempt.notes.keys() <= _LASTING or clock.monotonic_ms() >= deadline_ms:
            if attempt.notes:
                output.note(" ".join(["Some figures are missing.", *attempt.notes]))
            return found
        await backoff.wait()


def holder_cell(holder: HoldingTransaction | None, as_json: bool) -> object:
    """An open transaction's fields, or a phrase that names it."""
    if not holder or as_json:
        return holder and holder._asdict()
    name = "" if holder.transactional_id is None else f" {holder.transactional_id!r}"
    producer = "" if holder.producer_id is None else f" of producer {holder.producer_id}"
    age = "" if holder.age_ms is None else f" for {holder.age_ms // 1000} s"
    return f"transaction{name}{producer}, open{age} from offset {holder.first_offset}"
