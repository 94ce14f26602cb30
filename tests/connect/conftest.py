import pytest

from tests.harness.connect.worker import SHORT_SESSIONS, SMALL, Worker
from tests.harness.servers.broker import Broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A broker with few internal partitions, whose groups can notice a dead member quickly."""
    with Broker(tmp_path_factory.mktemp("broker"), SMALL | SHORT_SESSIONS) as shared:
        yield shared


@pytest.fixture(scope="module")
def worker(tmp_path_factory, broker):
    """A lone worker that the module's tests share, so name connectors after the `topic`."""
    with Worker(tmp_path_factory.mktemp("worker"), broker) as shared:
        yield shared
