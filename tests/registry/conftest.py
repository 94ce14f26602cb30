"""Registries for tests, each on a topic of its own on the module's broker."""

import itertools
from contextlib import ExitStack

import pytest

from tests.harness.servers.registry import Registry


@pytest.fixture(scope="module")
def rest(broker, tmp_path_factory):
    """A registry that the module's tests share, so use subjects of your own."""
    with Registry(tmp_path_factory.mktemp("registry"), broker.address) as registry:
        yield registry.rest
    assert "Internal error" not in registry.log_text()


@pytest.fixture
def new_registry(broker, topic, tmp_path):
    """`new_registry(properties=None)` starts another instance on the test's `topic`."""
    numbers = itertools.count(1)
    with ExitStack() as registries:

        def start(properties=None, servers=broker.address):
            given = {"kafkastore.topic": topic} | (properties or {})
            directory = tmp_path / f"registry-{next(numbers)}"
            return registries.enter_context(Registry(directory, servers, given))

        yield start
