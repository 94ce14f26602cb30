"""The surface that each library's adapter offers. An adapter only translates names and types."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from typing import NamedTuple

from tests.harness.waiting import eventually

CREATE_TIME, LOG_APPEND_TIME = 0, 1


class Receipt(NamedTuple):
    offset: int
    timestamp: int


class Seen(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp: int
    timestamp_type: int


class Cluster(NamedTuple):
    id: str
    controller: int
    addresses: dict[int, str]


class Setting(NamedTuple):
    value: str | None
    source: int


class RefusedError(Exception):
    """The broker answered with an error code."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class Producer(ABC):
    @abstractmethod
    def send(
        self, topic, value, *, key=None, headers=(), partition=0, timestamp=None
    ) -> Future[Receipt]: ...

    @abstractmethod
    def flush(self) -> None: ...

    def send_all(self, topic: str, values: Sequence[bytes], **fields) -> list[Receipt]:
        futures = [self.send(topic, value, **fields) for value in values]
        self.flush()
        return [future.result(30) for future in futures]


class Consumer(ABC):
    """Reads one partition, outside any group."""

    @abstractmethod
    def poll(self, timeout_s: float) -> list[Seen]: ...

    @abstractmethod
    def bounds(self) -> tuple[int, int]:
        """The partition's first offset and its end."""

    @abstractmethod
    def offset_for_time(self, timestamp: int) -> int | None: ...

    def take(self, count: int, timeout_s: float = 30) -> list[Seen]:
        """At least `count` records."""
        seen: list[Seen] = []
        eventually(lambda: seen.extend(self.poll(0.02)) or len(seen) >= count, timeout_s, 0)
        return seen

    def listen(self, duration_s: float) -> list[Seen]:
        """Whatever arrives in that time, to show that nothing does."""
        seen: list[Seen] = []
        deadline = time.monotonic() + duration_s
        while time.monotonic() < deadline:
            seen += self.poll(0.05)
        return seen


class Admin(ABC):
    """Each call raises RefusedError for an error code."""

    @abstractmethod
    def create(self, topic, partitions=1, replicas=1, settings=None, validate_only=False): ...

    @abstractmethod
    def delete(self, topic: str) -> None: ...

    @abstractmethod
    def grow(self, topic: str, partitions: int) -> None: ...

    @abstractmethod
    def partition_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def cluster(self) -> Cluster: ...

    @abstractmethod
    def settings(self, kind: str, name: str) -> dict[str, Setting]:
        """`kind` is TOPIC or BROKER."""


class Library(ExitStack, ABC):
    """Makes clients, and closes them all on exit."""

    @abstractmethod
    def producer(
        self, address, *, acks=-1, codec=None, idempotent=False, linger_ms=5
    ) -> Producer: ...

    @abstractmethod
    def consumer(
        self, address, topic, *, partition=0, offset=0, min_bytes=1, max_wait_ms=50
    ) -> Consumer: ...

    @abstractmethod
    def admin(self, address: str) -> Admin: ...
