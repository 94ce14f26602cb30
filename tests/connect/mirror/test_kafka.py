"""Between klamm and Apache Kafka, with kill -9 for each of the three while records flow."""

import itertools
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import NewTopic

from tests.harness.checkout import PROGRAMS
from tests.harness.java import QUICK_START, java
from tests.harness.mirror.sides import SMALL, TIMEOUT_S, Side, numbered, until
from tests.harness.processes import run
from tests.harness.requests import create_topic, end_offset
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.mirror import mirror_maker_jars
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.wire import Wire

# A broker that was killed gets its id back only when its session has run out.
SHORT_SESSIONS = {"broker.session.timeout.ms": 2000, "broker.heartbeat.interval.ms": 300}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    server = Kafka(tmp_path_factory.mktemp("kafka"), SMALL | SHORT_SESSIONS)
    yield Side(server.start())
    server.kill()


@contextmanager
def flowing(side, topic):
    """Writes 0, 1, 2... for the length of the block. The list that it gives ends up with them."""
    sent, done = [], threading.Event()

    def write():
        with closing(side.producer(enable_idempotence=True, linger_ms=20)) as producer:
            for start in itertools.count(0, 10):
                for value in numbered(start, start + 10):
                    producer.produce(topic, value)
                    sent.append(value)
                if done.wait(0.05):
                    producer.flush(TIMEOUT_S)
                    return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield sent
    finally:
        done.set()
        writer.join()


def wait_for_growth(side, topic):
    with Wire(side.address) as wire:
        start = until(lambda: end_offset(wire, topic))
        until(lambda: (end_offset(wire, topic) or 0) > start + 30)


@pytest.mark.timeout(600)  # Kafka starts twice
def test_no_kill_loses_or_repeats_a_record_and_groups_resume_exactly(kafka, a, new_mirror, topic):
    """Both directions at once, so that each broker is killed as a source and as a target."""
    directions = (kafka, a, f"A.{topic}"), (a, kafka, f"B.{topic}")
    for source, _, _ in directions:
        source.create(topic)
    mirror = new_mirror(kafka, a, {"B->A.enabled": True, "offset.flush.interval.ms": 300}).start()
    with flowing(kafka, topic) as from_kafka, flowing(a, topic) as from_klamm:
        for victim in mirror, a.server, kafka.server, None:
            for _, target, copy in directions:
                wait_for_growth(target, copy)
            if victim:
                victim.kill()
                victim.start()

    for (source, target, copy), sent in zip(directions, (from_kafka, from_klamm), strict=True):
        assert target.values(copy, len(sent)) == sent
        group, count = f"{topic}-{copy[0]}", len(sent) * 2 // 3 // 10 * 10 + 3  # inside a batch
        assert source.consume(group, topic, count) == sent[:count]
        until(lambda: target.committed(group, copy))  # noqa: B023
        assert target.consume(group, copy, len(sent) - count) == sent[count:]


@pytest.mark.conformance
def test_mirror_makers_own_client_reads_heartbeats_and_checkpoints(kafka, b, new_mirror, topic):
    kafka.create(topic)
    kafka.write(topic, numbered(0, 5))
    kafka.commit(topic, topic, 3)
    b.create(f"A.{topic}")
    b.write(f"A.{topic}", [b"local"] * 10)
    often = {"emit.heartbeats.enabled": True, "emit.checkpoints.interval.seconds": 0}
    new_mirror(kafka, b, often).start()
    b.read("A.heartbeats", 1)
    b.read("A.checkpoints.internal", 1)
    program = PROGRAMS / "RemoteOffsets.java"
    command = [java(), *QUICK_START, "-cp", mirror_maker_jars() / "*", program, b.address, topic]
    assert run(command).stdout.splitlines() == ["hops 1", "beat B A", f"A.{topic}-0 13"]


