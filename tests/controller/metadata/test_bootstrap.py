"""What a starting broker makes of the cluster that its store names."""

import asyncio

import pytest

from common.settings import ConfigError
from controller.metadata import bootstrap
from controller.store import znodes
from controller.store.embedded import EmbeddedStore
from controller.store.operations import Create


def test_an_unfinished_migration_is_neither_joined_nor_founded_over():
    async def scenario():
        session = await EmbeddedStore().connect()
        await bootstrap.create_top_level_paths(session)
        await session.multi([Create(znodes.CLUSTER_ID, znodes.dump(version="1", migrating="a"))])
        with pytest.raises(ConfigError, match="run `klamm migrate` again"):
            await bootstrap.create_cluster_id(session, "b")

    asyncio.run(scenario())
