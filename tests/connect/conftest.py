import pytest

from tests.connect.worker import Worker


@pytest.fixture(scope="module")
def worker(tmp_path_factory, broker):
    """A lone worker that the module's tests share, so name connectors after the `topic`."""
    with Worker(tmp_path_factory.mktemp("worker"), broker) as shared:
        yield shared
