import asyncio

import pytest

from tests.harness.groups.bench import Bench
from tests.harness.wire import Wire


@pytest.fixture
def new_bench():
    loop = asyncio.new_event_loop()
    yield lambda properties=None: Bench(loop, {k: str(v) for k, v in (properties or {}).items()})
    loop.close()


@pytest.fixture
def bench(new_bench):
    return new_bench({"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 1000})


@pytest.fixture
def call(server):
    """Sends a request to the module's `server`."""
    with Wire(server.address) as wire:
        yield wire.call
