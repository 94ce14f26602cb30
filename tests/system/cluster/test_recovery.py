"""`klamm recover`, on real brokers whose ZooKeeper has lost its data or gone back in time."""

import json
import shutil
import stat
from contextlib import closing, suppress

import pytest
from confluent_kafka import Producer
from kazoo.client import KazooClient
from kazoo.exceptions import NotEmptyError

from controller.recovery.copy import COPY_FILE, decompress
from controller.store import znodes
from tests.harness import asking
from tests.harness.cli.command import Klamm
from tests.harness.cluster.commands import consume, produce, refusal
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.zookeeper import ZooKeeper, zookeeper_jars
from tests.harness.waiting import eventually
from tests.harness.wire import Wire
from tests.system.cluster import test_command

AUTHORIZED = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "super.users": "User:ANONYMOUS",
}
LOCKED = {
    "zookeeper.set.acl": "true",
    "zookeeper.digest.username": "klamm",
    "zookeeper.digest.password": "secret",
}
QUESTIONS = (
    "topics list --internal",
    "configs describe --topic orders",
    "configs describe --all-brokers",
    "acls list",
    "users list",
    "quotas list",
)


def recover(*arguments):
    result = run([*KLAMM, "recover", *arguments], check=False, timeout_s=120)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr


def copied(broker):
    file = broker.data / COPY_FILE
    return str(decompress(file.read_bytes())) if file.exists() else ""


def producer_ids(cluster):
    with Wire(cluster[cluster.partition("orders").leader_id].address) as wire:
        response = wire.call(asking.fetch_request("orders", 0), 12)
    data, ids = bytes(response.responses[0].partitions[0].records), []
    while data:
        ids.append(int.from_bytes(data[43:51], signed=True))
        data = data[12 + int.from_bytes(data[8:12]) :]
    return ids


def test_a_cluster_is_rebuilt_from_its_directories_one_machine_at_a_time(tmp_path):
    with (
        ZooKeeper(tmp_path / "zookeeper") as zookeeper,
        Cluster(tmp_path, zookeeper, AUTHORIZED) as cluster,
    ):
        klamm = Klamm(cluster.bootstrap)
        klamm("topics create orders --partitions 2 --config retention.ms=-1")
        klamm("topics create gone")
        klamm("topics delete gone")
        klamm("configs set --topic orders max.message.bytes=77777")
        klamm("configs set --all-brokers log.retention.ms=123456789")
        klamm("acls add --allow User:ann --producer --prefixed --topic ann.")
        klamm("acls add --deny User:bob --operation all --topic orders")
        klamm("users set ann", stdin=b"secret")
        klamm("produce orders --partition 0", stdin=b"read\n")
        assert consume(cluster.bootstrap, "orders", 1) == [b"read"]
        klamm("quotas set --user ann --client-id app producer_byte_rate=4321")
        eventually(lambda: all("4321" in copied(broker) for broker in cluster.brokers.values()))
        assert stat.S_IMODE((cluster[1].data / COPY_FILE).stat().st_mode) == 0o600
        behind = cluster.partition("orders").leader_id
        cluster[behind].stop()
        klamm("produce orders --partition 0", stdin=b"unread\n")
        before = [klamm.json(question) for question in QUESTIONS]
        assignment = klamm.rows("topics describe", "topic", "partition", "replicas")
        old_ids, old_epoch = producer_ids(cluster), cluster.partition("orders").leader_epoch
        cluster_id = cluster.describe().cluster_id
        target = "--zookeeper", cluster.connect
        running = cluster[cluster.controller_id()]
        assert "Another broker is using" in recover(*target, running.data)[1]

        zookeeper.kill()
        cluster.kill()
        shutil.rmtree(zookeeper.data)
        zookeeper.start()
        assert "`klamm recover`" in refusal(cluster[1])
        status, said = recover(*target, cluster[behind].data)
        assert (status, "Not finished" in said) == (0, True)
        assert "unfinished recovery" in refusal(cluster[behind])
        others = [broker.data for number, broker in cluster.brokers.items() if number != behind]
        status, said = recover(*target, *others)
        assert (status, "Recovered 2 topic(s) with 5 partition(s)" in said) == (0, True), said
        status, said = recover(*target, *others)
        assert (status, "holds this cluster already" in said) == (1, True)

        cluster.start()
        klamm("health --in-sync --wait")
        assert [klamm.json(question) for question in QUESTIONS] == before
        assert klamm.rows("topics describe", "topic", "partition", "replicas") == assignment
        assert cluster.describe().cluster_id == cluster_id
        assert cluster.partition("orders").leader_epoch > old_epoch
        assert consume(cluster.bootstrap, "orders", 1) == [b"unread"]
        producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True})
        producer.produce("orders", b"new", partition=0)
        assert not producer.flush(60)
        assert producer_ids(cluster)[-1] > max(old_ids)


