"""klamm as users get it: installed outside the checkout, beside packages of their own."""

import os
import shutil
import sys

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tests.harness.checkout import CHECKOUT
from tests.harness.connect.worker import KLAMM, Worker, await_lines
from tests.harness.processes import require, run
from tests.harness.servers.broker import Broker

SERVER_PACKAGES = {
    "broker",
    "client",
    "common",
    "connect",
    "controller",
    "host",
    "protocol",
    "registry",
    "serdes",
    "spark_jobs",
    "storage",
}

USERS_TESTS = """
import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from aiokafka import AIOKafkaProducer

import broker
import storage

def test_a_broker(kafka_broker):
    kafka_broker.produce("t", broker.NAME, storage.NAME)
    assert [record.value for record in kafka_broker.read("t")] == [b"my broker", b"my storage"]

def test_a_registry_without_its_extra(schema_registry):
    def register(kind, schema):
        body = json.dumps({"schemaType": kind, "schema": schema}).encode()
        url = f"{schema_registry.url}/subjects/{kind}/versions"
        return json.load(urlopen(Request(url, body, {"Content-Type": "application/json"})))["id"]

    assert [register("AVRO", '"int"'), register("JSON", "{}")] == [1, 2]
    with pytest.raises(HTTPError) as refusal:
        register("PROTOBUF", "message A {}")
    assert b"pip install 'klamm[registry]'" in refusal.value.read()

@pytest.mark.asyncio
async def test_a_cluster(kafka_cluster):
    async with AIOKafkaProducer(bootstrap_servers=kafka_cluster.bootstrap_servers) as producer:
        await producer.send_and_wait("t", b"v")
    assert kafka_cluster.read("t", at_least=1)[0].value == b"v"
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now, committed or not."""
    git = require("git", "Git")
    copy = tmp_path_factory.mktemp("repository")
    listing = run(
        [git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=CHECKOUT
    )
    for name in listing.stdout.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run([git, "init"], cwd=copy)
    run([git, "add", "."], cwd=copy)
    run([git, *author, "commit", "--no-gpg-sign", "--message", "Snapshot"], cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", pytest.param("git-url", marks=pytest.mark.soak)])
def environment(request, repository, tmp_path_factory):
    """A fresh virtual environment that holds klamm and its run-time dependencies alone."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # `build` makes the wheel from the source distribution, which checks that as well.
        run([sys.executable, "-m", "build", "--outdir", directory, repository])
        [requirement] = directory.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    venv = directory / "venv"
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run([*pip, "install", "--disable-pip-version-check", requirement], cwd=directory)
    return venv


@pytest.fixture
def project(tmp_path):
    """A user's folder, whose modules have the names of ours and must not be imported."""
    (tmp_path / "broker").mkdir()
    for name in ("broker/__init__.py", "storage.py"):
        (tmp_path / name).write_text(f"raise SystemExit('Imported {name} of the project.')\n")
    return tmp_path


def test_the_consoles_files_are_installed(environment):
    [installed] = environment.glob("lib/*/site-packages/klamm/_server/broker/http/static")
    ours = (CHECKOUT / "broker" / "http" / "static").iterdir()
    assert {path.name for path in installed.iterdir()} == {path.name for path in ours}


def test_the_servers_packages_stay_out_of_the_top_level(environment):
    [site_packages] = environment.glob("lib/*/site-packages")
    top_level = {path.stem for path in site_packages.iterdir()}
    assert "klamm" in top_level
    assert not top_level & (SERVER_PACKAGES | {"tests", "benchmarks"})


@pytest.mark.parametrize("command", ["klamm", "python -m klamm"])
def test_the_installed_command_serves_a_group_from_a_users_folder(environment, project, command):
    executable, *arguments = command.split()
    program = [environment / "bin" / executable, *arguments]
    values = [b"record %d " % number * 20 for number in range(4)]
    with Broker(project, {"log.dirs": None}, program=program) as broker:
        for codec, value in zip(("gzip", "snappy", "lz4", "zstd"), values, strict=True):
            with KafkaProducer(
                bootstrap_servers=broker.address, compression_type=codec
            ) as producer:
                producer.send("installed", value).get(30)
        with KafkaConsumer(
            "installed",
            bootstrap_servers=broker.address,
            group_id="users",
            auto_offset_reset="earliest",
            consumer_timeout_ms=30_000,
        ) as consumer:
            assert [next(consumer).value for _ in values] == values
            consumer.commit()
            assert consumer.committed(TopicPartition("installed", 0)) == len(values)
        assert broker.stop() == 0
    assert (project / "klamm-data" / "installed-0").is_dir()


@pytest.mark.parametrize("environment", ["wheel"], indirect=True)
def test_the_installed_worker_runs_a_users_connector(environment, broker, project):
    class Installed(Worker):
        def command(self):
            return [environment / "bin/klamm", *super().command()[len(KLAMM) :]]

    with Installed(project, broker) as worker:
        worker.create("in", "Count", {"topic": "counts", "up.to": 1})
        worker.create("out", "FileStreamSink", {"topics.regex": "count.", "file": "out"})
        assert await_lines(project / "out", 1) == ["Struct{lane=0,n=1}"]


@pytest.mark.parametrize("environment", ["wheel"], indirect=True)
def test_a_project_with_packages_named_like_ours_uses_the_fixtures(environment, tmp_path):
    project, tools, python = tmp_path / "project", tmp_path / "tools", environment / "bin/python"
    for name in ("broker", "storage"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text(f"NAME = 'my {name}'\n")
    (project / "test_it.py").write_text(USERS_TESTS)
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    run([*pip, "--target", tools, "pytest", "pytest-xdist", "pytest-asyncio", "aiokafka"])
    variables = {"PYTHONPATH": f"{project}{os.pathsep}{tools}"}
    for options in ([], ["-n", "2"]):
        report = run([python, "-m", "pytest", *options], cwd=project, env=variables).stdout
        assert " 3 passed in " in report
    assert list(environment.glob("lib/*/site-packages/klamm/py.typed"))
