"""Two brokers for a file's tests, and mirrors between them."""

import itertools
from contextlib import ExitStack

import pytest

from tests.harness.mirror.sides import BRISK, SMALL, Side
from tests.harness.servers.broker import Broker
from tests.harness.servers.mirror import Mirror

_QUICK_CLEANING = {"log.cleaner.backoff.ms": 200, "log.initial.task.delay.ms": 0}


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("a"), SMALL | _QUICK_CLEANING) as broker:
        yield Side(broker)


@pytest.fixture(scope="module")
def b(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("b"), SMALL | _QUICK_CLEANING) as broker:
        yield Side(broker)


@pytest.fixture
def new_mirror(tmp_path, topic):
    """`new_mirror(a, b, properties)`, not yet started, for the names that begin with `topic`."""
    numbers = itertools.count(1)
    with ExitStack() as mirrors:

        def make(source, target, properties=None):
            own = {"topics": f".*{topic}.*", "groups": f"{topic}.*"}
            directory = tmp_path / f"mirror-{next(numbers)}"
            mirror = Mirror(
                directory, source.address, target.address, BRISK | own | (properties or {})
            )
            mirrors.callback(_finish, mirror)
            return mirror

        yield make


def _finish(mirror):
    mirror.kill()
    assert "Traceback" not in mirror.log_text(), "The mirror logged an internal error."
