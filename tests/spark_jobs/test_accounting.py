"""Records, topics and files that a job could lose track of, each kind once.

Those that the untidy streams of test_messy.py or a quicker test touch as well are left to the soak.
"""

import json
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import duckdb
import pyarrow.parquet
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from protocol.records.record import BatchRecord, build_batch
from spark_jobs.demo.events import OPENING
from tests.harness.checkout import CHECKOUT
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.spark_jobs import tools
from tests.harness.spark_jobs.samples import ANY_TIME, TIMED, TOTALS, event, numbers, reasons, total
from tests.harness.spark_jobs.tools import account, as_records, messages, parquet, send, values
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

soak = pytest.mark.soak


def test_a_rate_limit_does_not_make_a_partition_late(job, address, topic, out):
    create_topic(address, topic, 2)
    for partition in (0, 1):
        events = (event(3600 * partition + 10 * n) for n in range(60))
        send(address, topic, as_records(events, partition=partition))
    options = ("--topics", topic, *TIMED, *TOTALS, "--output-topic", out)
    assert account(job("aggregate", *options, "--max-records-per-batch", 30)) == (120, 120, 0, 0)
    assert total(address, out) == 120


@soak
def test_late_records_are_counted_singly_and_can_be_fed_back(job, address, topic, out):
    create_topic(address, topic)
    send(address, topic, as_records([event(7200), event(0, at="2062-03-02T09:00:00Z")]))
    options = ("--topics", topic, *TIMED, *TOTALS, "--output-topic", out)
    assert "1 at is too far ahead of the clock" in job("aggregate", *options)
    late = as_records((event(0, n=n) for n in range(500)), headers=[("till", b"7")])
    send(address, topic, [*late, *as_records([event(7201)])])
    assert "501 read, 1 used, 0 duplicate, 500 rejected (500 late)" in job("aggregate", *options)
    assert total(address, out) == 2

    again = ("--topics", f"{out}.rejected", "--start", 1, "--output-topic", f"{topic}-again")
    job("replay", *again, checkpoint="replay")
    found = [(m.value().decode(), m.headers()) for m in messages(address, f"{topic}-again")]
    assert found == [(each["value"], each["headers"]) for each in late]


@soak
def test_a_record_s_timestamp_may_be_absent_or_in_any_unit(job, address, topic, tmp_path):
    """Spark's source fails on one in nanoseconds."""
    create_topic(address, topic, settings=ANY_TIME)
    now_ms = tools.ms(OPENING)
    stamps = [now_ms, now_ms * 1_000_000, -1, now_ms * 1000]
    with Wire(address) as wire:
        for n, stamp in enumerate(stamps):
            append(wire, topic, build_batch([BatchRecord(0, stamp, None, b'{"n": %d}' % n)]))
    printed = job("ingest", "--topics", topic, "--schema", "n LONG", "--output", tmp_path / "lake")
    assert account(printed) == (4, 1, 0, 3)
    assert [path.name for path in tmp_path.glob("lake/date=*")] == ["date=2026-03-02"]
    rejected = pyarrow.parquet.read_table(tmp_path / "lake.rejected", columns=["value", "reason"])
    assert sorted(tuple(row.values()) for row in rejected.to_pylist()) == [
        (b'{"n": 1}', "its timestamp or a number is too large for Spark"),
        (b'{"n": 2}', "the record has no timestamp"),
        (b'{"n": 3}', "the timestamp is too far ahead of the clock"),
    ]


@soak
def test_records_that_spark_cannot_read_stop_neither_a_new_job_nor_a_replay(
    job, address, topic, out
):
    create_topic(address, topic, settings=ANY_TIME)
    now_ms = tools.ms(OPENING)
    with Wire(address) as wire:
        for n, unit in enumerate([1_000_000] * 3 + [1, 1, 1_000_000, 1]):
            append(
                wire, topic, build_batch([BatchRecord(0, now_ms * unit, None, b'{"n": %d}' % n)])
            )
    assert account(job("ingest", "--topics", topic, "--output", "lake")) == (7, 3, 0, 4)
    job("replay", "--topics", topic, "--output-topic", out, checkpoint="replay")
    assert values(address, out) == [{"n": n} for n in range(7)]


def test_a_record_without_a_timestamp_does_not_land_in_1969(job, address, topic):
    create_topic(address, topic)
    with Wire(address) as wire:
        append(wire, topic, build_batch([BatchRecord(0, -1, None, b"text")]))
    printed = job("ingest", "--topics", topic, "--format", "text", "--output", "lake")
    assert "0 used, 0 duplicate, 1 rejected (1 the record has no timestamp)" in printed