def test_an_older_zookeeper_is_refused_and_a_lost_broker_can_be_left_out(tmp_path):
    with ZooKeeper(tmp_path / "zookeeper") as zookeeper, Cluster(tmp_path, zookeeper) as cluster:
        shutil.copytree(zookeeper.data, tmp_path / "backup")
        klamm = Klamm(cluster.bootstrap)
        klamm("topics create later")
        klamm("produce later", stdin=b"kept\n")
        eventually(lambda: all("later" in copied(broker) for broker in cluster.brokers.values()))
        cluster.kill()
        zookeeper.kill()
        shutil.rmtree(zookeeper.data)
        shutil.copytree(tmp_path / "backup", zookeeper.data)
        zookeeper.start()
        assert "older state of the cluster" in refusal(cluster[1])

        shutil.rmtree(cluster[3].data)
        file = tmp_path / "server.properties"
        connect = f"{zookeeper.address}/recovered"
        file.write_text(f"\ufeffzookeeper.connect = {connect} \r\nlog.dirs={cluster[1].data}\r\n")
        assert "not a broker's log directory" in recover("--config", file, tmp_path)[1]
        assert "still needs those of broker(s) 2,3" in recover("--config", file)[1]
        assert "--brokers 1,2" in recover("--config", file, cluster[2].data)[1]
        assert "Recovered 1 topic(s)" in recover("--config", file, "--brokers", "1,2")[1]
        for broker in cluster.brokers.values():
            broker.properties["zookeeper.connect"] = connect
        cluster.start()
        klamm("health --in-sync --wait")
        assert klamm("consume later --from-beginning --until-end") == b"kept\n"


def test_a_recovery_is_refused_once_the_broker_has_run_on_its_old_zookeeper(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, size=1) as cluster:
        broker = cluster[1]
        eventually(lambda: copied(broker))
        broker.stop()
        assert recover("--zookeeper", f"{cluster.connect}-outdated", broker.data)[0] == 0
        broker.start()
        produce(broker.address, "later", b"kept")
        eventually(lambda: "later" in copied(broker))
        broker.stop()
        broker.properties["zookeeper.connect"] = f"{cluster.connect}-outdated"
        with pytest.raises(RuntimeError, match="older state of the cluster"):
            broker.start()

        broker.properties["zookeeper.connect"] = f"{cluster.connect}-current"
        assert recover("--zookeeper", f"{cluster.connect}-current", broker.data)[0] == 0
        broker.start()
        assert Klamm(broker.address)("consume later --from-beginning --until-end") == b"kept\n"
        broker.restart()
        broker.properties["zookeeper.connect"] = cluster.connect
        with pytest.raises(RuntimeError, match="older state of the cluster"):
            broker.restart()


def test_the_copy_keeps_what_is_deleted_from_zookeeper_by_hand(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, AUTHORIZED, size=1) as cluster:
        klamm, broker = Klamm(cluster.bootstrap), cluster[1]
        klamm("topics create orders --config retention.ms=-1")
        klamm("acls add --deny User:bob --operation all --topic orders")
        klamm("users set ann", stdin=b"secret")
        eventually(lambda: "/config/users/ann" in copied(broker))
        before = [klamm.json(question) for question in QUESTIONS]
        with closing(KazooClient(cluster.connect)) as client:
            client.start()
            for path in "/config", "/kafka-acl", "/kafka-acl-changes", "/brokers/topics/orders":
                with suppress(NotEmptyError):  # the broker makes its folder of notifications again
                    client.delete(path, recursive=True)
            serial = json.loads(client.get(f"{znodes.COPIES}/1")[0])["serial"]
            client.set(znodes.PRODUCER_IDS, client.get(znodes.PRODUCER_IDS)[0])  # asks for a copy
            client.stop()
        eventually(lambda: decompress((broker.data / COPY_FILE).read_bytes())["serial"] > serial)
        broker.kill()
        broker.properties["zookeeper.connect"] = f"{cluster.connect}-recovered"
        assert recover("--zookeeper", f"{cluster.connect}-recovered", broker.data)[0] == 0
        broker.start()
        assert [klamm.json(question) for question in QUESTIONS] == before


def test_a_locked_cluster_is_not_recovered_into_open_znodes_unasked(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, LOCKED, size=1) as cluster:
        eventually(lambda: copied(cluster[1]))
    arguments = "--zookeeper", f"{cluster.connect}-recovered", cluster[1].data
    status, said = recover(*arguments)
    assert (status, "zookeeper.set.acl" in said) == (1, True)
    assert recover(*arguments, "--override", "zookeeper.set.acl=false")[0] == 0


def test_a_cluster_on_one_machine_recovers_also_the_brokers_that_it_does_not_start(tmp_path):
    options = "--zookeeper-jars", zookeeper_jars(), "--override", *map("=".join, LOCKED.items())
    with test_command.Cluster(tmp_path, "--brokers", 2, *options) as cluster:
        eventually(lambda: len(list(cluster.data.glob(f"broker-*/{COPY_FILE}"))) == 2)
    shutil.rmtree(cluster.data / "zookeeper")
    with test_command.Cluster(tmp_path, "--brokers", 1, "--recover", *options) as cluster:
        assert cluster.has_logged("from broker(s) 1,2.")


def test_a_cluster_on_one_machine_is_recovered_by_its_own_command(tmp_path):
    options = "--brokers", 1, "--zookeeper-jars", zookeeper_jars()
    with test_command.Cluster(tmp_path, *options) as cluster:
        produce(cluster.servers, "events", b"kept")
    shutil.rmtree(cluster.data / "zookeeper")
    (cluster.data / "broker-1" / COPY_FILE).unlink()  # as in a directory of format 1
    with test_command.Cluster(tmp_path, *options, "--recover") as cluster:
        assert consume(cluster.servers, "events", 1) == [b"kept"]
        assert cluster.has_logged("they delete nothing until")
