"""Several log directories, disks that fill or fail, damage, and directories that are not ours."""

import shutil

import pytest

from protocol.errors import Code
from protocol.messages.admin.log_admin import DescribeLogDirsRequest
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from tests.harness import asking
from tests.harness.asking import batch_of, complaints, produced, values
from tests.harness.requests import append, create_topic, describe, end_offset
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

UNSERVED = (Code.KAFKA_STORAGE_ERROR, Code.NOT_LEADER_OR_FOLLOWER)


def placement(wire):
    """The partitions in each directory that is online, by its last name."""
    return {
        result.log_dir.rpartition("/")[2]: sorted(
            f"{topic.name}-{partition.partition_index}"
            for topic in result.topics
            for partition in topic.partitions
        )
        for result in wire.call(DescribeLogDirsRequest()).results
        if not result.error_code
    }


def test_partitions_spread_over_directories_and_move_between_them(new_broker):
    broker = new_broker({"log.dirs": "a,b"})
    create_topic(broker.address, "t", 4)
    with Wire(broker.address) as wire:
        assert placement(wire) == {"a": ["t-0", "t-2"], "b": ["t-1", "t-3"]}
        first, second = wire.call(DescribeLogDirsRequest()).results
        assert first.log_dir == str(broker.directory / "a")
        assert 0 < first.usable_bytes <= first.total_bytes
        append(wire, "t", batch_of(b"before"))
        moved = wire.call(asking.move_request("t", 0, second.log_dir))
        assert not moved.results[0].partitions[0].error_code
        eventually(lambda: placement(wire) == {"a": ["t-2"], "b": ["t-0", "t-1", "t-3"]})
        append(wire, "t", batch_of(b"after"))
    create_topic(broker.address, "u")
    broker.kill()
    with Wire(broker.start().address) as wire:
        assert placement(wire) == {"a": ["t-2", "u-0"], "b": ["t-0", "t-1", "t-3"]}
        assert values(wire, "t") == [b"before", b"after"]


def fill_up(wire, partition):
    """Returns how many batches were taken before the storage error."""
    for taken in range(100):
        if code := produced(wire, "t", batch_of(bytes(300_000)), partition).error_code:
            assert code == Code.KAFKA_STORAGE_ERROR
            return taken
    raise AssertionError("The limit on file sizes had no effect.")


@pytest.mark.parametrize("full", [0, 1])
def test_a_full_disk_takes_only_its_partitions_and_keeps_what_was_acknowledged(tmp_path, full):
    program = asking.limited_program("RLIMIT_FSIZE", 4 << 20)
    with Broker(tmp_path, {"log.dirs": "a,b"}, program=program) as broker:
        create_topic(broker.address, "t", 2)
        with Wire(broker.address) as wire:
            taken = fill_up(wire, full)
            assert produced(wire, "t", batch_of(b"v"), full).error_code in UNSERVED
            assert append(wire, "t", batch_of(b"v"), 1 - full) == 0
            eventually(lambda: describe(wire, "t").topics[0].partitions[full].leader_id == -1)
            create_topic(broker.address, "u")
            assert placement(wire) == {"ba"[full]: [f"t-{1 - full}", "u-0"]}
        assert any("is offline" in line for line in complaints(broker))
    segment = tmp_path / "ab"[full] / f"t-{full}" / f"{0:020}.log"
    assert segment.stat().st_size == taken * len(batch_of(bytes(300_000)))
    with Broker(tmp_path, {"log.dirs": "a,b"}) as broker, Wire(broker.address) as wire:
        assert values(wire, "t", full) == [bytes(300_000)] * taken
        assert append(wire, "t", batch_of(b"v"), full) == taken


def test_a_broker_stops_when_its_last_disk_is_full(tmp_path):
    with Broker(tmp_path, program=asking.limited_program("RLIMIT_FSIZE", 4 << 20)) as broker:
        create_topic(broker.address, "t")
        with Wire(broker.address) as wire:
            fill_up(wire, 0)
        assert broker.process.wait(30) == 1
    assert "every log directory has failed" in complaints(broker)[-1]
    assert "Traceback" not in broker.log_text()


