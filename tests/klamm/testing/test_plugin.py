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


SHARING = """
import os, pytest

@pytest.mark.parametrize("turn", range(4))
def test_each_finds_nothing(shared_kafka_broker, turn):
    shared_kafka_broker.produce("t", {"turn": turn})
    assert [record.json() for record in shared_kafka_broker.read("t")] == [{"turn": turn}]
    shared_kafka_broker.reset()
    with open("seen", "a") as seen:
        print(os.getpid(), shared_kafka_broker.bootstrap_servers, file=seen)

@pytest.mark.kafka_security(users=["alice"])
def test_idle_marker(shared_kafka_broker):
    pass

@pytest.mark.kafka_security(user="alice")
def test_misspelt_marker(kafka_broker):
    pass
"""


# A broker's start is most of an example's cost, so those that need no marker share one.
ONE_BROKER = """
import pytest

@pytest.fixture
def kafka_broker(request, shared_kafka_broker):
    if any(request.node.iter_markers()):
        yield request.getfixturevalue("kafka_broker")
    else:
        yield shared_kafka_broker
        shared_kafka_broker.reset(keep_clients=["rdkafka"])
"""


def run_pytest(directory, source, *options):
    (directory / "test_it.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--strict-markers",
        "--tb=short",
        "-W",
        "error::pytest.PytestWarning",
        *("-W", "error::klamm.testing.LeftoverClientWarning", *options),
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


def test_each_worker_of_xdist_has_one_shared_broker(tmp_path):
    report = run_pytest(tmp_path, SHARING, "-n", "2")
    assert "1 failed, 4 passed, 1 error" in report, report
    assert "The marker kafka_security does not reach shared_kafka_broker" in report
    assert "kafka_security takes some of the keywords users, tls" in report
    seen = {tuple(line.split()) for line in (tmp_path / "seen").read_text().splitlines()}
    assert len(seen) == len(dict(seen)) == len(set(dict(seen).values())) == 2


def test_the_manuals_examples_pass(tmp_path):
    source = "\n".join(re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text()))
    (tmp_path / "conftest.py").write_text(ONE_BROKER)
    report = run_pytest(tmp_path, source)
    passed = re.search(r"= (\d+) passed(, \d+ warnings?)? in ", report)
    assert passed, report
    assert int(passed[1]) >= source.count("def test_")
