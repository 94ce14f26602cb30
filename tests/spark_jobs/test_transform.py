"""What transform does with a user's logic: its state, its failures and its own watermark."""

import sys

import pytest

from tests.harness.requests import create_topic
from tests.harness.spark_jobs.samples import event, numbers
from tests.harness.spark_jobs.tools import account, as_records, messages, send, values

soak = pytest.mark.soak


def test_only_what_feeds_a_transform_s_state_must_stay_the_same(job, address, topic, out):
    create_topic(address, topic)
    options = ("--topics", topic, "--schema", "n LONG", "--output-topic", out)
    options += ("--output-mode", "complete", "--sql")
    send(address, topic, numbers([11, 10]))
    job("transform", *options, "SELECT sum(n) AS it FROM records")
    send(address, topic, numbers([1]))
    for other in ("max(n) AS it FROM records", "sum(n) AS it FROM records WHERE n > 5"):
        assert "another --sql" in job("transform", *options, f"SELECT {other}", fails=True)
    other = ("--topics", f"{out}.rejected", *options[2:], "SELECT sum(n) AS it FROM records")
    assert "another --topics" in job("transform", *other, "--dead-letter-topic", "d", fails=True)
    job("transform", *options, "select -total AS it from (select SUM(n) total from records)")
    assert values(address, out) == [{"it": 21}, {"it": -22}]


@soak
def test_a_transform_s_state_outlasts_a_grown_schema_but_not_swapped_names(
    job, address, topic, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "counting.py").write_text(
        "def large(rows):\n"
        "    return rows.selectExpr('a AS x', 'b AS y').where('x > 1.5').groupBy().count()\n"
        "def swapped(rows):\n"
        "    return rows.selectExpr('a AS y', 'b AS x').where('x > 1.5').groupBy().count()\n"
    )
    create_topic(address, topic)
    options = ("--topics", topic, "--output-topic", out, "--output-mode", "complete", "--function")
    for number in (2, 2.5, 3):
        send(address, topic, as_records([{"a": number, "b": number}]))
        job("transform", *options, "counting:large")
    assert values(address, out) == [{"count": count} for count in (1, 2, 3)]
    assert "another --function" in job("transform", *options, "counting:swapped", fails=True)


@soak
def test_a_record_on_which_a_python_function_fails_is_rejected(
    job, address, topic, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "parsing.py").write_text(
        "from pyspark.sql.functions import udf\n"
        "def parse(rows):\n"
        "    as_number = udf(lambda text: int(text), 'long', useArrow=False)\n"
        "    return rows.select(as_number('value').alias('n'))\n"
    )
    create_topic(address, topic)
    send(address, topic, [{"value": value} for value in ("1", "two", "3")])
    options = ("--topics", topic, "--format", "text", "--function", "parsing:parse")
    assert "fails on it with ValueError" in job("transform", *options, "--output-topic", out)
    assert values(address, out) == [{"n": 1}, {"n": 3}]


@soak
def test_a_stateless_transform_may_change_and_may_read_its_records_twice(job, address, topic, out):
    create_topic(address, topic)
    options = ("--topics", topic, "--schema", "n LONG", "--output-topic", out, "--sql")
    for n, sql in enumerate(
        [
            "SELECT n FROM records",
            "SELECT n FROM records WHERE false",
            "SELECT n FROM records UNION ALL SELECT -n FROM records",
            "WITH r AS (SELECT n FROM records) SELECT n FROM r UNION ALL SELECT -n FROM r",
        ]
    ):
        send(address, topic, [*numbers([n]), {"value": "bad"}])
        assert account(job("transform", *options, sql)) == (2, 1, 0, 1)
    assert sorted(value["n"] for value in values(address, out)) == [-3, -2, 0, 2, 3]


@soak
def test_a_function_s_own_watermark_loses_nothing(job, address, topic, out, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "minutes.py").write_text(
        "from pyspark.sql.functions import to_timestamp, window\n"
        "def count(rows):\n"
        "    timed = rows.withColumn('time', to_timestamp('at'))\n"
        "    timed = timed.withWatermark('time', '1 minute')\n"
        "    return timed.groupBy(window('time', '1 minute')).count().select('count')\n"
    )
    create_topic(address, topic)
    options = ("--topics", topic, "--function", "minutes:count", "--output-topic", out)
    future = event(0, at="2062-03-02T09:00:00Z")
    send(address, topic, as_records([event(0), event(1), event(600), future]))
    job("transform", *options)
    send(address, topic, as_records([event(2), event(601), event(602), event(1200)]))
    assert "1 late" in job("transform", *options)
    assert values(address, out) == [{"count": 2}, {"count": 3}]
    assert len(messages(address, f"{out}.rejected")) == 2
