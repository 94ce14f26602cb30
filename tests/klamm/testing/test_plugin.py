"""The plug-in in a run of pytest of its own, and the manual's examples."""

import re
import sys

import pytest

from tests.harness.checkout import CHECKOUT
from tests.harness.processes import run

MANUAL = CHECKOUT / "docs/manual/testing.md"

SUITE = """
import pytest
from klamm.testing import KafkaBroker

pytestmark = pytest.mark.kafka_properties({"num.partitions": 2, "message.max.bytes": 1000})

@pytest.fixture(scope="module")
def own():
    with KafkaBroker() as broker:
        yield broker

@pytest.fixture
def broken(kafka_broker):
    kafka_broker.crash()
    raise KeyError

@pytest.mark.kafka_properties({"num.partitions": 3})
def test_markers(kafka_broker):
    kafka_broker.produce("t", "a", partition=2)
    with pytest.raises(Exception, match="MESSAGE_TOO_LARGE"):
        kafka_broker.produce("t", bytes(2000))

@pytest.mark.kafka_properties(num_partitions=3)
def test_bad_marker(kafka_broker):
    pass

def test_setup(broken):
    pass

def test_own(own):
    own.stop()
    assert False
"""


def run_pytest(directory, source):
    (directory / "test_it.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--strict-markers",
        "--tb=short",
        "-W",
        "error::pytest.PytestWarning",
    ]
    return run(command, cwd=directory, check=False, timeout_s=170).stdout


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("suite"), SUITE)


def test_markers_add_up_and_the_nearest_wins(report):
    assert "1 failed, 1 passed, 2 errors" in report
    assert "test_markers" not in report
    assert "TypeError: kafka_properties takes one dict" in report


def test_a_failure_shows_the_log_of_each_broker_that_the_test_uses(report):
    logs = re.findall(r"(?s)- Log of <KafkaBroker 127.0.0.1:\d+> -+\n(.*?)\n[=_-]{3}", report)
    assert [log.partition(" INFO Broker 1 ")[2][:7] for log in logs] == ["crashes", "has sto"]


def test_the_manuals_examples_pass(tmp_path):
    source = "\n".join(re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text()))
    report = run_pytest(tmp_path, source)
    assert f"= {source.count('def test_')} passed" in report, report
