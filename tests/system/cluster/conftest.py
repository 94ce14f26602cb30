import itertools
from contextlib import ExitStack

import pytest

from tests.harness.servers.cluster import Cluster


@pytest.fixture
def new_cluster(tmp_path, zookeeper):
    """`new_cluster(properties=None, size=3)` starts brokers that are killed at the test's end."""
    numbers = itertools.count(1)
    with ExitStack() as clusters:

        def start(properties=None, size=3):
            directory = tmp_path / f"cluster-{next(numbers)}"
            return clusters.enter_context(Cluster(directory, zookeeper, properties, size))

        yield start
