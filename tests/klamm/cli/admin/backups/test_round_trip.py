"""What a backup and a restore keep, and what they refuse."""

import fcntl
import json
import os
import resource
import stat
import time
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from klamm.cli import load_command
from klamm.cli.admin.backups.saving import RecordSaver
from protocol.records.record import BatchRecord, build_batch
from tests.harness.cli.command import PATIENCE_S, Klamm, next_line
from tests.harness.requests import append, create_topic, end_offset, read
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import VERSION, VERSION_4, Kafka
from tests.harness.servers.registry import Registry, record
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def records(klamm, topic):
    """In each partition's order, without their topic and offsets."""
    lines = klamm(f"consume {topic} --from-beginning --until-end --json").splitlines()
    found = sorted(map(json.loads, lines), key=lambda each: each["partition"])
    return [{k: v for k, v in each.items() if k not in ("topic", "offset")} for each in found]


def settings(klamm, topic):
    return dict(klamm.rows(f"configs describe --topic {topic}", "name", "value"))


def position(klamm, group, topic, offset=None):
    """A group's offset and metadata in partition 0. If an offset is given, it is committed."""
    consumer = Consumer({"bootstrap.servers": klamm.address, "group.id": group})
    if offset is not None:
        consumer.commit(offsets=[TopicPartition(topic, 0, offset, "note")], asynchronous=False)
    [found] = consumer.committed([TopicPartition(topic, 0)], PATIENCE_S)
    consumer.close()
    return found.offset, found.metadata


def transaction(klamm, topic, value):
    """A producer that has written the value in a transaction, which is still open."""
    producer = Producer({"bootstrap.servers": klamm.address, "transactional.id": topic + value})
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    producer.produce(topic, value, partition=0)
    assert not producer.flush(PATIENCE_S)
    return producer


def check_round_trip(source, target, topic):
    own = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": "3000000"}
    create_topic(source.address, topic, 3, settings=own)
    headers = [(b"h", b"1"), (b"h", None), (b"h", b"\xff")]
    first = [BatchRecord(n, 0, None, b"%d" % n, headers) for n in range(3)]
    with Wire(source.address) as wire:
        append(wire, topic, build_batch(first, codec=1))
        append(wire, topic, build_batch([BatchRecord(0, 0, b"", b"x" * 2_000_000)]), 1)
        append(wire, topic, build_batch([BatchRecord(0, 0, b"k", None)]), 1)
        transaction(source, topic, "aborted").abort_transaction(PATIENCE_S)
        eventually(lambda: end_offset(wire, topic) == 5)
        still_open = transaction(source, topic, "open")
        transaction(source, topic, "hidden").abort_transaction(PATIENCE_S)
        transaction(source, topic, "behind").commit_transaction(PATIENCE_S)
        eventually(lambda: end_offset(wire, topic) == 10)
    admin = AdminClient({"bootstrap.servers": source.address})
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    deletion.result(PATIENCE_S)
    for offset in 0, 2, 4, 10:
        position(source, f"{topic}{offset}", topic, offset)

    assert "open transactions" in source.run(f"backup {topic} {topic}.backup").stderr
    still_open.abort_transaction(PATIENCE_S)
    target(f"restore {topic}.backup {topic}={topic}-2")

    restored = records(target, f"{topic}-2")
    assert [each["value"] for each in restored[:3]] == ["1", "2", "behind"]
    assert restored == records(source, topic)
    assert settings(target, f"{topic}-2") == own
    found = [position(target, f"{topic}{offset}", f"{topic}-2") for offset in (0, 2, 4, 10)]
    assert found == [(0, "note"), (1, "note"), (2, "note"), (3, "note")]
    position(target, f"{topic}0", f"{topic}-2", 1)
    again = target.json(f"restore {topic}.backup {topic}={topic}-2")
    assert (again["records"], again["records_before"]) == (0, 5)
    assert position(target, f"{topic}0", f"{topic}-2") == (1, "note")


def test_committed_records_settings_and_positions_are_kept(klamm):
    check_round_trip(klamm, klamm, "orders")


