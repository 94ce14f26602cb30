"""A registration that fails names its own cause."""

import asyncio

import pytest

from broker.cluster.registration import BrokerRegistration
from common.settings import ConfigError
from controller.metadata.bootstrap import create_top_level_paths
from controller.metadata.cluster import Broker
from controller.store import StoreUnavailableError
from controller.store.embedded import EmbeddedStore
from host.real import real_host


def test_a_store_that_takes_no_write_is_not_mistaken_for_a_second_broker():
    async def refuse(operations):
        await asyncio.sleep(0)
        raise StoreUnavailableError("its disk is full")

    async def register():
        session = await EmbeddedStore().connect()
        await create_top_level_paths(session)
        session.multi = refuse
        await BrokerRegistration(real_host(), Broker(1, {}), asyncio.Event()).register(session, 200)

    with pytest.raises(ConfigError, match="Cannot register broker 1: its disk is full"):
        asyncio.run(register())
