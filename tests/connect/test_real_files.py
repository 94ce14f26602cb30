"""The kinds of worker files, connector files and variables that people bring from Kafka."""

import asyncio
import json

import pytest

from client.admin.admin import Admin
from client.network.config import open_cluster
from common.settings import ConfigError
from connect.node import ConnectNode
from connect.runtime.connector_config import ConfigValidation
from connect.runtime.worker_config import WorkerConfig
from host.real import real_host
from klamm.cli.connect import read_connector, worker_properties
from tests.harness.connect.worker import KLAMM, TEXT, Worker, await_lines, consume, fill
from tests.harness.servers.server import as_properties
from tests.harness.waiting import eventually

ALONE = {"offset.storage.file.filename": "offsets"}
TOPICS = {f"{kind}.storage.topic": kind for kind in ("config", "offset", "status")}
SINK = {"name": "n", "connector.class": "FileStreamSink", "topics": "t"}
SOURCE = {"name": "n", "connector.class": "FileStreamSource", "topic": "t"}
MONITOR = "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor"


def checked(worker, connector=None):
    """Check properties as a start does. Nothing listens or connects."""

    async def check():
        node = ConnectNode(real_host(), config)
        return connector and ConfigValidation(as_properties(connector), node._environment)

    config = WorkerConfig(as_properties(worker))
    return asyncio.run(check()) or config


def test_the_variables_of_confluents_image_describe_a_worker():
    variables = {f"CONNECT_{k.upper().replace('.', '_')}": v for k, v in TOPICS.items()} | {
        "CONNECT_BOOTSTRAP_SERVERS": "127.0.0.1:1",
        "CONNECT_GROUP_ID": "compose",
        "CONNECT_REST_PORT": "28083",
        "CONNECT_REST_ADVERTISED_HOST_NAME": "connect",
        "CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE": "false",
        "CONNECT_INTERNAL_KEY_CONVERTER": "org.apache.kafka.connect.json.JsonConverter",
        "CONNECT_PLUGIN_PATH": "/nowhere/java,/nowhere/components",
        "CONNECT_LOG4J_ROOT_LOGLEVEL": "INFO",
        "CONNECT_PORT": "tcp://127.0.0.1:8083",
    }
    config = checked(worker_properties(None, variables, []))
    assert (config.group, str(config.listeners[0].address)) == ("compose", "127.0.0.1:28083")
    assert config.given["value.converter.schemas.enable"] == "false"
    ignored, unreachable = config.warnings()
    assert "internal.key.converter" in ignored
    assert "set listeners=http://:28083 and rest.password" in unreachable


def test_debeziums_bare_variables_count_only_without_a_file(tmp_path):
    variables = {"GROUP_ID": "1", "HOME": "/", "CONNECT_SESSION_TIMEOUT_MS": "9"}
    assert worker_properties(None, variables, []) == {"group.id": "1", "session.timeout.ms": "9"}
    (tmp_path / "worker").write_text("")
    assert worker_properties(str(tmp_path / "worker"), variables, []) == {"session.timeout.ms": "9"}


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"access.control.allow.origin": "*"}, "access.control.allow.origin"),
        ({"sasl.kerberos.service.name": "kafka"}, "sasl.kerberos.service.name"),
        ({"producer.acks": 1}, "producer.acks has no effect"),
        ({"producer.interceptor.classes": MONITOR}, "producer.interceptor.classes"),
        ({"consumer.max.poll.record": 5}, "Did you mean max.poll.records?"),
        ({"group.id": "left-over"}, "the worker stands alone"),
        ({"offset.flush.interval.ms": 2**63 - 1, "exactly.once.source.support": "preparing"}, None),
        ({"consumer.max.poll.records": 5, "producer.max.request.size": 10**7}, None),
        (
            {
                "connector.client.config.override.policy": "org.apache.kafka.connect.connector."
                "policy.PrincipalConnectorClientConfigOverridePolicy"
            },
            None,
        ),
    ],
)
def test_a_worker_starts_and_says_what_has_no_effect(given, warning):
    assert [warning in each for each in checked(ALONE | given).warnings()] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("value.converter.schemas.enable", ""),
        ("key.converter.schema.enable", " Did you mean key.converter.schemas.enable?"),
    ],
)
def test_an_unknown_option_is_not_taken_for_that_of_the_other_converter(name, hint, caplog):
    checked(ALONE | {"value.converter": "StringConverter", name: "false"})
    assert caplog.messages == [f"The converter does not declare {name!r}.{hint}"]


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ({"rest.extension.classes": "com.example.Login"}, "set rest.password"),
        ({"listeners": "http://0.0.0.0:8083"}, "set rest.password"),
        ({"exactly.once.source.support": "enabled"}, "if records may be repeated"),
        ({"producer.partitioner.class": "com.example.Own"}, "A transform can"),
        ({"consumer.interceptor.classes": "com.example.Decrypt"}, "A transform can"),
        (TOPICS | {"group.id": "g", "offset.storage.file.filename": __file__}, "group.id=$"),
    ],
)
def test_what_protects_or_routes_data_is_refused_with_the_nearest_thing(given, nearest):
    with pytest.raises(ConfigError, match=nearest):
        checked(ALONE | given)


