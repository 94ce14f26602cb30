"""Logs that are deleted, left out or replaced, and a start on a full disk, with a real process."""

import shutil

import pytest

from protocol.errors import Code
from tests.harness import asking
from tests.harness.asking import batch_of, complaints, produced, values
from tests.harness.processes import run
from tests.harness.requests import append, create_topic, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

SEGMENT = f"{0:020}.log"


def refusal(broker):
    """The last line of a start that fails."""
    assert broker.launch().process.wait(30) == 1
    assert "Traceback" not in broker.log_text()
    assert not broker.has_logged(" is ready on ")
    return broker.log_text().splitlines()[-1]


def with_a_record(broker, partitions=1):
    create_topic(broker.address, "t", partitions)
    with Wire(broker.address) as wire:
        for partition in range(partitions):
            append(wire, "t", batch_of(b"kept"), partition)
    return broker


def replace_by_a_copy(path):
    copy = path.with_name("copy")
    (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    path.rename(path.with_name("original"))
    copy.rename(path)


@pytest.mark.parametrize(
    ("harm", "victim"),
    [
        (shutil.rmtree, "data/t-0"),
        (shutil.rmtree, "data"),
        (lambda path: path.unlink(), f"data/t-0/{SEGMENT}"),
        (replace_by_a_copy, "data"),
        (replace_by_a_copy, f"data/t-0/{SEGMENT}"),
    ],
)
def test_no_write_is_acknowledged_once_its_file_is_gone(new_broker, harm, victim):
    broker = with_a_record(new_broker())
    inventory = broker.data / "klamm-inventory.json"
    eventually(lambda: '"t"' in inventory.read_text())
    harm(broker.directory / victim)
    with Wire(broker.address) as wire:
        assert produced(wire, "t", batch_of(b"lost")).error_code == Code.KAFKA_STORAGE_ERROR
    assert broker.process.wait(30) == 1
    assert f"{broker.directory / victim} was deleted or replaced" in complaints(broker)[-1]
    if "t-0" in victim and harm is not replace_by_a_copy:
        assert "only replica of partitions whose records are missing: t-0" in refusal(broker)


def test_writes_that_wait_for_no_fsync_are_refused_too(new_broker):
    broker = with_a_record(new_broker({"log.dirs": "a,b"}), 2)
    shutil.rmtree(broker.directory / "b" / "t-1")
    with Wire(broker.address) as wire:

        def is_refused():
            request = produce_request("t", batch_of(b"lost"), partition=1, acks=1)
            return wire.call(request).responses[0].partition_responses[0].error_code

        eventually(is_refused, 3)
        assert append(wire, "t", batch_of(b"more")) == 1


@pytest.mark.parametrize("stop", [Broker.stop, Broker.kill])
def test_a_start_without_a_partitions_folder_needs_consent(new_broker, stop):
    broker = with_a_record(new_broker(), 2)
    eventually(lambda: '"t"' in (broker.data / "klamm-inventory.json").read_text())
    stop(broker)
    folder = broker.data / "t-1"
    away = folder.rename(broker.directory / "away")
    for _ in range(2):
        assert f"t-1 (the folder {folder} is missing)" in (line := refusal(broker))
    assert "--accept-lost-logs" in line
    away.rename(folder)
    with Wire(broker.start().address) as wire:
        assert values(wire, "t", 1) == [b"kept"]
    broker.stop()
    shutil.rmtree(folder)
    consenting = Broker(broker.directory, broker.properties)
    consenting.port, consenting.address = broker.port, broker.address
    command = consenting.command()
    consenting.command = lambda: [*command, "--accept-lost-logs"]
    with consenting:
        assert consenting.has_logged("Going on without the records of t-1")
    with Wire(broker.start().address) as wire:
        assert (values(wire, "t", 0), append(wire, "t", batch_of(b"new"), 1)) == ([b"kept"], 0)


def test_the_directory_with_the_metadata_is_missed_by_name(new_broker):
    broker = with_a_record(new_broker({"log.dirs": "a,b"}), 2)
    broker.stop()
    (broker.directory / "a").rename(broker.directory / "unmounted")
    assert f"{broker.directory / 'a'} is empty, or its disk is not mounted" in refusal(broker)


@pytest.mark.parametrize("most_bytes", [0, 16 << 10, 40 << 10])
def test_a_start_on_a_full_disk_fails_at_once_and_names_the_cause(tmp_path, most_bytes):
    """A limit on the size of files stands in for the disk. Its log goes to a pipe."""
    with Broker(tmp_path) as broker:
        with_a_record(broker)
    full = Broker(tmp_path, program=asking.limited_program("RLIMIT_FSIZE", most_bytes))
    result = run(full.command(), timeout_s=15, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{broker.data}" in (line := result.stderr.splitlines()[-1])
    assert "File too large" in line or "disk" in line
    with broker, Wire(broker.address) as wire:
        assert values(wire, "t") == [b"kept"]
