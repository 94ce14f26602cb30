"""What a backup holds besides its records. It is stored as JSON, under these fields' names."""

import json
from dataclasses import asdict, dataclass, field, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints

from common.settings import MAX_LONG
from protocol.errors import KafkaError
from protocol.names import INTERNAL_TOPICS, check_topic_name

_MAX_SHORT = 32_767
_YEAR_9999_MS = 253_370_764_800_000

_field_types = cache(get_type_hints)


@dataclass
class SavedPartition:
    start: int  # the source's offsets that the backup covers
    end: int
    records: int = 0
    size_bytes: int = 0


@dataclass
class SavedTopic:
    name: str
    replication_factor: int
    partitions: list[SavedPartition]
    settings: dict[str, str] = field(default_factory=dict)  # those set on the topic
    inherited: dict[str, str] = field(default_factory=dict)  # some that its brokers gave it
    oldest_ms: int | None = None  # the lowest of its batches' highest timestamps
    subjects: list[str] = field(default_factory=list)
    key_schemas: list[int] = field(default_factory=list)  # what counts as an id in a key's prefix
    value_schemas: list[int] = field(default_factory=list)

    @property
    def records(self) -> int:
        return sum(each.records for each in self.partitions)

    @property
    def size_bytes(self) -> int:
        return sum(each.size_bytes for each in self.partitions)


@dataclass
class SavedPosition:
    group: str
    is_shared: bool
    topic: str
    partition: int
    offset: int
    metadata: str = ""


@dataclass
class SavedSubject:
    name: str
    compatibility: str | None  # its own level
    versions: list[dict[str, Any]]  # as the registry's REST API gives them, with "deleted"


@dataclass
class BackupContents:
    id: str  # random; a restore recognizes its own records by it
    created_ms: int
    topics: list[SavedTopic]
    positions: list[SavedPosition] = field(default_factory=list)
    subjects: list[SavedSubject] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)  # sentences on what it lacks
    group_settings: dict[str, dict[str, str]] = field(default_factory=dict)  # their own, by group

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Raises ValueError, which says what is wrong, or for no such JSON perhaps TypeError."""
        contents: Self = _typed(cls, json.loads(data), "contents")
        contents._check()
        return contents

    def _check(self) -> None:
        if not 0 <= self.created_ms < _YEAR_9999_MS:
            raise ValueError("created_ms is no time")
        counts = {topic.name: len(topic.partitions) for topic in self.topics}
        if len(counts) < len(self.topics):
            raise ValueError("a topic is listed twice")
        subjects = {each.name for each in self.subjects}
        for topic in self.topics:
            _check_topic(topic, subjects)
        for each in self.positions:
            if not 0 <= each.partition < counts.get(each.topic, 0):
                raise ValueError("a position is in a partition that is not listed")
        for version in (version for each in self.subjects for version in each.versions):
            for name, kind in ("id", int), ("version", int), ("schema", str), ("deleted", bool):
                _typed(kind, version.get(name), f"a schema's {name}")

    def totals(self) -> dict[str, int]:
        return {
            "topics": len(self.topics),
            "records": sum(each.records for each in self.topics),
            "bytes": sum(each.size_bytes for each in self.topics),
            "groups": len({each.group for each in self.positions}),
            "subjects": len(self.subjects),
        }


def _check_topic(topic: SavedTopic, subjects: set[str]) -> None:
    try:
        check_topic_name(topic.name)
    except KafkaError as error:
        raise ValueError(str(error).rstrip(".")) from None
    if topic.name in INTERNAL_TOPICS:
        raise ValueError(f"{topic.name} is the brokers' own")
    if not topic.partitions or not 0 < topic.replication_factor <= _MAX_SHORT:
        raise ValueError(f"{topic.name} has an impossible number of partitions or replicas")
    if not subjects.issuperset(topic.subjects):
        raise ValueError(f"{topic.name} needs a subject that is not listed")


def _typed(kind: Any, value: Any, name: str) -> Any:
    """Turn JSON into a value of the annotated kind, or raise ValueError."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return value
    if origin is UnionType:  # with None
        return None if value is None else _typed(parts[0], value, name)
    if is_dataclass(kind) and type(value) is dict:
        types = _field_types(origin)
        return origin(**{key: _typed(types.get(key, Any), value[key], key) for key in value})
    if type(value) is not origin or (origin is int and abs(value) > MAX_LONG):
        raise ValueError(f"{name} has a wrong value")
    if origin is list:
        return [_typed(parts[0], each, name) for each in value]
    if origin is dict:
        return {_typed(str, key, name): _typed(parts[1], value[key], name) for key in value}
    if origin is str:
        value.encode()  # JSON can hold half of a surrogate pair, which no request can
    return value
