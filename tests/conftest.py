"""Fixtures for tests that run real servers, and the servers' logs in a failed test's report."""

import itertools
import re
import signal
import uuid
from contextlib import ExitStack

import pytest

from tests.harness.servers.broker import Broker
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import ZooKeeper

pytest_plugins = ["tests.harness.tiers"]

LOG_LINES_SHOWN = 80

_log_sizes_at_setup = pytest.StashKey[dict[Server, int]]()

# A run in a shell's background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A running broker that the module's tests share, so use names of your own."""
    with Broker(tmp_path_factory.mktemp("broker")) as shared:
        yield shared


@pytest.fixture
def new_broker(tmp_path):
    """`new_broker(properties=None)` starts a broker that is stopped at the test's end."""
    numbers = itertools.count(1)
    with ExitStack() as brokers:

        def start(properties=None, **named):
            directory = tmp_path / f"broker-{next(numbers)}"
            return brokers.enter_context(Broker(directory, properties, **named))

        yield start


@pytest.fixture(scope="module")
def zookeeper(tmp_path_factory):
    """A running ZooKeeper that the module's tests share, so use a chroot of your own."""
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper")) as shared:
        yield shared


@pytest.fixture
def topic(request):
    """A legal topic name that no other test has. The topic is not created."""
    stem = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    return f"{stem[:40].strip('-')}-{uuid.uuid4().hex[:8]}"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Server.launched[:] = [server for server in Server.launched if server.running]
    sizes = {server: server.log_path.stat().st_size for server in Server.launched}
    item.stash[_log_sizes_at_setup] = sizes


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        sizes = item.stash.get(_log_sizes_at_setup, {})
        for server in Server.launched:
            if server.log_path.exists():
                lines = server.log_text(sizes.get(server, 0)).splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((f"{server}: {server.log_path}", "\n".join(lines)))
    return report
