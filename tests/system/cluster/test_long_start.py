"""A start that has much to recover, with real helper processes. A frozen helper makes it long."""

import signal
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.harness.asking import batch_of, complaints
from tests.harness.http.support import operated
from tests.harness.requests import append, create_topic, end_offset
from tests.harness.storage.big_logs import BATCH_BYTES, write_segment
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

BATCHES = 100_000


@pytest.fixture
def crashed(tmp_path):
    """`crashed(properties)` gives the HTTP port of a killed broker, whose log has a torn end."""
    with ExitStack() as brokers:

        def make(properties=None):
            port = operated(tmp_path, properties)
            brokers.callback(port.broker.kill)
            create_topic(port.broker.start().address, "t")
            port.broker.kill()
            folder = port.broker.data / "t-0"
            write_segment(folder, 0, BATCHES + 1, idempotent=True)
            with (folder / f"{0:020d}.log").open("r+b") as file:
                file.truncate(BATCHES * BATCH_BYTES + 100)
            return port

        yield make


def frozen_helper(broker):
    """Launch the broker, and freeze its helper once that has begun to read the segment."""
    process = psutil.Process(broker.launch().pid)
    while not broker.accepts_clients():
        assert broker.running
        for helper in process.children():
            if any(file.path.endswith("0.log") for file in helper.open_files()):
                helper.suspend()
                return helper
    raise AssertionError("It has started without a helper.")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def check_whole(broker):
    """Every whole batch is there, and the producer's last is known when it is sent again."""
    last = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 9999}
    with Wire(broker.wait_until_ready().address) as wire:
        append(wire, "t", batch_of(b"again", **last))
        assert end_offset(wire, "t") == BATCHES


def test_a_helper_that_is_killed_is_replaced(crashed):
    broker = crashed().broker
    frozen_helper(broker).kill()
    check_whole(broker)
    assert any("begins again" in line for line in complaints(broker))


def test_a_broker_that_is_killed_takes_its_helper_along_and_loses_nothing(crashed):
    broker = crashed().broker
    helper = frozen_helper(broker)
    broker.kill()
    with suppress(psutil.NoSuchProcess):
        helper.resume()
    eventually(lambda: has_ended(helper))
    check_whole(broker.launch())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_recovery_that_would_never_end(crashed, number):
    broker = crashed().broker
    helper = frozen_helper(broker)
    broker.process.send_signal(number)
    assert broker.process.wait(60) == 0
    assert has_ended(helper)
    assert not (broker.data / ".kafka_cleanshutdown").exists()
    assert not broker.has_logged("Traceback")
    check_whole(broker.launch())


def test_it_shows_its_progress_and_needs_no_zookeeper_until_it_has_loaded(crashed, zookeeper):
    timeout = {"zookeeper.session.timeout.ms": 2000}
    port = crashed({"zookeeper.connect": f"{zookeeper.address}/long-start", **timeout})
    broker = port.broker
    helper = frozen_helper(broker)
    connections = psutil.Process(broker.pid).net_connections()
    assert not [each for each in connections if each.raddr and each.raddr.port == zookeeper.port]
    status, text = port.health()
    assert status == 503
    assert text.startswith("The broker is starting: 0 of 1 logs loaded, ")
    assert text.endswith(" of 17 MB checked.\n")
    eventually(lambda: broker.has_logged("Starting: 0 of 1 logs loaded, "))
    helper.resume()
    check_whole(broker)
    assert not broker.has_logged("has ended")
