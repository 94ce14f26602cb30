"""The store, through which any number of instances change `_schemas` without a leader among them.

All instances write as one idempotent producer (KIP-98). An instance reads the topic to its end,
decides, and sends one batch with the sequence number that follows the last one it has read. A
broker appends only one batch with that number. So a batch gets into the log only if it was decided
on everything before it, and whoever came second reads on and decides again.

That needs the brokers to remember the sequence number. klamm's always do. Apache Kafka's forget it
after producer.id.expiration.ms, so there a batch must not be on its way for so long.

Transactions would do the same, but they leave aborted records in the log, which Confluent's
registry would take for real ones.

A broker may answer the second batch as if it were a retry of the first. So each batch ends with a
NOOP record that names the write, and an instance knows that it has succeeded by reading that back.
The record also holds the highest id, which thus outlasts hard deletes and compaction.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from client.network.cluster import ClusterClient
from client.network.errors import TOO_LARGE, check_response, is_retriable
from client.producer.batch_builder import BatchBuilder, encode_content
from common.backoff import Backoff
from common.settings import MAX_INT, ConfigError
from protocol.errors import Code, KafkaError
from protocol.extensions import REGISTRY_PRODUCER_ID
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from protocol.names import TopicPartition
from protocol.records import compression
from registry.errors import ErrorCode, RegistryApiError
from registry.storage.reader import WRITE_ID, SchemaTopicReader, TopicReplay
from registry.storage.records import StoreKey, StoreKeyType, Write, to_json
from registry.storage.state import HIGHEST_ID, RegistryState
from registry.storage.topic import check_topic

log = logging.getLogger(__name__)

T = TypeVar("T")

_REFRESH_TIMEOUT_S = 2
_RETRY_PAUSE_S = 1
_TOPIC_CHECK_INTERVAL_MS = 10_000


@dataclass(frozen=True)
class Decision(Generic[T]):
    """What to answer, once the records have been written. They are written all or none."""

    result: T
    writes: Sequence[Write] = ()


class SchemaStore:
    """Its methods raise RegistryApiError if the brokers fail, or take longer than `timeout_ms`."""

    def __init__(self, cluster: ClusterClient, topic: str, timeout_ms: int) -> None:
        self._cluster = cluster
        self._host = cluster.host
        self._name = TopicPartition(topic, 0)
        self._timeout_ms = timeout_ms
        self._reader = SchemaTopicReader(cluster, topic)
        self._following: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._is_cut_off = False  # from the brokers
        self._refusal = ""  # why the last batch was not written, if a retry may help
        self._checked_ms = 0  # when the topic's settings were last found to be fit

    @property
    def state(self) -> RegistryState:
        return self._reader.replay.state

    async def load(self) -> None:
        """Check and read the topic, which exists. Raises ConfigError, KafkaError or OSError."""
        await check_topic(self._cluster, self._name.topic)
        self._checked_ms = self._host.clock.monotonic_ms()
        if not self._following:
            self._following = self._host.tasks.supervise("reading the schemas", self._reader.run)
        await self._reader.read_to_end()

    async def sync(self) -> None:
        """Bring `state` up to date with every write that any instance has completed."""
        async with self._with_brokers():
            await self._reader.read_to_end()

    async def refresh(self) -> bool:
        """Like `sync`, but return False soon if the brokers are away, so that reads can go on."""
        while not self._is_cut_off:
            batches_read = self._reader.batches_read
            try:
                async with asyncio.timeout(_REFRESH_TIMEOUT_S):
                    await self._reader.read_to_end()
                return True
            except (OSError, KafkaError):
                is_catching_up = self._reader.batches_read > batches_read
            if not is_catching_up and not self._is_cut_off:
                self._is_cut_off = True
                self._host.tasks.supervise("waiting for the schemas' brokers", self._reconnect)
        return False

    async def change(self, decide: Callable[[RegistryState], Awaitable[Decision[T]]]) -> T:
        """Write what `decide` makes of the state, with no other write in between.

        `decide` runs at least twice if it has something to write. Other writes go on during the
        first run, so it should do its slow work then, and remember the results.
        """
        if not (decision := await decide(self.state)).writes:
            return decision.result
        attempts: dict[str, T] = {}  # any of them may get into the log, but at most one
        try:
            async with self._with_brokers(), self._writing:
                return await self._write(decide, attempts)
        finally:
            for write_id in attempts:
                del self._reader.awaited[write_id]

    async def _write(
        self, decide: Callable[[RegistryState], Awaitable[Decision[T]]], attempts: dict[str, T]
    ) -> T:
        reader, backoff = self._reader, Backoff(random=self._host.random)
        await self._cluster.retry(self._check_topic, MAX_INT)
        while True:
            await reader.read_to_end()
            replay, sequence = reader.replay, reader.replay.next_sequence
            for write_id, result in attempts.items():
                if reader.awaited[write_id]:
                    return result
            if not (decision := await decide(replay.state)).writes:
                return decision.result
            write_id = self._host.random.randbytes(8).hex()
            attempts[write_id], reader.awaited[write_id] = decision.result, False
            await self._append(replay, decision.writes, write_id, sequence)
            if len(attempts) > 1 and not reader.awaited[write_id]:
                await backoff.wait()

    async def _append(
        self, replay: TopicReplay, writes: Sequence[Write], write_id: str, sequence: int
    ) -> None:
        """Offer a batch to the leader. Only reading the topic tells whether it was taken."""
        builder, now_ms = BatchBuilder(), self._host.clock.now_ms()
        for key, value in _records(replay.state, writes, write_id):
            builder.add(now_ms, encode_content(key, value), MAX_INT)
        batch = builder.finish(compression.NONE).seal(REGISTRY_PRODUCER_ID, 0, sequence, False)
        data = PartitionProduceData(index=0, records=memoryview(batch))
        request = ProduceRequest(
            transactional_id=None,
            acks=-1,
            timeout_ms=self._timeout_ms,
            topic_data=[TopicProduceData(name=self._name.topic, partition_data=[data])],
        )
        try:
            check_response(await self._cluster.call(self._cluster.leader(self._name)[0], request))
            self._refusal = ""
        except (OSError, KafkaError) as error:
            if isinstance(error, KafkaError) and error.code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
                return
            if not is_retriable(error):
                raise
            self._refusal = str(error)
            await self._cluster.recover()

    async def _check_topic(self) -> None:
        """Acknowledge no schema in a topic that has since been changed so that it could lose it."""
        if (
            now_ms := self._host.clock.monotonic_ms()
        ) - self._checked_ms > _TOPIC_CHECK_INTERVAL_MS:
            self._cluster.check_not_deleted(self._name)
            await check_topic(self._cluster, self._name.topic)
            self._checked_ms = now_ms

    async def _reconnect(self) -> None:
        log.warning("Cannot read %s to its end, so schemas are served from memory", self._name)
        while self._is_cut_off:
            try:
                await self._reader.read_to_end()
                self._is_cut_off = False
            except KafkaError:
                await asyncio.sleep(_RETRY_PAUSE_S)
        log.info("Reading %s again", self._name)

    @asynccontextmanager
    async def _with_brokers(self) -> AsyncIterator[None]:
        topic = self._name.topic
        try:
            async with asyncio.timeout(self._timeout_ms / 1000):
                yield
        except TimeoutError:
            cause = f"Does the topic {topic} have a leader?"
            if self._refusal:
                cause = f"The last write to the topic {topic} has failed: {self._refusal}"
            problem = f"Timed out after {self._timeout_ms} ms. {cause}"
            raise RegistryApiError(ErrorCode.TIMEOUT, problem) from None
        except (KafkaError, ConfigError) as error:
            if isinstance(error, KafkaError) and error.code in TOO_LARGE:
                problem = f"The schema is too large for max.message.bytes of the topic {topic}."
                raise RegistryApiError(ErrorCode.TOO_LARGE, problem) from None
            problem = f"Cannot use the topic {topic}: {error}"
            raise RegistryApiError(ErrorCode.STORE, problem) from None


def _records(
    state: RegistryState, writes: Sequence[Write], write_id: str
) -> Iterator[tuple[bytes, bytes | None]]:
    highest_id = state.highest_id
    for key, value in writes:
        if value is None:
            yield from ((spelling, None) for spelling in state.old_spellings(key))
        elif key.key_type == StoreKeyType.SCHEMA:
            highest_id = max(highest_id, value["id"])
        yield key.encode(), None if value is None else to_json(value).encode()
    last = {WRITE_ID: write_id, HIGHEST_ID: highest_id}
    yield StoreKey(StoreKeyType.NOOP).encode(), to_json(last).encode()