@pytest.mark.conformance
@pytest.mark.parametrize("version", [VERSION, VERSION_4])
def test_a_backup_goes_to_apache_kafka_and_comes_from_it(klamm, version, tmp_path):
    small = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    share_state = "num.partitions", "replication.factor", "min.isr"
    small |= {f"share.coordinator.state.topic.{name}": 1 for name in share_state}
    with Kafka(tmp_path / "kafka", small, version) as server:
        kafka = Klamm(server.address)
        check_round_trip(klamm, kafka, f"to{version[0]}")
        check_round_trip(kafka, klamm, f"from{version[0]}")
        queue = f"queue{version[0]}"
        klamm(f"produce {queue}", stdin=b"one\ntwo")
        klamm(f"groups reset {queue} --share --topic {queue} --to-offset 1 --execute")
        klamm(f"configs set --group {queue} share.isolation.level=read_committed")
        klamm(f"backup {queue} x")
        if version == VERSION:
            assert "these brokers have none" in kafka.fails(1, "restore x")
        else:
            kafka("restore x")
            kafka(f"backup {queue} y")
            klamm(f"configs unset --group {queue} share.isolation.level")
            klamm(f"restore y {queue}=back")
            assert klamm.rows(f"configs describe --group {queue}", "value") == [("read_committed",)]
            assert ("back", 1) in klamm.rows(f"groups lag {queue}", "topic", "committed")


def test_old_records_outlast_retention_and_a_share_group_keeps_its_start(klamm):
    own = {"retention.ms": 86_400_000, "leader.replication.throttled.replicas": "0:7"}
    create_topic(klamm.address, "old", settings=own)
    with Wire(klamm.address) as wire:
        times = enumerate([1000, int(time.time() * 1000)])
        append(wire, "old", build_batch([BatchRecord(0, 1000, None, b"v")], codec=1))
        append(wire, "old", build_batch([BatchRecord(n, ms, None, b"v") for n, ms in times]))
    klamm("groups reset workers --share --topic old --to-offset 1 --execute")
    klamm("backup old old.backup")
    said = klamm.run("restore old.backup old=old-2").stderr
    assert "names brokers" in said
    assert "configs set --topic old-2 retention.ms=86400000" in said
    [(name, value)] = settings(klamm, "old-2").items()
    assert name == "retention.ms"
    assert int(value) > time.time() * 1000
    assert ("old-2", 1) in klamm.rows("groups lag workers", "topic", "committed")


def test_a_key_is_kept_although_compaction_overtakes_the_backup(klamm):
    """The first ends are fixed, then a key is written again, and then its old record goes."""
    eager = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    create_topic(klamm.address, "table", settings=eager)

    def write(wire, key, value):
        append(wire, "table", build_batch([BatchRecord(0, int(time.time() * 1000), key, value)]))

    def compact(wire):
        write(wire, b"k", b"new")
        eventually(
            lambda: write(wire, b"other", b"") or b"old" not in bytes(read(wire, "table", 0))
        )

    copy_stable = RecordSaver._copy_stable

    async def overtaken(saver, reader, ranges):
        if not overtaken.has_run:
            overtaken.has_run = True
            compact(wire)
        return await copy_stable(saver, reader, ranges)

    overtaken.has_run = False
    with Wire(klamm.address) as wire, pytest.MonkeyPatch.context() as patch:
        write(wire, b"k", b"old")
        patch.setattr(RecordSaver, "_copy_stable", overtaken)
        parser, session = load_command("backup")
        assert not session.run(
            parser.parse_args(["table", "x", "--bootstrap-server", klamm.address])
        )
    klamm("restore x table=table-2")
    assert klamm("consume table-2 --key k --until-end") == b"new\n"


def test_a_killed_restore_is_finished_by_the_next_run(klamm):
    create_topic(klamm.address, "long")
    with Wire(klamm.address) as wire:
        for start in range(0, 6000, 20):
            some = [BatchRecord(n, -1, None, b"%500d" % (start + n)) for n in range(20)]
            append(wire, "long", build_batch(some))
        klamm("backup long x")
        create_topic(klamm.address, "long-2")
        with klamm.running("restore x long=long-2"):
            deadline = time.monotonic() + PATIENCE_S
            while not end_offset(wire, "long-2"):
                assert time.monotonic() < deadline
    assert klamm.json("restore x long=long-2")["records_before"] > 0
    assert klamm("consume long-2 --from-beginning --until-end").split() == [
        b"%d" % n for n in range(6000)
    ]
    assert settings(klamm, "long-2") == {}


