import pytest

from klamm.testing import KafkaBroker, KafkaCluster


@pytest.fixture(scope="package")
def _shared():
    with KafkaBroker() as broker:
        yield broker


@pytest.fixture
def shared(_shared):
    """A broker that these tests share, so use names of your own."""
    yield _shared
    _shared.clear_faults()


@pytest.fixture
def clean(_shared):
    """The same broker, as new before the test and after it."""
    if _shared.log():  # a reset empties the log
        _shared.reset()
    yield _shared
    _shared.reset()


@pytest.fixture(scope="package")
def _shared_cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
def clean_cluster(_shared_cluster):
    yield _shared_cluster
    _shared_cluster.reset()


@pytest.fixture(params=["clean", "clean_cluster"])
def either(request):
    return request.getfixturevalue(request.param)