@pytest.mark.parametrize(
    ("has_files", "group", "warning"),
    [(False, "g", "one of a group"), (True, None, "stands alone")],
)
def test_with_properties_for_both_modes_connectors_files_decide(has_files, group, warning):
    config = WorkerConfig(ALONE | TOPICS | {"group.id": "g"}, has_files)
    assert (config.group, bool(config.offsets_file)) == (group, has_files)
    assert warning in config.warnings()[0]


def test_a_connector_starts_with_settings_that_kafka_takes():
    given = SOURCE | {
        "producer.override.retries": 5,
        "producer.override.enable.idempotence": True,
        "errors.deadletterqueue.topic.name": "dead",
        "transforms": "wrap",
        "transforms.wrap.type": "org.apache.kafka.connect.transforms.HoistField$Value",
        "transforms.wrap.field": "line",
        "transforms.wrap._comment": "Each line becomes an object.",
    }
    validation = checked(ALONE, given)
    assert (validation.errors, len(validation.warnings)) == ({}, 2)
    assert "transforms.wrap._comment" in validation.ignored()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["sink.json", "sink.conf"])
def test_a_json_file_has_either_shape(tmp_path, encoding, name):
    settings = SINK | {"tasks.max": 2, "errors.log.enable": True}
    for body in settings, {"name": "n", "config": settings, "tasks": [], "remark": "Ours."}:
        (tmp_path / name).write_text(f"\r\n{json.dumps(body, indent=2)}", encoding)
        assert read_connector(str(tmp_path / name)) == ("n", as_properties(settings), "STARTED")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": "n",}', "not JSON: .* line 1 column 1[34]"),
        ("[]", "expected one JSON object"),
        ('{"config": {}, "initial_state": "ASLEEP"}', "expected one of RUNNING"),
        ('{"topics": ["t"]}', "topics: expected a string"),
    ],
)
def test_a_bad_json_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"bad\.json: .*{cause}"):
        read_connector(str(tmp_path / "bad.json"))


class WorkerOfVariables(Worker):
    def command(self):
        variables = [
            f"CONNECT_{k.upper().replace('.', '_')}={v}" for k, v in self.properties.items()
        ]
        return ["env", *variables, *KLAMM, "connect", *self.files]


@pytest.mark.parametrize("kind", [Worker, WorkerOfVariables])
def test_a_file_on_the_command_line_starts_in_its_initial_state(broker, topic, tmp_path, kind):
    fill(broker, topic, [b"line"])
    config = SINK | TEXT | {"topics": topic, "file": str(tmp_path / "out")}
    file = tmp_path / "sink.json"
    file.write_text(json.dumps({"name": "n", "config": config, "initial_state": "STOPPED"}))
    with kind(tmp_path / "worker", broker, None, file) as worker:
        worker.reach("n", "STOPPED")
        worker.call("PUT", "/connectors/n/resume")
        assert await_lines(tmp_path / "out", 1) == ["line"]


def test_max_poll_records_limits_what_a_task_is_given(broker, topic, tmp_path):
    (tmp_path / "sizes.py").write_text(
        "from klamm.connector import SinkConnector, SinkTask\n"
        "class Note(SinkTask):\n"
        "    def put(self, records):\n"
        "        with open(self.config['file'], 'a') as file:\n"
        "            print(*(record.value for record in records), file=file)\n"
        "class Sizes(SinkConnector):\n"
        "    task = Note\n"
    )
    fill(broker, topic, [b"%d" % number for number in range(7)])
    properties = {"plugin.path": tmp_path, "consumer.max.poll.records": 5}
    with Worker(tmp_path / "worker", broker, properties) as worker:
        own = {"consumer.override.max.poll.records": 3, "consumer.override.fetch.max.bytes": 1}
        for name, overrides in ("own", own), ("inherited", {}):
            config = {"topics": topic, "file": tmp_path / name}
            worker.create(name, "Sizes", TEXT | config | overrides)
        assert await_lines(tmp_path / "own", 3) == ["0 1 2", "3 4 5", "6"]
        assert await_lines(tmp_path / "inherited", 2) == ["0 1 2 3 4", "5 6"]


