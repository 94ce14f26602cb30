"""Connectors' offsets. A source's are rows of the offset table, and a sink's are its group's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from client.admin.admin import Admin, Committed
from client.network.cluster import ClusterClient
from client.table import Table, Value, compact
from common.settings import MAX_INT, MAX_LONG
from protocol.names import TopicPartition

Entries: TypeAlias = Sequence[tuple[Value, Value | None]]  # partitions and their offsets

_TIMEOUT_MS = 60_000


def flat(given: object, what: str) -> Value:
    """A source's partition or offset, as it will be read back. Raises ValueError."""
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, str | int | float | None)
        for key, value in given.items()
    ):
        raise ValueError(f"{what} must map names to strings, numbers, booleans or null")
    compact(copy := dict(given))  # refuses NaN
    return copy


def offset_key(connector: str, partition: Mapping[str, Any] | None) -> str:
    return compact([connector, flat(partition or {}, "A source's partition")])


def group_of(connector: str, consumer_tuning: Mapping[str, Any]) -> str:
    return consumer_tuning["group.id"] or f"connect-{connector}"


class SourceOffsetStore:
    def __init__(self, table: Table, connector: str) -> None:
        self._table = table
        self._connector = connector

    async def read(self) -> Entries:
        await self._table.sync()
        prefix = f"[{compact(self._connector)},"
        return [
            (json.loads(key)[1], {k: v for k, v in row.value.items() if not k.startswith("_")})
            for key, row in self._table.rows.items()
            if key.startswith(prefix)
        ]

    async def write(self, entries: Entries) -> None:
        await self._table.put({offset_key(self._connector, p): offset for p, offset in entries})


class SinkOffsetStore:
    def __init__(self, cluster: ClusterClient, group: str) -> None:
        self._admin = Admin(cluster, _TIMEOUT_MS)
        self._group = group

    async def read(self) -> Entries:
        return [
            ({"kafka_topic": topic, "kafka_partition": index}, {"kafka_offset": committed.offset})
            for (topic, index), committed in (await self._admin.fetch_offsets(self._group)).items()
        ]

    async def write(self, entries: Entries) -> None:
        """Raises ValueError before it changes anything, if an entry is malformed."""
        wanted = {
            _partition(partition): (
                None if offset is None else Committed(_count(offset, "kafka_offset", MAX_LONG))
            )
            for partition, offset in entries
        }
        topics = await self._admin.list_topics()
        moved = {name: offset for name, offset in wanted.items() if offset}
        for name in moved:
            if name.topic not in topics or name.partition >= len(topics[name.topic].partitions):
                raise ValueError(f"There is no partition {name}")
        if moved:
            await self._admin.commit_offsets(self._group, moved)
        stored = await self._admin.fetch_offsets(self._group)
        if removed := [name for name in wanted if name not in moved and name in stored]:
            await self._admin.delete_offsets(self._group, removed)


def _partition(given: Value) -> TopicPartition:
    if not isinstance(topic := given.get("kafka_topic"), str):
        raise ValueError("A sink's partition needs kafka_topic")
    return TopicPartition(topic, _count(given, "kafka_partition", MAX_INT))


def _count(given: Value, key: str, most: int) -> int:
    text = str(given.get(key))
    if not text.isdecimal() or len(text) > len(str(most)) or int(text) > most:
        raise ValueError(f"{key} must be a whole number from 0 to {most}")
    return int(text)
