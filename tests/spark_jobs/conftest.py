"""One Spark for all the tests of a file, and `klamm spark` run inside of it."""

import os
from argparse import Namespace
from unittest import mock

import pytest

from klamm import cli
from spark_jobs import connector, driver
from tests.harness.servers.broker import Broker
from tests.spark_jobs.tools import SMALL_SPARK, all_jars


@pytest.fixture(scope="module")
def spark():
    args = Namespace(job="tests", master="local[2]", time_zone="UTC", log_level=None)
    args.conf = list(SMALL_SPARK.items())
    jars = connector.jars_in(all_jars())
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

    def run(name, *options, checkpoint="ck", fails=False, server=broker.address):
        common = ["--bootstrap-server", server, "--checkpoint", tmp_path / checkpoint, "--once"]
        status = cli.main(["spark", name, *map(str, [*common, *options])])
        printed = capsys.readouterr()
        assert status == fails, printed.err
        if not fails:
            assert not printed.err
            return printed.out
        [sentence] = printed.err.splitlines()
        return sentence

    monkeypatch.chdir(tmp_path)
    return run
