"""The embedded store's SQLite file: a table of znodes, and the id of the last transaction.

It shares a disk with logs. If they fill that disk, the controller must still be able to record
their loss, so a second file holds some space in reserve until then.
"""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from controller.store import StoreUnavailableError
from controller.store.embedded import Changes
from controller.store.operations import Znode
from host import Blocking

T = TypeVar("T")

FORMAT = 1
RESERVE_SUFFIX = ".reserve"
RESERVE_BYTES = 2 << 20
_PIECE_BYTES = 64 << 10  # the reserve is written in pieces, since allocating 2 MB is slow
_ROWS_PER_STATEMENT = 200  # an old SQLite takes at most 999 parameters

_SCHEMA = f"""
BEGIN;
CREATE TABLE nodes (path TEXT PRIMARY KEY, data BLOB, version INTEGER, created INTEGER);
CREATE TABLE last_transaction (id INTEGER);
INSERT INTO last_transaction VALUES (0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(eq=False, repr=False)
class SqliteFile:
    """A `TreeFile` whose work runs on threads, so that an fsync never holds the loop.

    Its store makes one call at a time, so the connection can pass from thread to thread.
    """

    _path: str
    _blocking: Blocking
    _on_failure: Callable[[StoreUnavailableError], None] | None = None

    def __post_init__(self) -> None:
        self._database: sqlite3.Connection  # opened by `load`
        self._reserve = self._path + RESERVE_SUFFIX
        self._has_saved = False

    async def load(self) -> tuple[int, dict[str, Znode]]:
        return await self._run(self._load)

    async def save(self, transaction: int, changes: Changes) -> None:
        await self._run(lambda: self._save_with_reserve(transaction, changes))

    async def close(self) -> None:
        if hasattr(self, "_database"):
            await self._blocking(self._database.close)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await self._blocking(work)
        except sqlite3.Error as error:
            failure = StoreUnavailableError(f"cannot use {self._path}: {error}")
            if self._on_failure:
                self._on_failure(failure)
            raise failure from error

    def _load(self) -> tuple[int, dict[str, Znode]]:
        with suppress(OSError):  # it exists, or opening it will say what is wrong
            # Only its owner may read the file, since it holds users' credentials.
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        database = self._database = sqlite3.connect(self._path, check_same_thread=False)
        database.execute("PRAGMA locking_mode=EXCLUSIVE")  # so that opening needs no new file
        [(found,)] = database.execute("PRAGMA user_version")
        if found > FORMAT:
            raise sqlite3.NotSupportedError(f"its format {found} needs a newer klamm")
        for pragma in ("journal_mode=WAL", "wal_autocheckpoint=100", "synchronous=FULL"):
            database.execute(f"PRAGMA {pragma}")
        database.execute("PRAGMA fullfsync=ON")  # on macOS, a plain fsync does not reach the disk
        if not found:
            database.executescript(_SCHEMA)
        [(transaction,)] = database.execute("SELECT id FROM last_transaction")
        rows = database.execute("SELECT path, data, version, created FROM nodes")
        return transaction, {path: Znode(data, v, created, 0) for path, data, v, created in rows}

    def _save_with_reserve(self, transaction: int, changes: Changes) -> None:
        """Save a transaction. If the disk is full, free the reserve and try once more."""
        if not self._has_saved and not os.path.exists(self._reserve):
            # On a disk that is nearly full, a smaller reserve is better than none.
            with suppress(OSError), open(self._reserve, "wb") as reserve:
                reserve.writelines([bytes(_PIECE_BYTES)] * (RESERVE_BYTES // _PIECE_BYTES))
        self._has_saved = True
        try:
            self._save(transaction, changes)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            with suppress(FileNotFoundError):
                os.unlink(self._reserve)
            self._save(transaction, changes)

    def _save(self, transaction: int, changes: Changes) -> None:
        kept = [(path, *node[:3]) for path, node in changes.items() if node and not node.owner]
        gone = [(path,) for path, node in changes.items() if not node or node.owner]
        with self._database as database:
            _for_all(database, "INSERT OR REPLACE INTO nodes VALUES {}", "(?, ?, ?, ?)", kept)
            _for_all(database, "DELETE FROM nodes WHERE path IN ({})", "?", gone)
            database.execute("UPDATE last_transaction SET id = ?", (transaction,))


def _for_all(
    database: sqlite3.Connection, statement: str, row: str, rows: Sequence[Sequence[object]]
) -> None:
    """Run a statement for many rows at a time.

    After each statement this thread has to win the interpreter's lock back from a busy loop.
    """
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        database.execute(statement.format(", ".join([row] * len(some))), [*chain(*some)])
