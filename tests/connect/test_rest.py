"""The REST API, of a lone worker and of one in a group."""

import pytest

from tests.harness.connect.worker import TEXT, Worker, await_lines, fill, in_group, produce
from tests.harness.waiting import eventually

SOURCE = "org.apache.kafka.connect.file.FileStreamSourceConnector"


@pytest.fixture(scope="module", params=["standalone", "distributed"])
def worker(request, tmp_path_factory, broker):
    properties = in_group("rest") if request.param == "distributed" else {}
    with Worker(tmp_path_factory.mktemp("worker"), broker, properties) as shared:
        yield shared


def test_the_worker_describes_itself(worker):
    assert worker.get("/").keys() == {"version", "commit", "kafka_cluster_id"}
    assert len(worker.get("/")["kafka_cluster_id"]) == 22
    assert worker.get("/health")["status"] == "healthy"


def test_a_connector_is_created_read_changed_and_deleted(worker, topic):
    path = f"/connectors/{topic}"
    config = {"connector.class": "Count", "topic": topic, "tasks.max": 2}
    created = worker.call("POST", "/connectors", {"name": topic, "config": config})
    config |= {"name": topic, "tasks.max": "2"}
    tasks = [{"connector": topic, "task": 0}, {"connector": topic, "task": 1}]
    info = {"name": topic, "config": config, "tasks": tasks, "type": "source"}
    assert (created.status, created.headers["Location"]) == (201, path)
    worker.reach(topic, "RUNNING", "RUNNING", "RUNNING")
    assert created.body["config"] == worker.get(f"{path}/config") == config
    assert worker.get(path) == info
    running = {"state": "RUNNING", "worker_id": worker.address}
    assert worker.get("/connectors?expand=status&expand=info")[topic] == {
        "info": info,
        "status": {
            "name": topic,
            "connector": running,
            "tasks": [{"id": 0} | running, {"id": 1} | running],
            "type": "source",
        },
    }
    assert worker.get(f"{path}/tasks/1/status") == {"id": 1} | running
    assert [(t["id"], t["config"]["lane"]) for t in worker.get(f"{path}/tasks")] == [
        (tasks[0], "0"),
        (tasks[1], "1"),
    ]
    assert worker.get(f"{path}/tasks-config").keys() == {f"{topic}-0", f"{topic}-1"}
    assert worker.call("POST", "/connectors", {"name": topic, "config": config}).status == 409

    assert worker.call("PUT", f"{path}/config", config | {"up.to": "4"}).status == 200
    patched = worker.call("PATCH", f"{path}/config", {"tasks.max": None, "up.to": 5})
    assert patched.body["config"] == {
        "connector.class": "Count",
        "name": topic,
        "topic": topic,
        "up.to": "5",
    }
    worker.reach(topic, "RUNNING", "RUNNING")
    eventually(lambda: {"count": 5} in worker.offsets(topic))

    assert worker.call("DELETE", path).status == 204
    assert topic not in worker.get("/connectors")
    assert worker.call("GET", path).body == {
        "error_code": 404,
        "message": f"Connector {topic} not found",
    }


def test_put_creates_a_connector_whose_name_needs_escapes(worker, topic):
    config = {"connector.class": "Count", "topic": topic, "up.to": 0}
    reply = worker.call("PUT", "/connectors/a%2Fb%20%C3%A9-0/config", config)
    assert (reply.status, reply.headers["Location"]) == (201, "/connectors/a%2Fb%20%C3%A9-0")
    assert worker.get(reply.headers["Location"])["name"] == "a/b é-0"


def test_a_paused_sink_takes_nothing_until_it_resumes(worker, broker, topic, tmp_path):
    out = tmp_path / "out"
    fill(broker, topic, [b"one"])
    worker.create(topic, "FileStreamSink", {"topics": topic, "file": out} | TEXT)
    await_lines(out, 1)
    assert worker.call("PUT", f"/connectors/{topic}/pause").status == 202
    worker.reach(topic, "PAUSED", "PAUSED")
    produce(broker, topic, [b"two"])
    assert worker.offsets(topic) == [{"kafka_offset": 1}]
    assert out.read_text() == "one\n"
    assert worker.call("PUT", f"/connectors/{topic}/resume").status == 202
    assert await_lines(out, 2) == ["one", "two"]


@pytest.mark.parametrize("state", ["PAUSED", "STOPPED"])
def test_a_connector_can_begin_without_tasks(worker, topic, state):
    worker.create(topic, "Count", {"topic": topic}, initial_state=state)
    worker.reach(topic, state)
    worker.call("PUT", f"/connectors/{topic}/resume")
    worker.reach(topic, "RUNNING", "RUNNING")


