"""The converters in real workers: keys and headers, a registry that fails, and logins."""

import json
import pickle
import subprocess
import sys

import pytest

from klamm.connector import SourceRecord
from tests.harness.checkout import CHECKOUT
from tests.harness.connect.values import SPOT, TEXT
from tests.harness.connect.worker import Worker, await_lines, consume, fill, lines_of
from tests.harness.servers.registry import Registry
from tests.harness.waiting import eventually

AVRO = "io.confluent.connect.avro.AvroConverter"
CLASSES = [
    AVRO,
    "io.confluent.connect.json.JsonSchemaConverter",
    "io.confluent.connect.protobuf.ProtobufConverter",
]
PASSWORD = "open-sesame"


def using(plugin, url, side="value", **options):
    given = {"schema.registry.url": url} | {k.replace("_", "."): v for k, v in options.items()}
    return {f"{side}.converter": plugin} | {f"{side}.converter.{k}": v for k, v in given.items()}


def tolerant(topic):
    return {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": f"{topic}-dead"}


@pytest.mark.parametrize("plugin", CLASSES)
def test_keys_and_values_go_through_a_topic(plugin, worker, broker, registry, topic, tmp_path):
    sent = [SourceRecord(topic, value, key="k", key_schema=TEXT) for value in (SPOT, None)]
    (tmp_path / "in").write_bytes(pickle.dumps(sent))
    in_header = {"value_schema_id_serializer": "HeaderSchemaIdSerializer"}
    config = using(plugin, registry.url, "key") | using(plugin, registry.url, **in_header)
    worker.create(f"{topic}-in", "Unpickle", config | {"file": tmp_path / "in"})
    first, tombstone = consume(broker, topic, 2)
    worker.create(topic, "Pickle", config | {"file": tmp_path / "out", "topics": topic})
    got = [pickle.loads(bytes.fromhex(line)) for line in await_lines(tmp_path / "out", 2)]
    assert [(each.key, each.value) for each in got] == [("k", SPOT), ("k", None)]
    assert ([name for name, _ in first.headers], first.key[0]) == ([b"__value_schema_id"], 0)
    assert (tombstone.value, list(tombstone.headers)) == (None, [])
    assert {f"{topic}-key", f"{topic}-value"} <= set(registry.rest.get("/subjects"))


def test_a_registry_that_is_down_is_waited_for(worker, broker, topic, tmp_path):
    with Registry(tmp_path / "r", broker.address, {"kafkastore.topic": f"_{topic}"}) as registry:
        registry.rest.register("any", '"string"')
        registry.kill()
        unknown = b"\0\0\0\0\x09\2b"
        fill(broker, topic, [b"\0\0\0\0\1\2a", unknown, b"\0\0\0\0\1\2c"])
        config, out = using(AVRO, registry.url), tmp_path / "out"
        (tmp_path / "in").write_text("line\n")
        source = {"file": tmp_path / "in", "topic": f"{topic}-in", "errors.tolerance": "all"}
        worker.create(f"{topic}-in", "FileStreamSource", config | source)
        sink = {"file": out, "topics": topic}
        worker.create(topic, "FileStreamSink", config | sink | tolerant(topic))
        for name in topic, f"{topic}-in":
            eventually(lambda name=name: worker.has_logged(f"'{name}' is waiting"), 60)
        assert worker.call("POST", f"/connectors/{topic}/tasks/0/restart").status == 204
        assert (worker.states(topic), lines_of(out)) == (["RUNNING", "RUNNING"], [])
        registry.start()
        assert await_lines(out, 2) == ["a", "c"]
        assert [each.value for each in consume(broker, f"{topic}-dead", 1)] == [unknown]
        assert consume(broker, f"{topic}-in", 1)[0].value[5:] == b"\x08line"


def test_logins_work_and_are_never_shown(broker, topic, tmp_path):
    own = {"kafkastore.topic": f"_{topic}", "rest.password": PASSWORD}
    with Registry(tmp_path / "r", broker.address, own) as registry:
        defaults = using(AVRO, registry.url, basic_auth_user_info=f"admin:{PASSWORD}")
        with Worker(tmp_path / "w", broker, defaults) as worker:
            (tmp_path / "in").write_text("line\n")
            source = {"file": tmp_path / "in", "topic": topic, "errors.tolerance": "all"}
            url = registry.url.replace("//", f"//admin:{PASSWORD}@")
            answers = [worker.create("url", "FileStreamSource", source | using(AVRO, url)).body]
            consume(broker, topic, 1)
            worker.create("inherits", "FileStreamSource", source)
            consume(broker, topic, 2)

            elsewhere = {"value.converter.schema.registry.url": f"{registry.url}/"}
            worker.create("elsewhere", "FileStreamSource", source | elsewhere)
            assert "needs basic.auth.user.info" in worker.trace("elsewhere")
            wrong = using(AVRO, registry.url, basic_auth_user_info=f"admin:{PASSWORD}!")
            worker.create("wrong", "FileStreamSource", source | wrong)
            assert "refuses the login" in worker.trace("wrong")

            shown = worker.get("/connectors/url/config") | {"topic": f"{topic}-2"}
            shown["file"] = str(tmp_path / "in2")
            (tmp_path / "in2").write_text("line\n")
            answers.append(worker.call("PUT", "/connectors/url/config", shown).body)
            consume(broker, f"{topic}-2", 1)
            path = "/connector-plugins/FileStreamSource/config/validate"
            checked = wrong | using(AVRO, url, bearer_auth_token=PASSWORD)
            answers.append(worker.call("PUT", path, checked).body)
            paths = "?expand=info&expand=status", "/wrong/tasks", "/url/tasks-config"
            answers += [worker.get(f"/connectors{path}") for path in paths]
    assert PASSWORD not in json.dumps(answers) + worker.log_text()


def test_options_that_are_not_implemented_are_refused_or_reported(
    worker, registry, topic, tmp_path
):
    sink = {"connector.class": "FileStreamSink", "topics": topic, "file": str(tmp_path / "out")}
    for options, problem in [
        ({"auto_register_schema": "false"}, "auto.register.schemas?"),
        ({"value_subject_name_strategy": "com.acme.Own"}, "expected one of TopicNameStrategy"),
        ({"schema_registry_url": "localhost:8081"}, "looks like http://"),
    ]:
        config = sink | using(AVRO, registry.url, **options)
        reply = worker.call("PUT", f"/connectors/{topic}/config", config)
        assert (reply.status, problem in reply.body["message"]) == (400, True), reply.body
    worker.create(topic, "FileStreamSink", sink | using(AVRO, registry.url, schemas_enable=True))
    eventually(lambda: worker.has_logged("value.converter.schemas.enable has no effect"), 60)


def test_the_libraries_are_loaded_only_for_use_and_named_if_missing():
    program = f"""
import sys
import connect.node, connect.mirror.service
from klamm.connector import ConfigError
from tests.harness.connect.values import started
libraries = "fastavro", "google.protobuf", "grpc_tools", "jsonschema", "referencing"
assert not sys.modules.keys() & set(libraries)
sys.modules.update(dict.fromkeys(libraries))
for name in {CLASSES}:
    try:
        started(name, {{"schema.registry.url": "http://127.0.0.1:1"}})
    except ConfigError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT, text=True)
    advice = "needs the extra 'registry': pip install 'klamm[registry]'"
    assert lines.splitlines() == [f"{name.rpartition('.')[2]} {advice}" for name in CLASSES]
