"""Kafka's own command-line programs against three brokers, with what they print checked."""

import json
import re
from contextlib import closing

import pytest

from protocol.errors import Code
from tests.harness.cluster.commands import reassign
from tests.harness.conformance.checks import fill, settles
from tests.harness.conformance.groups import Group
from tests.harness.conformance.tools import Tools, main_class
from tests.harness.requests import end_offset, read
from tests.harness.servers.kafka import VERSION, VERSION_4, run_tool
from tests.harness.transactions.session import Session, coordinator_of, stable_offset
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module", params=[VERSION, VERSION_4])
def tools(request, cluster, tmp_path_factory):
    log = tmp_path_factory.mktemp("tools") / "tools.log"
    with closing(Tools(request.param, cluster.bootstrap, log)) as running:
        yield running


@pytest.fixture
def as_file(tmp_path):
    def write(content):
        (tmp_path / "input.json").write_text(json.dumps({"version": 1, **content}))
        return tmp_path / "input.json"

    return write


def rows(output, *columns):
    """Some columns of a table whose cells hold no spaces."""
    lines = [line.split() for line in output.splitlines() if line.strip()]
    start = next(number for number, line in enumerate(lines) if columns[0] in line)
    places = [lines[start].index(column) for column in columns]
    return [[line[place] for place in places] for line in lines[start + 1 :]]


def test_topics_are_created_described_grown_and_deleted(tools, topic):
    def partitions():
        pattern = r"Partition: (\d)\tLeader: (\d)\tReplicas: (\S+)\tIsr: (\S+)"
        return re.findall(pattern, tools(f"topics --describe --topic {topic}"))

    create = f"topics --create --topic {topic} --config retention.ms=5000 --replica-assignment"
    assert f"Created topic {topic}." in tools(create, "1:2,3:1")
    assert "already exists" in tools(create, "1:2,3:1", status=1)
    too_many = f"topics --create --topic {topic}-2 --replication-factor 4"
    assert "InvalidReplicationFactorException" in tools(too_many, status=1)
    assert partitions() == [("0", "1", "1,2", "1,2"), ("1", "3", "3,1", "3,1")]
    summary = "PartitionCount: 2\tReplicationFactor: 2\tConfigs: retention.ms=5000\n"
    assert summary in tools(f"topics --describe --topic {topic}")
    assert topic in tools("topics --list").split()
    for trouble in ("under-replicated", "unavailable", "under-min-isr"):
        assert not tools(f"topics --describe --topic {topic} --{trouble}-partitions").strip()
    tools(f"topics --alter --topic {topic} --partitions 3 --replica-assignment 1:2,3:1,2:3")
    assert partitions()[2:] == [("2", "2", "2,3", "2,3")]
    tools(f"topics --delete --topic {topic}")
    assert topic not in tools("topics --list").split()


@pytest.mark.parametrize(
    ("entity", "name", "value", "shown"),
    [
        ("--topic {}", "cleanup.policy", "[compact,delete]", "cleanup.policy=compact,delete "),
        ("--broker 2", "log.retention.ms", "86400000", "log.retention.ms=86400000 "),
        ("--broker-defaults", "message.max.bytes", "2000000", "message.max.bytes=2000000 "),
        ("--user {}", "producer_byte_rate", "1024", "producer_byte_rate=1024.0"),
        ("--user {} --client app", "consumer_byte_rate", "2048", "consumer_byte_rate=2048.0"),
        ("--user {}", "SCRAM-SHA-512", "[password=secret]", "SCRAM-SHA-512=iterations=4096"),
    ],
    ids=["topic", "broker", "all-brokers", "user", "client", "password"],
)
def test_configs_are_added_described_and_deleted(
    tools, new_topic, topic, entity, name, value, shown
):
    command = f"configs {entity.format(new_topic(topic, [1]))}"
    assert "Completed updating" in tools(command, "--alter", "--add-config", f"{name}={value}")
    settles(lambda: shown in tools(command, "--describe"), True)
    assert "Completed updating" in tools(command, "--alter", "--delete-config", name)
    settles(lambda: name in tools(command, "--describe"), False)


