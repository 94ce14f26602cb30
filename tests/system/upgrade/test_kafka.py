"""From Apache Kafka to klamm and back, on the same ZooKeeper, directories and properties."""

import pytest

from protocol.messages.admin import leadership
from protocol.records.record import BatchRecord, build_batch
from tests.harness.cli.command import Klamm
from tests.harness.cluster.load import Load
from tests.harness.cluster.records import stored, wait_until_stored, write
from tests.harness.http.support import Port
from tests.harness.mirror.sides import Side, numbered
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.security import enroll
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import Kafka, run_tool
from tests.harness.servers.server import START_TIMEOUT_S
from tests.harness.upgrade import znodes
from tests.harness.upgrade.tenant import tenant_of
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

pytestmark = pytest.mark.timeout(600)

LOCKING = {
    "zookeeper.digest.username": "klamm",
    "zookeeper.digest.password": "secret",
    "zookeeper.set.acl": "true",
}


class Site(Cluster):
    """A cluster whose brokers are run by klamm or by Kafka. Nothing runs at first."""

    def __init__(self, directory, zookeeper, properties=None, size=3):
        shared = {
            "zookeeper.session.timeout.ms": 8000,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.min.isr": 2,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
        }
        super().__init__(directory, zookeeper, shared | (properties or {}), size)
        self.klamm = dict(self.brokers)
        self.kafka = {
            number: Kafka(directory / f"kafka-{number}", zookeeper=zookeeper)
            for number in self.brokers
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.brokers = self.klamm
        super().__exit__(*exception)

    def kill(self):
        for server in (*self.klamm.values(), *self.kafka.values()):
            server.kill()

    def run(self, program, *broker_ids):
        """Start `self.klamm` or `self.kafka` for these brokers, or for all."""
        for number in broker_ids or list(program):
            ours, theirs = self.klamm[number], self.kafka[number]
            theirs.properties, theirs.address, theirs.data = (
                ours.properties,
                ours.address,
                ours.data,
            )
            self.brokers[number] = program[number].launch()
        for number in broker_ids or program:
            program[number].wait_until_ready()

    def stop(self, how="in turn"):
        running = [broker for broker in self.brokers.values() if broker.running]
        for broker in running:
            {"in turn": broker.stop, "at once": broker.process.terminate, "kill": broker.kill}[
                how
            ]()
        for broker in running:
            broker.process.wait(START_TIMEOUT_S)
        znodes.wait_until_unregistered(self)

    def move(self, program, how="in turn"):
        """Returns once every replica is in sync, and every partition is led."""
        self.stop(how)
        self.run(program)
        Klamm(self.bootstrap)(f"health --in-sync --brokers {len(program)} --wait 120")


def files_of(directory):
    return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in (directory, *directory.rglob("*"))}


def assert_refused(site, broker_id, registered):
    """klamm does not start in place of a stopped broker, and leaves everything as it was."""
    broker = site.klamm[broker_id]
    files, tree = files_of(broker.data), znodes.outline(site)
    assert broker.data / ".kafka_cleanshutdown" in files
    properties, broker.properties = broker.properties, broker.properties | LOCKING
    assert broker.launch().process.wait(START_TIMEOUT_S) == 1
    with pytest.raises(RuntimeError, match="stop every Kafka broker first"):
        enroll(broker, "admin", "password")
    broker.properties = properties
    assert broker.has_logged(f"klamm serve: Apache Kafka's {registered} registered in ZooKeeper")
    assert broker.has_logged("stop every Kafka broker first")
    assert files_of(broker.data) == files
    assert znodes.outline(site) == tree


def there_and_back(site, how, moves):
    with tenant_of(*site.klamm.values()) as tenant, site:
        site.run(site.kafka)
        tenant.write()
        # The first broker to stop takes the only replica of one of these with it.
        create_topic(site[1].address, "single", assignment=[[number] for number in site.brokers])
        Side(site[1]).write("single", [b"first"])
        if how == "in turn":
            site[1].stop()
            assert_refused(site, 1, "broker 2 is" if len(site.brokers) == 2 else "brokers 2, 3 are")
        for number, program in enumerate([site.klamm, site.kafka, site.klamm][:moves], 1):
            site.move(program, how=how)
            tenant.check()
            assert Side(site[1]).values("single", 1) == [b"first"]
            if number < moves:
                tenant.write()
        assert not [path for b in site.klamm.values() for path in b.data.glob("*-stray")]


