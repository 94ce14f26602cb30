"""`klamm reassign` and `klamm elect`, against three brokers."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.harness.cli.command import PATIENCE_S, SERVERS, Klamm, next_line
from tests.harness.ports import free_port
from tests.harness.servers import kafka
from tests.harness.servers.broker import Broker
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually

PROPERTIES = {
    "auto.leader.rebalance.enable": False,
    "replica.fetch.max.bytes": 65_536,
    "replica.fetch.backoff.ms": 100,
}


def kraft_nodes(directory, version):
    """Node 1 is the controller too."""
    controller = f"127.0.0.1:{free_port()}"
    nodes = {}
    for number in 1, 2, 3:
        node = nodes[number] = kafka.Kafka(directory / str(number), PROPERTIES, version)
        listeners = f"PLAINTEXT://{node.address}"
        node.properties |= {
            "node.id": str(number),
            "process.roles": "broker,controller" if number == 1 else "broker",
            "listeners": listeners + (f",CONTROLLER://{controller}" if number == 1 else ""),
            "controller.quorum.voters": f"1@{controller}",
        }
        node.data.mkdir(parents=True, exist_ok=True)
        if number == 1:
            node.prepare()
        else:
            first = (nodes[1].data / "meta.properties").read_text().splitlines()
            [cluster_id] = [line for line in first if line.startswith("cluster.id=")]
            (node.data / "meta.properties").write_text(f"version=1\nnode.id={number}\n{cluster_id}")
    return nodes


@pytest.fixture(scope="module", params=SERVERS)
def brokers(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with ExitStack() as running:
        if request.param == kafka.VERSION_4:
            servers = kraft_nodes(directory, request.param)
        else:
            zookeeper = running.enter_context(ZooKeeper(directory / "zookeeper"))
            servers = {}
            for number in 1, 2, 3:
                given = PROPERTIES | {"broker.id": number, "zookeeper.connect": zookeeper.address}
                home = directory / str(number)
                servers[number] = (
                    kafka.Kafka(home, given, zookeeper=zookeeper)
                    if request.param
                    else Broker(home, given)
                )
        for server in servers.values():
            running.callback(server.launch().kill)
        for server in servers.values():
            server.wait_until_ready()
        yield servers


@pytest.fixture(scope="module")
def klamm(brokers):
    command = Klamm(brokers[1].address)
    command("health --wait 120 --brokers 3")
    return command


def plan_of(topic, replicas):
    entry = {"topic": topic, "partition": 0, "replicas": replicas}
    return json.dumps({"version": 1, "partitions": [entry]}).encode()


def placed(klamm, topic, replicas):
    klamm(f"topics create {topic}")
    klamm("reassign run -", stdin=plan_of(topic, replicas))


def throttles(klamm, topic):
    names = [
        *klamm.rows(f"configs describe --topic {topic}", "name"),
        *klamm.rows("configs describe --broker 2", "name"),
    ]
    return [name for (name,) in names if "throttled" in name]


def test_a_plan_empties_a_broker_under_a_bar_and_leaves_no_throttle(klamm, topic, tmp_path):
    klamm(f"topics create {topic} --partitions 6 --replication-factor 2")
    lines = [b"%d:%s\n" % (number, bytes(500)) for number in range(600)]
    klamm(f"produce {topic} --key-separator :", stdin=b"".join(lines))
    (tmp_path / "plan").write_bytes(klamm(f"reassign plan {topic} --brokers 1,2"))
    shown = klamm.on_a_terminal(f"reassign run {tmp_path / 'plan'} --throttle 5MB", "stderr")
    assert f"\r[{'#' * 30}] 100%" in shown
    assert "Removed the throttle." in shown
    replicas = sorted(klamm.rows(f"topics describe {topic}", "replicas"))
    assert replicas == 3 * [([1, 2],)] + 3 * [([2, 1],)]
    eventually(lambda: not throttles(klamm, topic))
    read = klamm(f"consume {topic} --from-beginning --until-end --key-separator :")
    assert sorted(read.splitlines(keepends=True)) == sorted(lines)


def test_a_throttled_move_outlasts_ctrl_c_and_is_cancelled(klamm, topic):
    placed(klamm, topic, [1])
    klamm(f"produce {topic}", stdin=(bytes(10_000) + b"\n") * 500)
    with klamm.running("reassign run - --throttle 1000") as moving:
        moving.stdin.write(plan_of(topic, [2]))
        moving.stdin.close()
        assert next_line(moving.stderr) == b"Moved 0 of 1 partition.\n"
        moving.send_signal(signal.SIGINT)
        assert moving.wait(PATIENCE_S) == 130
        assert b"The moves go on" in moving.stderr.read()
    assert klamm.rows("reassign list", "adding", "removing") == [([2], [1])]
    assert len(throttles(klamm, topic)) >= 2
    assert klamm.rows("reassign cancel", "topic") == [(topic,)]
    eventually(lambda: klamm.rows(f"topics describe {topic}", "replicas") == [([1],)])
    eventually(lambda: not throttles(klamm, topic))
    assert "Broker 9 is not" in klamm.fails(5, "reassign run -", stdin=plan_of(topic, [9]))


def test_the_lead_goes_back_to_the_first_replica_once_that_is_in_sync(brokers, klamm, topic):
    placed(klamm, topic, [3, 1])
    klamm(f"topics create {topic}-lone")
    klamm("reassign run -", stdin=plan_of(f"{topic}-lone", [3]))
    brokers[3].stop()
    eventually(lambda: klamm.rows(f"topics describe {topic} --under-replicated", "isr") == [([1],)])
    eventually(lambda: "1 partition without a leader" in klamm.run("health", status=None).stderr)
    assert b"not in sync" in klamm.run(f"elect {topic}", status=1).stdout
    assert b"is running" in klamm.run(f"elect {topic}-lone --unclean", status=1).stdout
    brokers[3].start()
    klamm("health --wait 120 --brokers 3 --in-sync")
    assert klamm.rows(f"elect {topic}", "elected") == [(True,)]
    eventually(lambda: klamm.rows(f"topics describe {topic}", "leader") == [(3,)])
