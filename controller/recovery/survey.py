"""Reads what the log directories of one stopped broker can tell about its cluster."""

from typing import Any, NamedTuple

from controller.metadata.bootstrap import assign_topic_ids
from controller.recovery.copy import MetadataCopy, newest_copy
from host import Host
from protocol.names import uuid_text
from storage.config import LogConfig
from storage.directories.meta_properties import MetaProperties
from storage.errors import DirectoryError
from storage.log_manager import LogManager


class FoundLog(NamedTuple):
    """One partition's log in those directories."""

    topic: str
    partition: int
    topic_id: str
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
        assign_topic_ids(host, logs.all())
        found = [
            FoundLog(*log.partition, uuid_text(log.topic_id), log.latest_epoch)
            for log in logs.all()
        ]
        highest_producer_id = await logs.highest_producer_id()
        if logs.directories.failed_paths:
            raise DirectoryError(f"Cannot read {logs.directories.failed_paths[0]}.")
        copy = newest_copy(host.disk, logs, owner)
        return DirectorySurvey(owner.broker_id, found, highest_producer_id, copy)
    finally:
        await logs.close(logs.directories.previous_broker_epoch)