def test_all_configs_are_described_and_a_bad_one_is_refused(tools, cluster, new_topic, topic):
    assert f"log.dirs={cluster[3].data} " in tools("configs --broker 3 --describe --all")
    command = f"configs --topic {new_topic(topic, [1])}"
    assert "segment.bytes=1073741824 " in tools(command, "--describe", "--all")
    refusal = tools(command, "--alter", "--add-config", "retention.ms=soon", status=1)
    assert "InvalidConfigurationException" in refusal


def test_groups_are_listed_described_reset_and_deleted(tools, cluster, new_topic, topic):
    fill(cluster, new_topic(topic, [1]), 5)
    group = Group(cluster, topic)
    group.commit(2)
    command = f"consumer-groups --group {topic}"
    columns = "TOPIC", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"
    assert topic in tools("consumer-groups --list").split()
    assert rows(tools(command, "--describe"), *columns) == [[topic, "2", "5", "3"]]
    resets = {"--shift-by 1": 3, "--to-latest": 5, "--by-duration PT1H": 0, "--to-offset 4": 4}
    for how, offset in resets.items():
        tools(f"{command} --reset-offsets --topic {topic} --execute {how}")
        assert group.offsets() == [offset]
    assert "Successful" in tools(f"{command} --delete-offsets --topic {topic}")
    assert group.offsets() == []
    group.commit(1)
    assert "was successful" in tools(command, "--delete")
    assert topic not in tools("consumer-groups --list").split()


def test_a_groups_members_are_described(tools, cluster, topic):
    Group(cluster, topic).join()
    command = f"consumer-groups --describe --group {topic}"
    assert tools(command, "--state").split()[-3:] == ["range", "Stable", "1"]
    members = rows(tools(command, "--members"), "GROUP-INSTANCE-ID", "HOST", "CLIENT-ID")
    assert members == [["the-instance", "/127.0.0.1", "wire"]]
    assert [topic, "Stable"] in rows(tools("consumer-groups --list --state"), "GROUP", "STATE")


def test_acls_are_added_listed_and_removed(tools, topic):
    def listed():
        output = tools(f"acls --list --topic {topic}-1 --resource-pattern-type match")
        pattern = r"principal=(\S+), host=(\S+), operation=(\w+), permissionType=(\w+)"
        return sorted(re.findall(pattern, output))

    producer = f"--allow-principal User:ann --producer --topic {topic}"
    tools(f"acls --add {producer} --resource-pattern-type prefixed")
    tools(f"acls --add --deny-principal User:bob --deny-host 127.0.0.2 --topic {topic}-1")
    denied = [("User:bob", "127.0.0.2", "ALL", "DENY")]
    allowed = [("User:ann", "*", name, "ALLOW") for name in ("CREATE", "DESCRIBE", "WRITE")]
    settles(listed, allowed + denied)
    tools(f"acls --remove --force {producer} --resource-pattern-type prefixed")
    settles(listed, denied)


def test_a_reassignment_is_planned_throttled_and_verified(
    tools, cluster, new_topic, topic, as_file
):
    fill(cluster, new_topic(topic, [1]), 5)
    wanted = as_file({"topics": [{"topic": topic}]})
    proposal = tools(
        "reassign-partitions --generate --broker-list 3 --topics-to-move-json-file", wanted
    )
    plan = json.loads(proposal.split("Proposed partition reassignment configuration")[1])
    assert [partition["replicas"] for partition in plan["partitions"]] == [[3]]
    command = f"reassign-partitions --reassignment-json-file {as_file(plan)}"

    started = tools(command, "--execute", "--throttle", 100_000)
    assert f"Successfully started partition reassignment for {topic}-0" in started
    settles(lambda: "throttled.rate=100000" in tools("configs --broker 3 --describe"), True)
    cluster.wait_for(topic, leader=3, replicas=[3])
    settles(lambda: f"{topic}-0 is completed" in tools(command, "--verify"), True)
    assert "No partition reassignments found" in tools("reassign-partitions --list")
    for entity in ("--broker 3", f"--topic {topic}"):
        settles(lambda e=entity: ".throttled." in tools(f"configs {e} --describe"), False)
    with Wire(cluster[3].address) as wire:
        assert end_offset(wire, topic) == 5


