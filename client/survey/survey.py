"""Asks a cluster's brokers for figures, in portions that no broker spends long on.

Unlike the admin client it never retries, since figures are better shown in part than late. A broker
that refuses or does not answer leaves a gap and a note in plain words, never a wrong number.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

from client.consumer.offsets import list_offsets_request, listed_offsets
from client.network.errors import check
from host import Clock
from host.time_slice import finish_steps, in_slices, sort_in_steps
from protocol import extensions
from protocol.errors import Code, KafkaError, code_name
from protocol.messages.admin.log_admin import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
    DescribeLogDirsResult,
)
from protocol.messages.log_offsets import LATEST
from protocol.names import by_topic
from protocol.records.batch import NO_TIMESTAMP
from protocol.wire import M, Request

T = TypeVar("T")
Place: TypeAlias = tuple[str, int]  # topic and partition
Offsets: TypeAlias = dict[Place, int]

PARTITIONS_PER_REQUEST = 250

NO_LEADER_NOTE = "Some partitions have no leader."
LEADER_MOVING_NOTE = "Some partitions are moving to another leader."
COORDINATOR_MOVING_NOTE = "A coordinator is moving to another broker, or is still loading."
DENIED_NOTE = "The ACLs do not allow asking for them."

COORDINATOR_MOVING = (
    Code.NOT_COORDINATOR,
    Code.COORDINATOR_NOT_AVAILABLE,
    Code.COORDINATOR_LOAD_IN_PROGRESS,
)

_NOTES: dict[int, str] = {
    Code.LEADER_NOT_AVAILABLE: LEADER_MOVING_NOTE,
    Code.NOT_LEADER_OR_FOLLOWER: LEADER_MOVING_NOTE,
    Code.OFFSET_NOT_AVAILABLE: LEADER_MOVING_NOTE,
    Code.UNKNOWN_TOPIC_OR_PARTITION: "Some partitions are being created or deleted.",
    **dict.fromkeys(COORDINATOR_MOVING, COORDINATOR_MOVING_NOTE),
    Code.TOPIC_AUTHORIZATION_FAILED: DENIED_NOTE,
    Code.GROUP_AUTHORIZATION_FAILED: DENIED_NOTE,
    Code.CLUSTER_AUTHORIZATION_FAILED: DENIED_NOTE,
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: DENIED_NOTE,
}


class NextRecord(NamedTuple):
    """The next record that a consumer would be given at an offset."""

    offset: int  # at or beyond the high watermark if there is none
    timestamp: int = NO_TIMESTAMP


class Survey(ABC):
    """The requests for one set of figures, and the notes on what they could not find out."""

    def __init__(self, clock: Clock) -> None:
        self.notes: dict[str, None] = {}  # why something is missing
        self.clock = clock
        self._silent: dict[int, OSError] = {}

    @abstractmethod
    def broker_ids(self) -> list[int]:
        """The live brokers."""

    @abstractmethod
    def partitions(self, topic: str) -> Iterable[int]:
        """A topic's partitions. There are none if it does not exist."""

    @abstractmethod
    def leader(self, place: Place) -> int | None:
        """A partition's live leader. It is -1 if there is none, and None for no such partition."""

    @abstractmethod
    async def _send(self, broker_id: int, request: Request[M]) -> M:
        """Make one attempt. Raises OSError or KafkaError."""

    def in_slices(self, items: Iterable[T]) -> AsyncIterator[T]:
        """Walk through many items without holding up the event loop."""
        return in_slices(self.clock, items)

    async def sort(self, items: list[T], key: Callable[[T], Any] | None = None) -> list[T]:
        return await finish_steps(self.clock, sort_in_steps(items, key))

    async def call(self, broker_id: int, request: Request[M]) -> M:
        """Ask a broker, within `noting`. One that has failed once is not waited for again."""
        if broker_id in self._silent:
            raise self._silent[broker_id]
        return await self._send(broker_id, request)

    @contextmanager
    def noting(self, broker_id: int) -> Iterator[None]:
        """Turn a broker's silence or refusal into a note, and go on after the block."""
        try:
            yield
        except OSError as error:
            self._silent[broker_id] = error
            self.notes[f"Broker {broker_id} does not answer."] = None
        except KafkaError as error:
            self.accepts(broker_id, error.code)

    def accepts(self, broker_id: int, code: int) -> bool:
        """Whether a code in a response is no error. If it is one, a note says so."""
        if code:
            self.notes[_NOTES.get(code) or f"Broker {broker_id} answers {code_name(code)}."] = None
        return not code

    async def ask_leaders(
        self, places: Iterable[Place], ask: Callable[[int, list[Place]], Awaitable[None]]
    ) -> None:
        """Call `ask` with each leader and a portion of its partitions, for all leaders at once."""
        led: dict[int, list[Place]] = {}
        async for place in self.in_slices(places):
            if (leader := self.leader(place)) == -1:
                self.notes[NO_LEADER_NOTE] = None
            elif leader is not None:
                led.setdefault(leader, []).append(place)

        async def ask_leader(leader: int) -> None:
            with self.noting(leader):
                for some in portions(led[leader], PARTITIONS_PER_REQUEST):
                    await ask(leader, some)

        await asyncio.gather(*map(ask_leader, led))

    async def offsets(
        self, places: Iterable[Place], timestamp: int = LATEST, *, stable: bool = False
    ) -> Offsets:
        """Ask the partitions' leaders for their offsets.

        LATEST gives the high watermark, or with `stable` the last stable offset.
        """
        found: Offsets = {}

        async def ask(leader: int, some: list[Place]) -> None:
            response = await self.call(leader, list_offsets_request(some, timestamp, stable))
            for name, listed in listed_offsets(response):
                if self.accepts(leader, listed.error_code):
                    found[name] = listed.offset

        await self.ask_leaders(places, ask)
        return found

    async def next_records(
        self, wanted: Collection[tuple[Place, int]]
    ) -> dict[tuple[Place, int], NextRecord]:
        """Ask for the next record at each of these offsets. Only klamm's brokers tell."""
        found: dict[tuple[Place, int], NextRecord] = {}
        left: dict[Place, list[int]] = {}
        async for place, offset in self.in_slices(wanted):
            left.setdefault(place, []).append(offset)

        async def ask(leader: int, some: list[Place]) -> None:
            topics = by_topic((topic, (index, left[topic, index].pop())) for topic, index in some)
            response = await self.call(leader, extensions.next_records_request(topics))
            asked = (((topic, index), at) for topic, pairs in topics for index, at in pairs)
            for key, (_, listed) in zip(asked, listed_offsets(response), strict=False):
                if not listed.error_code and listed.leader_epoch == extensions.NEXT_RECORD_EPOCH:
                    found[key] = NextRecord(listed.offset, listed.timestamp)

        await self.ask_leaders((place for place, _ in wanted), ask)
        return found

    async def directories(
        self, broker_id: int, places: Iterable[Place] = ()
    ) -> Sequence[DescribeLogDirsResult]:
        """A broker's log directories, with its replicas of these partitions."""
        topics = [DescribableLogDirTopic(topic=t, partitions=p) for t, p in by_topic(places)]
        with self.noting(broker_id):
            response = await self.call(broker_id, DescribeLogDirsRequest(topics=topics))
            check(response.error_code)
            return response.results
        return ()

    async def sizes(self, places: Iterable[Place]) -> dict[Place, int]:
        """The bytes of each partition's log on its leader."""
        found: dict[Place, int] = {}

        async def ask(leader: int, some: list[Place]) -> None:
            found.update(
                ((topic.name, stored.partition_index), stored.partition_size)
                for directory in await self.directories(leader, some)
                for topic in directory.topics
                for stored in topic.partitions
                if not stored.is_future_key
            )

        await self.ask_leaders(places, ask)
        return found


def portions(items: list[T], size: int) -> Iterator[list[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
