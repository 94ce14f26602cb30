"""Reads what the log directories of one stopped broker can tell about its cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from controller.recovery.copy import MetadataCopy, newest_copy
from host import Host
from protocol.names import uuid_text
from protocol.wire import NO_UUID
from storage.config import LogConfig
from storage.directories.meta_properties import MetaProperties
from storage.errors import DirectoryError
from storage.log.log import Log
from storage.log_manager import LogManager


class FoundLog(NamedTuple):
    """One partition's log in those directories."""

    topic: str
    partition: int
    topic_id: str  # that of NO_UUID if these directories do not tell
    latest_epoch: int


class DirectorySurvey(NamedTuple):
    """All that a recovery needs to know of one broker's directories."""

    broker_id: int
    logs: list[FoundLog]
    highest_producer_id: int
    copy: MetadataCopy | None  # directories of format 1 have none

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"copy": self.copy and self.copy.to_json()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "DirectorySurvey":
        logs = [FoundLog(*entry) for entry in content["logs"]]
        copy = content["copy"] and MetadataCopy.from_json(content["copy"])
        return cls(content["broker_id"], logs, content["highest_producer_id"], copy)


async def survey(host: Host, owner: MetaProperties, logs: LogManager) -> DirectorySurvey:
    """Load opened directories as a start would, survey them, and close them as a stop would.

    It reads every batch, to find the highest producer id. Raises DirectoryError.
    """
    try:
        await logs.load(LogConfig({}))
        found = _found_logs(logs.all())
        highest_producer_id = await logs.highest_producer_id()
        if logs.directories.failed_paths:
            raise DirectoryError(f"Cannot read {logs.directories.failed_paths[0]}.")
        copy = newest_copy(host.disk, logs, owner)
        return DirectorySurvey(owner.broker_id, found, highest_producer_id, copy)
    finally:
        await logs.close(logs.directories.previous_broker_epoch)


def _found_logs(logs: Sequence[Log]) -> list[FoundLog]:
    """A log without a topic id, as a power loss can leave a new one, has that of its neighbours."""
    ids = {log.partition.topic: log.topic_id for log in logs if log.topic_id != NO_UUID}
    found = []
    for log in logs:
        is_known = log.topic_id != NO_UUID
        topic_id = log.topic_id if is_known else ids.get(log.partition.topic, NO_UUID)
        found.append(FoundLog(*log.partition, uuid_text(topic_id), log.latest_epoch))
    return found
