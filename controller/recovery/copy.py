"""The file with a copy of the cluster's metadata, which a broker keeps in each log directory."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from controller.metadata.cluster import PartitionInfo
from host.disk import Disk
from protocol.names import uuid_text
from storage.directories.meta_properties import MetaProperties
from storage.log_manager import LogManager

log = logging.getLogger(__name__)

COPY_FILE = "klamm-cluster-metadata.json.gz"
FORMAT = 1
_GZIP = 31  # zlib's name for gzip's framing, which has a checksum and opens with common tools
_LARGE = "nodes", "leaders"  # the fields that grow with the cluster, and come after `taken`
_PAIRS_PER_PIECE = 100

# By name, each topic's id and its partitions, as the controller has described them.
Topics: TypeAlias = Mapping[str, tuple[bytes, Mapping[int, PartitionInfo]]]


class LeaderAndIsr(NamedTuple):
    """Who led a partition and who was in sync. Of two, the later one compares as greater."""

    leader_epoch: int
    partition_epoch: int
    leader: int
    isr: list[int]


class MetadataCopy(NamedTuple):
    """The content of the file."""

    cluster_id: str
    broker_id: int
    # The broker counts its copies, and notes each number in the store before it saves that copy.
    # A store that has a lower number than the directory has therefore lost changes.
    serial: int
    # The controller epoch and the store's transaction id just before the nodes were read. This
    # tells which of several brokers' copies is the newest.
    taken: tuple[int, int]
    generated_broker_ids: int
    nodes: dict[str, str]  # the data of each znode, by its path
    leaders: dict[str, dict[int, LeaderAndIsr]]  # by topic id and partition
    locked: bool = False  # whether the broker ran with zookeeper.set.acl

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **self._asdict()}

    def json_in_pieces(self, leaders: Topics) -> Iterator[str]:
        """Give the text of `to_json` a piece at a time, with the leaders of these topics."""
        small = {name: value for name, value in self.to_json().items() if name not in _LARGE}
        yield json.dumps(small)[:-1] + ', "nodes": '
        yield from _object_in_pieces(self.nodes.items())
        yield ', "leaders": {'
        for at, (topic_id, partitions) in enumerate(list(leaders.values())):
            yield f'{", " if at else ""}"{uuid_text(topic_id)}": '
            states = map(_leader_and_isr, list(partitions.values()))
            yield from _object_in_pieces(states)
        yield "}}"

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "MetadataCopy":
        """Read what `to_json` gave. Raises ValueError if it is of a later format."""
        if content["format"] > FORMAT:
            raise ValueError(f"its format {content['format']} needs a newer klamm")
        copy = cls(**{name: content[name] for name in cls._fields if name in content})
        leaders = {
            topic_id: {int(index): LeaderAndIsr(*entry) for index, entry in partitions.items()}
            for topic_id, partitions in content["leaders"].items()
        }
        return copy._replace(taken=tuple(content["taken"]), leaders=leaders)


def _leader_and_isr(state: PartitionInfo) -> tuple[int, object]:
    entry = state.leader_epoch, state.partition_epoch, state.leader, state.isr
    return state.partition_index, entry


def _object_in_pieces(pairs: Iterable[tuple[object, object]]) -> Iterator[str]:
    remaining, before = iter(pairs), "{"
    while some := dict(islice(remaining, _PAIRS_PER_PIECE)):
        yield before + json.dumps(some)[1:-1]
        before = ", "
    yield "{}" if before == "{" else "}"


def compress(text: str) -> bytes:
    return zlib.compress(text.encode(), 1, _GZIP)


def decompress(data: bytes) -> Any:
    """Return the JSON value that `compress` was given as text."""
    return json.loads(zlib.decompress(data, _GZIP))


def _head(data: bytes) -> Any:
    """Like `decompress` for a copy, but without the fields that would take long to parse."""
    head, found, _ = zlib.decompress(data, _GZIP).partition(b', "nodes": ')
    return json.loads(head + b', "nodes": {}, "leaders": {}}' if found else head)


def newest_copy(
    disk: Disk, logs: LogManager, owner: MetaProperties, *, head_only: bool = False
) -> MetadataCopy | None:
    """Return the newest copy in one broker's directories. Unreadable files are passed over.

    With `head_only` it has no nodes and no leaders.
    """
    parse = _head if head_only else decompress
    copies = []
    for path in (f"{directory}/{COPY_FILE}" for directory in logs.directories.holding(COPY_FILE)):
        try:
            copies.append(MetadataCopy.from_json(parse(disk.read(path))))
        except (OSError, ValueError, KeyError, TypeError, zlib.error) as error:
            log.warning("Ignoring %s, which cannot be read: %s", path, error)
    ours = (copy for copy in copies if (copy.cluster_id, copy.broker_id) == owner)
    return max(ours, key=lambda copy: copy.serial, default=None)