def test_a_stopped_connectors_offsets_can_be_changed(worker, topic, tmp_path):
    source, sink, file, out = f"{topic}-in", f"{topic}-out", tmp_path / "in", tmp_path / "out"
    file.write_text("a\nb\n")
    worker.create(source, "FileStreamSource", {"topic": topic, "file": file})
    worker.create(sink, "FileStreamSink", {"topics": topic, "file": out})
    await_lines(out, 2)

    def change(name, method, partition=None, offset=None):
        path, body = (
            f"/connectors/{name}",
            {"offsets": [{"partition": partition, "offset": offset}]},
        )
        assert worker.call(method, f"{path}/offsets", body).status == 400
        assert worker.call("PUT", f"{path}/stop").status == 204
        assert worker.call("PATCH", f"{path}/offsets", {"offsets": []}).status == 400
        assert worker.call(method, f"{path}/offsets", body).status == 200
        assert worker.offsets(name) == ([offset] if offset else [])
        worker.reach(name, "STOPPED")
        worker.call("PUT", f"{path}/resume")

    stored = {"offsets": [{"partition": {"filename": str(file)}, "offset": {"position": 4}}]}
    eventually(lambda: worker.get(f"/connectors/{source}/offsets") == stored)
    change(source, "PATCH", {"filename": str(file)}, {"position": 2})
    assert await_lines(out, 3) == [*"abb"]
    change(source, "DELETE")
    assert await_lines(out, 5) == [*"abbab"]
    change(sink, "PATCH", {"kafka_topic": topic, "kafka_partition": 0}, {"kafka_offset": 4})
    assert await_lines(out, 6) == [*"abbabb"]
    change(sink, "DELETE")
    assert await_lines(out, 11) == [*"abbabbabbab"]


@pytest.mark.parametrize("route", ["tasks/0/restart", "restart?includeTasks=true&onlyFailed=true"])
def test_a_failed_task_runs_again_when_it_is_restarted(worker, topic, tmp_path, route):
    worker.create(topic, "Trouble", {"does": "fail", "until": tmp_path / "mended"})
    assert "ConnectionError: login" in worker.trace(topic)
    (tmp_path / "mended").touch()
    assert worker.call("POST", f"/connectors/{topic}/restart").status == 204
    worker.reach(topic, "RUNNING", "FAILED")
    reply = worker.call("POST", f"/connectors/{topic}/{route}")
    assert reply.status == (202 if "?" in route else 204)
    if reply.body:
        assert reply.body["connector"]["state"] == "RUNNING"
        assert reply.body["tasks"][0]["state"] == "RESTARTING"
    worker.reach(topic, "RUNNING", "RUNNING")
    assert worker.call("POST", f"/connectors/{topic}/tasks/1/restart").status == 404


def test_the_topics_in_use_are_tracked_until_a_reset(worker, topic):
    path = f"/connectors/{topic}/topics"
    worker.create(topic, "Count", {"topic": topic})
    eventually(lambda: worker.get(path) == {topic: {"topics": [topic]}})
    assert worker.call("PUT", f"{path}/reset").status == 202
    assert worker.get(path) == {topic: {"topics": []}}


def test_plugins_are_listed_with_their_options(worker):
    listed = worker.get("/connector-plugins")
    assert {"class": "homemade.Count", "type": "source", "version": "1.2"} in listed
    assert {entry["type"] for entry in listed} == {"source", "sink"}
    assert len({e["type"] for e in worker.get("/connector-plugins?connectorsOnly=false")}) == 5
    options = {each["name"]: each for each in worker.get(f"/connector-plugins/{SOURCE}/config")}
    assert options["topic"]["required"]
    assert (options["batch.size"]["type"], options["batch.size"]["default_value"]) == (
        "INT",
        "2000",
    )


def test_validation_reports_each_error_under_its_key(worker):
    config = {"connector.class": "FileStreamSource", "name": "x", "batch.size": "many"}
    result = worker.call("PUT", f"/connector-plugins/{SOURCE}/config/validate", config).body
    wrong = {each["value"]["name"] for each in result["configs"] if each["value"]["errors"]}
    assert (result["error_count"], wrong) == (2, {"topic", "batch.size"})
    assert worker.call("PUT", "/connector-plugins/Count/config/validate", config).status == 400


def test_a_loggers_level_is_set_for_one_worker_or_for_all(worker):
    assert worker.get("/admin/loggers")["root"] == {"level": "INFO", "last_modified": None}
    reply = worker.call("PUT", "/admin/loggers/connect.connectors", {"level": "ERROR"})
    assert reply.body == ["connect.connectors", "connect.connectors.file_source"]
    path = "/admin/loggers/connect.connectors.file_source"
    assert worker.get(path)["level"] == "ERROR"
    assert worker.call("PUT", f"{path}?scope=cluster", {"level": "debug"}).status == 204
    assert worker.get(path)["level"] == "DEBUG"
    assert worker.call("PUT", path, {"level": "LOUD"}).status == 400
    assert worker.call("GET", "/admin/loggers/nobody").status == 404


def test_the_loggers_keep_the_names_that_callers_know(worker):
    names = worker.call("PUT", "/admin/loggers/connect", {"level": "INFO"}).body
    running = {f"running.{name}" for name in ("pipeline", "runner", "sink", "source")}
    others = {"node", "plugins", "rest.connectors", "sharing", "topic_table"}
    assert {name.removeprefix("connect.") for name in names} >= running | others
