"""Files copied through a topic by real workers, whatever happens to those."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.connect.samples import SampleWorker, copy_with_curl
from tests.harness.connect.worker import (
    SHORT_SESSIONS,
    SMALL,
    Worker,
    await_lines,
    consume,
    in_group,
    lines_of,
)
from tests.harness.security import SecuredBroker, jaas
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually

SLOWLY = {"transforms": "slow", "transforms.slow.type": "Slow", "batch.size": 200}
SESSION_MS = 2000
SESSION = {"consumer.override.session.timeout.ms": SESSION_MS}


def test_two_requests_copy_a_file_line_for_line(broker, tmp_path):
    with SampleWorker(tmp_path, broker, "config/connect-standalone.properties") as worker:
        copy_with_curl(worker)


def test_the_sample_connectors_resume_exactly_after_a_clean_stop(broker, tmp_path):
    files = (f"config/connect-{name}.properties" for name in ("file-source", "file-sink"))
    worker = SampleWorker(tmp_path, broker, "config/connect-distributed.properties", *files)
    lines, copy = tmp_path / "lines.txt", tmp_path / "copy-of-lines.txt"
    lines.write_text("größe\n日本語 🎉\n")
    with worker:
        await_lines(copy, 2)
        assert worker.stop() == 0
        lines.write_text("größe\n日本語 🎉\nmore\n")
        worker.start()
        assert await_lines(copy, 3) == ["größe", "日本語 🎉", "more"]


def start_copying(worker, topic, directory):
    """Returns once the copy is in the middle of the file."""
    lines = [f"línea {number} ✓" for number in range(10_000)]
    (directory / "in").write_text("".join(f"{line}\n" for line in lines[:-1]))
    worker.create("out", "FileStreamSink", {"topics": topic, "file": directory / "out"} | SESSION)
    worker.create("in", "FileStreamSource", {"topic": topic, "file": directory / "in"} | SLOWLY)
    eventually(lambda: worker.offsets("in"))
    return lines


def finish_copying(lines, directory, broker, topic):
    """The last line is added only now, so no machine is quick enough to be done too early."""
    with (directory / "in").open("a") as file:
        file.write(f"{lines[-1]}\n")
    eventually(lambda: lines[-1] in lines_of(directory / "out")[-1:], 90, 0.2)
    copied = lines_of(directory / "out")
    assert [line for line in dict.fromkeys(copied) if line.endswith("✓")] == lines
    sent = [record.value for record in consume(broker, topic, len(lines))]
    assert sent.count(sent[0]) == 1  # it resumed, and did not start again


def test_a_lone_worker_that_is_killed_loses_no_line(broker, topic, tmp_path):
    with Worker(tmp_path / "worker", broker) as worker:
        lines = start_copying(worker, topic, tmp_path)
        configs = [worker.get(f"/connectors/{name}/config") for name in ("in", "out")]
        worker.kill()
        worker.start()
        for config in configs:
            worker.create(config["name"], config["connector.class"], config)
        finish_copying(lines, tmp_path, broker, topic)


@pytest.fixture
def pair(broker, topic, tmp_path):
    properties = in_group(topic, SESSION_MS)
    workers = [Worker(tmp_path / name, broker, properties).launch() for name in "ab"]
    with workers[0].wait_until_ready(), workers[1].wait_until_ready():
        yield workers


def places(worker, name):
    tasks = worker.status(name)["tasks"]
    return [task["worker_id"] for task in tasks if task["state"] == "RUNNING"]


def test_a_worker_takes_over_from_one_that_is_killed_and_loses_no_line(
    pair, broker, topic, tmp_path
):
    a, b = pair
    lines = start_copying(a, topic, tmp_path)
    victim, heir = (a, b) if eventually(lambda: places(a, "in")) == [a.address] else (b, a)
    victim.kill()
    finish_copying(lines, tmp_path, broker, topic)
    eventually(lambda: places(heir, "in") == places(heir, "out") == [heir.address])


def test_workers_share_tasks_and_agree_on_who_created_a_name(pair, topic):
    a, b = pair

    def create(number):
        config = {"connector.class": "Count", "topic": topic, "tasks.max": 4, "up.to": number}
        return pair[number % 2].call("POST", "/connectors", {"name": "one", "config": config})

    with ThreadPoolExecutor(8) as pool:
        statuses = [reply.status for reply in pool.map(create, range(8))]
        assert sorted(statuses) == [201] + [409] * 7

        def patch(number):
            return pair[number % 2].call("PATCH", "/connectors/one/config", {f"k{number}": "v"})

        assert {reply.status for reply in pool.map(patch, range(4))} == {200}
    for worker in pair:
        config = worker.get("/connectors/one/config")
        assert config["up.to"] == str(statuses.index(201))
        assert config.keys() > {"k0", "k1", "k2", "k3"}
    even = sorted([a.address, b.address] * 2)
    eventually(lambda: sorted(places(b, "one")) == even, 60, 0.1)

    a.pause()
    eventually(lambda: places(b, "one") == [b.address] * 4, 60, 0.2)
    a.resume()
    eventually(lambda: sorted(places(a, "one")) == even, 60, 0.2)
    assert b.stop() == 0
    eventually(lambda: places(a, "one") == [a.address] * 4, 60, 0.2)


@pytest.mark.conformance
def test_a_worker_outlasts_its_broker_and_can_be_stopped_without_it(new_broker, topic, tmp_path):
    broker, file, copy = new_broker(SHORT_SESSIONS), tmp_path / "in", tmp_path / "out"
    hasty = {"offset.flush.timeout.ms": 300, "task.shutdown.graceful.timeout.ms": 300}
    with Worker(tmp_path, broker, in_group(topic) | hasty) as worker, file.open("w", 1) as writer:
        worker.create("in", "FileStreamSource", {"topic": topic, "file": file})
        worker.create("out", "FileStreamSink", {"topics": topic, "file": copy} | SESSION)
        writer.write("before\n")
        await_lines(copy, 1)
        broker.kill()
        writer.write("meanwhile\n")
        broker.start()
        eventually(lambda: set(lines_of(copy)) == {"before", "meanwhile"}, 60)
        worker.create("later", "Count", {"topic": f"{topic}-counts"})
        worker.reach("later", "RUNNING", "RUNNING")
        broker.kill()
        writer.write("after\n")
        assert worker.stop() == 0


def test_a_worker_and_its_tasks_log_in_to_secured_brokers(topic, tmp_path):
    with SecuredBroker(tmp_path / "broker", SMALL) as broker:
        login = broker.access("SASL_SSL", "SCRAM-SHA-256").properties()
        with Worker(tmp_path, broker, in_group(topic) | login) as worker:
            worker.create("in", "Count", {"topic": topic, "up.to": 1})
            worker.create("out", "FileStreamSink", {"topics": topic, "file": "out"})
            assert await_lines(tmp_path / "out", 1) == ["Struct{lane=0,n=1}"]
            wrong = jaas("SCRAM-SHA-256", username="alice", password="not-hers")
            config = {"topic": topic, "producer.override.sasl.jaas.config": wrong}
            worker.create("intruder", "Count", config)
            assert "invalid credentials" in worker.trace("intruder")
            assert "not-hers" not in worker.log_text()


@pytest.mark.conformance
def test_a_worker_copies_through_three_brokers_while_leaders_die(zookeeper, topic, tmp_path):
    replicated = {"zookeeper.session.timeout.ms": 6000, "default.replication.factor": 3}
    for name in "offsets.topic", "transaction.state.log":
        replicated[f"{name}.replication.factor"] = 3
    with Cluster(tmp_path, zookeeper, replicated | SHORT_SESSIONS) as cluster:
        servers = {"bootstrap.servers": cluster.bootstrap}
        with Worker(tmp_path / "worker", cluster[1], in_group(topic) | servers) as worker:
            lines = start_copying(worker, topic, tmp_path)
            for name in topic, f"{topic}-config":
                cluster.wait_until_in_sync(topic, f"{topic}-config")
                leader = cluster[cluster.partition(name).leader_id]
                leader.kill()
                worker.create(name, "Count", {"topic": f"{topic}-counts"}, initial_state="STOPPED")
                leader.start()
            finish_copying(lines, tmp_path, cluster[cluster.partition(topic).leader_id], topic)