def test_a_disk_that_is_away_at_the_start_is_not_replaced_by_empty_partitions(new_broker):
    broker = new_broker({"log.dirs": "a,b"})
    create_topic(broker.address, "t", 2)
    with Wire(broker.address) as wire:
        append(wire, "t", batch_of(b"kept"), 1)
    broker.stop()
    disk = broker.directory / "b"
    away = disk.rename(broker.directory / "away")
    disk.touch()
    with Wire(broker.start().address) as wire:
        assert append(wire, "t", batch_of(b"v")) == 0
        assert produced(wire, "t", batch_of(b"v"), 1).error_code in UNSERVED
    broker.stop()
    disk.unlink()
    away.rename(disk)
    with Wire(broker.start().address) as wire:
        assert values(wire, "t", 1) == [b"kept"]


def test_damage_in_the_middle_is_named_and_costs_one_batch(new_broker):
    broker = new_broker()
    create_topic(broker.address, "t")
    batches = [batch_of(bytes([n]) * 100) for n in range(5)]
    with Wire(broker.address) as wire:
        for batch in batches:
            append(wire, "t", batch)
    broker.kill()
    segment, position = broker.data / "t-0" / f"{0:020}.log", 2 * len(batches[0])
    data = bytearray(segment.read_bytes())
    data[position + 100] ^= 1
    segment.write_bytes(data)
    with Wire(broker.start().address) as wire:
        served = [record.offset for record in asking.all_records(wire, "t")]
    assert any(
        str(segment) in line and f"position {position}" in line for line in complaints(broker)
    )
    [aside] = segment.parent.glob("*.damaged")
    assert (served, aside.read_bytes()) == ([0, 1, 3, 4], data[position : position + len(batch)])


def test_a_directory_that_is_not_this_brokers_is_refused_and_left_alone(new_broker):
    ours, theirs = new_broker(), new_broker()
    create_topic(ours.address, "t")
    ours.stop()
    theirs.stop()

    def refusal(**properties):
        attempt = Broker(ours.directory, **properties)
        before = attempt.log_path.stat().st_size
        assert attempt.launch().process.wait(30) == 1
        [line] = attempt.log_text(before).splitlines()
        return line

    assert "belongs to broker 1" in refusal(broker_id=2)
    assert f"{theirs.data} belongs to" in refusal(log_dirs=f"{ours.data},{theirs.data}")
    meta = ours.data / "meta.properties"
    original = meta.read_text()
    meta.write_text(original.replace("version=0", "version=2"))
    assert "format version 2" in refusal()
    shutil.copy(theirs.data / "meta.properties", meta)
    assert "of cluster" in refusal()
    meta.write_text(original)
    with Wire(ours.start().address) as wire:
        assert end_offset(wire, "t") == 0


def test_partitions_that_were_copied_into_a_new_directory_are_adopted(new_broker, tmp_path):
    old = new_broker()
    create_topic(old.address, "t")
    with Wire(old.address) as wire:
        append(wire, "t", batch_of(b"kept"))
    old.stop()
    shutil.copytree(old.data / "t-0", tmp_path / "copy" / "t-0")
    with Wire(new_broker({"log.dirs": tmp_path / "copy"}, adopt=True).address) as wire:
        assert values(wire, "t") == [b"kept"]


def test_5000_partitions_work_with_1024_open_files(tmp_path):
    def write_to_all(wire):
        data = [PartitionProduceData(index=i, records=batch_of(b"%d" % i)) for i in range(5000)]
        topics = [TopicProduceData(name="t", partition_data=data)]
        response = wire.call(ProduceRequest(acks=-1, timeout_ms=90_000, topic_data=topics))
        return {(p.error_code, p.base_offset) for p in response.responses[0].partition_responses}

    def read_all(wire):
        """A response may leave out partitions that were not in the page cache, so it asks again."""
        found = {}
        while missing := [i for i in range(5000) if i not in found]:
            request = asking.fetch_request("t", 0, partitions=missing, wait_ms=60_000)
            read = [p for p in wire.call(request, 12).responses[0].partitions if p.records]
            assert read
            for each in read:
                found[each.partition_index] = [r.value for r in asking.records_in(each.records)]
        return found

    with Broker(tmp_path, program=asking.limited_program("RLIMIT_NOFILE", 1024)) as broker:
        with Wire(broker.address, timeout_s=120) as wire:
            assert not wire.call(asking.new_topic("t", 5000)).topics[0].error_code
            assert write_to_all(wire) == {(0, 0)}
        broker.kill()
        with Wire(broker.start().address, timeout_s=120) as wire:
            assert write_to_all(wire) == {(0, 1)}
            found = read_all(wire)
        broker.kill()
    assert found == {i: [b"%d" % i] * 2 for i in range(5000)}
    assert complaints(broker) == []
