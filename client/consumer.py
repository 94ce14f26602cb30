"""Reads partitions from given positions, with one fetch under way at each leader.

Nothing is fetched ahead of `poll`, so memory is bounded by one response for each broker.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from client.cluster import Cluster, check, is_passing
from client.fetched import fetch_request, results, stored_batches
from protocol.errors import Code, KafkaError
from protocol.messages import fetch, log_offsets
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition
from protocol.records import Record, read_records

_WAIT_MS = 500
_PARTITION_BYTES = 1 << 20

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
        asked = [(name.topic, self._wanted(name)) for name in names]  # raises if one is unknown
        wanted = (((topic, cluster.topics[topic].topic_id), each) for topic, each in asked)
        request = fetch_request(wanted, self._read_committed, _WAIT_MS)
        errors = []
        for name, result in results(request, await cluster.call(leader, request, _WAIT_MS)):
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
        for header, batch, visible in stored_batches(result):
            if visible:
                records += (record for record in read_records(batch) if record.offset >= start)
            position = max(position, header.last_offset + 1)
        if position > start:
            self._fetched[name] = records, position