def test_a_topic_that_is_made_again_is_read_from_its_start(job, address, topic, out, tmp_path):
    options = ("--topics", topic, "--schema", "n LONG", "--output", tmp_path / "lake")
    create_topic(address, topic)
    send(address, topic, numbers(range(100)))
    job("ingest", *options)
    delete_topic(address, topic)
    create_topic(address, topic)
    send(address, topic, numbers(range(100, 250)))
    assert "made again" in job("ingest", *options)
    assert sorted(row["n"] for row in parquet(tmp_path / "lake")) == list(range(250))

    (tmp_path / "lake").rename(tmp_path / "moved")
    job("replay", "--archive", tmp_path / "moved", "--output-topic", out, checkpoint="replay")
    assert values(address, out) == [{"n": n} for n in range(250)]


@soak
def test_a_running_job_follows_its_topic_through_deletion_until_sigterm(
    job, address, topic, out, monkeypatch
):
    create_topic(address, topic)
    create_topic(address, out)
    send(address, topic, numbers(range(3)))

    def meddle():
        try:
            eventually(lambda: len(messages(address, out)) == 3, 120)
            eventually(lambda: tools.committed(address, f"spark-transform-{out}", topic, 1) == 3)
            delete_topic(address, topic)
            create_topic(address, topic)
            send(address, topic, numbers(range(3, 8)))
            eventually(
                lambda: tools.committed(address, f"spark-transform-{out}", topic, 1) == 5, 120
            )
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    (meddler := threading.Thread(target=meddle)).start()
    options = ("--topics", topic, "--schema", "n LONG", "--sql", "SELECT n FROM records")
    printed = job("transform", *options, "--output-topic", out, once=False, warns=None)
    meddler.join()
    assert account(printed) == (8, 8, 0, 0)
    assert values(address, out) == [{"n": n} for n in range(8)]


def test_a_snapshot_that_may_have_missed_a_tombstone_is_rebuilt(job, new_broker, tmp_path):
    address = new_broker({"log.cleaner.backoff.ms": 50}).address
    settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    create_topic(address, "stock", settings=settings | {"delete.retention.ms": 1})
    send(address, "stock", [*numbers([1], key="gone"), *numbers([2], key="stays")])
    options = ("--topics", "stock", "--schema", "n LONG", "--output", tmp_path / "table")
    job("snapshot", *options, server=address)
    [file] = tmp_path.glob("table/*.parquet")
    send(address, "stock", [{"key": "gone", "value": None}])

    def is_cleaned():
        send(address, "stock", numbers([3], key="new"))
        return all(message.key() != b"gone" for message in messages(address, "stock"))

    eventually(is_cleaned)
    with file.open("rb") as slow_reader:
        assert "rebuilt" in job("snapshot", *options, server=address)
        assert sorted(pyarrow.parquet.read_table(slow_reader)["n"].to_pylist()) == [1, 2]
    assert list(tmp_path.glob("table/*.parquet")) == [file]
    assert {row["key"]: row["n"] for row in parquet(file.parent)} == {b"stays": 2, b"new": 3}


@soak
def test_a_snapshot_follows_expiry_and_a_new_topic_and_loses_no_row(job, address, topic, tmp_path):
    options = ("--topics", topic, "--output", tmp_path / "table", "--schema")

    def table():
        job("snapshot", *options, "n LONG")
        return {row["key"]: row["n"] for row in parquet(tmp_path / "table")}

    create_topic(address, topic)
    send(address, topic, numbers([1], key="a"))
    assert table() == {b"a": 1}
    send(address, topic, [{"key": "a", "value": None}, *numbers([1000], key="b")])
    admin = AdminClient({"bootstrap.servers": address})
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 2)]).values()
    deletion.result(30)
    assert table() == {b"b": 1000}
    send(address, topic, numbers([3], key="c"))
    assert table() == {b"b": 1000, b"c": 3}
    send(address, topic, numbers([4], key="c"))
    assert "would lose rows" in job("snapshot", *options, "n TINYINT", fails=True)
    delete_topic(address, topic)
    create_topic(address, topic)
    assert table() == {}


