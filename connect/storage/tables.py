"""All that workers remember is in three tables of JSON objects: configs, offsets and states.

A lone worker has them in memory, and the offsets in a file too. A group has them in topics.
"""

import asyncio
import json

from client.table import Changes, Row, Table
from common.settings import ConfigError
from connect.runtime.task_thread import TaskThread
from host.disk import Disk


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
