"""Large reads take few requests to ZooKeeper, and give what single ones give."""

import asyncio
import uuid

import pytest

from controller.store.operations import Create
from controller.store.zookeeper import ZooKeeperStore, multi_read, requests

PATHS = [f"/node-{number}" for number in range(450)]


@pytest.mark.parametrize("known", [True, False])
def test_a_large_read_equals_single_ones_also_if_the_server_refuses_it(
    zookeeper, monkeypatch, known
):
    singly, get = [], requests.get

    def counted(paths, watch, link):
        singly.extend(paths)
        return get(paths, watch, link)

    monkeypatch.setattr(requests, "get", counted)
    if not known:
        monkeypatch.setattr(multi_read.MultiRead, "type", 99)

    async def scenario():
        store = ZooKeeperStore(f"{zookeeper.address}/{uuid.uuid4()}", 20_000, 20_000)
        session = await store.connect()
        try:
            # Some are missing, and some are empty.
            await session.multi(
                [Create(p, b"x" * (n % 5), ephemeral=n == 1) for n, p in enumerate(PATHS) if n % 3]
            )
            together = await session.get(PATHS)
            assert len(singly) == (0 if known else len(PATHS))
            assert sum(node is not None for node in together) == 300
            assert together[1].owner == session.id
            assert together == await session.get(PATHS, asyncio.Event())
        finally:
            await store.close()

    asyncio.run(scenario())