@pytest.mark.conformance
@pytest.mark.parametrize("version", ["0.9.0", "0.10.2"])
def test_a_log_in_an_old_format_is_copied(b, new_mirror, topic, tmp_path, version):
    old = SMALL | {"inter.broker.protocol.version": "2.8"}
    with ZooKeeper(tmp_path / "zk") as zk, Kafka(tmp_path / "kafka", old, zookeeper=zk) as server:
        source = Side(server)
        source.create(topic, message_format_version=version)
        values = [value * 50 for value in numbered(0, 40)]
        for index, codec in enumerate(("none", "gzip", "snappy", "lz4")):
            source.write(topic, values[10 * index : 10 * index + 10], compression_type=codec)
        source.commit(topic, topic, 25)
        new_mirror(source, b).start()
        copies = b.read(f"A.{topic}", 40)
        assert [copy.value for copy in copies] == values
        times = [seen.timestamp for seen in source.read(topic, 40)]
        assert [copy.timestamp for copy in copies] == ([-1] * 40 if version == "0.9.0" else times)
        assert until(lambda: b.committed(topic, f"A.{topic}")) == copies[25].offset


@pytest.mark.conformance
def test_leaders_fail_over_on_either_side(a, zookeeper, new_mirror, topic, tmp_path):
    replicated = {"zookeeper.session.timeout.ms": 6000, "default.replication.factor": 3}
    for name in "offsets.topic", "transaction.state.log":
        replicated[f"{name}.replication.factor"] = 3
    with Cluster(tmp_path, zookeeper, replicated) as cluster:
        three = Side(SimpleNamespace(address=cluster.bootstrap))
        a.create(topic)
        create_topic(cluster[1].address, topic, replicas=3)
        new_mirror(a, three, {"B->A.enabled": True, "A->B.replication.factor": 3}).start()
        with flowing(a, topic) as from_one, flowing(three, topic) as from_three:
            for name in f"A.{topic}", topic:
                three.read(f"A.{topic}", len(from_one) + 1)
                cluster.wait_until_in_sync(topic, f"A.{topic}")
                leader = cluster[cluster.partition(name).leader_id]
                leader.kill()
                a.read(f"B.{topic}", len(from_three) + 10)
                three.read(f"A.{topic}", len(from_one) + 10)
                leader.start()
        assert three.values(f"A.{topic}", len(from_one)) == from_one
        assert a.values(f"B.{topic}", len(from_three)) == from_three


@pytest.mark.conformance
def test_a_copy_without_a_leader_holds_up_no_other(a, zookeeper, new_mirror, topic, tmp_path):
    names = lost, kept = f"{topic}-lost", f"{topic}-kept"
    single = SMALL | {"zookeeper.session.timeout.ms": 20_000, "transaction.state.log.min.isr": 1}
    for name in "offsets.topic", "transaction.state.log":
        single[f"{name}.replication.factor"] = 1
    with Cluster(tmp_path, zookeeper, single, size=2) as cluster:
        cluster[2].stop()  # so that broker 1 gets the coordinators and the map
        b = Side(cluster[1])
        for name in names:
            a.create(name)
        a.write(kept, [b"0"])
        a.commit(topic, kept, 0)
        mirror = new_mirror(a, b, {"topics": kept}).start()
        until(lambda: b.topics().get("__consumer_offsets") and b.topics().get(f"A.{kept}"))
        mirror.stop()
        cluster.start()
        b.admin.create_topics([NewTopic(f"A.{lost}", 1, replica_assignment=[[2]])])[
            f"A.{lost}"
        ].result()
        a.write(lost, [b"0"])
        a.commit(topic, lost, 1)
        mirror = new_mirror(a, b).start()
        b.read(f"A.{lost}", 1)
        cluster[2].stop()
        cluster.wait_for(f"A.{lost}", leader=-1)
        for count in 2, 3:  # while the mirror runs, and when it starts
            a.write(lost, [b"%d" % (count - 1)])
            until(lambda: mirror.has_logged(f"A.{lost}-0 has no leader on B"))
            a.write(kept, [b"%d" % (count - 1)])
            a.commit(topic, kept, count - 1)
            last = b.read(f"A.{kept}", count)[-1]
            until(lambda last=last: b.committed(topic, f"A.{kept}") == last.offset)
            mirror.kill()
            mirror.start()
        cluster.start()
        assert b.values(f"A.{lost}", 3) == numbered(0, 3)