@pytest.mark.parametrize("has_room", [pytest.param(True, marks=soak), False])
def test_a_large_bad_record_is_kept(job, address, topic, out, tmp_path, has_room):
    create_topic(address, topic, settings={"max.message.bytes": 3_000_000})
    if not has_room:
        create_topic(address, f"{out}.rejected")
    large = os.urandom(2_000_000)
    records = [{"value": large}, {"value": "small"}, *numbers([1])]
    send(address, topic, records, **{"message.max.bytes": 3_000_000})
    options = ("--topics", topic, "--schema", "n LONG", "--sql", "SELECT n FROM records")
    assert account(job("transform", *options, "--output-topic", out, warns=not has_room))[3] == 2
    kept = [message.value() for message in messages(address, f"{out}.rejected")]
    kept += [row["value"] for row in parquet(tmp_path / "ck/rejected")]
    assert sorted(kept, key=len) == [b"small", large]


@soak
def test_a_record_on_which_the_sql_fails_is_rejected(job, address, topic, out):
    create_topic(address, topic)
    create_topic(address, out, settings={"max.message.bytes": 5000})
    send(address, topic, numbers([6, 3, 0, 2, 9000, 1, 0, 0]))
    sql = "SELECT 6 div n AS part, repeat('x', n) AS text FROM records"
    options = ("--topics", topic, "--schema", "n LONG", "--sql", sql, "--output-topic", out)
    assert account(job("transform", *options)) == (8, 4, 0, 4)
    assert [value["part"] for value in values(address, out)] == [1, 2, 3, 6]
    division = "the job's SQL fails on it with DIVIDE_BY_ZERO"
    wanted = [division] * 3 + [f"its result is too large for {out}"]
    assert sorted(reasons(address, f"{out}.rejected")) == sorted(wanted)


def test_state_outlasts_the_change_from_the_quick_plan_to_the_thorough_one(
    job, address, topic, out
):
    """The second batch is the first with a value that is not plain."""
    create_topic(address, topic)
    send(
        address, topic, as_records([event(0), event(1), event(2, amount="5"), event(3, amount="")])
    )
    options = ("--topics", topic, *TIMED, *TOTALS, "--output-topic", out)
    assert account(job("aggregate", *options, "--max-records-per-batch", 2)) == (4, 3, 0, 1)
    assert [value["total"] for value in values(address, out)] == [2, 7]


@soak
def test_a_record_that_overflows_a_sum_is_rejected(job, address, topic, out):
    create_topic(address, topic)
    options = ("--topics", topic, *TIMED, *TOTALS, "--output-topic", out)
    send(address, topic, as_records([event(0, amount=2**63 - 10)]))
    job("aggregate", *options)
    send(address, topic, as_records(event(1, amount=amount) for amount in (1, 100, 2)))
    assert account(job("aggregate", *options)) == (3, 2, 0, 1)
    assert total(address, out) == 2**63 - 7


def test_dead_letters_can_be_asked_for_later(job, address, topic, out, tmp_path):
    create_topic(address, topic)
    send(address, topic, [{"value": "before"}])
    options = ("--topics", topic, "--schema", "n LONG", "--output", tmp_path / "lake")
    job("ingest", *options, "--start", "latest")
    send(address, topic, [{"value": "after"}])
    job("ingest", *options, "--start", "latest", "--dead-letter-topic", out)
    assert [message.value() for message in messages(address, out)] == [b"after"]


@soak
def test_the_schema_id_is_kept_with_the_checkpoint(job, address, topic, out, tmp_path):
    def schema(*names):
        fields = [{"name": name, "type": "long"} for name in names]
        (tmp_path / "s.avsc").write_text(
            json.dumps({"type": "record", "name": "S", "fields": fields})
        )

    first, swapped = {"value": b"\0\0\0\0\1\2\4"}, {"value": b"\0\0\0\0\2\4\2"}
    options = ("--topics", topic, "--format", "confluent-avro", "--avro-schema", "s.avsc")
    options += ("--sql", "SELECT a, b FROM records", "--output-topic", out)
    create_topic(address, topic)
    schema("a", "b")
    send(address, topic, [first])
    job("transform", *options)
    send(address, topic, [swapped, first])
    assert "1 the schema id is not 1" in job("transform", *options)
    schema("b", "a")
    send(address, topic, [first, swapped])
    assert "give the --schema-id" in job("transform", *options, fails=True)
    assert "1 the schema id is not 2" in job("transform", *options, "--schema-id", 2)
    assert values(address, out) == [{"a": 1, "b": 2}] * 3


def drifting(n):
    value = event(n, id=n, amount=12.5 if n >= 2000 else 10, user={"name": "Ada"})
    return value | ({"coupon": "SPRING", "user": {"name": "Ada", "tier": 2}} if n >= 1500 else {})


