"""A pytest plug-in that chooses the tests of `make unit`, and shares tests among workers.

A test is a unit test if it lies in one of `UNIT_FOLDERS`, has none of the marks `slow`, `soak` and
`conformance`, and does not use the `zookeeper` fixture. It may start klamm, but no JVM or browser.
"""

import pytest
from xdist.scheduler import LoadFileScheduling

from tests.harness import processes
from tests.harness.checkout import CHECKOUT

UNIT_FOLDERS = [
    "tests/broker/coordinators/groups",
    "tests/broker/coordinators/runtime",
    "tests/broker/coordinators/transactions/test_races.py",
    "tests/broker/handlers",
    "tests/broker/replication",
    "tests/client",
    "tests/common",
    "tests/controller",
    "tests/host",
    "tests/project/test_layout.py",
    "tests/project/test_links.py",
    "tests/project/test_tour.py",
    "tests/protocol",
    "tests/storage",
    "tests/system/simulation/scenarios",
]

# A long file that started last would leave the other workers idle until it ends.
LONGEST_FIRST = [
    "tests/spark_jobs",
    "tests/system/clients/test_spark.py",
    "tests/system/simulation/test_seeds.py",
    "tests/system/upgrade",
    "tests/system/cluster",
    "tests/system",
    "tests/project/test_install.py",
    "tests/klamm",
    "tests/connect",
    "tests/controller",
    "tests/broker",
    "tests",
]


class SparkOnOneWorker(LoadFileScheduling):
    """Gives a worker whole files, and one worker all that run Spark, which is slow to warm up."""

    def _split_scope(self, nodeid):
        path = super()._split_scope(nodeid)
        return "spark" if "spark" in path else path


def pytest_xdist_make_scheduler(config, log):
    return SparkOnOneWorker(config, log) if config.option.dist == "loadfile" else None


def pytest_ignore_collect(collection_path, config):
    """`-m unit` does not even import the other files, since pyspark alone takes a second."""
    if config.option.markexpr == "unit" and collection_path.name.startswith("test_"):
        return not _in_unit_folder(collection_path) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        is_light = not marks & {"slow", "soak", "conformance"}
        if is_light and _in_unit_folder(item.path) and "zookeeper" not in item.fixturenames:
            item.add_marker("unit")
    items.sort(key=lambda item: [*map(item.nodeid.startswith, LONGEST_FIRST), True].index(True))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Fail a unit test that asks for another program, so that `make unit` keeps needing none."""
    is_unit = item.get_closest_marker("unit") is not None
    processes.forbidden = {"java", "keytool", "chromium", "kcat"} if is_unit else set()


def _in_unit_folder(path):
    return any(path.is_relative_to(CHECKOUT / folder) for folder in UNIT_FOLDERS)
