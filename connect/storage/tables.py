"""All that workers remember is in three tables of JSON objects: configs, offsets and states.

A lone worker has them in memory, and the offsets in a file too. A group has them in topics.
"""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from common.settings import ConfigError
from connect.runtime.task_thread import TaskThread
from host.disk import Disk

Value: TypeAlias = dict[str, Any]
Changes: TypeAlias = Mapping[str, Value | None]  # None removes a row


class Row(NamedTuple):
    value: Value
    version: int  # a later write to a row of the config table has a greater one


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, allow_nan=False)


class Table:
    """The one in memory."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.watchers: list[Callable[[], object]] = []  # called after each change
        self._version = 0

    def get(self, key: str) -> Value:
        """Empty if there is no such row."""
        return row.value if (row := self.rows.get(key)) else {}

    def version(self, key: str) -> int:
        return row.version if (row := self.rows.get(key)) else -1

    async def sync(self) -> None:
        """Bring `rows` up to date with every write that any worker has completed."""

    async def put(self, changes: Changes) -> None:
        """Returns once the changes are stored, and show in `rows`."""
        self._version += 1
        for key, value in changes.items():
            self._apply(key, value, self._version)
        self._announce()

    async def change(self, decide: Callable[[], Changes]) -> None:
        """Put what `decide` makes of `rows`, with no other `change` in between, all or nothing."""
        if changes := decide():
            await self.put(changes)

    def _apply(self, key: str, value: Value | None, version: int) -> None:
        if value is None:
            self.rows.pop(key, None)
        else:
            self.rows[key] = Row(value, version)

    def _announce(self) -> None:
        for watcher in self.watchers:
            watcher()


class FileTable(Table):
    """One JSON object in a file, which every `put` replaces atomically."""

    def __init__(self, disk: Disk, path: str, folder: str) -> None:
        """Raises ConfigError. The file is this process's for as long as it lives."""
        super().__init__()
        self._disk = disk
        self._path = path
        self._writing = asyncio.Lock()
        self._thread = TaskThread("offsets")
        setting = f"offset.storage.file.filename {path}"
        try:
            disk.make_directory(folder)
            disk.lock(f"{path}.lock")
            stored = json.loads((disk.exists(path) and disk.read(path).strip()) or b"{}")
            self.rows = {key: Row({**value}, 0) for key, value in stored.items()}
        except BlockingIOError:
            raise ConfigError(f"Another worker is using {setting}") from None
        except OSError as error:
            raise ConfigError(f"Cannot use {setting}: {error.strerror}") from None
        except (ValueError, TypeError, AttributeError, RecursionError):
            problem = "is damaged, or is not klamm's; without it, sources start afresh"
            raise ConfigError(f"{setting} {problem}") from None

    async def put(self, changes: Changes) -> None:
        async with self._writing:
            merged = {**{key: row.value for key, row in self.rows.items()}, **changes}
            kept = {key: value for key, value in merged.items() if value is not None}
            data = f"{json.dumps(kept, indent=1)}\n".encode()
            await self._thread(lambda: self._disk.replace(self._path, data))
            await super().put(changes)
