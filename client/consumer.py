"""Reads partitions from given positions, with one fetch under way at each leader.

Nothing is fetched ahead of `poll`, so memory is bounded by one response for each broker.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from client.cluster import Cluster, check, is_passing
from protocol.batch import batches, crc_matches
from protocol.errors import Code, KafkaError, WireError
from protocol.messages import fetch, log_offsets
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition, by_topic
from protocol.records import Record, read_records

_WAIT_MS = 500
_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 16 << 20

Polled = dict[TopicPartition, list[Record]]


async def list_offset(
    cluster: Cluster, name: TopicPartition, timestamp: int, read_committed: bool = False
) -> log_offsets.ListedPartition:
    """One attempt to find the offset for a time, EARLIEST or LATEST."""
    leader, epoch = cluster.leader(name)
    wanted = log_offsets.ListPartition(
        partition_index=name.partition, current_leader_epoch=epoch, timestamp=timestamp
    )
    request = log_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=read_committed,
        topics=[log_offsets.ListTopic(name=name.topic, partitions=[wanted])],
    )
    result = (await cluster.call(leader, request)).topics[0].partitions[0]
    check(result.error_code)
    return result


class Consumer:
    def __init__(
        self, cluster: Cluster, *, reset: int | None = EARLIEST, read_committed: bool = False
    ) -> None:
        """A position outside the log moves to `reset`, or with None makes `poll` raise."""
        self.positions: dict[TopicPartition, int] = {}  # the next offsets that `poll` returns
        self._cluster = cluster
        self._reset = reset
        self._read_committed = read_committed
        self._running: dict[asyncio.Task[None], list[TopicPartition]] = {}
        self._busy_brokers: set[int] = set()
        self._fetched: dict[TopicPartition, tuple[list[Record], int]] = {}
        self._error: KafkaError | None = None
        self._news = asyncio.Event()

    def assign(self, positions: Mapping[TopicPartition, int]) -> None:
        """Read these partitions and no others. A position may be EARLIEST or LATEST."""
        for task in self._running:
            task.cancel()
        self._running, self._busy_brokers, self._fetched, self._error = {}, set(), {}, None
        self.positions = dict(positions)
        self._news.set()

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
        self.positions.update((name, position) for name, (_, position) in fetched.items())
        return {name: records for name, (records, _) in fetched.items() if records}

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
            if isinstance(error, KafkaError) and not is_passing(error):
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
        wanted = by_topic((name.topic, self._wanted(name)) for name in names)
        by_id = {cluster.topics[topic].topic_id: topic for topic, _ in wanted}
        request = fetch.FetchRequest(
            max_wait_ms=_WAIT_MS,
            min_bytes=1,
            max_bytes=_RESPONSE_BYTES,
            isolation_level=self._read_committed,
            topics=[
                fetch.FetchTopic(topic=t, topic_id=cluster.topics[t].topic_id, partitions=items)
                for t, items in wanted
            ],
        )
        response = await cluster.call(leader, request, _WAIT_MS)
        errors = [KafkaError(response.error_code)] if response.error_code else []
        for topic in response.responses:
            for result in topic.partitions:
                name = TopicPartition(topic.topic or by_id[topic.topic_id], result.partition_index)
                try:
                    self._take(name, result)
                except KafkaError as error:
                    errors.append(KafkaError(error.code, f"Cannot read {name}: {error}"))
        if errors:
            raise min(errors, key=is_passing)

    def _wanted(self, name: TopicPartition) -> fetch.FetchPartition:
        return fetch.FetchPartition(
            partition=name.partition,
            current_leader_epoch=self._cluster.leader(name)[1],
            fetch_offset=self.positions[name],
            partition_max_bytes=_PARTITION_BYTES,
        )

    def _take(self, name: TopicPartition, result: fetch.FetchedPartition) -> None:
        if result.error_code == Code.OFFSET_OUT_OF_RANGE and self._reset is not None:
            self.positions[name] = self._reset
            return
        check(result.error_code)
        start = position = self.positions[name]
        records: list[Record] = []
        for end_offset, visible in _visible(result):
            records += (record for record in visible if record.offset >= start)
            position = max(position, end_offset)
        if position > start:
            self._fetched[name] = records, position


def _visible(result: fetch.FetchedPartition) -> Iterator[tuple[int, Iterator[Record]]]:
    """Each batch's end offset, and its records unless they are markers or were aborted."""
    if not isinstance(result.records, memoryview):
        return
    ahead = sorted(result.aborted_transactions or (), key=lambda abort: -abort.first_offset)
    aborting: set[int] = set()
    for header, batch in batches(result.records):
        if not crc_matches(batch):
            raise WireError(f"The batch at offset {header.base_offset} is damaged")
        while ahead and ahead[-1].first_offset <= header.last_offset:
            aborting.add(ahead.pop().producer_id)
        if header.is_control:
            aborting.discard(header.producer_id)
        hidden = header.is_control or (header.is_transactional and header.producer_id in aborting)
        yield header.last_offset + 1, iter(()) if hidden else read_records(batch)