@pytest.mark.parametrize("runs", [pytest.param(1, marks=soak), 3])
def test_every_reader_finds_the_fields_that_a_lake_has_gained(job, spark, address, topic, runs):
    create_topic(address, topic)
    for start in range(0, 3000, 3000 // runs):
        send(address, topic, as_records(map(drifting, range(start, start + 3000 // runs))))
        job("ingest", "--topics", topic, "--output", "lake")

    page = (CHECKOUT / "docs/manual/spark.md").read_text()
    section = page.partition("### Reading a lake")[2].partition("\n## ")[0]
    [lines] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    names = {"spark": spark}
    exec(lines.replace('"lake', f'"{Path("lake").absolute()}'), names)
    wanted = ("amount", "coupon", "user")
    for rows in (
        [row.asDict(True) for row in names["in_spark"].select(*wanted).collect()],
        names["in_arrow"].select(wanted).to_pylist(),
        names["in_duckdb"].select(*wanted).to_arrow_table().to_pylist(),
    ):
        assert (len(rows), sum(row["amount"] for row in rows)) == (3000, 32_500)
        assert sum(row["coupon"] == "SPRING" and row["user"]["tier"] == 2 for row in rows) == 1500


@soak
@pytest.mark.parametrize("runs", [1, 3])
def test_an_inferred_sum_stays_exact_when_fractions_appear(job, address, topic, out, runs):
    create_topic(address, topic)
    options = ("--topics", topic, *TOTALS, "--window", "1 day", "--output-topic", out)
    for start in range(0, 3000, 3000 // runs):
        send(address, topic, as_records(map(drifting, range(start, start + 3000 // runs))))
        job("aggregate", *options)
    totals = [repr(value["total"]) for value in values(address, out)]
    assert totals == ["10000", "20000", "32500.0"][-runs:]


@soak
def test_a_number_stays_whole_where_widening_would_change_what_is_stored(
    job, address, topic, out, tmp_path
):
    create_topic(address, topic)
    ingest = ("ingest", "--topics", topic, "--output", tmp_path / "lake")
    sql = ("--sql", "SELECT sum(n) AS total FROM records", "--output-mode", "complete")
    transform = ("transform", "--topics", topic, *sql, "--output-topic", out)
    for more in ([{"n": 2**53 + 1}], [{"n": 0.5}, {"n": 1, "new": 1}]):
        send(address, topic, as_records(more))
        printed = job(*ingest), job(*transform, checkpoint="sum")
    assert all("1 n does not fit LONG" in each for each in printed)
    rows = {row["n"]: row.get("new") for row in parquet(tmp_path / "lake")}
    assert rows == {2**53 + 1: None, 1: 1}
    assert values(address, out)[-1] == {"total": 2**53 + 2}


@soak
def test_a_given_schema_may_grow_and_its_archive_is_whole(
    job, spark, address, topic, out, tmp_path
):
    lake = tmp_path / "a lake+ [1] 100%"
    sent = [
        event(0, user={"age": 7, "tier": 1}, coupon="SPRING"),
        event(86_400, user={"age": 8, "tier": 2}, coupon=None),
        event(2 * 86_400, amount=12.5, user={"age": 2**40, "tier": 3}),
    ]
    create_topic(address, topic)
    options = ("--topics", topic, "--time-field", "at", "--output", lake, "--schema")
    send(address, topic, as_records(sent[:2]))
    job("ingest", *options, "amount LONG, at STRING, user STRUCT<age: INT>")
    send(address, topic, as_records(sent[2:]))
    job("ingest", *options, "amount DOUBLE, at STRING, user STRUCT<tier: INT, age: LONG>")
    rows = spark.read.options(mergeSchema=True, __globPaths__=False).parquet(str(lake))
    rows = rows.sort("offset").select("amount", "user.age", "user.tier", "rest").collect()
    assert [row[:3] for row in rows] == [(1, 7, None), (1, 8, None), (12.5, 2**40, 3)]
    assert json.loads(rows[0].rest) == {"coupon": "SPRING", "user": {"age": 7, "tier": 1}}
    job("replay", "--archive", lake, "--output-topic", out, checkpoint="whole")
    assert values(address, out) == sent

    shutil.rmtree(lake / "date=2026-03-02")
    [file] = lake.glob("date=2026-03-03/*.parquet")
    pyarrow.parquet.write_table(
        pyarrow.parquet.ParquetFile(file).read(), file.with_name("m.parquet")
    )
    printed = job("replay", "--archive", lake, "--output-topic", f"{out}-2", checkpoint="rest")
    assert account(printed) == (3, 2, 1, 0)
    assert values(address, f"{out}-2") == sent[1:]


def test_an_archive_is_replayed_after_its_files_were_merged_and_its_log_was_lost(
    job, address, topic, out, tmp_path
):
    """DuckDB drops the tags of the columns, and adds the date as one."""
    sent = [{"value": 1, "timestamp": "noon"}, {"value": 2, "more": [None]}]
    create_topic(address, topic)
    send(address, topic, as_records(sent))
    options = ("--topics", topic, "--schema", "value LONG, timestamp STRING", "--output", "lake")
    job("ingest", *options, "--max-records-per-batch", 1)
    files = list(tmp_path.glob("lake/date=*/*.parquet"))
    merged = duckdb.read_parquet(list(map(str, files)), hive_partitioning=True)
    merged.write_parquet(str(files[0].with_name("merged.parquet")))
    for file in (*files, tmp_path / "lake/_spark_metadata/0"):
        file.unlink()
    job("replay", "--archive", "lake", "--output-topic", out, checkpoint="replay")
    assert values(address, out) == sent


def test_a_folder_with_someone_else_s_files_is_no_checkpoint(job, address, topic, out, tmp_path):
    create_topic(address, topic)
    (notes := tmp_path / "sources/notes.txt").parent.mkdir()
    notes.write_text("mine")
    options = ("--topics", topic, *TIMED, *TOTALS, "--output-topic", out)
    assert "a folder of its own" in job("aggregate", *options, checkpoint=".", fails=True)
    assert notes.read_text() == "mine"


@soak
def test_a_job_can_start_over_beside_what_it_rejected_before(job, address, topic, tmp_path):
    create_topic(address, topic)
    send(address, topic, [*numbers([1]), {"value": "bad"}])
    for _ in range(2):
        job("ingest", "--topics", topic, "--schema", "n LONG", "--output", "lake")
        for name in ("lake", "ck"):
            shutil.rmtree(tmp_path / name)
    assert [row["value"] for row in parquet(tmp_path / "lake.rejected")] == [b"bad"] * 2


@soak
def test_no_name_or_depth_of_an_inferred_field_stops_a_job(job, address, topic, out):
    names = [
        "klamm_problem",
        "klamm_0",
        "",
        " ",
        "a.b",
        "`",
        "'",
        "${x}",
        "\\",
        "\0",
        "\n",
        "İ",
        "*",
    ]
    names += ["value", "rest", "date", "generation", "_metadata", "a=b", "OBJECT<a>", "😀"]
    sent = [{"n": 0}, *({name: 1, "inner": {name: [1]}} for name in names)]
    sent += [{"deep": json.loads("[" * 300 + "1" + "]" * 300)}]
    create_topic(address, topic)
    for part in (sent[:1], sent[1:]):
        send(address, topic, as_records(part))
        assert account(job("ingest", "--topics", topic, "--output", "lake"))[3] == 0
    job("replay", "--archive", "lake", "--output-topic", out, checkpoint="replay")
    assert values(address, out) == sent


@soak
def test_a_lake_s_log_is_compacted_as_spark_expects(job, spark, address, topic, tmp_path):
    create_topic(address, topic)
    send(address, topic, numbers(range(33)))
    options = ("--topics", topic, "--schema", "n LONG", "--output", tmp_path / "lake")
    job("ingest", *options, "--max-records-per-batch", 1)
    assert not (tmp_path / "lake/_spark_metadata/0").exists()
    rows = spark.read.parquet(str(tmp_path / "lake")).collect()
    assert sorted(row.n for row in rows) == list(range(33))


@soak
def test_a_broker_that_is_busy_for_a_while_is_waited_for(job, new_broker, tmp_path):
    broker = new_broker()
    create_topic(broker.address, "in")
    send(broker.address, "in", numbers([1]))
    os.kill(broker.pid, signal.SIGSTOP)
    threading.Timer(20, os.kill, (broker.pid, signal.SIGCONT)).start()
    options = ("--topics", "in", "--schema", "n LONG", "--output", tmp_path / "lake")
    assert account(job("ingest", *options, server=broker.address)) == (1, 1, 0, 0)


def test_spark_s_private_handles_are_in_one_file():
    package = CHECKOUT / "spark_jobs"
    private = re.compile(r"(?<!self)\._(j[a-z]\w*|gateway|ensure_initialized)\b")
    users = [file.name for file in package.rglob("*.py") if private.search(file.read_text())]
    assert users == ["jvm.py"]
