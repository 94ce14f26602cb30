"""What arrives on the target, from one klamm to another."""

import shutil
import struct
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from protocol.records.batch import HEADER_BYTES, batches
from tests.harness.mirror.sides import SMALL, TIMEOUT_S, Side, numbered, until
from tests.harness.requests import delete_topic, read
from tests.harness.wire import Wire

IDENTITY = {"replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy"}


def alter(side, topic, name, value):
    operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
    entry = ConfigEntry(name, value, incremental_operation=operation)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    side.admin.incremental_alter_configs([resource])[resource].result()


def payloads(side, topic):
    with Wire(side.address) as wire:
        stored = batches(read(wire, topic, 0))
        return [bytes(batch[HEADER_BYTES:]) for header, batch in stored if not header.is_control]


def test_records_keep_their_partition_key_headers_and_time(a, b, new_mirror, topic):
    a.create(topic, 3)
    a.create(f"{topic}-stamped", message_timestamp_type="LogAppendTime")
    with closing(a.producer()) as producer:
        for name, partition in (topic, 2), (f"{topic}-stamped", 0):
            for number in range(20):
                headers = [("n", b"%d" % number), ("none", None)]
                value = None if number == 7 else b"v"
                producer.produce(
                    name, value, b"k", partition, headers=headers, timestamp=number + 1
                )
        producer.flush(TIMEOUT_S)
    new_mirror(a, b).start()
    for name, partition in (topic, 2), (f"{topic}-stamped", 0):
        original = a.read(name, 20, partition)
        assert [x[1:] for x in b.read(f"A.{name}", 20, partition)] == [x[1:] for x in original]
    assert b.topics()[f"A.{topic}"] == 3


def test_compressed_batches_arrive_as_they_were(a, b, new_mirror, topic):
    a.create(topic)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        a.write(topic, [b"x" * 100] * 50, compression_type=codec)
    new_mirror(a, b).start()
    assert b.values(f"A.{topic}", 250) == [b"x" * 100] * 250
    assert payloads(b, f"A.{topic}") == payloads(a, topic)


def test_new_topics_partitions_and_settings_follow(a, b, new_mirror, topic):
    excludes = {"topics.exclude": ".*-secret", "sync.topic.configs.interval.seconds": 0}
    new_mirror(a, b, excludes).start()
    a.create(f"{topic}-secret")
    a.create(topic, retention_ms=123_456_789, segment_ms=987_654_321, min_insync_replicas=1)
    a.write(topic, [b"first"])
    assert b.values(f"A.{topic}", 1) == [b"first"]
    kept = {"message.timestamp.type": "CreateTime", "retention.ms": "123456789"}
    assert b.settings(f"A.{topic}") == kept | {"segment.ms": "987654321"}

    a.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    a.write(topic, [b"second"], partition=1)
    assert b.values(f"A.{topic}", 1, partition=1) == [b"second"]
    alter(a, topic, "segment.ms", None)
    alter(a, topic, "retention.bytes", "5000000000")
    until(lambda: b.settings(f"A.{topic}") == kept | {"retention.bytes": "5000000000"})
    assert f"A.{topic}-secret" not in b.topics()


def test_both_directions_send_no_copy_back_and_carry_heartbeats(a, b, new_mirror, topic):
    for side in a, b:
        side.create(topic)
        side.write(topic, [side.address.encode()])
    began_ms = time.time() * 1000
    new_mirror(a, b, {"B->A.enabled": True, "emit.heartbeats.enabled": True}).start()
    assert b.values(f"A.{topic}", 1) == [a.address.encode()]
    assert a.values(f"B.{topic}", 1) == [b.address.encode()]
    beat = b.read("A.heartbeats", 2)[0]  # by the second, both flows have looked for topics again
    version, time_ms = struct.unpack(">hq", beat.value)
    assert (beat.key, version) == (b"\0\1B\0\1A", 0)
    assert began_ms <= time_ms <= time.time() * 1000
    assert not [name for name in a.topics() | b.topics() if name.startswith(("A.B.", "B.A."))]


