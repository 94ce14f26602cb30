"""Reads ranges of offsets as whole batches, from all their leaders at once."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from client.consumer import leader_epochs
from client.consumer.batches import BatchIterator, FetchLimits
from client.consumer.fetcher import CompletedFetch, Fetcher, FetchPosition
from client.network.cluster import same_topic
from client.network.errors import is_retriable
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, explain
from protocol.errors import KafkaError, WireError
from protocol.names import TopicPartition
from protocol.records.batch import CONTROL, TRANSACTIONAL, Header
from protocol.records.record import read_marker

_LIMITS = FetchLimits(partition_bytes=2 << 20, response_bytes=16 << 20)


class RangePiece(NamedTuple):
    """The next batches of one partition, each with whether it is visible, as in BatchIterator."""

    name: TopicPartition
    offsets: range  # the first batch may begin before them
    batches: list[tuple[Header, memoryview, bool]]


@dataclass(eq=False)
class RangeReader:
    """`on_expiry` is told of offsets that were deleted before they could be read."""

    brokers: CommandClient
    topic_ids: Mapping[str, bytes]
    on_expiry: Callable[[str], None]
    _error: Exception | None = None  # of the last fetch

    async def read(
        self, ranges: Mapping[TopicPartition, range], *, read_committed: bool
    ) -> AsyncGenerator[RangePiece, None]:
        positions = {
            name: FetchPosition(offsets.start, (), self.topic_ids[name.topic])
            for name, offsets in ranges.items()
            if offsets
        }
        fetcher = Fetcher(self.brokers, self._note_outcome, read_committed, _LIMITS)
        try:
            while positions:
                pieces = await self._next_pieces(fetcher, positions, ranges)
                fetcher.send(positions)
                await asyncio.sleep(0)  # the leaders work on those while the caller does on these
                for piece in pieces:
                    yield piece
        finally:
            fetcher.cancel()

    def _note_outcome(self, error: OSError | KafkaError | None) -> None:
        self._error = error

    async def _next_pieces(
        self,
        fetcher: Fetcher,
        positions: dict[TopicPartition, FetchPosition],
        ranges: Mapping[TopicPartition, range],
    ) -> list[RangePiece]:
        """Wait until some positions can move, and move them."""
        pieces: list[RangePiece] = []
        try:
            async with asyncio.timeout(self.brokers.timeout_ms / 1000):
                while not pieces:
                    for name, fetch in (await fetcher.poll(positions)).items():
                        old, end = positions[name], ranges[name].stop
                        positions[name], piece = self._advance(name, old, end, fetch)
                        if positions[name].offset >= end:
                            del positions[name]
                        pieces += [piece] if piece.offsets else []
                    if self._error and not is_retriable(self._error):
                        raise self._error
        except TimeoutError:
            name, position = next(iter(positions.items()))
            cause = self._error or "its leader sends nothing"
            raise CommandError(f"Cannot read {name} at offset {position.offset}: {cause}") from None
        return pieces

    def _advance(
        self, name: TopicPartition, old: FetchPosition, end: int, fetch: CompletedFetch
    ) -> tuple[FetchPosition, RangePiece]:
        if fetch.error:
            raise explain(fetch.error, name.topic)
        offset, epochs, topic_id = fetch.position
        if fetch.reset_cause:
            if offset < old.offset or not same_topic(old.topic_id, topic_id):
                raise CommandError(fetch.reset_cause)
            self.on_expiry(fetch.reset_cause)
        batches, epoch = [], None
        try:
            for found in BatchIterator(fetch.data) if fetch.data else ():
                header = found[0]
                if header.base_offset >= end:
                    offset = end
                    break
                if header.leader_epoch != epoch:
                    epoch = header.leader_epoch
                    epochs = leader_epochs.extended(epochs, epoch, offset)
                if (last := header.base_offset + header.last_offset_delta) >= offset:
                    batches.append(found)
                    offset = last + 1
        except WireError as error:
            raise CommandError(f"Cannot read {name}: {error}.") from None
        piece = RangePiece(name, range(old.offset, min(offset, end)), batches)
        return FetchPosition(offset, epochs, topic_id), piece


@dataclass
class TransactionOutcomes:
    """Which transactions of one partition are committed, from its last stable offset to its end.

    A leader tells that only below the last stable offset. Above it, one open transaction would hide
    all that others have committed. So that part is read twice: first for its markers.
    """

    open: dict[int, int] = field(default_factory=dict)  # the first offset, by producer id
    _aborted: dict[int, deque[range]] = field(default_factory=dict)

    def learn(self, header: Header, batch: memoryview) -> None:
        producer = header.producer_id
        if header.attributes & CONTROL:
            first = self.open.pop(producer, None)
            if first is not None and header.count_ and not read_marker(batch).commit:
                self._aborted.setdefault(producer, deque()).append(range(first, header.base_offset))
        elif header.attributes & TRANSACTIONAL:
            self.open.setdefault(producer, header.base_offset)

    def is_committed(self, header: Header) -> bool:
        """Ask in the order of the offsets, once all the batches have been learned."""
        if not header.attributes & TRANSACTIONAL:
            return True
        offset, aborted = header.base_offset, self._aborted.get(header.producer_id)
        while aborted and aborted[0].stop <= offset:
            aborted.popleft()
        is_open = offset >= self.open.get(header.producer_id, offset + 1)
        return not is_open and not (aborted and offset in aborted[0])
