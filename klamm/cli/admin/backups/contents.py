"""What a backup holds besides its records. It is stored as JSON, under these fields' names."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self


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

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Raises ValueError, KeyError or TypeError."""
        contents = cls(**json.loads(data))
        raw: Any = contents
        for topic in raw.topics:
            topic["partitions"] = [SavedPartition(**each) for each in topic["partitions"]]
        contents.topics = [SavedTopic(**each) for each in raw.topics]
        contents.positions = [SavedPosition(**each) for each in raw.positions]
        contents.subjects = [SavedSubject(**each) for each in raw.subjects]
        return contents

    def totals(self) -> dict[str, int]:
        return {
            "topics": len(self.topics),
            "records": sum(each.records for each in self.topics),
            "bytes": sum(each.size_bytes for each in self.topics),
            "groups": len({each.group for each in self.positions}),
            "subjects": len(self.subjects),
        }