def test_identical_names_go_both_ways_only_for_different_topics(a, b, new_mirror, topic):
    east, west, shared = (f"{topic}-{name}" for name in ("east", "west", "shared"))
    for side, name in (a, east), (b, west), (a, shared):
        side.create(name)
        side.write(name, [name.encode()])
    flows = {"A->B.topics": f"{east}, {shared}", "B->A.topics": f"{west}, {shared}"}
    mirror = new_mirror(a, b, IDENTITY | flows | {"B->A.enabled": True}).start()
    assert b.values(east, 1) == [east.encode()]
    assert a.values(west, 1) == [west.encode()]
    assert mirror.has_logged(f"{shared} is not copied, because A->B and B->A would bring it back")
    assert shared not in b.topics()


def test_a_smaller_limit_splits_batches_and_stops_only_an_oversized_record(a, b, new_mirror, topic):
    a.create(topic, 2)
    b.create(f"A.{topic}", 2, max_message_bytes=2000)
    small = [b"%03d" % number * 30 for number in range(200)]
    a.write(topic, [*small, bytes(5000), b"after"])
    mirror = new_mirror(a, b, {"sync.topic.configs.interval.seconds": 0}).start()
    until(lambda: mirror.has_logged("stuck at offset 200: a record of"))
    assert mirror.has_logged("raise its max.message.bytes on B")
    a.write(topic, small, partition=1)
    assert b.values(f"A.{topic}", 200, partition=1) == small
    assert b.values(f"A.{topic}", 200) == small
    assert mirror.stop() == 0
    assert mirror.has_logged("A->B has stopped, 2 offsets behind")
    mirror.start()
    until(lambda: mirror.has_logged("stuck at offset 200"))
    alter(b, f"A.{topic}", "max.message.bytes", "10000")
    assert b.values(f"A.{topic}", 202) == [*small, bytes(5000), b"after"]


@pytest.mark.conformance
def test_records_that_the_source_deleted_first_are_reported(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, numbered(0, 10))
    mirror = new_mirror(a, b).start()
    b.read(f"A.{topic}", 10)
    assert mirror.stop() == 0
    a.write(topic, numbered(10, 40))
    a.delete_records(topic, 25)
    mirror.start()
    assert b.values(f"A.{topic}", 25) == numbered(0, 10) + numbered(25, 40)
    assert mirror.has_logged(f"{topic}-0 lost offsets 10 to 24")


@pytest.mark.conformance
def test_a_topic_made_anew_on_either_side_is_copied_from_its_start(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, numbered(0, 10))
    new_mirror(a, b).start()
    b.read(f"A.{topic}", 10)
    delete_topic(a.address, topic)
    a.create(topic)
    a.write(topic, numbered(100, 130))
    copies = b.read(f"A.{topic}", 40)
    assert [copy.value for copy in copies] == numbered(0, 10) + numbered(100, 130)
    a.commit(topic, topic, 5)
    until(lambda: b.committed(topic, f"A.{topic}") == copies[15].offset)

    delete_topic(b.address, f"A.{topic}")
    assert b.values(f"A.{topic}", 30) == numbered(100, 130)


@pytest.mark.conformance
@pytest.mark.parametrize("loser", ["source", "target"])
def test_a_log_that_loses_its_tail_is_noticed(new_broker, new_mirror, topic, tmp_path, loser):
    a, b = Side(new_broker(SMALL)), Side(new_broker(SMALL))
    side, name = (a, topic) if loser == "source" else (b, f"A.{topic}")
    folder = side.server.data / f"{name}-0"
    a.create(topic)
    a.write(topic, numbered(0, 10))
    mirror = new_mirror(a, b).start()
    b.read(f"A.{topic}", 10)
    side.server.stop()
    shutil.copytree(folder, tmp_path / "earlier")
    side.server.start()
    a.write(topic, numbered(10, 20))
    b.read(f"A.{topic}", 20)
    mirror.stop()

    side.server.kill()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "earlier", folder)
    side.server.start()
    a.write(topic, numbered(20, 50))  # past the offset where the mirror had stopped
    mirror.start()
    copies = b.read(f"A.{topic}", 50)
    assert [copy.value for copy in copies] == numbered(0, 50)
    a.commit(topic, topic, 15)
    next_copy = copies[25 if loser == "source" else 15]
    until(lambda: b.committed(topic, f"A.{topic}") == next_copy.offset)


