"""The classes that plug-ins derive from.

The worker makes each instance, calls `start`, uses it from that same thread, and calls `stop`,
also after a failure. An exception fails the connector or the task, and shows in its status.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from io import FileIO
from typing import Any, ClassVar, Literal, Protocol

from klamm._options import Option
from klamm.connector.data import Record, Schema, SinkRecord, SourceRecord


class RetriableError(Exception):
    """The same call may succeed later. `poll` and `put` are repeated until it does, and a
    transform or converter for `errors.retry.timeout`.
    """


class Plugin:
    version: ClassVar[str] = "undefined"
    options: ClassVar[Sequence[Option]] = ()

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config  # declared options are parsed, and the rest is text

    def check(self) -> None:
        """Raise ConfigError if the options do not fit together. It is called without `start`."""

    def start(self) -> None:
        """Open what it needs."""

    def stop(self) -> None:
        """Close what it opened."""


class Context(Protocol):
    """What the worker offers a task."""

    connector: str
    task_id: int

    def offset(self, source_partition: Mapping[str, Any]) -> dict[str, Any] | None:
        """The stored offset to resume from, if there is one."""

    def open(self, path: str, mode: Literal["r", "a", "a+"]) -> FileIO:
        """A file, unbuffered. Raises OSError, also if it is outside `file.directories`."""


class Task:
    def __init__(self, config: Mapping[str, Any], context: Context) -> None:
        self.config = config  # the connector's, with this task's share laid over it
        self.context = context

    def start(self) -> None:
        """Open what it needs."""

    def stop(self) -> None:
        """Close what it opened."""


class SourceTask(Task, ABC):
    idle_s: float = 0.1  # the pause after a poll that brings nothing

    @abstractmethod
    def poll(self) -> Iterable[SourceRecord] | None:
        """The next records, if any. To pause or stop, the worker waits for this to return."""


class SinkTask(Task, ABC):
    @abstractmethod
    def put(self, records: Sequence[SinkRecord]) -> None:
        """Take records, which are in order within each partition."""

    def flush(self) -> None:
        """Make all that was put durable. Offsets are committed after it has returned."""


class Connector(Plugin):
    task: ClassVar[type[Task]]
    split_interval_s: float | None = None  # how often to split again, for work that changes

    def split(self, max_tasks: int) -> Sequence[Mapping[str, object]]:
        """For each task, the settings that are its own. Tasks restart when these change."""
        return [{}]


class SourceConnector(Connector):
    task: ClassVar[type[SourceTask]]


class SinkConnector(Connector):
    task: ClassVar[type[SinkTask]]

    def split(self, max_tasks: int) -> Sequence[Mapping[str, object]]:
        """As many tasks as are allowed. They share the partitions as a consumer group."""
        return [{}] * max_tasks


class Transform(Plugin, ABC):
    @abstractmethod
    def apply(self, record: Record) -> Record | None:
        """The record, changed in place or replaced, or None to drop it."""


class Predicate(Plugin, ABC):
    @abstractmethod
    def test(self, record: Record) -> bool:
        """Whether a transform applies to this record."""


class Converter(Plugin, ABC):
    @abstractmethod
    def encode(self, topic: str, value: Any, schema: Schema | None) -> bytes | None: ...

    @abstractmethod
    def decode(self, topic: str, data: bytes | None) -> tuple[Any, Schema | None]: ...
