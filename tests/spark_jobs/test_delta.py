"""ingest and transform into Delta tables, which `deltalake` then reads."""

import os
import shutil
from collections import Counter
from datetime import datetime

import pyarrow
import pytest
from deltalake import DeltaTable, write_deltalake

from spark_jobs.checkpoint.store import JobCheckpoint
from spark_jobs.sinks.delta import log, table
from spark_jobs.sinks.delta.log import TableChange, TableLog
from tests.harness.spark_jobs.delta import DELTA, crash, numbers, operations, rows
from tests.harness.spark_jobs.tools import account, parquet, values

conformance = pytest.mark.conformance


def counted(*range_arguments):
    return [{"n": n} for n in range(*range_arguments)]


def test_a_table_gains_fields_and_wider_numbers_in_place_and_can_be_replayed(
    ingest, job, arrive, address, out, lake
):
    first = {"n": 1, "ship to": {"city": "Graz"}, "items": [{"a,b": 1}], "tags": {"x": {"p": 1}}}
    arrive(first, {"n": "no number"})
    schema = "n INT, `ship to` STRUCT<city STRING>, items ARRAY<STRUCT<`a,b` INT>>"
    schema += ", tags MAP<STRING, STRUCT<p INT>>"
    assert account(ingest(*DELTA, schema=schema)) == (2, 1, 0, 1)
    second = {"n": 2**40, "ship_to": "home", "ship to": {"zip": 8010, "city": "Linz"}}
    second |= {"items": [{"a,b": 2, "size": "L"}], "tags": {"y": {"p": 2, "q": True}}}
    arrive(second)
    schema = "n LONG, ship_to STRING, `ship to` STRUCT<zip INT, city STRING>"
    schema += ", items ARRAY<STRUCT<`a,b` INT, size STRING>>"
    ingest(*DELTA, schema=schema + ", tags MAP<STRING, STRUCT<p INT, q BOOLEAN>>")

    assert rows(lake, "n", "ship_to", "ship_to_2") == [
        (1, {"city": "Graz", "zip": None}, None),
        (2**40, {"city": "Linz", "zip": 8010}, "home"),
    ]
    assert rows(lake, "n", "items", "tags") == [
        (1, [{"a_b": 1, "size": None}], [("x", {"p": 1, "q": None})]),
        (2**40, [{"a_b": 2, "size": "L"}], [("y", {"p": 2, "q": True})]),
    ]
    nested = ("n", "ship_to", "items", "tags")
    assert rows(lake, *nested, engine="datafusion") == rows(lake, *nested)
    assert len(parquet(lake.with_suffix(".rejected"))) == 1
    job("replay", "--archive", "lake", "--output-topic", out, checkpoint="replay")
    assert values(address, out) == [first, second]


@conformance
def test_files_of_every_age_are_read_together_and_filtered(ingest, arrive, lake):
    arrive({"n": 1, "s": {"a": 1}, "l": [{"a": 1}], "Name": "x"})
    ingest(*DELTA, schema="n LONG, s STRUCT<a INT>, l ARRAY<STRUCT<a INT>>, Name STRING")
    arrive({"n": 2, "s": {"b": 2}, "l": [{"b": 2}], "name": "y", "at": "2026-03-02T09:00:00"})
    schema = "n LONG, s STRUCT<b INT>, l ARRAY<STRUCT<b INT>>, name STRING, at TIMESTAMP_NTZ"
    ingest(*DELTA, schema=schema)
    assert rows(lake, "n", "s", "l", "Name", "at") == [
        (1, {"a": 1, "b": None}, [{"a": 1, "b": None}], "x", None),
        (2, {"a": None, "b": 2}, [{"a": None, "b": 2}], "y", datetime(2026, 3, 2, 9)),
    ]
    assert DeltaTable(lake).to_pyarrow_table(filters=[("n", "=", 2)]).num_rows == 1
    assert DeltaTable(lake).to_pyarrow_table(engine="datafusion").num_rows == 2


@conformance
def test_both_engines_of_deltalake_read_maps_whose_structs_have_changed(
    ingest, convert, arrive, lake
):
    for n, fields in enumerate(("p", "qp", "r", "q")):
        if n == 2:
            convert()
        arrive({"n": n, "m": {"k": dict.fromkeys(fields, n)}})
        struct = ", ".join(f"{name} INT" for name in fields)
        ingest(*DELTA * (n >= 2), schema=f"n LONG, m MAP<STRING, STRUCT<{struct}>>")
        if n >= 2:
            assert rows(lake, "n", "m", engine="datafusion") == rows(lake, "n", "m")
    found = [tuple(dict(m)["k"].values()) for _, m in rows(lake, "n", "m")]
    assert found == [(0, None, None), (1, 1, None), (None, None, 2), (None, 3, None)]