def test_a_source_restored_to_an_earlier_epoch_has_no_record_skipped(
    new_broker, b, new_mirror, topic, tmp_path
):
    a = Side(new_broker(SMALL))
    a.create(topic)
    a.write(topic, numbered(0, 10))
    a.server.stop()
    shutil.copytree(a.server.data, tmp_path / "backup")
    a.server.start()
    a.server.stop()
    a.server.start()
    a.write(topic, numbered(10, 20))
    mirror = new_mirror(a, b).start()
    b.read(f"A.{topic}", 20)
    mirror.stop()

    a.server.kill()
    shutil.rmtree(a.server.data)
    shutil.copytree(tmp_path / "backup", a.server.data)
    a.server.start()
    a.write(topic, numbered(20, 50))  # past the offset where the mirror had stopped
    mirror.start()
    until(lambda: b.values(f"A.{topic}", 20)[-1:] == numbered(49, 50))
    assert b.values(f"A.{topic}", 20) == numbered(0, 50)
    assert mirror.has_logged(f"{topic}-0 was truncated from offset 20 to 10")


def test_an_idle_copy_that_lost_its_tail_is_filled_again(
    a, new_broker, new_mirror, topic, tmp_path
):
    b = Side(new_broker(SMALL))
    folder = b.server.data / f"A.{topic}-0"
    a.create(topic)
    a.write(topic, numbered(0, 10))
    new_mirror(a, b).start()
    b.read(f"A.{topic}", 10)
    b.server.stop()
    shutil.copytree(folder, tmp_path / "earlier")
    b.server.start()
    a.write(topic, numbered(10, 20))
    b.read(f"A.{topic}", 20)
    b.server.kill()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "earlier", folder)
    b.server.start()
    assert b.values(f"A.{topic}", 20) == numbered(0, 20)


def test_a_copy_keeps_its_records_as_long_as_the_sources_brokers_do(
    new_broker, b, new_mirror, topic
):
    a = Side(new_broker(SMALL | {"log.retention.ms": -1, "log.retention.bytes": 10**9}))
    for name in topic, f"{topic}-internal":
        a.create(name)
        a.write(name, [b"first"])
    mirror = new_mirror(a, b, {"topics.exclude": "nothing"}).start()
    b.read(f"A.{topic}", 1)
    kept = {"message.timestamp.type": "CreateTime", "retention.ms": "-1"}
    assert b.settings(f"A.{topic}") == kept  # B has no limit on bytes, and gets none
    assert mirror.has_logged(f"{topic}-internal is not copied, because")
    assert f"A.{topic}-internal" not in b.topics()


def test_starting_at_the_end_skips_nothing_of_later_partitions_and_topics(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, [b"old"])
    a.commit(topic, topic, 1)
    mirror = new_mirror(a, b, {"A.consumer.auto.offset.reset": "latest"}).start()
    until(lambda: b.committed(topic, f"A.{topic}") == 0)
    mirror.pause()
    a.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    a.write(topic, [b"added"], partition=1)
    a.create(f"{topic}-later")
    a.write(f"{topic}-later", [b"later"])
    mirror.resume()
    assert b.values(f"A.{topic}", 1, partition=1) == [b"added"]
    assert b.values(f"A.{topic}-later", 1) == [b"later"]


@pytest.mark.conformance
def test_a_copy_can_start_at_the_end(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, [b"old"])
    a.commit(topic, topic, 1)
    new_mirror(a, b, {"A.consumer.auto.offset.reset": "latest"}).start()
    until(lambda: b.committed(topic, f"A.{topic}") == 0)
    a.write(topic, [b"new"])
    assert b.values(f"A.{topic}", 1) == [b"new"]


def test_a_second_process_takes_over_and_the_first_ends(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, numbered(0, 10))
    first = new_mirror(a, b, {"refresh.topics.interval.seconds": 600}).start()
    b.read(f"A.{topic}", 10)
    first.pause()
    new_mirror(a, b).start()
    a.write(topic, numbered(10, 20))
    b.read(f"A.{topic}", 20)
    first.resume()
    assert first.process.wait(TIMEOUT_S) == 1
    assert first.has_logged("A->B has been taken over by another process")
    a.write(topic, numbered(20, 30))
    assert b.values(f"A.{topic}", 30) == numbered(0, 30)


def test_a_cluster_is_not_mirrored_into_itself(a, new_mirror):
    mirror = new_mirror(a, a).launch()
    assert mirror.process.wait(TIMEOUT_S) == 1
    assert mirror.has_logged("A.bootstrap.servers and B.bootstrap.servers lead to the same cluster")
