"""Delta tables with jobs that are processes: killed, lacking an extra, and as the manual has it."""

import os
import re
import shlex
import sys
import sysconfig
from contextlib import suppress

import psutil
import pytest
from deltalake import DeltaTable

from tests.harness.checkout import CHECKOUT
from tests.harness.processes import run, spawn
from tests.harness.requests import create_topic
from tests.harness.spark_jobs.delta import DELTA, numbers, operations
from tests.harness.spark_jobs.tools import SMALL_SPARK, as_records, parquet, send
from tests.harness.waiting import eventually

SMALL = ["--master=local[1]", *(f"--conf={name}={value}" for name, value in SMALL_SPARK.items())]
INGEST = ("-m", "klamm", "spark", "ingest", "--output", "lake", "--checkpoint", "ck", "--once")


def refusal(python, folder, *options, **variables):
    command = [*python, *INGEST, "--topics", "orders", *DELTA, *options]
    result = run(command, cwd=folder, env=os.environ | variables, check=False)
    [sentence] = result.stderr.splitlines()
    assert result.returncode == 1
    return sentence


def test_a_missing_extra_is_one_sentence(tmp_path):
    for entry in os.scandir(sysconfig.get_path("purelib")):
        if not entry.name.startswith("delta"):
            (tmp_path / entry.name).symlink_to(entry)
    sentence = refusal((sys.executable, "-S"), tmp_path, PYTHONPATH=f"{CHECKOUT}:{tmp_path}")
    assert "need the extra `delta`" in sentence


def test_without_pyspark_the_advice_is_one_that_delta_supports(tmp_path):
    sentence = refusal((sys.executable, "-S"), tmp_path, PYTHONPATH=str(CHECKOUT))
    assert "pip install 'klamm[delta]'" in sentence


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_pyspark_4_3_writes_parquet_and_refuses_delta(address, topic, tmp_path):
    newer = tmp_path / "packages"
    run(
        [sys.executable, "-m", "pip", "install", "--target", newer, "pyspark==4.3.0"], timeout_s=600
    )
    variables = {"PYTHONPATH": str(newer)}
    assert "4.0.1 to 4.2.0, not 4.3.0" in refusal([sys.executable], tmp_path, **variables)
    create_topic(address, topic)
    send(address, topic, as_records([{"n": 1}]))
    command = [sys.executable, *INGEST, "--bootstrap-server", address, "--topics", topic, *SMALL]
    run(command, cwd=tmp_path, env=os.environ | variables, timeout_s=240)
    assert [row["n"] for row in parquet(tmp_path / "lake")] == [1]


def kill_when(command, folder, has_happened):
    with spawn(command, cwd=folder) as process:
        try:
            eventually(lambda: process.poll() is not None or has_happened(), 150, interval_s=0.002)
            assert process.poll() is None
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*psutil.Process(process.pid).children(), process):
                    each.kill()


@pytest.mark.conformance
@pytest.mark.timeout(600)
def test_each_record_is_in_the_table_once_through_kill_9(address, topic, tmp_path):
    create_topic(address, topic, 4)
    sent = [{"n": n if n % 50 else "no number"} for n in range(600)]
    for partition in range(4):
        send(address, topic, as_records(sent[partition::4], partition=partition))
    lake, position = tmp_path / "lake", tmp_path / "ck/position.json"
    command = [sys.executable, *INGEST, "--bootstrap-server", address, "--topics", topic, *SMALL]
    command += ["--schema", "n LONG", *DELTA, "--max-records-per-batch"]

    def is_compacting():
        """A commit has given the table enough files, so the job is merging them."""
        if not (lake / "_delta_log" / f"{4:020}.json").exists():
            return False
        return len(DeltaTable(lake).file_uris()) >= 20

    # Each run cuts its batches otherwise.
    kill_when([*command, 90], tmp_path, lambda: any(lake.glob("date=*/part-*")))
    kill_when([*command, 40], tmp_path, position.exists)
    kill_when([*command, 60], tmp_path, is_compacting)
    run([*command, 150], cwd=tmp_path, timeout_s=240)

    assert numbers(lake) == [n for n in range(600) if n % 50]
    assert len(parquet(tmp_path / "lake.rejected")) == 12
    assert "OPTIMIZE" in operations(lake)
    for version in range(DeltaTable(lake).version()):
        seen = numbers(lake, version=version)
        assert len(seen) == len(set(seen))


@pytest.mark.conformance
def test_the_manual_s_examples_run(job, convert, spark, address, tmp_path):
    page = (CHECKOUT / "docs/manual/tables.md").read_text().replace("\\\n", "")
    create_topic(address, "orders")
    send(address, "orders", as_records([{"id": 1, "at": "2026-03-02T09:00:00Z"}]))
    schema = ("--schema", "id LONG, shop STRING, amount LONG, at TIMESTAMP")  # as in spark.md
    job("ingest", "--topics", "orders", *schema, "--output", "lake", checkpoint="ck/ingest")
    for line in re.findall(r"(?m)^klamm spark (.*)", page):
        name, *options = shlex.split(line.removesuffix(" --once"))
        assert options[-4::2] == ["--output", "--checkpoint"]
        if name == "convert":
            convert(options[-3], options[-1])
        else:
            job(name, *options[:-2], checkpoint=options[-1])
    blocks = dict(re.findall(r"(?s)```(python|sql)\n(.*?)```", page))
    spark.sql(blocks["sql"].replace("/data", str(tmp_path)))
    exec(blocks["python"], shown := {})
    assert shown["orders"]["id"].to_pylist() == numbers(tmp_path / "lake", "id") == [1]