@conformance
def test_an_inferred_schema_grows_with_names_that_differ_only_in_case(job, arrive, topic, lake):
    options = ("--topics", topic, "--output", "lake", *DELTA)
    arrive({"n": 1, "e": 1, "E": 2, "later": None, "s": {"x": None, "y": 1}, "l": []})
    job("ingest", *options)
    arrive({"n": 2.5, "later": "here", "s": {"x": 1}, "l": [1]})
    job("ingest", *options)
    assert rows(lake, "n", "e", "field_E", "later") == [(1, 1, 2, None), (2.5, None, None, "here")]
    assert rows(lake, "n", "s", "l")[1] == (2.5, {"x": 1, "y": None}, [1])


@conformance
def test_a_type_that_would_alter_a_stored_number_is_refused(ingest, arrive, lake):
    arrive({"n": 2**53 + 1})
    ingest(*DELTA)
    arrive({"n": 1})
    assert "that DOUBLE would change" in ingest(*DELTA, schema="n DOUBLE", fails=True)
    assert "has n as BIGINT, not STRING" in ingest(*DELTA, schema="n STRING", fails=True)
    ingest(*DELTA)
    assert numbers(lake) == [1, 2**53 + 1]


@pytest.mark.parametrize(
    ("owner", "name", "after"),
    [
        pytest.param(JobCheckpoint, "commit", False, marks=conformance),
        pytest.param(TableChange, "commit", False, marks=conformance),
        (TableChange, "commit", True),
    ],
)
def test_a_batch_that_crashes_is_written_once_although_the_next_run_cuts_it_otherwise(
    ingest, arrive, lake, monkeypatch, owner, name, after
):
    arrive(*counted(3), {"n": "no number"})
    crash(monkeypatch, owner, name, after=after)
    assert "crashed" in ingest(*DELTA, fails=True)
    arrive({"n": 3})
    ingest(*DELTA, "--max-records-per-batch", 3)
    assert numbers(lake) == [0, 1, 2, 3]
    assert len(parquet(lake.with_suffix(".rejected"))) == 1


@conformance
def test_a_crash_between_widening_and_the_batch_s_commit_is_mended(
    ingest, arrive, lake, monkeypatch
):
    arrive({"n": 1})
    ingest(*DELTA, schema="n INT")
    arrive({"n": 2**40})
    crash(monkeypatch, TableChange, "commit", after=True)
    ingest(*DELTA, fails=True)
    assert numbers(lake) == [1]
    ingest(*DELTA)
    assert numbers(lake) == [1, 2**40]


def test_transform_s_small_files_are_merged_as_it_runs(job, arrive, topic, lake, monkeypatch):
    monkeypatch.setattr("spark_jobs.sinks.delta.compaction._ENOUGH_FILES", 2)
    arrive(*counted(1, 4))
    sql = "SELECT n, n % 2 AS `is odd` FROM records WHERE n != 2"
    options = ("--topics", topic, "--schema", "n LONG", "--sql", sql, "--partition-by", "is odd")
    job("transform", *options, "--output", "lake", *DELTA, "--max-records-per-batch", 1)
    assert rows(lake, "n", "is_odd") == [(1, 1), (3, 1)]
    assert operations(lake) == ["WRITE"] * 3 + ["OPTIMIZE"]
    assert len(DeltaTable(lake).file_uris()) == 1


@conformance
def test_a_long_run_keeps_few_files_and_does_not_list_them_for_each_batch(
    ingest, arrive, lake, monkeypatch
):
    calls = Counter()
    for owner, name in ((TableChange, "files"), (TableLog, "_list")):
        original = getattr(owner, name)

        def counting(*arguments, method=original):
            calls[method.__name__] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, counting)
    monkeypatch.setattr(log, "CHECKPOINT_INTERVAL", 20)
    monkeypatch.setitem(table._PROPERTIES, "delta.checkpointInterval", "20")
    arrive(*counted(25))
    ingest(*DELTA, "--max-records-per-batch", 1)
    assert numbers(lake) == list(range(25))
    assert len(DeltaTable(lake).file_uris()) == 6
    assert any(lake.glob("_delta_log/*.checkpoint.parquet"))
    assert calls["files"] == 0
    assert calls["_list"] <= 10  # all but one are before the first commit


