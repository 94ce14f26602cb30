"""The jobs as processes: killed, on a Spark cluster, on untidy topics, and against Apache Kafka.

The tests that start a Spark of their own come first, before this file's shared one runs.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from random import Random

import psutil
import pyspark
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from spark_jobs.demo.events import OPENING, ORDER_SCHEMA, generate
from tests.harness.ports import free_port
from tests.harness.processes import require, run, spawn
from tests.harness.requests import create_topic
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.server import Server
from tests.harness.spark_jobs import tools
from tests.harness.spark_jobs.tools import (
    QUICK_JVM,
    SMALL_SPARK,
    fill,
    messages,
    send,
    sound,
    values,
)
from tests.harness.waiting import eventually

ORDERS, _ = generate(900)
KLAMM = (sys.executable, "-m", "klamm", "spark")
SMALL = [f"--conf={name}={value}" for name, value in SMALL_SPARK.items()]
SPARK_HOME = Path(pyspark.__file__).parent
ON_LOOPBACK = {"SPARK_HOME": str(SPARK_HOME), "SPARK_LOCAL_IP": "127.0.0.1"}
COPY = ("--schema", "n LONG", "--sql", "SELECT n FROM records")


class SparkDaemon(Server):
    def __init__(self, directory, role, ready, *arguments):
        super().__init__(directory / role)
        self._class = f"org.apache.spark.deploy.{role.lower()}.{role}"
        self._ready = ready
        self._arguments = arguments

    def command(self):
        options = {"SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false"}
        variables = [f"{name}={value}" for name, value in (ON_LOOPBACK | options).items()]
        ports = ("--host", "127.0.0.1", "--port", self.port, "--webui-port", free_port())
        program = (SPARK_HOME / "bin" / "spark-class", self._class)
        return ["env", *variables, *program, *ports, *self._arguments]

    def accepts_clients(self):
        return self.has_logged(self._ready)


@pytest.mark.parametrize(
    ("program", "variables", "sentence"),
    [
        ((sys.executable, "-S"), {"PYTHONPATH": str(Path(__file__).parents[2])}, "need pyspark"),
        ((sys.executable,), {"PATH": "", "JAVA_HOME": ""}, "needs Java"),
        ((sys.executable,), {}, "no broker answers at 127.0.0.1"),
    ],
)
def test_what_is_missing_is_one_sentence(tmp_path, program, variables, sentence):
    options = ["--bootstrap-server", f"127.0.0.1:{free_port()}", "--topics", "orders"]
    command = [*program, *KLAMM[1:], "ingest", *options, "--output", "lake", "--checkpoint", "ck"]
    result = run(command, env=os.environ | variables, cwd=tmp_path, check=False)
    [line] = result.stderr.splitlines()
    assert sentence in line
    assert result.returncode == 1


@pytest.mark.parametrize("variable", ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"])
def test_a_jvm_that_does_not_start_gives_its_reason(broker, tmp_path, variable):
    command = [*KLAMM, "ingest", "--bootstrap-server", broker.address, "--topics", "orders"]
    command += ["--output", "lake", "--checkpoint", "ck", "--connector-jars", tools.all_jars()]
    variables = os.environ | {variable: "-XX:+Misspelt"}
    result = run(command, env=variables, cwd=tmp_path, check=False)
    assert result.stderr.endswith("did not start: Unrecognized VM option 'Misspelt'\n")
    assert result.returncode == 1


@pytest.mark.soak
@pytest.mark.timeout(400)
def test_spark_submit_runs_a_job_on_a_standalone_master_s_worker(broker, topic, tmp_path):
    fill(broker.address, topic, ORDERS)
    master = SparkDaemon(tmp_path, "Master", "ALIVE")
    url = f"spark://{master.address}"
    resources = ("--cores", 1, "--memory", "1g", "--work-dir", tmp_path / "work")
    worker = SparkDaemon(tmp_path, "Worker", "Successfully registered", *resources, url)
    script = run([*KLAMM, "--script"]).stdout.strip()
    submit = [SPARK_HOME / "bin" / "spark-submit", "--master", url, *SMALL]
    for setting in ("driver.host=127.0.0.1", "ui.enabled=false"):
        submit += ["--conf", f"spark.{setting}"]
    submit += ["--conf", f"spark.executor.extraJavaOptions={QUICK_JVM}", script, "aggregate"]
    submit += ["--bootstrap-server", broker.address, "--topics", topic, "--schema", ORDER_SCHEMA]
    submit += ["--time-field", "at", "--window", "1 minute", "--group-by", "shop", "--once"]
    submit += ["--agg", "sum(amount) AS total", "--output-topic", "totals", "--checkpoint", "ck"]
    submit += ["--connector-jars", tools.all_jars()]
    # A Python in which neither klamm nor pyspark is installed, as on a cluster's gateway.
    python = {"PYSPARK_PYTHON": str(Path(sys.executable).resolve())}
    with master, worker:
        result = run(submit, cwd=tmp_path, env=os.environ | ON_LOOPBACK | python, timeout_s=300)

    assert result.stdout.startswith(f"batch 0: {len(ORDERS)} read")
    assert " INFO " not in result.stderr
    assert tools.latest_totals(broker.address, "totals") == tools.expected_totals(sound(ORDERS), 60)
    [executor_log] = tmp_path.glob("work/app-*/0/stderr")
    assert "Finished task" in executor_log.read_text()


def staged_files(lake):
    return [file for file in lake.glob("_klamm_staging/**/part-*") if file.is_file()]


def kill_mid_batch(process, lake):
    """Freeze the JVM to look at its files, so that the batch cannot end between look and kill."""
    eventually(lambda: process.poll() is not None or (lake / "_spark_metadata/0").exists(), 150)
    [jvm] = psutil.Process(process.pid).children()

    def is_caught():
        with suppress(FileNotFoundError):  # a folder has gone while it was listed
            if staged_files(lake):
                jvm.suspend()
                return staged_files(lake) or jvm.resume()
        return False

    eventually(is_caught, 60, interval_s=0.005)
    jvm.kill()
    process.kill()


@pytest.mark.soak
@pytest.mark.timeout(400)
def test_ingest_writes_each_record_once_through_kill_9_and_a_failover(request, zookeeper, tmp_path):
    lake = tmp_path / "lake"
    with Cluster(tmp_path, zookeeper, {"default.replication.factor": 3}) as cluster:
        create_topic(cluster[1].address, "orders", 3, replicas=3)
        send(cluster.bootstrap, "orders", map(tools.as_record, ORDERS))
        source = messages(cluster.bootstrap, "orders")
        command = [*KLAMM, "ingest", "--bootstrap-server", cluster.bootstrap, "--topics", "orders"]
        command += ["--schema", ORDER_SCHEMA, "--output", lake, "--dead-letter-topic", "orders.bad"]
        command += ["--checkpoint", tmp_path / "ck", "--max-records-per-batch", 150, *SMALL]
        command += ["--master", "local[1]", "--connector-jars", tools.all_jars()]
        # Kafka's admin client asks a dead leader for offsets until this is over, by default 60 s.
        command += [
            f"--kafka-option={name}.timeout.ms=15000" for name in ("request", "default.api")
        ]
        with ExitStack() as running:
            running.callback((first := running.enter_context(spawn([*command, "--once"]))).kill)
            kill_mid_batch(first, lake)
            second = running.enter_context(spawn(command, stdout=subprocess.PIPE, text=True))
            running.callback(second.kill)
            assert "lag 0" not in second.stdout.readline()
            leader = cluster.partition("orders").leader_id
            cluster[leader].kill()
            assert any("lag 0" in line for line in second.stdout)
            assert cluster.partition("orders").leader_id != leader
            address = cluster[leader % 3 + 1].address
            group = "spark-ingest-lake"
            eventually(lambda: tools.committed(address, group, "orders", 3) == len(source), 60)
            bad = {m.value() for m in source if not tools.fields(m.value())}
            eventually(lambda: {m.value() for m in messages(address, "orders.bad")} == bad, 60)
            second.terminate()
            assert second.wait(60) == 0
            letters = [
                dict(m.headers())["dead-letter-origin"] for m in messages(address, "orders.bad")
            ]
            places = [(m.partition(), m.offset()) for m in source if m.value() in bad]
            assert sorted(letters) == sorted(b"orders-%d@%d" % place for place in places)

    wanted = [(m.partition(), m.offset(), int(m.key())) for m in source if m.value() not in bad]
    spark = request.getfixturevalue("spark")
    as_other_readers_see_it = map(str, lake.glob("date=*/part-*"))
    for rows in (spark.read.parquet(str(lake)), spark.read.parquet(*as_other_readers_see_it)):
        assert sorted(map(tuple, rows.select("partition", "offset", "id").collect())) == wanted


def numbered(numbers, **more):
    return [{"value": json.dumps({"n": n}), **more} for n in numbers]


@pytest.mark.soak
def test_snapshot_follows_a_compacted_topic(job, spark, new_broker, tmp_path):
    address = new_broker({"log.cleaner.backoff.ms": 50}).address
    settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    create_topic(address, "stock", 2, settings=settings)
    chance, stock, sent = Random(1), {}, 0
    for _ in range(2):
        for _ in range(3):
            changes = [(b"%d" % chance.randrange(30), chance.randrange(4)) for _ in range(50)]
            records = [{"key": k, "value": json.dumps({"n": n}) if n else None} for k, n in changes]
            send(address, "stock", records)
            stock |= changes
            sent += len(changes)
        eventually(lambda sent=sent: len(messages(address, "stock")) < sent - 50)
        options = ("--topics", "stock", "--schema", "n LONG", "--output", tmp_path / "table")
        assert " 0 rejected" in job("snapshot", *options, server=address)
        table = spark.read.parquet(str(tmp_path / "table")).collect()
        assert sorted((row.key, row.n) for row in table) == sorted(i for i in stock.items() if i[1])


def test_only_committed_transactions_are_read(job, broker, topic):
    create_topic(broker.address, topic)
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    commit, abort = producer.commit_transaction, producer.abort_transaction
    for numbers, end in [((1, 2), commit), ((3,), abort), ((4,), commit), ((5,), abort), ((6,), 0)]:
        producer.begin_transaction()
        for record in numbered(numbers):
            producer.produce(topic, **record)
        assert producer.flush(30) == 0
        if end:
            end(30)
    options = ("--topics", topic, *COPY, "--output-topic", f"{topic}-out")
    job("transform", *options)
    assert values(broker.address, f"{topic}-out") == [{"n": n} for n in (1, 2, 4)]
    commit(30)
    eventually(lambda: len(messages(broker.address, topic)) == 4)
    job("transform", *options)
    assert values(broker.address, f"{topic}-out") == [{"n": n} for n in (1, 2, 4, 6)]


def test_a_partly_expired_topic_is_read_from_what_is_left(job, new_broker):
    address = new_broker({"log.retention.check.interval.ms": 50}).address
    create_topic(address, "aging", settings={"segment.ms": 60_000, "retention.ms": 3_600_000})
    send(address, "aging", numbered(range(5), timestamp=1000))
    send(address, "aging", numbered(range(5, 8)))
    eventually(lambda: messages(address, "aging")[0].offset() == 5)
    options = ("--topics", "aging", *COPY, "--output-topic", "out")
    job("transform", *options, server=address)
    assert values(address, "out") == [{"n": n} for n in (5, 6, 7)]

    send(address, "aging", numbered(range(8, 12)))
    admin = AdminClient({"bootstrap.servers": address})
    [deletion] = admin.delete_records([TopicPartition("aging", 0, 10)]).values()
    deletion.result(30)
    assert "failOnDataLoss=false" in job("transform", *options, server=address, fails=True)
    job("transform", *options, "--kafka-option", "failOnDataLoss=false", server=address)
    assert values(address, "out") == [{"n": n} for n in (5, 6, 7, 10, 11)]


def test_a_job_starts_from_a_timestamp(job, broker, topic):
    create_topic(broker.address, topic, 2)
    for minute in range(6):
        at_ms = tools.ms(OPENING + timedelta(minutes=minute))
        send(broker.address, topic, numbered([minute], timestamp=at_ms, partition=int(minute < 2)))
    options = ("--topics", topic, *COPY, "--output-topic", f"{topic}-out")
    job("transform", *options, "--start", "2026-03-02T10:03+01:00")
    assert values(broker.address, f"{topic}-out") == [{"n": n} for n in (3, 4, 5)]


def secured_kafka(directory, port):
    """Apache Kafka, with a second listener for SASL over TLS, and a client's properties for it."""
    store = directory / "keys.p12"
    keytool = [require("keytool", "a JDK"), "-genkeypair", "-keyalg", "EC", "-dname", "CN=test"]
    run([*keytool, "-ext", "san=ip:127.0.0.1", "-keystore", store, "-storepass", "secret"])
    login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    settings = {
        "ssl.keystore.location": store,
        "ssl.keystore.password": "secret",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_ada="pw";',
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "SASL_SSL:SASL_SSL",
        "offsets.topic.num.partitions": 1,
    }
    kafka = Kafka(directory / "kafka", settings)
    for name in ("listeners", "advertised.listeners"):
        kafka.properties[name] += f",SASL_SSL://127.0.0.1:{port}"
    client = directory / "client.properties"
    client.write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.truststore.password=secret\n"
        f'ssl.truststore.location={store}\nsasl.jaas.config={login} username="ada" password="pw";\n'
    )
    return kafka, client, f'sasl.jaas.config={login} username="ada" password="wrong";'


@pytest.mark.conformance
def test_a_job_runs_against_apache_kafka_with_sasl_and_tls(job, tmp_path):
    port = free_port()
    kafka, client, wrong_login = secured_kafka(tmp_path, port)
    options = ("--topics", "in", *COPY, "--output-topic", "out", "--kafka-config", client)
    server = f"127.0.0.1:{port}"
    with kafka:
        create_topic(kafka.address, "in")
        send(kafka.address, "in", numbered(range(3)))
        job("transform", *options, server=server)
        assert values(kafka.address, "out") == [{"n": n} for n in range(3)]
        assert tools.committed(kafka.address, "spark-transform-out", "in", 1) == 3
        refusal = job("transform", *options, "--kafka-option", wrong_login, server=server, fails=1)
        assert "Invalid username or password" in refusal
