"""What a restore asks of its target, and how the target fares afterwards."""

import pytest
from confluent_kafka import Consumer

from klamm.cli.admin.backups.topic_settings import RESTORING
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.records import compression
from protocol.records.batch import batches, read_header
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.cli.command import PATIENCE_S, Klamm
from tests.harness.requests import append, create_topic, end_offset, read
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def stored(wire, topic):
    """The batches of a short partition 0, and their records."""
    found = [batch for _, batch in batches(read(wire, topic, 0))]
    return found, [each for batch in found for each in read_records(batch)]


@pytest.mark.parametrize(("codec", "expected"), [("none", 1), ("lz4", 1), ("gzip", 12)])
def test_small_batches_are_merged_unless_that_is_slow(klamm, codec, expected):
    create_topic(klamm.address, codec)
    with Wire(klamm.address) as wire:
        for start in range(0, 360, 30):
            some = [BatchRecord(n, 10**13 - start - n, b"%d" % n, b"v" * 500) for n in range(30)]
            append(wire, codec, build_batch(some, codec=compression.NAMES.index(codec)))
        klamm(f"groups reset {codec} --topic {codec} --to-offset 77 --execute")
        klamm(f"backup {codec} x")
        klamm(f"restore x {codec}={codec}-2")
        merged, records = stored(wire, f"{codec}-2")
        assert (len(merged), records) == (expected, stored(wire, codec)[1])
    assert (f"{codec}-2", 77) in klamm.rows(f"groups lag {codec}", "topic", "committed")


def test_a_group_gets_the_settings_that_it_lacks(klamm):
    klamm("produce jobs", stdin=b"one")
    klamm("groups reset tuned --share --topic jobs --to-offset 0 --execute")
    tune = "configs set --group tuned"
    klamm(f"{tune} share.isolation.level=read_committed share.auto.offset.reset=earliest")
    klamm("backup jobs x")
    klamm("configs unset --group tuned share.isolation.level")
    klamm(f"{tune} share.auto.offset.reset=latest")
    assert "keeps share.auto.offset.reset=latest" in klamm.run("restore x jobs=jobs-2").stderr
    assert dict(klamm.rows("configs describe --group tuned", "name", "value")) == {
        "share.isolation.level": "read_committed",
        "share.auto.offset.reset": "latest",
    }


def test_the_settings_of_an_unfinished_restore_are_not_backed_up(klamm):
    own = {"max.message.bytes": RESTORING["max.message.bytes"]}
    create_topic(klamm.address, "half", settings=own)
    assert "restore of 'half' is unfinished" in klamm.fails(1, "backup half x")


def test_a_missing_right_is_named_before_anything_is_written(tmp_path):
    secured = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "offsets.topic.num.partitions": 1,
    }
    with Broker(tmp_path / "broker", secured) as broker:
        user = Klamm(broker.address)
        user("produce t", stdin=b"one")
        user("groups reset g --topic t --to-offset 1 --execute")
        user("acls add --allow User:ANONYMOUS --operation Describe --group g")
        assert "settings of group 'g' are left out" in user.run("backup t x").stderr
        user("acls add --allow User:ANONYMOUS --operation All --topic u")
        assert "lacks Read on the group 'g'" in user.run("restore x t=u", status=4).stderr
        user("acls add --deny User:ANONYMOUS --operation Write --topic u")
        said = user.run("restore x t=u --no-groups", status=4).stderr
        assert "lacks Write on the topic 'u'" in said
        assert ("u",) not in user.rows("topics list", "name")


def test_restored_records_are_restored_again_and_an_adoption_passes_their_producer_id(tmp_path):
    with Broker(tmp_path / "broker", offsets_topic_num_partitions=1) as broker:
        user = Klamm(broker.address)
        user("produce first", stdin=b"one\ntwo")
        user("backup first x")
        user("restore x first=second")
        user("backup second y")
        user("restore y second=third")
        assert "did not write" in user.fails(1, "restore y")
        with Wire(broker.address) as wire:
            ids = {read_header(read(wire, name, 0)).producer_id for name in ("second", "third")}
        broker.stop()
        for path in broker.data.glob("klamm-metadata.*"):
            path.unlink()
        broker.adopt = True
        broker.start()
        with Wire(broker.address) as wire:
            request = InitProducerIdRequest(transaction_timeout_ms=0)
            given = eventually(lambda: max(0, wire.call(request).producer_id))
        assert len(ids) == 2
        assert given > max(ids)
        user("produce third", stdin=b"three")
        assert user.json("restore y second=third")["records"] == 0
        assert user("consume third --from-beginning --until-end") == b"one\ntwo\nthree\n"


@pytest.mark.soak
def test_three_brokers_get_each_record_once_although_a_leader_dies(klamm, zookeeper, tmp_path):
    count, padding = 12_000, b" " * 4000
    create_topic(klamm.address, "large", 3)
    with Wire(klamm.address) as wire:
        for start in range(0, count, 10):
            some = [BatchRecord(n, -1, b"%d" % (start + n), padding) for n in range(10)]
            append(wire, "large", build_batch(some), start // 10 % 3)
    klamm("groups reset resumed --topic large --to-offset 1005 --execute")
    klamm("backup large x")
    with Cluster(tmp_path, zookeeper, {"default.replication.factor": 3}) as cluster:
        target = Klamm(cluster.bootstrap)
        with target.running("restore x") as restore:
            leader = cluster[cluster.partition("large").leader_id]
            with Wire(leader.address) as wire:
                eventually(lambda: end_offset(wire, "large"))
            leader.kill()
            assert restore.poll() is None
            assert restore.wait(PATIENCE_S) == 0, restore.stderr.read()
        assert len(cluster.partition("large").replica_nodes) == 3
        consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "resumed"})
        consumer.subscribe(["large"])
        found = [[], [], []]
        for _ in range(count - 3 * 1005):
            record = consumer.poll(PATIENCE_S)
            found[record.partition()].append((record.offset(), int(record.key())))
        consumer.close()
    for index, records in enumerate(found):
        assert records == list(enumerate(n for n in range(count) if n // 10 % 3 == index))[1005:]
