"""The file with a copy of the cluster's metadata, which a broker keeps in each log directory."""

import json
import logging
import zlib
from typing import Any, NamedTuple

from host.disk import Disk
from storage.directories.meta_properties import MetaProperties
from storage.log_manager import LogManager

log = logging.getLogger(__name__)

COPY_FILE = "klamm-cluster-metadata.json.gz"
FORMAT = 1
_GZIP = 31  # zlib's name for gzip's framing, which has a checksum and opens with common tools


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


def compress(text: str) -> bytes:
    return zlib.compress(text.encode(), 1, _GZIP)


def decompress(data: bytes) -> Any:
    """Return the JSON value that `compress` was given as text."""
    return json.loads(zlib.decompress(data, _GZIP))


def newest_copy(disk: Disk, logs: LogManager, owner: MetaProperties) -> MetadataCopy | None:
    """Return the newest copy in one broker's directories. Unreadable files are passed over."""
    copies = []
    for path in (f"{directory}/{COPY_FILE}" for directory in logs.directories.holding(COPY_FILE)):
        try:
            copies.append(MetadataCopy.from_json(decompress(disk.read(path))))
        except (OSError, ValueError, KeyError, TypeError, zlib.error) as error:
            log.warning("Ignoring %s, which cannot be read: %s", path, error)
    ours = (copy for copy in copies if (copy.cluster_id, copy.broker_id) == owner)
    return max(ours, key=lambda copy: copy.serial, default=None)
