"""Reads partitions from given positions, with one fetch under way at each leader.

Nothing is fetched ahead of `poll`, so memory is bounded by one response for each broker.

An offset means something only in the log that it was read from. So a position goes with its
topic's id and with leader epochs, by which the consumer notices a topic that was deleted and
created again, and a log that was truncated, even if it has grown past the position since.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from client.consumer import leader_epochs
from client.consumer.batches import fetch_request, results, stored_batches
from client.consumer.leader_epochs import Epochs
from client.network.cluster import ClusterClient, same_topic
from client.network.errors import check, is_retriable
from protocol.errors import Code, KafkaError
from protocol.messages import fetch, log_offsets
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord, read_records
from protocol.wire import NO_UUID

log = logging.getLogger(__name__)

_WAIT_MS = 500
_PARTITION_BYTES = 1 << 20

Polled = dict[TopicPartition, list[BatchRecord]]
OnReset = Callable[[TopicPartition, int, str], None]  # is given the new position, and a sentence


async def list_offset(
    cluster: ClusterClient, name: TopicPartition, timestamp: int, read_committed: bool = False
) -> log_offsets.ListOffsetsPartitionResponse:
    """One attempt to find the offset for a time, EARLIEST or LATEST."""
    leader, epoch = cluster.leader(name)
    wanted = log_offsets.ListOffsetsPartition(
        partition_index=name.partition, current_leader_epoch=epoch, timestamp=timestamp
    )
    request = log_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=read_committed,
        topics=[log_offsets.ListOffsetsTopic(name=name.topic, partitions=[wanted])],
    )
    result = (await cluster.call(leader, request)).topics[0].partitions[0]
    check(result.error_code)
    return result


def log_reset(name: TopicPartition, position: int, sentence: str) -> None:
    log.warning("%s", sentence)


class _Origin(NamedTuple):
    """Which log a position belongs to."""

    topic_id: bytes = NO_UUID
    epochs: Epochs = ()


class _Step(NamedTuple):
    """What a fetch has brought for one partition. It takes effect in `poll`."""

    records: list[BatchRecord]
    position: int
    origin: _Origin
    reset_cause: str = ""


class Consumer:
    def __init__(
        self,
        cluster: ClusterClient,
        *,
        reset: int | None = EARLIEST,
        read_committed: bool = False,
        on_reset: OnReset = log_reset,
    ) -> None:
        """A position that the log no longer has moves to the first record that may be unread.

        If that cannot be told, it moves to `reset`. Either way `poll` tells `on_reset`. With
        `reset=None`, the position stays and `poll` raises OFFSET_OUT_OF_RANGE.
        """
        self.positions: dict[TopicPartition, int] = {}  # the next offsets that `poll` returns
        self._origins: dict[TopicPartition, _Origin] = {}
        self._cluster = cluster
        self._reset = reset
        self._read_committed = read_committed
        self._on_reset = on_reset
        self._running: dict[asyncio.Task[None], list[TopicPartition]] = {}
        self._busy_brokers: set[int] = set()
        self._fetched: dict[TopicPartition, _Step] = {}
        self._error: KafkaError | None = None
        self._news = asyncio.Event()

    def assign(
        self,
        positions: Mapping[TopicPartition, int],
        epochs: Mapping[TopicPartition, int] | None = None,
    ) -> None:
        """Read these partitions and no others. A position may be EARLIEST or LATEST.

        `epochs` has the leader epochs that were committed with the positions.
        """
        for task in self._running:
            task.cancel()
        self._running, self._busy_brokers, self._fetched, self._error = {}, set(), {}, None
        self.positions, self._origins = {}, {}
        for name, position in positions.items():
            self.add(name, position, epochs.get(name, -1) if epochs else -1)
        self._news.set()

    def add(self, name: TopicPartition, position: int, leader_epoch: int = -1) -> None:
        """Read this partition too, unless it is being read already."""
        if name not in self.positions:
            self.positions[name] = position
            self._origins[name] = _Origin(epochs=leader_epochs.extended((), leader_epoch, position))
            self._news.set()

    def leader_epoch(self, name: TopicPartition, offset: int) -> int:
        """The leader epoch to commit with an offset, or -1."""
        return leader_epochs.epoch_before(self._origins.get(name, _Origin()).epochs, offset)

    def is_replaced(self, name: TopicPartition) -> bool:
        """Whether the position belongs to an earlier topic of that name."""
        origin, topic = self._origins.get(name), self._cluster.topics.get(name.topic)
        return bool(origin and topic and not same_topic(origin.topic_id, topic.topic_id))

    async def poll(self, timeout_ms: int) -> Polled:
        """The next records, or none after `timeout_ms`. Raises KafkaError if retrying is futile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_ms / 1000):
                while not self._fetched and not self._error:
                    self._news.clear()
                    self._start_fetches()
                    await self._news.wait()
        if error := self._error:
            self._error = None
            raise error
        fetched, self._fetched = self._fetched, {}
        for name, (_, position, origin, cause) in fetched.items():
            self.positions[name], self._origins[name] = position, origin
            if cause:
                self._on_reset(name, position, f"{cause} Reading goes on at offset {position}.")
        return {name: step.records for name, step in fetched.items() if step.records}

    def close(self) -> None:
        self.assign({})

    def _start_fetches(self) -> None:
        self._running = {task: names for task, names in self._running.items() if not task.done()}
        busy = {name for names in self._running.values() for name in names}
        loads: dict[int, list[TopicPartition]] = {}
        for name in self.positions:
            leader = -1
            with suppress(KafkaError):
                leader, _ = self._cluster.leader(name)
            if name not in busy and leader not in self._busy_brokers:
                loads.setdefault(leader, []).append(name)
        for leader, names in loads.items():
            self._busy_brokers.add(leader)
            self._running[self._cluster.host.tasks.spawn(self._visit(leader, names))] = names

    async def _visit(self, leader: int, names: list[TopicPartition]) -> None:
        try:
            await self._fetch(leader, names)
        except (OSError, KafkaError) as error:
            if isinstance(error, KafkaError) and not is_retriable(error):
                self._error = error
            else:
                self._news.set()  # other partitions may have brought records
                with suppress(KafkaError):
                    await self._cluster.recover()
        self._busy_brokers.remove(leader)
        self._news.set()

    async def _fetch(self, leader: int, names: list[TopicPartition]) -> None:
        cluster = self._cluster
        for name in names:
            if (position := self.positions[name]) < 0:
                found = await list_offset(cluster, name, position, self._read_committed)
                self.positions[name] = found.offset
        cluster.host.random.shuffle(names)  # whoever comes first may use up the response
        asked = {name: self._wanted(name) for name in names}  # raises if one is unknown
        ids = {name.topic: cluster.topics[name.topic].topic_id for name in names}
        wanted = (((topic, ids[topic]), each) for (topic, _), each in asked.items())
        request = fetch_request(wanted, self._read_committed, _WAIT_MS)
        errors = []
        for name, result in results(request, await cluster.call(leader, request, _WAIT_MS)):
            try:
                if step := await self._take(name, ids[name.topic], asked[name], result):
                    self._fetched[name] = step
            except KafkaError as error:
                errors.append(KafkaError(error.code, f"Cannot read {name}: {error}"))
        if errors:
            raise min(errors, key=is_retriable)

    def _wanted(self, name: TopicPartition) -> fetch.FetchPartition:
        position = self.positions[name]
        return fetch.FetchPartition(
            partition=name.partition,
            current_leader_epoch=self._cluster.leader(name)[1],
            fetch_offset=position,
            last_fetched_epoch=self.leader_epoch(name, position),
            partition_max_bytes=_PARTITION_BYTES,
        )

    async def _take(
        self,
        name: TopicPartition,
        topic_id: bytes,
        asked: fetch.FetchPartition,
        result: fetch.FetchPartitionData,
    ) -> _Step | None:
        is_out_of_range = result.error_code == Code.OFFSET_OUT_OF_RANGE
        if not is_out_of_range:
            check(result.error_code)
        known_id, epochs = self._origins[name]
        if not same_topic(known_id, topic_id):
            first = (await list_offset(self._cluster, name, EARLIEST)).offset
            cause = f"Topic {name.topic!r} was deleted and created again."
            return self._move(first, _Origin(topic_id), cause)
        if is_out_of_range:
            return await self._find_place(name, topic_id, asked)
        if diverging := result.diverging_epoch:
            return self._rewind(name, topic_id, diverging.epoch, diverging.end_offset)
        start = position = asked.fetch_offset
        records: list[BatchRecord] = []
        for header, batch, visible in stored_batches(result):
            if visible:
                records += (record for record in read_records(batch) if record.offset >= start)
            if header.last_offset >= position:
                epochs = leader_epochs.extended(epochs, header.leader_epoch, position)
                position = header.last_offset + 1
        if position > start:
            return _Step(records, position, _Origin(topic_id, epochs))
        # Before the first record, all that is known is that this leader's log reaches the position.
        epochs = epochs or leader_epochs.extended((), asked.current_leader_epoch, position)
        self._origins[name] = _Origin(topic_id, epochs)
        return None

    async def _find_place(
        self, name: TopicPartition, topic_id: bytes, asked: fetch.FetchPartition
    ) -> _Step | None:
        """The leader knows either nothing of the position or nothing of its epoch."""
        cluster, position, epoch = self._cluster, asked.fetch_offset, asked.current_leader_epoch
        first = (await list_offset(cluster, name, EARLIEST)).offset
        if position < first:
            lost = f"Offsets {position} to {first - 1} of {name}"
            return self._move(first, _Origin(topic_id), f"{lost} were deleted before being read.")
        if 0 <= epoch < asked.last_fetched_epoch:
            # The log was restored from an older copy, so its present epoch is not the one we read.
            await cluster.check_still_leads(name, epoch)
            return self._rewind(name, topic_id, epoch - 1, position if epoch else first)
        end = (await list_offset(cluster, name, LATEST)).offset
        if position <= end:
            return _Step([], position, _Origin(topic_id))
        await cluster.check_still_leads(name, epoch)
        stable = (await list_offset(cluster, name, LATEST, self._read_committed)).offset
        cause = f"{name} ends at offset {end}, before the position {position}."
        return self._move(stable if self._reset == LATEST else first, _Origin(topic_id), cause)

    def _rewind(self, name: TopicPartition, topic_id: bytes, epoch: int, end_offset: int) -> _Step:
        old = self.positions[name]
        epochs, new = leader_epochs.diverged(self._origins[name].epochs, old, epoch, end_offset)
        cause = f"{name} was truncated, and has lost its records at offsets {new} to {old - 1}."
        return self._move(new, _Origin(topic_id, epochs), cause if new < old else "")

    def _move(self, position: int, origin: _Origin, cause: str) -> _Step:
        if cause and self._reset is None:
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE, cause)
        return _Step([], position, origin, cause)