@conformance
def test_replaced_and_leftover_files_go_once_they_are_past_the_retention(
    ingest, arrive, lake, spark, monkeypatch
):
    arrive({"n": 1})
    crash(monkeypatch, JobCheckpoint, "commit")
    ingest(*DELTA, schema="n INT", fails=True)
    [leftover] = lake.glob("date=*/part-*")
    ingest(*DELTA, schema="n INT")
    [replaced] = set(lake.glob("date=*/part-*")) - {leftover}
    (users := leftover.with_name("notes.txt")).write_text("mine")
    for file in (leftover, replaced, users):
        os.utime(file, (0, 0))

    def run_a_day_later(n):
        (lake / "_klamm_vacuumed").write_text("0")
        arrive({"n": n})
        ingest(*DELTA)

    run_a_day_later(2)
    assert (leftover.exists(), replaced.exists()) == (False, True)
    retention = "delta.deletedFileRetentionDuration = 'interval 0 seconds'"
    spark.sql(f"ALTER TABLE delta.`{lake}` SET TBLPROPERTIES ({retention})")
    run_a_day_later(3)
    assert (replaced.exists(), users.exists()) == (False, True)
    assert numbers(lake) == [1, 2, 3]


@conformance
def test_the_job_carries_on_after_other_writers_commits(ingest, arrive, lake, monkeypatch):
    monkeypatch.setattr("spark_jobs.sinks.delta.compaction._ENOUGH_FILES", 3)
    commit = TableChange.commit
    meanwhile = iter(
        [
            lambda: None,
            lambda: DeltaTable(lake).delete("n = 0"),
            lambda: DeltaTable(lake).alter.set_table_description("orders"),
            lambda: DeltaTable(lake).optimize.compact(),
        ]
    )

    def overtaken(*arguments, **named):
        next(meanwhile, lambda: None)()
        return commit(*arguments, **named)

    monkeypatch.setattr(TableChange, "commit", overtaken)
    arrive(*counted(6))
    ingest(*DELTA, "--max-records-per-batch", 1)
    assert numbers(lake) == [1, 2, 3, 4, 5]
    assert DeltaTable(lake).metadata().description == "orders"


def test_a_folder_of_another_format_or_owner_is_refused(ingest, arrive, lake):
    arrive({"n": 1})
    write_deltalake(lake, pyarrow.table({"n": [7]}))
    assert "this checkpoint did not write" in ingest(*DELTA, fails=True)
    assert "give --table-format delta" in ingest(fails=True)
    assert numbers(lake) == [7]
    shutil.rmtree(lake / "_delta_log")
    assert "klamm spark convert" in ingest(*DELTA, fails=True)


@conformance
def test_a_table_that_is_out_of_step_with_its_checkpoint_is_refused(
    ingest, arrive, lake, tmp_path, monkeypatch
):
    arrive({"n": 1})
    ingest(*DELTA)
    assert "did not write" in ingest(*DELTA, checkpoint="other", fails=True)
    shutil.copytree(tmp_path / "ck", tmp_path / "backup")
    arrive({"n": 2})
    ingest(*DELTA)
    assert "written twice" in ingest(*DELTA, checkpoint="backup", fails=True)

    before = set(lake.glob("date=*/part-*"))
    arrive({"n": 3})
    crash(monkeypatch, TableChange, "commit")
    ingest(*DELTA, fails=True)
    [waiting] = set(lake.glob("date=*/part-*")) - before
    waiting.unlink()  # as someone's VACUUM would
    assert "has lost what this checkpoint wrote" in ingest(*DELTA, fails=True)
    shutil.rmtree(lake)
    assert "has lost what this checkpoint wrote" in ingest(*DELTA, fails=True)


@conformance
@pytest.mark.parametrize(("own", "other"), [(DELTA, ()), ((), DELTA)])
def test_the_other_format_is_refused_even_before_the_first_batch_is_in_view(
    ingest, arrive, lake, monkeypatch, own, other
):
    arrive({"n": 1})
    crash(monkeypatch, JobCheckpoint, "commit", after=True)
    ingest(*own, fails=True)
    assert "Delta table" in ingest(*other, fails=True)
    ingest(*own)
    assert [row["n"] for row in parquet(lake)] == [1]


@conformance
def test_extreme_values_leave_the_table_readable(job, arrive, topic, lake):
    arrive({"n": 1, "x": "NaN"}, {"n": 2, "x": "-Infinity"}, {"n": 3, "x": 0.5})
    sql = "SELECT n, x, make_date(-43, 3, n) AS day FROM records WHERE n = 3 "
    sql += "UNION ALL SELECT n, x, NULL FROM records WHERE n < 3"
    options = ("--topics", topic, "--schema", "n LONG, x DOUBLE", "--sql", sql, "--output", "lake")
    job("transform", *options, *DELTA)
    for engine in ("pyarrow", "datafusion"):
        found = rows(lake, "n", "x", engine=engine, columns=["n", "x"])
        assert str(found) == "[(1, nan), (2, -inf), (3, 0.5)]"