@pytest.mark.filterwarnings("ignore:No chroot path exists")
def test_a_cluster_that_has_migrated_to_kraft_is_refused(tmp_path, zookeeper):
    """Its controller keeps /controller for good, and no broker is registered any more."""
    site = Site(tmp_path, zookeeper, size=1)
    with znodes.zookeeper_client(site) as client, site:
        claim = b'{"version":2,"brokerid":3000,"timestamp":"1","kraftControllerEpoch":4}'
        client.create("/controller", claim, makepath=True)
        assert site[1].launch().process.wait(START_TIMEOUT_S) == 1
        assert site[1].has_logged("is migrating to KRaft or has done so")
        assert client.get_children("/") == ["controller"]
        assert not site[1].data.exists()


def test_a_cluster_moves_to_klamm_and_back(tmp_path, zookeeper):
    there_and_back(Site(tmp_path, zookeeper, size=2), "in turn", moves=2)


@pytest.mark.conformance
@pytest.mark.parametrize("how", ["in turn", "at once", "kill"])
def test_a_cluster_moves_to_klamm_and_back_and_to_klamm_again(tmp_path, zookeeper, how):
    there_and_back(Site(tmp_path, zookeeper), how, moves=3)


@pytest.mark.conformance
def test_topics_without_ids_get_them(tmp_path, zookeeper):
    with Site(tmp_path, zookeeper, {"inter.broker.protocol.version": "2.7"}, size=2) as site:
        site.run(site.kafka)
        create_topic(site[1].address, "old", replicas=2)
        Side(site[1]).write("old", numbered(0, 3))
        assert "topic_id" not in znodes.read(site, "/brokers/topics/old")
        for count, program in enumerate([site.klamm, site.kafka, site.klamm], 3):
            site.move(program)
            assert Side(site[1]).values("old", count) == numbered(0, count)
            Side(site[1]).write("old", numbered(count, count + 1))


@pytest.mark.conformance
def test_a_locked_cluster_with_a_group_of_the_new_protocol_goes_to_kafka_and_back(
    tmp_path, zookeeper
):
    """Kafka passes over that group's records, and writes classic ones for the same group."""

    def consume(protocol):
        side = Side(site[1], {"bootstrap.servers": site.bootstrap})
        settings = {"group.protocol": protocol, "auto.offset.reset": "earliest"}
        with side.consumer("billing", **settings) as consumer:
            consumer.subscribe(["orders"])
            [message] = consumer.consume(1, 90)
            consumer.commit(message, asynchronous=False)
            return message.value()

    with Site(tmp_path, zookeeper, LOCKING, size=1) as site:
        site.run(site.klamm)
        create_topic(site[1].address, "orders")
        Side(site[1]).write("orders", numbered(0, 4))
        assert consume("consumer") == b"0"
        site.stop()
        chroot = "/" + site.connect.partition("/")[2]
        commands = f"addauth digest klamm:secret\nsetAcl -R {chroot} world:anyone:cdrwa\nquit\n"
        run_tool("org.apache.zookeeper.ZooKeeperMain", "-server", zookeeper.address, stdin=commands)
        del site[1].properties["zookeeper.set.acl"]
        site.move(site.kafka)
        assert consume("classic") == b"1"
        site.move(site.klamm)
        assert consume("classic") == b"2"
        assert consume("consumer") == b"3"


@pytest.mark.conformance
def test_a_log_that_kafka_compacted_just_before_it_was_killed_is_whole(tmp_path, zookeeper):
    """Its gaps lie above the recovery point that Kafka last saved."""
    with Site(tmp_path, zookeeper, {"log.cleaner.backoff.ms": 100}, size=1) as site:
        site.run(site.kafka)
        side = Side(site[1])
        side.create("table", cleanup_policy="compact", segment_bytes=1000)
        checkpoint = site[1].data / "recovery-point-offset-checkpoint"
        eventually(lambda: "table 0 0" in checkpoint.read_text(), 120)
        with Wire(site[1].address) as wire:
            for number in range(100):
                key = b"%d" % number if number % 3 == 0 else b"overwritten"
                append(wire, "table", build_batch([BatchRecord(0, 1 << 40, key, b"%d" % number)]))
        cleaned = site[1].data / "cleaner-offset-checkpoint"
        eventually(lambda: "table" in cleaned.read_text(), 60)
        site.stop("kill")
        assert "table 0 0" in checkpoint.read_text()
        site.run(site.klamm)
        values = Side(site[1]).values("table", 1)
        assert set(numbered(0, 100)[::3]) <= set(values)
        assert len(values) < 100


