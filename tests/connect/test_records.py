"""Records on their way through a worker: users' plug-ins, transforms, and what fails."""

import json
import os

import pytest

from protocol.records.record import BatchRecord
from tests.harness.connect.worker import TEXT, Worker, await_lines, consume, fill, produce
from tests.harness.processes import spawn
from tests.harness.requests import create_topic, describe
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PLAIN_JSON = {"value.converter.schemas.enable": False}


def test_a_users_source_sends_structs_through_transforms(worker, broker, topic):
    transforms = {
        "transforms": "Key,Bare,Route",
        "transforms.Key.type": "org.apache.kafka.connect.transforms.ValueToKey",
        "transforms.Key.fields": "n",
        "transforms.Bare.type": "ExtractField$Key",
        "transforms.Bare.field": "n",
        "transforms.Route.type": "RegexRouter",
        "transforms.Route.regex": "raw-(.*)",
        "transforms.Route.replacement": "$1",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    }
    worker.create(topic, "homemade.Count", {"topic": f"raw-{topic}"} | transforms)
    records = consume(broker, topic, 3)
    assert [record.key for record in records] == [b"1", b"2", b"3"]
    assert json.loads(records[2].value)["payload"] == {"lane": 0, "n": 3}
    assert json.loads(records[2].value)["schema"]["name"] == "count"
    assert records[0].headers == ((b"from", topic.encode()),)


def test_a_users_sink_is_retried_and_flushed_before_its_offsets_count(
    worker, broker, topic, tmp_path
):
    fill(broker, topic, [BatchRecord(0, 1, None, b"a", [(b"h", b"1")]), b"hush", b"b", None])
    transforms = {
        "transforms": "shout",
        "transforms.shout.type": "homemade:Shout",
        "transforms.shout.suffix": "!",
        "transforms.shout.predicate": "gone",
        "transforms.shout.negate": True,
        "predicates": "gone",
        "predicates.gone.type": "RecordIsTombstone",
    }
    worker.create(topic, "Hoard", {"topics": topic, "file": tmp_path / "out"} | TEXT | transforms)
    eventually(lambda: worker.offsets(topic) == [{"kafka_offset": 4}])
    assert (tmp_path / "out").read_text().splitlines() == [
        f"{topic} 0 None A! [('h', '1')]",
        f"{topic} 2 None B! []",
        f"{topic} 3 None None []",
    ]