def test_a_slow_reassignment_is_listed_and_cancelled(tools, cluster, new_topic, topic, as_file):
    fill(cluster, new_topic(topic, [1]), 8, value=bytes(900_000))
    plan = as_file({"partitions": [{"topic": topic, "partition": 0, "replicas": [2]}]})
    command = f"reassign-partitions --reassignment-json-file {plan}"
    # The tool starts the move straight after it sets the throttle, which takes a moment to spread.
    for side, broker_id in (("leader", 1), ("follower", 2)):
        prefix = f"--alter --add-config {side}.replication.throttled"
        tools(f"configs --topic {topic} {prefix}.replicas=*")
        tools(f"configs --broker {broker_id} {prefix}.rate=1000")
    tools(command, "--execute", "--throttle", 1000)
    listed = f"{topic}-0: replicas: 2,1. adding: 2. removing: 1."
    assert listed in tools("reassign-partitions --list")
    assert "Adding Replicas: 2\tRemoving Replicas: 1" in tools(f"topics --describe --topic {topic}")
    assert "still in progress" in tools(command, "--verify")
    assert "Successfully cancelled partition reassignment" in tools(command, "--cancel")
    cluster.wait_for(topic, leader=1, replicas=[1])


def test_the_preferred_leader_is_elected(tools, cluster, new_topic, topic):
    assert reassign(cluster, new_topic(topic, [1, 2]), [2, 1]) == Code.NONE
    cluster.wait_for(topic, leader=1, replicas=[2, 1])
    command = f"leader-election --topic {topic} --partition 0 --election-type"
    done = f"Successfully completed leader election (PREFERRED) for partitions {topic}-0"
    assert done in tools(command, "preferred")
    cluster.wait_for(topic, leader=2)
    for kind in ("preferred", "unclean"):
        assert f"Valid replica already elected for partitions {topic}-0" in tools(command, kind)


def test_log_dirs_show_each_replicas_size(tools, cluster, new_topic, topic):
    fill(cluster, new_topic(topic, [1, 3]), 5)
    with Wire(cluster[1].address) as wire:
        size = len(read(wire, topic, 0))
    output = tools(f"log-dirs --describe --topic-list {topic}")
    found = {
        broker["broker"]: (place["logDir"], place["error"], place["partitions"])
        for broker in json.loads(output[output.index("{") :])["brokers"]
        for place in broker["logDirs"]
    }
    replica = {"partition": f"{topic}-0", "size": size, "offsetLag": 0, "isFuture": False}
    assert found == {n: (str(cluster[n].data), None, [replica] * (n != 2)) for n in (1, 2, 3)}


def test_a_transaction_is_listed_described_and_aborted(tools, cluster, new_topic, topic):
    with Wire(cluster[1].address) as wire:
        coordinator = coordinator_of(wire, topic)
    place = f"--topic {new_topic(topic, [coordinator])} --partition 0"
    with Wire(cluster[coordinator].address) as wire:
        session = Session(wire, topic, topic).start()
        session.write()
        columns = "TransactionalId", "Coordinator", "ProducerId", "TransactionState"
        ongoing = [topic, str(coordinator), str(session.producer_id), "Ongoing"]
        assert ongoing in rows(tools("transactions list"), *columns)
        described = tools(f"transactions describe --transactional-id {topic}")
        assert rows(described, "TopicPartitions") == [[f"{topic}-0"]]
        producers = tools(f"transactions describe-producers {place}")
        assert rows(producers, "ProducerId", "CurrentTransactionStartOffset") == [[ongoing[2], "0"]]
        hanging = tools(f"transactions find-hanging {place} --max-transaction-timeout 0")
        assert rows(hanging, "Topic") == []
        tools(f"transactions abort {place} --start-offset 0")
        assert stable_offset(wire, topic) == 2


def test_records_are_deleted_and_offsets_shown(tools, cluster, new_topic, topic, as_file):
    fill(cluster, new_topic(topic, [1, 2]), 5)
    before = as_file({"partitions": [{"topic": topic, "partition": 0, "offset": 3}]})
    assert f"{topic}-0\tlow_watermark: 3" in tools("delete-records --offset-json-file", before)
    for end, offset in (("earliest", 3), ("latest", 5)):
        assert tools(f"get-offsets --topic {topic} --time {end}").split() == [f"{topic}:0:{offset}"]


