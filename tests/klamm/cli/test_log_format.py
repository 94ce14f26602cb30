"""The level and the format of the broker's own log."""

import json
import sys
from datetime import UTC, datetime

from tests.harness.processes import run
from tests.harness.servers.broker import Broker

LOGGING = """
import logging, sys
from broker.config.operations import LoggingConfig
from klamm.cli import log_format
config = LoggingConfig({"logging.format": sys.argv[1], "logging.level": "WARN"})
log_format.start(config.level, config.format)
logging.info("Not this")
logging.error("Group %s", "a\\nERROR forged \\x1b[2J é", exc_info=ValueError("cause"))
"""


def logged(style):
    return run([sys.executable, "-c", LOGGING, style]).stderr.splitlines()


def test_a_name_cannot_forge_a_line_of_text():
    line, cause = logged("text")
    assert line.endswith(r" ERROR Group a\nERROR forged \x1b[2J é")
    assert cause == "ValueError: cause"


def test_json_keeps_a_message_and_its_exception_on_one_line():
    [event] = map(json.loads, logged("JSON"))
    assert datetime.fromisoformat(event.pop("time")).tzinfo == UTC
    assert event == {
        "level": "ERROR",
        "logger": "root",
        "message": "Group a\nERROR forged \x1b[2J é",
        "exception": "ValueError: cause",
    }


def test_the_broker_follows_its_settings(tmp_path):
    given = {"logging.format": "json", "logging.level": "warning", "num.io.threads": 8}
    with Broker(tmp_path, given) as broker:
        pass
    warning, ready = broker.log_text().splitlines()
    assert "num.io.threads" in json.loads(warning)["message"]
    assert " is ready on " in ready
