"""What a search covers, and how far it has got in each partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from client.search.record_filter import RecordFilter
from protocol.names import TopicPartition


@dataclass(frozen=True)
class SearchScope:
    """A search covers these partitions as far as they reach when it begins."""

    names: Sequence[TopicPartition]
    wanted: RecordFilter = field(default_factory=RecordFilter)
    newest_first: bool = True
    from_ms: int | None = None  # leaves out every record with an earlier timestamp
    from_offsets: Mapping[TopicPartition, int] = field(default_factory=dict)
    read_committed: bool = True  # ends each partition before its first open transaction
    with_aborted: bool = False  # with `read_committed`, gives aborted records too, marked


class PartitionPosition(NamedTuple):
    """The offsets that are left of one partition, and hints for reading them."""

    start: int
    end: int
    timestamp: int | None = None  # about that of the next record, if any has been met
    span: int = 0  # how many offsets to read next, or 0 if nothing is known
    offset_bytes: int = 1024  # the stored bytes for each offset, lately


class SearchPosition(NamedTuple):
    """All that a search needs to go on, even in another process. It holds only numbers."""

    partitions: Mapping[TopicPartition, PartitionPosition]  # those whose offsets are known
    total_offsets: int = 0
    failed: frozenset[TopicPartition] = frozenset()  # these are tried again, but not waited for

    @property
    def searched_offsets(self) -> int:
        return self.total_offsets - sum(p.end - p.start for p in self.partitions.values())
