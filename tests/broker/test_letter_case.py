"""A link gives one folder two names, as a disk that ignores letter case does."""

import sys

from protocol.errors import Code
from tests.harness.asking import batch_of, new_topic, values
from tests.harness.processes import run
from tests.harness.requests import append, create_topic
from tests.harness.wire import Wire


def test_a_topic_that_would_take_anothers_folder_is_refused_with_the_reason(new_broker):
    broker = new_broker()
    create_topic(broker.address, "orders")
    if not (second_name := broker.data / "Orders-0").exists():  # as it does on macOS
        second_name.symlink_to("orders-0")
    with Wire(broker.address) as wire:
        append(wire, "orders", batch_of(b"kept"))
        [result] = wire.call(new_topic("Orders", 1)).topics
        assert result.error_code == Code.INVALID_TOPIC_EXCEPTION
        assert "ignores letter case" in result.error_message
        command = [sys.executable, "-m", "klamm", "produce", "Orders"]
        sent = run([*command, "--bootstrap-server", broker.address], stdin="v\n", check=False)
        assert (bool(sent.returncode), "ignores letter case" in sent.stderr) == (True, True)
        assert values(wire, "orders") == [b"kept"]