def test_the_cluster_and_its_apis_are_shown(tools, cluster):
    assert f"Cluster ID: {cluster.describe().cluster_id}" in tools("cluster cluster-id")
    usable = 17 if tools.version == VERSION else 18
    assert tools("broker-api-versions").count(f"Fetch(1): 0 to 18 [usable: {usable}]") == 3


def test_kafka_4s_tools_use_the_newer_apis(cluster, new_topic, topic, as_file, tmp_path):
    with Wire(cluster[1].address) as wire:
        coordinator = coordinator_of(wire, topic)
    with Wire(cluster[coordinator].address) as wire:
        Session(wire, new_topic(topic, [1]), topic).start()
    with closing(Tools(VERSION_4, cluster.bootstrap, tmp_path / "tools.log")) as tools:
        tools(f"topics --create --topic {topic}-5 --partitions 5")
        pages = tools(f"topics --describe --topic {topic}.* --partition-size-limit-per-response 2")
        shown = re.findall(r"Topic: (\S+)\tPartition: (\d)", pages)
        # The tool prints the topics in the order of a HashMap.
        assert sorted(shown) == [(topic, "0"), *((f"{topic}-5", number) for number in "01234")]

        tools(f"configs --group {topic} --alter --add-config consumer.session.timeout.ms=50000")
        settles(lambda: topic in tools("configs --entity-type groups --describe"), True)
        assert f"topic {topic}-5" in tools("configs --entity-type topics --describe")

        plan = as_file({"partitions": [{"topic": topic, "partition": 0, "replicas": [1, 2]}]})
        command = f"reassign-partitions --execute --reassignment-json-file {plan}"
        refusal = tools(command, "--disallow-replication-factor-change", status=1)
        assert "from 1 to 2" in refusal

        for pattern, listed in ((f"{topic[:-1]}.", [[topic]]), (topic[:-1], [])):
            found = tools("transactions list --transactional-id-pattern", pattern)
            assert rows(found, "TransactionalId") == listed


def test_the_console_consumer_prints_what_the_console_producer_read(
    tools, cluster, new_topic, topic
):
    def console(script, *arguments, stdin=""):
        common = "--bootstrap-server", cluster.bootstrap, "--topic", topic
        main = main_class(script, tools.version)
        return run_tool(main, *common, *arguments, version=tools.version, stdin=stdin).stdout

    def switches(verb, option):
        option = "--property" if tools.version == VERSION else option
        return [word for part in ("key", "headers") for word in (option, f"{verb}.{part}=true")]

    new_topic(topic, [2, 3, 1])
    lines = "".join(f"number:{n}\tkey {n}\tvalue {n}\n" for n in range(10))
    console("console-producer", *switches("parse", "--reader-property"), stdin=lines)
    wanted = "--from-beginning", "--max-messages", 10, "--group", topic
    printed = console("console-consumer", *wanted, *switches("print", "--formatter-property"))
    assert printed == lines
    assert Group(cluster, topic).offsets() == [10]


def test_the_performance_clients_count_every_record(tools, cluster, new_topic, topic):
    new_topic(topic, [1, 2, 3], [2, 3, 1])
    load = f"--topic {topic} --num-records 5000 --record-size 100 --throughput -1".split()
    settings = "--producer-props", f"bootstrap.servers={cluster.bootstrap}", "acks=all"
    assert "5000 records sent" in tools.run("producer-perf-test", *load, *settings)
    read_back = tools(f"consumer-perf-test --topic {topic} --messages 5000 --timeout 60000")
    assert rows(read_back.replace(" ", "").replace(",", " "), "data.consumed.in.nMsg") == [["5000"]]


def test_the_latency_client_gets_each_record_back(tools, cluster, new_topic, topic):
    new_topic(topic, [1, 2, 3])
    output = tools.run("e2e-latency", cluster.bootstrap, topic, 200, "all", 100)
    assert re.search(r"Avg latency: .* ms\nPercentiles: 50th = \d+", output)
    with Wire(cluster[1].address) as wire:
        eventually(lambda: end_offset(wire, topic) == 200)
