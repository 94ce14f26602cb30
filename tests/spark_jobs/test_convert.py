"""`klamm spark convert`: a lake becomes a Delta table, and its job goes on."""

import fcntl

import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from spark_jobs.sinks.delta.conversion import LakeConversion
from spark_jobs.sinks.delta.log import TableChange
from spark_jobs.sinks.lake import Lake
from tests.harness.spark_jobs.delta import DELTA, crash, numbers, rows
from tests.harness.spark_jobs.tools import account, values

conformance = pytest.mark.conformance


def test_a_lake_keeps_its_files_and_its_job_goes_on(ingest, convert, arrive, lake, tmp_path):
    arrive({"n": 1})
    ingest()
    [file] = lake.glob("date=*/part-*")
    with open(tmp_path / "ck/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another job is running" in convert(fails=True)
    assert "writes to" in convert(output="other", fails=True)
    assert "is no checkpoint" in convert(checkpoint="other", fails=True)
    assert convert() == convert()
    assert DeltaTable(lake).file_uris() == [str(file)]
    arrive({"n": 2})
    assert "give --table-format delta" in ingest(fails=True)
    assert account(ingest(*DELTA)) == (1, 1, 0, 0)
    assert numbers(lake) == [1, 2]


@conformance
@pytest.mark.parametrize(
    ("owner", "name", "after"),
    [
        (LakeConversion, "begin", True),
        (TableChange, "commit", False),
        (TableChange, "commit", True),
    ],
)
def test_a_conversion_that_crashes_while_it_renames_fields_can_be_run_again(
    ingest, convert, job, arrive, address, out, lake, monkeypatch, owner, name, after
):
    schema = "n LONG, `ship to` STRUCT<`zip code` INT>"
    sent = [{"n": n, "ship to": {"zip code": n}} for n in range(2)]
    arrive(sent[0])
    ingest(schema=schema)
    crash(monkeypatch, owner, name, after=after)
    convert(fails=True)
    assert "half converted" in ingest(schema=schema, fails=True)
    assert "half converted" in ingest(*DELTA, schema=schema, fails=True)
    convert()
    arrive(sent[1])
    ingest(*DELTA, schema=schema)
    assert rows(lake, "n", "ship_to") == [(n, {"zip_code": n}) for n in range(2)]
    job("replay", "--archive", "lake", "--output-topic", out, checkpoint="replay")
    assert values(address, out) == sent


@conformance
def test_a_batch_that_was_committed_and_not_yet_published_is_in_the_table(
    ingest, convert, arrive, lake, monkeypatch
):
    arrive({"n": 1})
    crash(monkeypatch, Lake, "publish", skipped=2)
    ingest(fails=True)
    assert not list(lake.glob("date=*"))
    convert()
    arrive({"n": 2, "more": True})
    ingest(*DELTA, schema="n LONG, more BOOLEAN")
    assert rows(lake, "n", "more") == [(1, None), (2, True)]


@conformance
def test_transform_s_partitions_get_their_types_back(job, convert, arrive, topic, lake):
    sql = "SELECT n, CAST(n AS STRING) AS code, nullif(CAST(n AS INT), 1) AS p, s FROM records"
    options = ("--topics", topic, "--schema", "n LONG, s STRING", "--sql", sql, "--output", "lake")
    options += ("--partition-by", "code,p,s")
    odd = "a/b %20+ü=[x]"
    arrive({"n": 1, "s": odd}, {"n": 2, "s": "007"})
    job("transform", *options)
    convert()
    assert rows(lake, "n", "p", "s") == [(1, None, odd), (2, 2, "007")]
    arrive({"n": 1, "s": odd})
    job("transform", *options, *DELTA)
    assert rows(lake, "code", "p", "s") == [("1", None, odd), ("1", None, odd), ("2", 2, "007")]


@conformance
@pytest.mark.parametrize("is_merged", [False, True])
def test_another_s_file_counts_only_where_it_has_replaced_the_job_s(
    ingest, convert, arrive, lake, is_merged
):
    arrive({"n": 1}, {"n": 2})
    ingest("--max-records-per-batch", 1)
    files = list(lake.glob("date=*/part-*"))
    both = pyarrow.concat_tables(pyarrow.parquet.ParquetFile(file).read() for file in files)
    pyarrow.parquet.write_table(both, files[0].with_name("merged.parquet"))
    for file in files * is_merged:
        file.unlink()
    convert(warns=not is_merged)
    assert numbers(lake) == [1, 2]
    assert files[0].with_name("_merged.parquet.left-out").exists() != is_merged


@conformance
def test_a_lake_without_rows_is_converted_too(ingest, convert, arrive, lake):
    ingest()
    convert()
    arrive({"n": 1})
    ingest(*DELTA)
    assert numbers(lake) == [1]
