"""One Spark for all the tests of a file, and `klamm spark` run inside of it."""

import os
from argparse import Namespace
from unittest import mock

import pytest

from klamm import cli
from spark_jobs.engine import driver
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.spark_jobs.tools import SMALL_SPARK, as_records, send, session_jars


@pytest.fixture(scope="module")
def spark():
    args = Namespace(job="tests", master="local[2]", time_zone="UTC", log_level=None)
    args.conf = list(SMALL_SPARK.items())
    jars = session_jars()
    with mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"):
        driver.start_jvm(args, jars)
    with driver.start_session(args, jars) as session:
        yield session


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """The events' timestamps are old, and a slow run would see retention take them."""
    with Broker(tmp_path_factory.mktemp("broker"), log_retention_ms=-1) as shared:
        yield shared


@pytest.fixture
def job(spark, broker, tmp_path, monkeypatch, capsys):
    """`job(name, *options)` works off what is there, and gives what it printed."""

    def run(name, *options, checkpoint="ck", fails=False, warns=False, once=True, server=None):
        """`warns` is None where a warning may come or not."""
        common = ["--bootstrap-server", server or broker.address]
        common += ["--checkpoint", tmp_path / checkpoint, *["--once"] * once]
        # The shared JVM would resolve a relative path in the folder where it was started.
        for before, option in zip((None, *options), options, strict=False):
            common.append(tmp_path / option if before in ("--output", "--archive") else option)
        status = cli.main(["spark", name, *map(str, common)])
        printed = capsys.readouterr()
        assert status == fails, printed.err
        if not fails:
            assert warns in (None, bool(printed.err)), printed.err
            return printed.out
        [sentence] = printed.err.splitlines()
        return sentence

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def convert(spark, tmp_path, capsys):
    """`convert()` makes a Delta table of what `job` has written, and gives what it printed."""

    def run(output="lake", checkpoint="ck", fails=False, warns=False):
        folders = ("--output", tmp_path / output, "--checkpoint", tmp_path / checkpoint)
        status = cli.main(["spark", "convert", *map(str, folders)])
        printed = capsys.readouterr()
        assert (status, bool(printed.err)) == (fails, fails or warns), printed.err
        return printed.err if fails else printed.out

    return run


@pytest.fixture
def address(broker):
    return broker.address


@pytest.fixture
def out(topic):
    return f"{topic}-out"


@pytest.fixture
def arrive(address, topic):
    create_topic(address, topic)
    return lambda *sent: send(address, topic, as_records(sent))


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def ingest(job, topic):
    def run(*options, schema="n LONG", **how):
        common = ("--topics", topic, "--schema", schema, "--output", "lake")
        return job("ingest", *common, *options, **how)

    return run
