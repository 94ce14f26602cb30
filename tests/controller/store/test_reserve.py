"""The embedded store on a disk that the logs have filled."""

import asyncio
import sqlite3

from controller.store.embedded import EmbeddedStore
from controller.store.operations import Create
from controller.store.sqlite import RESERVE_BYTES, SqliteFile


def test_a_full_disk_costs_the_reserve_and_not_the_write(tmp_path, monkeypatch):
    reserve = tmp_path / "store.reserve"
    reserved = []
    save = SqliteFile._save

    def save_unless_full(file, *arguments):
        if reserve.exists():
            reserved.append(reserve.stat().st_size)
            full = sqlite3.OperationalError("database or disk is full")
            full.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise full
        save(file, *arguments)

    async def visit(operations):
        store = EmbeddedStore(SqliteFile(str(tmp_path / "store"), asyncio.to_thread))
        session = await store.connect()
        await session.multi(operations)
        names = await session.children("/")
        await store.close()
        return names

    monkeypatch.setattr(SqliteFile, "_save", save_unless_full)
    assert asyncio.run(visit([Create("/first")])) == ["first"]
    assert asyncio.run(visit([Create("/second")])) == ["first", "second"]
    assert reserved == [RESERVE_BYTES, RESERVE_BYTES]