def test_without_a_reset_a_sink_reads_only_from_an_offset_that_it_has(
    worker, broker, topic, tmp_path
):
    fill(broker, topic, [b"first", b"second"])
    config = {
        "topics": topic,
        "file": tmp_path / "out",
        "consumer.override.auto.offset.reset": "none",
    }
    worker.create(topic, "FileStreamSink", TEXT | config)
    assert f"has no offset for {topic}-0" in worker.trace(topic)

    def resume_at(offset):
        place = {"kafka_topic": topic, "kafka_partition": 0}
        body = {"offsets": [{"partition": place, "offset": {"kafka_offset": offset}}]}
        worker.call("PUT", f"/connectors/{topic}/stop")
        worker.reach(topic, "STOPPED")
        assert worker.call("PATCH", f"/connectors/{topic}/offsets", body).status == 200
        worker.call("PUT", f"/connectors/{topic}/resume")

    resume_at(1)
    assert await_lines(tmp_path / "out", 1) == ["second"]
    resume_at(9)
    assert f"Cannot read {topic}-0" in worker.trace(topic)


@pytest.mark.parametrize("tolerance", ["none", "all"])
def test_a_record_beyond_max_request_size_is_not_sent(worker, broker, topic, tmp_path, tolerance):
    (tmp_path / "in").write_text(f"first\n{'x' * 1000}\nlast\n")
    config = {"file": tmp_path / "in", "topic": topic, "errors.tolerance": tolerance}
    limit = {"producer.override.max.request.size": 1000}
    worker.create(topic, "FileStreamSource", TEXT | config | limit)
    if tolerance == "none":
        assert "more than max.request.size" in worker.trace(topic)
    wanted = [b"first"] if tolerance == "none" else [b"first", b"last"]
    assert [record.value for record in consume(broker, topic, len(wanted))] == wanted


def test_a_batch_lingers_until_it_is_full_or_the_task_stops(worker, broker, topic, tmp_path):
    (tmp_path / "in").write_text("first\n")
    fill(broker, topic, [b"earlier"])
    config = {"file": tmp_path / "in", "topic": topic, "producer.override.linger.ms": 3_600_000}
    worker.create(topic, "FileStreamSource", TEXT | config | {"producer.override.batch.size": 1000})
    eventually(lambda: worker.get(f"/connectors/{topic}/topics")[topic]["topics"])
    assert len(consume(broker, topic, 1)) == 1
    with open(tmp_path / "in", "a") as file:
        file.write(f"{'x' * 2000}\n")
    assert len(consume(broker, topic, 3)) == 3
    worker.call("PUT", f"/connectors/{topic}/topics/reset")
    with open(tmp_path / "in", "a") as file:
        file.write("last\n")
    eventually(lambda: worker.get(f"/connectors/{topic}/topics")[topic]["topics"])
    worker.call("PUT", f"/connectors/{topic}/stop")
    assert consume(broker, topic, 4)[-1].value == b"last"


def test_a_new_topic_is_created_as_its_group_says(worker, broker, topic, tmp_path):
    (tmp_path / "in").write_text("line\n")
    creation = {
        "groups": "other, short",
        "default.partitions": 3,
        "default.retention.ms": 9_000_000,
        "other.include": ".*",
        "other.exclude": topic,
        "other.partitions": 2,
        "short.include": f"none, {topic}",
        "short.partitions": 1,
    }
    config = {f"topic.creation.{name}": value for name, value in creation.items()}
    worker.create(topic, "FileStreamSource", config | {"file": tmp_path / "in", "topic": topic})
    consume(broker, topic, 1)

    async def describe():
        cluster = open_cluster(real_host(), {"bootstrap.servers": broker.address}, "test")
        topics, settings = (
            await Admin(cluster).list_topics(),
            await Admin(cluster).describe_configs([topic]),
        )
        cluster.close()
        return len(topics[topic].partitions), {each.name: each.value for each in settings[topic]}

    partitions, settings = asyncio.run(describe())
    assert (partitions, settings["retention.ms"]) == (1, "9000000")
