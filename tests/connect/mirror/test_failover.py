"""Where groups find themselves on the target."""

import struct
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition

from connect.mirror.offset_map import PAGE_RUNS
from protocol.records.record import BatchRecord, build_batch
from tests.harness.mirror.sides import SMALL, TIMEOUT_S, Side, numbered, until
from tests.harness.requests import append, end_offset
from tests.harness.wire import Wire


def assert_exact(a, b, topic, offsets, count):
    """A group at each of these offsets has the same records ahead of it on both sides."""
    originals, copies = a.read(topic, count), b.read(f"A.{topic}", count)
    assert [copy.value for copy in copies] == [original.value for original in originals]
    for offset in offsets:
        a.commit(f"{topic}-{offset}", topic, offset)
    for offset in offsets:
        unread = [c.offset for o, c in zip(originals, copies, strict=True) if o.offset >= offset]
        expected = unread[0] if unread else copies[-1].offset + 1
        until(lambda offset=offset: b.committed(f"{topic}-{offset}", f"A.{topic}") is not None)
        assert b.committed(f"{topic}-{offset}", f"A.{topic}") == expected, offset


def write_every_other_offset(side, topic, count):
    """Compaction leaves `count` records, with a gap after each but the last."""
    side.create(topic, cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
    keys = [key for number in range(count) for key in (b"%d" % number, b"overwritten")]
    with Wire(side.address) as wire:
        append(wire, topic, build_batch(BatchRecord(n, 1, key, key) for n, key in enumerate(keys)))
        append(wire, topic, build_batch([BatchRecord(0, 1 << 40, b"roll", b"roll")]))
    until(lambda: len(side.read(topic, 1)) == count + 2)


def test_every_offset_among_transactions_translates_exactly(a, b, new_mirror, topic):
    a.create(topic)
    new_mirror(a, b).start()
    with closing(a.producer(transactional_id=topic, enable_idempotence=True)) as producer:
        producer.init_transactions(TIMEOUT_S)
        producer.list_topics(topic, TIMEOUT_S)
        for number, commits in enumerate([True, False, True, False]):
            producer.begin_transaction()
            for value in numbered(3 * number, 3 * number + 3):
                producer.produce(topic, value)
            producer.flush(TIMEOUT_S)
            (producer.commit_transaction if commits else producer.abort_transaction)(TIMEOUT_S)
            b.read(f"A.{topic}", 3)
    assert b.values(f"A.{topic}", 6) == numbered(0, 3) + numbered(6, 9)
    assert_exact(a, b, topic, range(17), 6)


def test_offsets_in_a_compacted_log_translate_exactly_after_a_restart(a, b, new_mirror, topic):
    count = 3 * PAGE_RUNS
    write_every_other_offset(a, topic, count)
    mirror = new_mirror(a, b).start()
    b.read(f"A.{topic}", count + 2)
    mirror.kill()
    mirror.start()
    edge = 2 * PAGE_RUNS
    assert_exact(a, b, topic, [0, 1, 2, edge - 2, edge - 1, edge, edge + 1, 2 * count], count + 2)


@pytest.mark.conformance
def test_beyond_the_maps_reach_a_group_rereads_rather_than_skips(a, b, new_mirror, topic):
    count = 4 * PAGE_RUNS
    write_every_other_offset(a, topic, count)
    mirror = new_mirror(a, b, {"offset.map.max.runs": PAGE_RUNS}).start()
    until(lambda: "mm2-offset-map.A.internal" in b.topics())
    until(lambda: any(x.value is None for x in b.read("mm2-offset-map.A.internal", 1)))
    a.commit(topic, topic, 100)
    until(lambda: b.committed(topic, f"A.{topic}") is not None)
    assert b.committed(topic, f"A.{topic}") == 0
    assert mirror.has_logged(f"group {topic} is further behind in {topic}-0 than offset.map.max")
    assert_exact(a, b, topic, [2 * count - 100], count + 2)


@pytest.mark.conformance
def test_an_offset_below_the_targets_log_becomes_its_start(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, numbered(0, 20))
    new_mirror(a, b).start()
    b.read(f"A.{topic}", 20)
    b.delete_records(f"A.{topic}", 12)
    a.commit(topic, topic, 5)
    assert until(lambda: b.committed(topic, f"A.{topic}")) == 12


def test_a_group_ahead_of_the_copy_waits_at_its_end_and_then_moves_on(a, b, new_mirror, topic):
    a.create(topic)
    a.write(topic, numbered(0, 10))
    new_mirror(a, b).start()
    a.commit(topic, topic, 15)
    until(lambda: b.committed(topic, f"A.{topic}") == 10)
    a.write(topic, numbered(10, 20))
    sixteenth = b.read(f"A.{topic}", 20)[15]
    until(lambda: b.committed(topic, f"A.{topic}") == sixteenth.offset)


def test_an_active_group_is_left_alone_and_no_offset_moves_back(a, b, new_mirror, topic):
    copy, witness = f"A.{topic}", f"{topic}-witness"
    a.create(topic)
    a.write(topic, numbered(0, 20))
    new_mirror(a, b, {"sync.group.offsets.enabled": True}).start()
    b.read(copy, 20)

    def let_rounds_pass(*offsets):
        for offset in offsets:
            a.commit(witness, topic, offset)
            until(lambda offset=offset: b.committed(witness, copy) == offset)

    with b.consumer(topic, **{"auto.offset.reset": "earliest"}) as member:
        member.subscribe([copy])
        member.commit(member.consume(3, TIMEOUT_S)[-1], asynchronous=False)
        a.commit(topic, topic, 10)
        let_rounds_pass(1, 2, 3)
        assert b.committed(topic, copy) == 3
    until(lambda: b.committed(topic, copy) == 10)
    a.commit(topic, topic, 4)
    let_rounds_pass(4, 5, 6)
    assert b.committed(topic, copy) == 10


def test_by_default_a_group_that_reads_the_copy_itself_skips_nothing(a, b, new_mirror, topic):
    copy, plain = f"A.{topic}", f"{topic}-plain"
    a.create(topic)
    a.write(topic, numbered(0, 20))
    a.commit(plain, topic, 1)
    mirror = new_mirror(a, b).start()
    until(lambda: b.committed(plain, copy) == 1)
    b.commit(plain, copy, 3)  # without a leader epoch, as some clients do
    with b.consumer(topic) as reader:
        reader.assign([TopicPartition(copy, 0, 0)])
        reader.commit(reader.consume(3, TIMEOUT_S)[-1], asynchronous=False)
    for group in topic, plain:
        a.commit(group, topic, 10)
        until(lambda group=group: mirror.has_logged(f"group {group!r} has read {copy} on B itself"))
    assert mirror.stop() == 0
    assert (b.committed(topic, copy), b.committed(plain, copy)) == (3, 3)


def test_a_stop_does_not_count_heartbeats_that_have_yet_to_be_copied(a, b, new_mirror):
    a.create("heartbeats")
    b.create("A.heartbeats", max_message_bytes=2000)
    a.write("heartbeats", [bytes(5000)])  # too large, so that it is sure to be left behind
    mirror = new_mirror(a, b, {"sync.topic.configs.enabled": False}).start()
    until(lambda: mirror.has_logged("stuck at offset 0"))
    assert mirror.stop() == 0
    assert mirror.has_logged("A->B has stopped, 0 offsets behind")
    b.admin.delete_topics(["A.heartbeats"])["A.heartbeats"].result()
    a.admin.delete_topics(["heartbeats"])["heartbeats"].result()


def test_a_stop_carries_the_last_commit_over_as_a_checkpoint_too(a, b, new_mirror, topic):
    a.create(topic)
    b.create(f"A.{topic}")
    b.write(f"A.{topic}", [b"local"] * 100)
    a.write(topic, numbered(0, 20))
    mirror = new_mirror(a, b, {"sync.group.offsets.interval.seconds": 600}).start()
    b.read(f"A.{topic}", 120)
    with a.consumer(topic) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 7, "note")], asynchronous=False)
    assert mirror.stop() == 0
    assert mirror.has_logged("A->B has stopped, 0 offsets behind")
    assert b.consume(topic, f"A.{topic}", 1) == [b"7"]
    last = b.read("A.checkpoints.internal", 1)[-1]
    names = (struct.pack(">h", len(name)) + name.encode() for name in (topic, f"A.{topic}"))
    assert last.key == b"".join(names) + bytes(4)
    note = last.value[20:]  # librdkafka commits it with a NUL at its end
    assert (note[:4], last.value[:20]) == (b"note", struct.pack(">hqqh", 0, 7, 107, len(note)))


@pytest.mark.conformance
def test_a_transaction_that_times_out_is_copied_again_once(a, new_broker, new_mirror, topic):
    b = Side(new_broker(SMALL))
    a.create(topic)
    a.write(topic, numbered(0, 10))
    mirror = new_mirror(a, b, {"offset.flush.interval.ms": 3000}).start()
    b.read(f"A.{topic}", 10)
    a.write(topic, numbered(10, 20))
    with Wire(b.address) as wire:
        until(lambda: end_offset(wire, f"A.{topic}") > 20)
    # To the mirror, any new epoch without a new claim looks like a timeout.
    with closing(b.producer(transactional_id="mm2-A->B", enable_idempotence=True)) as intruder:
        intruder.init_transactions(TIMEOUT_S)
    a.write(topic, numbered(20, 30))
    assert_exact(a, b, topic, [9, 10, 15, 20], 30)
    assert mirror.has_logged("its transaction was ended from outside")
