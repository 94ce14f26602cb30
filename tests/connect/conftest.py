import pytest

from tests.harness.connect.worker import SMALL, Worker
from tests.harness.servers.broker import Broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """The usual one, without the hundred partitions of its internal topics."""
    with Broker(tmp_path_factory.mktemp("broker"), SMALL) as shared:
        yield shared


@pytest.fixture(scope="module")
def worker(tmp_path_factory, broker):
    """A lone worker that the module's tests share, so name connectors after the `topic`."""
    with Worker(tmp_path_factory.mktemp("worker"), broker) as shared:
        yield shared