@pytest.mark.conformance
def test_klamm_finishes_the_deletion_and_the_reassignment_that_kafka_began(tmp_path, zookeeper):
    with Site(tmp_path, zookeeper) as site:
        site.run(site.kafka, 1)  # the controller
        site.run(site.kafka, 2, 3)
        create_topic(site[1].address, "moving", assignment=[[1, 2]])
        create_topic(site[1].address, "doomed", replicas=3)
        write(site, "moving", b"kept")
        site[3].pause()  # Kafka moves replicas only to registered brokers
        move = leadership.ReassignablePartition(partition_index=0, replicas=[2, 3])
        topics = [leadership.ReassignableTopic(name="moving", partitions=[move])]
        site.call(1, leadership.AlterPartitionReassignmentsRequest(topics=topics))
        site[3].kill()
        with znodes.zookeeper_client(site) as client:
            client.create("/admin/delete_topics/doomed")
            eventually(lambda: not (site[1].data / "doomed-0").exists())
        assert znodes.read(site, "/brokers/topics/moving")["adding_replicas"] == {"0": [3]}
        assert znodes.read(site, "/brokers/topics/doomed")
        site.move(site.klamm)
        site.wait_for("moving", replicas=[2, 3], isr={2, 3})
        wait_until_stored(site, "moving", [b"kept"], on=(2, 3))
        eventually(lambda: not [*site[1].data.glob("moving*"), *site[3].data.glob("doomed*")])
        create_topic(site[1].address, "doomed", replicas=3)
        delete_topic(site[1].address, "doomed")


@pytest.mark.conformance
def test_a_replica_that_missed_kafkas_time_is_no_longer_eligible(tmp_path, zookeeper):
    """Kafka commits with acks=1 below the minimum ISR, and does not rewrite a state to do so."""
    with Site(tmp_path, zookeeper, {"min.insync.replicas": 2}, size=2) as site:
        site.run(site.klamm)
        create_topic(site[1].address, "orders", assignment=[[1, 2]])
        write(site, "orders", b"klamm")
        site[2].stop()
        site.stop()
        site.run(site.kafka, 1)
        Klamm(site[1].address)("configs set --topic orders min.insync.replicas=1")
        write(site, "orders", b"kafka")
        Klamm(site[1].address)("configs unset --topic orders min.insync.replicas")
        site.stop("kill")
        assert znodes.read(site, "/brokers/topics/orders/partitions/0/state")["eligible"] == [2]
        site.run(site.klamm, 2)
        assert site.partition("orders").leader_id == -1
        site.run(site.klamm, 1)
        site.wait_until_in_sync("orders")
        assert stored(site[1], "orders") == stored(site[2], "orders") == [b"klamm", b"kafka"]


@pytest.mark.conformance
def test_a_kafka_broker_that_starts_in_a_klamm_cluster_does_no_harm(tmp_path, zookeeper):
    with Site(tmp_path, zookeeper, {"min.insync.replicas": 2}) as site:
        port = Port(site[1])
        site.run(site.klamm)
        create_topic(site[1].address, "load", 3, replicas=3)
        with Load(site, "load", 3) as load:
            load.wait_for_progress()
            site[3].stop()
            site.kafka[3].properties = site[3].properties
            site.kafka[3].launch()
            eventually(lambda: "Apache Kafka's broker 3" in port.health()[1], START_TIMEOUT_S)
            eventually(lambda: site.kafka[3].has_logged("started (kafka.server.KafkaServer)"), 60)
            load.wait_for_progress()
            with znodes.paused(site[1], site[2]), znodes.zookeeper_client(site) as client:
                client.delete("/controller")
                eventually(lambda: site.kafka[3].has_logged("Ready to serve as the new controller"))
            eventually(lambda: znodes.read(site, "/controller")["brokerid"] != 3)
            load.wait_for_progress()
            site.kafka[3].stop()
            eventually(lambda: port.health() == (200, "ok\n"))
            site.run(site.klamm, 3)
            site.wait_until_in_sync("load")
            load.wait_for_progress()
            load.check()
