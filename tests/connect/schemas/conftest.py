import pytest

from tests.harness.connect.values import started
from tests.harness.servers.registry import Registry


@pytest.fixture(scope="module")
def registry(tmp_path_factory, broker):
    given = {"schema.compatibility.level": "NONE"}
    with Registry(tmp_path_factory.mktemp("registry"), broker.address, given) as shared:
        yield shared


@pytest.fixture
def converter(registry):
    """`converter("Avro", options)` gives a started one."""
    made = []

    def make(kind, options=None):
        made.append(started(kind, {"schema.registry.url": registry.url} | (options or {})))
        return made[-1]

    yield make
    for each in made:
        each.stop()
