"""Share groups with confluent-kafka, the commands and the metrics, and docs/manual/queues.md."""

import re
import signal
import subprocess
import sys

import pytest

from tests.harness.checkout import CHECKOUT
from tests.harness.cli.command import PATIENCE_S, Klamm, next_line
from tests.harness.http.support import operated
from tests.harness.processes import spawn
from tests.harness.requests import create_topic
from tests.harness.waiting import eventually

PAGE = (CHECKOUT / "docs/manual/queues.md").read_text()
PROPERTIES = {
    "offsets.topic.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "group.share.min.record.lock.duration.ms": 1000,
}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    shared = operated(tmp_path_factory.mktemp("broker"), PROPERTIES)
    with shared.broker:
        yield shared
    assert "Traceback" not in shared.broker.log_text()


@pytest.fixture
def klamm(port):
    return Klamm(port.broker.address)


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def fill(klamm, topic, lines, *settings):
    """Make a topic with these records, and have the group of the same name begin at its start."""
    create_topic(klamm.address, topic)
    klamm(f"configs set --group {topic} share.auto.offset.reset=earliest", *settings)
    klamm(f"produce {topic}", stdin=b"".join(lines))


def test_the_manuals_worker_does_each_job_once(port, klamm):
    command = f'klamm() {{ "$0" -m klamm --bootstrap-server {klamm.address} "$@"; }}\n'
    subprocess.run(["sh", "-ec", command + example("sh"), sys.executable], check=True)
    program = example("python").replace("localhost:9092", klamm.address)
    with spawn([sys.executable, "-c", program], stdout=subprocess.PIPE, bufsize=0) as worker:
        try:
            assert [next_line(worker.stdout) for _ in range(2)] == [b"9\n", b"25\n"]
            eventually(lambda: port.scrape()("group_lag", group="workers", topic="jobs") == 0)
            shown = example("console").split("\n", 1)[1]
            member = klamm.json("groups members workers")[0]["member"]
            printed = klamm("groups lag workers").decode().replace(member, "kQ2fQ0vlRbO0mzXrLDpU1w")
            assert printed.split() == shown.split()
            page = port.api("group", name="workers")
            assert (page["type"], page["members"], page["lag"]) == ("share", 1, 0)
            assert "has 1 member" in klamm.fails(1, "groups delete workers")
        finally:
            worker.kill()
        assert not worker.stdout.read()


def test_the_command_takes_only_what_it_prints_and_the_group_can_be_reset(port, klamm, topic):
    lines = [b"%d\n" % number for number in range(10)]
    fill(klamm, topic, lines, "share.delivery.count.limit=2")
    consume = f"consume {topic} --share-group {topic}"
    assert [klamm(consume, "--max-messages", 1) for _ in range(3)] == lines[:3]
    assert port.scrape()("group_lag", group=topic, topic=topic) == 7
    assert [g["lag"] for g in port.api("groups", search=topic)["groups"]] == [7]
    assert klamm(consume, "--until-end") == b"".join(lines[3:])
    assert (topic, "share", "Empty") in klamm.rows("groups list", "group", "protocol", "state")
    assert klamm.rows(f"groups reset {topic} --shift-by -2 --execute", "old", "new") == [(10, 8)]
    assert klamm(consume, "--until-end") == b"".join(lines[8:])
    klamm(f"groups delete {topic}")
    assert "does not exist" in klamm.fails(5, f"groups lag {topic}")


def test_the_command_names_the_setting_that_replaces_an_option(klamm):
    sentence = klamm.fails(2, "consume t --share-group g --from-beginning")
    assert "klamm configs set --group g share.auto.offset.reset=earliest" in sentence


@pytest.mark.conformance
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_records_that_are_not_written_out_stay_locked_and_then_come_again(
    port, klamm, topic, ending
):
    lines = [b"%d%s\n" % (number, b"x" * 100_000) for number in range(3)]  # too long for a pipe
    fill(klamm, topic, lines, "share.record.lock.duration.ms=2000")
    consume = f"consume {topic} --share-group {topic} --until-end"

    def renewals():
        return (
            port.scrape()("request_duration_seconds_count", api="ShareAcknowledge", source="client")
            or 0
        )

    with klamm.running(consume) as blocked:
        assert blocked.stdout.read(1) == b"0"
        before = renewals()
        eventually(lambda: renewals() >= before + 5)  # which is longer than a lock lasts
        assert klamm.rows(f"groups lag {topic}", "committed", "lag") == [(0, 3)]
        blocked.send_signal(ending)
        blocked.wait(PATIENCE_S)
    assert klamm(consume) == b"".join(lines)


def test_the_fixtures_know_a_share_groups_offsets_and_lag(kafka_broker):
    kafka_broker.produce("jobs", "a", "b", "c")
    klamm = Klamm(kafka_broker.bootstrap_servers)
    assert kafka_broker.committed("workers") == kafka_broker.lag("workers") == {}
    for group, options in (("workers", "--share"), ("readers", "")):
        klamm(f"groups reset {group} {options} --topic jobs --to-offset 1 --execute")
        assert kafka_broker.committed(group) == {("jobs", 0): 1}
        assert kafka_broker.lag(group) == {("jobs", 0): 2}
    assert klamm.rows("groups list", "protocol") == [("classic",), ("share",)]
