"""A table that is a compacted topic, which every worker of a group reads from start to end.

No worker is in charge of writing. To `change` the table, a worker takes the group's transactional
id, which fences whoever had it, then reads to the end, decides, and writes in a transaction. If
another takes the id meanwhile, that transaction cannot commit, and the worker begins again. So
every change that commits was decided on the very rows that it follows.
"""

import asyncio
import json
import logging
from collections.abc import Callable

from client.admin import Admin
from client.cluster import Cluster
from client.consumer import Consumer
from client.producer import Outgoing, Producer
from client.transactions import FENCED
from connect.tables import Changes, Table, compact
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.properties import ConfigError
from protocol.records import Record
from protocol.settings import MAX_INT

log = logging.getLogger(__name__)

_OVERTAKEN = (*FENCED, Code.INVALID_TXN_STATE, Code.INVALID_PRODUCER_ID_MAPPING)
_TRANSACTION_TIMEOUT_MS = 10_000
_MAX_BACKOFF_S = 1


class TopicTable(Table):
    def __init__(self, cluster: Cluster, topic: str, transactional_id: str | None = None) -> None:
        """It waits for the brokers for as long as its caller does."""
        super().__init__()
        self._cluster = cluster
        self._topic = topic
        self._transactional_id = transactional_id
        self._admin = Admin(cluster, MAX_INT)
        self._producer = Producer(
            cluster,
            delivery_timeout_ms=MAX_INT,
            transactional_id=transactional_id,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
        )
        self._consumer = Consumer(cluster, read_committed=True)
        self._advanced = asyncio.Event()
        self._changing = asyncio.Lock()

    async def open(self, partitions: int, replicas: int) -> None:
        """Create the topic unless it exists, and read it. Raises ConfigError."""
        cluster, topic = self._cluster, self._topic
        try:
            if topic not in await self._admin.list_topics():
                await self._admin.create_topic(
                    topic, partitions, replicas, {"cleanup.policy": "compact"}
                )
            count = await cluster.persist(lambda: cluster.partition_count(topic), MAX_INT)
            await cluster.persist(self._check_compacted, MAX_INT)
        except KafkaError as error:
            raise ConfigError(f"Cannot use the topic {topic}: {error}") from None
        if self._transactional_id and count > 1:
            raise ConfigError(f"config.storage.topic {topic} must have one partition, not {count}")
        names = [TopicPartition(topic, index) for index in range(count)]
        self._consumer.assign(await self._admin.list_offsets(names, EARLIEST))
        cluster.host.tasks.spawn(self._follow())
        await self.sync()

    async def sync(self) -> None:
        """A transaction has completed when its writer has seen it, so open ones do not count."""
        await self._reach_end(read_committed=True)

    async def put(self, changes: Changes) -> None:
        await self._send(changes)
        await self.sync()

    async def change(self, decide: Callable[[], Changes]) -> None:
        backoff_s = 0.05
        async with self._changing:
            await self.sync()
            while decide():
                try:
                    await self._transact(decide)
                    return
                except KafkaError as error:
                    if error.code not in _OVERTAKEN:
                        raise
                await asyncio.sleep(self._cluster.host.random.uniform(0, backoff_s))
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)

    async def _transact(self, decide: Callable[[], Changes]) -> None:
        await self._producer.flush()  # what a cancelled change may have left
        await self._producer.init_transactions()
        await self._reach_end(read_committed=False)
        if changes := decide():
            self._producer.begin()
            await self._send(changes)
            await self._producer.commit()
            await self._reach_end(read_committed=False)

    async def _send(self, changes: Changes) -> None:
        records = [
            Outgoing(None if value is None else compact(value).encode(), key.encode())
            for key, value in changes.items()
        ]
        await (await self._producer.send_all(self._topic, records))

    async def _reach_end(self, read_committed: bool) -> None:
        names = self._consumer.positions
        ends = await self._admin.list_offsets(names, LATEST, read_committed=read_committed)
        while any(self._consumer.positions[name] < end for name, end in ends.items()):
            self._advanced.clear()
            await self._advanced.wait()

    async def _check_compacted(self) -> None:
        if not (settings := (await self._admin.describe_configs([self._topic])).get(self._topic)):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)  # this broker has yet to hear of it
        policy = next(setting.value for setting in settings if setting.name == "cleanup.policy")
        if policy != "compact":
            raise ConfigError(
                f"The topic {self._topic} has cleanup.policy={policy}, and would lose what "
                "the workers keep in it: set cleanup.policy=compact"
            )

    async def _follow(self) -> None:
        while True:
            polled = await self._consumer.poll(10_000)
            for records in polled.values():
                for record in records:
                    self._take(record)
            self._advanced.set()
            if polled:
                self._announce()

    def _take(self, record: Record) -> None:
        try:
            value = None if record.value is None else {**json.loads(record.value)}
            self._apply((record.key or b"").decode(), value, record.offset)
        except (ValueError, TypeError, RecursionError):
            log.warning("Skipping offset %d of %s: not a JSON object", record.offset, self._topic)
