import pytest

from klamm.testing import KafkaBroker


@pytest.fixture(scope="package")
def _shared():
    with KafkaBroker() as broker:
        yield broker


@pytest.fixture
def shared(_shared):
    """A broker that these tests share, so use names of your own."""
    yield _shared
    _shared.clear_faults()