def test_a_restore_writes_nothing_if_a_topic_has_records_or_a_group_has_members(klamm):
    klamm("produce busy", stdin=b"one\ntwo")
    with klamm.running("consume busy --group active --from-beginning") as member:
        next_line(member.stdout)
        eventually(lambda: position(klamm, "active", "busy")[0] == 2)
        klamm("backup busy x")
        assert "did not write" in klamm.fails(1, "restore x")
        assert "has 1 member" in klamm.fails(1, "restore x busy=busy-2")
    Path("cut").write_bytes(Path("x").read_bytes()[:-1])
    assert "cut short" in klamm.fails(2, "restore cut busy=busy-2 --no-groups")
    assert ("busy-2",) not in klamm.rows("topics list", "name")


def test_the_file_is_whole_private_and_never_a_topic_or_another_file(klamm):
    klamm("produce a", stdin=b"v" * 100_000)
    create_topic(klamm.address, "b")
    assert "'b' is a topic" in klamm.fails(2, "backup a b")
    assert "[" in klamm.on_a_terminal("backup a ./b", "stderr")
    assert stat.S_IMODE(Path("b").stat().st_mode) == 0o600
    assert "exists already" in klamm.fails(2, "backup a ./b")
    before = Path("b").read_bytes()
    with Path(".b.partial").open("w") as partial:
        fcntl.flock(partial, fcntl.LOCK_EX)
        assert "Another backup" in klamm.fails(1, "backup a ./b --overwrite")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # the command inherits it
    with klamm.running("backup a ./b --overwrite") as process:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert b"No backup was made" in process.communicate(timeout=PATIENCE_S)[1]
    assert (os.listdir(), Path("b").read_bytes()) == (["b"], before)


def test_records_decode_in_a_registry_where_their_ids_are_taken(klamm, tmp_path):
    other = {"kafkastore.topic": "other-schemas"}
    with (
        Registry(tmp_path / "one", klamm.address) as source,
        Registry(tmp_path / "two", klamm.address, other) as target,
    ):
        source.rest.register("money", record("Money", cents="long"))
        references = [{"name": "Money", "subject": "money", "version": 1}]
        source.rest.register("paid-value", record(sum="Money"), references=references)
        source.rest.ok("PUT", "/config/paid-value", {"compatibility": "FULL"})
        target.rest.register("money", record("Money", cents="int"))
        target.rest.register("stranger", record(text="string"))
        produce = f"produce paid --schema-registry {source.url}"
        klamm(produce, stdin=b'{"sum": {"cents": 1}}')
        klamm(produce, "--schema-header", stdin=b'{"sum": {"cents": 2}}')
        assert "--no-schemas" in klamm.fails(2, "backup paid x")
        klamm(f"backup paid x --schema-registry {source.url}")
        assert "has schemas" in klamm.fails(2, "restore x paid=paid-2")
        for _ in range(2):
            klamm(f"restore x paid=paid-2 --schema-registry {target.url}")
        lines = klamm(f"consume paid-2 --from-beginning --until-end --schema-registry {target.url}")
        assert [json.loads(line)["sum"]["cents"] for line in lines.splitlines()] == [1, 2]
        assert target.rest.get("/subjects/paid-2-value/versions") == [1]
        assert target.rest.get("/config/paid-2-value")["compatibilityLevel"] == "FULL"

        source.rest.register("free-value", record("Free", n="int"))
        for name in "xyz":
            last = source.rest.register(
                "free-value", record("Free", **{name: {"type": "int", "default": 0}})
            )
        source.rest.ok("DELETE", "/subjects/free-value/versions/1")
        create_topic(klamm.address, "free")
        klamm(f"backup free y --schema-registry {source.url}")
        klamm(f"restore y --schema-registry {target.url}")
        assert target.rest.get("/subjects/free-value/versions") == [2, 3, 4]
        assert target.rest.get("/subjects/free-value/versions/4")["id"] >= last["id"]


def test_a_user_who_cannot_see_settings_or_groups_is_told(tmp_path):
    secured = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Broker(tmp_path / "broker", secured) as broker:
        user = Klamm(broker.address)
        create_topic(broker.address, "t")
        user("acls add --allow User:ANONYMOUS --operation Read --topic t")
        user("acls add --allow User:admin --operation Describe --cluster")
        assert "--no-settings" in user.fails(4, "backup t x")
        assert "may be hidden" in user.fails(4, "backup t x --no-settings")
        assert not Path("x").exists()
        user("backup t x --no-settings --no-groups")
        assert "made with --no-groups" in user.run("restore x --check").stderr