def test_plugins_are_found_by_entry_point_and_by_import_path(broker, tmp_path, monkeypatch):
    source = "from klamm.connector import SinkConnector\nclass {}(SinkConnector): pass\n"
    site = tmp_path / "site"
    (site / "kit-1.dist-info").mkdir(parents=True)
    (site / "kit-1.dist-info/METADATA").write_text("Name: kit\nVersion: 1\n")
    points = "[klamm.connector]\ndrain = kit.listed:Listed\nbroken = kit.absent:Nothing\n"
    (site / "kit-1.dist-info/entry_points.txt").write_text(points)
    (site / "kit").mkdir()
    (site / "kit/listed.py").write_text(source.format("Listed"))
    (site / "kit/unlisted.py").write_text(source.format("Unlisted"))
    (site / "kit/script.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with Worker(tmp_path, broker) as worker:
        assert "kit.listed.Listed" in [p["class"] for p in worker.get("/connector-plugins")]
        for name in ("drain", "kit.unlisted.Unlisted"):
            created = worker.create(name, name, {"topics": "t"}, initial_state="STOPPED")
            assert created.body["type"] == "sink"
        config = {"connector.class": "kit.script.Anything"}
        refused = worker.call("PUT", "/connectors/x/config", config)
        assert "kit.script does not import klamm.connector" in refused.body["message"]
        assert not (tmp_path / "ran").exists()
        assert worker.has_logged("Cannot load the plug-in broken")


def test_a_connector_splits_again_when_its_work_changes(worker, topic, tmp_path):
    (tmp_path / "1").touch()
    worker.create(topic, "Tables", {"topic": topic, "folder": tmp_path, "tasks.max": 2})
    worker.reach(topic, "RUNNING", "RUNNING")
    (tmp_path / "2").touch()
    worker.reach(topic, "RUNNING", "RUNNING", "RUNNING")
    (tmp_path / "3").touch()
    worker.reach(topic, "FAILED", "RUNNING", "RUNNING")
    assert "3 tasks, but tasks.max is 2" in worker.status(topic)["connector"]["trace"]


def test_code_that_hangs_or_exits_harms_only_its_own_task(broker, topic, tmp_path):
    with Worker(tmp_path, broker, {"task.shutdown.graceful.timeout.ms": 200}) as worker:
        worker.create("hangs", "Trouble", {"does": "hang"})
        worker.create("exits", "Trouble", {"does": "exit"})
        worker.create("works", "Count", {"topic": topic})
        assert "SystemExit(3)" in worker.trace("exits")
        assert len(consume(broker, topic, 3)) == 3
        assert worker.stop() == 0
        assert worker.has_logged("Task 0 of connector 'hangs' did not stop")


def test_secrets_stay_out_of_the_log_and_of_traces(worker, topic):
    worker.create(topic, "Trouble", {"does": "fail", "pin": "4711-0815", "db.password": "hunter2"})
    assert "login with [hidden] refused" in worker.trace(topic)
    assert "4711-0815" not in worker.log_text()
    assert "hunter2" not in worker.log_text()


def test_a_record_that_fails_to_convert_stops_the_sink_at_its_offset(
    worker, broker, topic, tmp_path
):
    fill(broker, topic, [b'{"schema":null,"payload":"good"}', b'{"a":1}', b"never"])
    worker.create(topic, "FileStreamSink", {"topics": topic, "file": tmp_path / "out"})
    trace = worker.trace(topic)
    assert f"offset 1 of topic '{topic}', partition 0" in trace
    assert "schemas.enable=false" in trace
    assert "Change value.converter, or set errors.tolerance=all" in trace
    assert (tmp_path / "out").read_text() == "good\n"
    assert worker.offsets(topic) == [{"kafka_offset": 1}]


def test_a_record_that_fails_to_convert_fails_the_source(worker, topic, tmp_path):
    (tmp_path / "in").write_text("text\n")
    config = {"topic": topic, "file": tmp_path / "in", "value.converter": "ByteArrayConverter"}
    worker.create(topic, "FileStreamSource", config)
    trace = worker.trace(topic)
    assert f"for topic '{topic}' at offset {{'position': 5}}" in trace
    assert "expected bytes, not str. Change value.converter" in trace
    assert worker.offsets(topic) == []


def test_tolerated_records_go_to_the_dead_letter_topic_unchanged(worker, broker, topic, tmp_path):
    bad = [b"{oops", b"\xff", b"[" * 100_000]
    fill(broker, topic, [b'{"a":1}', *bad, b"2"])
    errors = {
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": f"{topic}-dead",
        "errors.deadletterqueue.context.headers.enable": True,
    }
    config = {"topics": topic, "file": tmp_path / "out"} | PLAIN_JSON | errors
    worker.create(topic, "FileStreamSink", config)
    assert await_lines(tmp_path / "out", 2) == ["{a=1}", "2"]
    letters = consume(broker, f"{topic}-dead", 3)
    assert [letter.value for letter in letters] == bad
    headers = dict(letters[2].headers)
    assert headers[b"__connect.errors.offset"] == b"3"
    assert headers[b"__connect.errors.stage"] == b"VALUE_CONVERTER"
    assert headers[b"__connect.errors.exception.message"] == b"it is nested too deeply"
    assert "{oops" not in worker.log_text()


@pytest.mark.parametrize("timeout_ms", [0, 60_000])
def test_a_transform_is_retried_for_as_long_as_allowed(worker, broker, topic, tmp_path, timeout_ms):
    (tmp_path / "in").write_text("a\nb\n")
    retries = {"errors.retry.timeout": timeout_ms, "errors.retry.delay.max.ms": 1}
    config = {"topic": topic, "file": tmp_path / "in", "transforms": "f"} | TEXT | retries
    worker.create(topic, "FileStreamSource", config | {"transforms.f.type": "Flaky"})
    if timeout_ms:
        assert [record.value for record in consume(broker, topic, 2)] == [b"a+", b"b+"]
    else:
        assert "RetriableError: busy. Change transforms.f.type" in worker.trace(topic)


def test_no_offset_is_stored_for_a_record_that_the_broker_refuses(worker, broker, topic, tmp_path):
    (tmp_path / "in").write_text(f"fits\n{'x' * 5000}\nfits too\n")
    new = {"topic.creation.default.partitions": 3, "topic.creation.default.max.message.bytes": 999}
    config = {"topic": topic, "file": tmp_path / "in", "batch.size": 1} | new
    worker.create(topic, "FileStreamSource", config | {"producer.override.batch.size": 1})
    assert "Raise the topic's max.message.bytes" in worker.trace(topic)
    assert worker.offsets(topic) == [{"position": 5}]
    with Wire(broker.address) as wire:
        assert len(describe(wire, topic).topics[0].partitions) == 3


def test_a_tolerant_source_skips_only_the_record_that_is_refused(worker, broker, topic, tmp_path):
    lines = [f"{number:050}" for number in range(100)]
    (tmp_path / "in").write_text("\n".join([*lines[:50], "x" * 5000, *lines[50:], ""]))
    config = {"topic": topic, "file": tmp_path / "in", "errors.tolerance": "all"} | TEXT
    worker.create(
        "Tolerant", "FileStreamSource", config | {"topic.creation.default.max.message.bytes": 999}
    )
    assert [record.value.decode() for record in consume(broker, topic, 100)] == lines
    eventually(lambda: worker.offsets("Tolerant") == [{"position": 10_101}])
    assert worker.has_logged(f"skips a record that {topic}-0 refuses")
    assert worker.has_logged("Connector 'Tolerant' is RUNNING")


def test_a_pattern_that_takes_too_much_work_fails_its_task(worker, broker, topic, tmp_path):
    config = {"topics.regex": r"(z*)(z*)(z*)\1\2\3y", "consumer.override.metadata.max.age.ms": 100}
    worker.create(topic, "FileStreamSink", config | {"file": tmp_path / "out"})
    worker.reach(topic, "RUNNING", "RUNNING")
    create_topic(broker.address, "z" * 99)
    trace = worker.trace(topic)
    assert "topics.regex: the regular expression '(z*)" in trace
    assert "takes too much work" in trace


def test_a_sinks_tasks_share_the_topics_that_come_to_match(worker, broker, topic, tmp_path):
    config = {"topics.regex": f"{topic}-.", "file": tmp_path / "out", "tasks.max": 2} | TEXT
    worker.create(topic, "FileStreamSink", config | {"consumer.override.metadata.max.age.ms": 100})
    fill(broker, f"{topic}-no", [b"no"])
    create_topic(broker.address, f"{topic}-a", 2)
    produce(broker, f"{topic}-a", [b"zero"], 0)
    produce(broker, f"{topic}-a", [b"one"], 1)
    assert sorted(await_lines(tmp_path / "out", 2)) == ["one", "zero"]


@pytest.mark.conformance
def test_without_files_the_connectors_use_standard_input_and_output(broker, topic, tmp_path):
    (tmp_path / "in").write_text(f"name=i\nconnector.class=FileStreamSource\ntopic={topic}")
    (tmp_path / "out").write_text(f"name=o\nconnector.class=FileStreamSink\ntopics={topic}")
    (tmp_path / "stdin").write_text("first\nlast")
    command = Worker(tmp_path, broker, None, "in", "out").command()
    with (
        (tmp_path / "stdin").open() as stdin,
        (tmp_path / "stdout").open("w") as stdout,
        spawn(command, cwd=tmp_path, stdin=stdin, stdout=stdout) as process,
    ):
        try:
            assert await_lines(tmp_path / "stdout", 2) == ["first", "last"]
        finally:
            process.kill()
