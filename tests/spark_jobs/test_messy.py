"""Every job on untidy streams, through restarts and crashes, beside a plain-Python model.

Each record must be in the result with its true values, or be kept unchanged and exactly once among
the rejected, and the printed counts must say so.
"""

import itertools
import os
import threading
from collections import defaultdict
from datetime import datetime
from unittest import mock

import pytest

from spark_jobs.engine.folders import Folder
from tests.harness.requests import create_topic
from tests.harness.spark_jobs import messy, tools
from tests.harness.spark_jobs.messy import Model
from tests.harness.spark_jobs.tools import messages, send, values

SOAK_SEEDS = range(10, 10 + int(os.environ.get("KLAMM_SPARK_SEEDS", 3)))
TIMED = ("--time-field", "at", "--watermark", f"{messy.WATERMARK_S}s")


def seeds(*quick):
    soak = (pytest.param(seed, marks=pytest.mark.soak) for seed in SOAK_SEEDS)
    return pytest.mark.parametrize("seed", [*quick, *soak])


class Killed(BaseException):
    """Nothing catches it, so the job leaves its files as kill -9 would."""


def dying_before(step):
    steps, move = itertools.count(1), Folder.move  # every file is written by way of a move

    def move_or_die(*arguments):
        # In the thread of one of Spark's callbacks, py4j would catch it.
        if next(steps) >= step and threading.current_thread() is threading.main_thread():
            raise Killed
        move(*arguments)

    return mock.patch.object(Folder, "move", move_or_die)


@pytest.fixture
def play(job, broker, topic, tmp_path, seed, capsys):
    """`play(name, accepts, *options)` runs the seed's scenario, and checks what was rejected."""

    def run(name, accepts, *options, topics=(topic,), dedupes=False):
        scenario = messy.scenario(seed, topics, runs=3 if seed in SOAK_SEEDS else 2)
        model = Model(topics, accepts, dedupes=dedupes)
        model.is_inferred, model.has_crashed = scenario.is_inferred, False
        options += () if scenario.is_inferred else ("--schema", messy.SCHEMA)
        for each in topics:
            create_topic(broker.address, each, scenario.partitions)
        for records, limit, crash_step in scenario.runs:
            for each in topics:
                own = (r for r in records if r.topic == each)
                sent = ({"key": r.key, "value": r.value, "partition": r.partition} for r in own)
                send(broker.address, each, sent)
            counts = model.run(records)
            limited = (*options, *(("--max-records-per-batch", limit) if limit else ()))
            try:
                with dying_before(crash_step or float("inf")):
                    assert tools.account(job(name, *limited)) == counts
            except Killed:
                model.has_crashed = True
                capsys.readouterr()
                job(name, *limited)
        wanted = sorted((record.origin, record.key, record.value) for record in model.rejected)
        assert sorted(kept(options), key=lambda each: each[0]) == wanted != []
        return model

    def kept(options):
        if "--output" in options:
            for row in tools.parquet(tmp_path / "out.rejected"):
                assert row["reason"]
                yield (row["topic"], row["partition"], row["offset"]), row["key"], row["value"]
            return
        for letter in messages(broker.address, f"{topic}-out.rejected"):
            headers = dict(letter.headers())
            assert headers["dead-letter-reason"]
            place, _, offset = headers["dead-letter-origin"].decode().partition("@")
            name, _, partition = place.rpartition("-")
            yield (name, int(partition), int(offset)), letter.key(), letter.value()

    return run


def plain(value):
    """An object without its nulls, and with its time in seconds, however that was written."""
    if not isinstance(value, dict):
        return value
    members = {name: plain(member) for name, member in value.items() if member is not None}
    if isinstance(at := members.get("at"), str):
        at = datetime.fromisoformat(at)
    if isinstance(at, datetime):
        members["at"] = at.timestamp()
    elif at is not None:
        members["at"] = int(str(at)[:10])
    return members


def visible(record, model):
    """The fields of a record that the job's schema has."""
    fields = plain(record.fields)
    if model.is_inferred:
        return fields
    fields.pop("coupon", None)
    return fields | {"user": {"name": fields["user"]["name"]}}


def fields_of(row):
    return plain({name: row.get(name) for name in ("id", "shop", "amount", "at", "user", "coupon")})


def origin_of(row):
    return row["topic"], row["partition"], row["offset"]


@seeds(5)
def test_ingest_and_replay(play, job, spark, broker, topic, tmp_path):
    options = ("--topics", topic, "--time-field", "at", "--output", tmp_path / "out")
    model = play("ingest", messy.has_time, *options)
    used = sorted(model.used, key=lambda record: record.origin)
    rows = sorted(tools.parquet(tmp_path / "out"), key=origin_of)
    assert [(origin_of(r), fields_of(r)) for r in rows] == [
        (record.origin, visible(record, model)) for record in used
    ]
    lake = spark.read.option("mergeSchema", True).parquet(str(tmp_path / "out"))
    assert sorted(row.amount for row in lake.collect()) == sorted(r.fields["amount"] for r in used)

    again = ("--output-topic", f"{topic}-again", "--keep-partitions")
    printed = job("replay", "--archive", tmp_path / "out", *again, checkpoint="replay")
    assert tools.account(printed) == (len(used), len(used), 0, 0)
    replayed = values(broker.address, f"{topic}-again")
    assert list(map(plain, replayed)) == [plain(record.fields) for record in used]


@seeds(9)
def test_aggregate(play, broker, topic, seed):
    dedupes, is_final = seed % 4 >= 2, seed % 3 == 0
    options = ("--topics", topic, *TIMED, "--window", f"{messy.WINDOW_S}s", "--group-by", "shop")
    options += ("--agg", "sum(amount) AS total", "--output-topic", f"{topic}-out")
    options += ("--dedupe-by", "id") * dedupes + ("--emit", "final") * is_final
    accepts = messy.is_in_time if dedupes else messy.has_open_window
    model = play("aggregate", accepts, *options, dedupes=dedupes)
    wanted = defaultdict(int)
    for record in model.used:
        if not is_final or messy.window_of(record) + messy.WINDOW_S <= model.watermark_s:
            wanted[messy.window_of(record), record.fields["shop"]] += record.fields["amount"]
    totals = tools.latest_totals(broker.address, f"{topic}-out")
    assert {(start.timestamp(), shop): sum for (start, _, shop), sum in totals.items()} == wanted


@seeds(4)
def test_transform(play, broker, topic, tmp_path, seed):
    to_topic = seed % 4 < 2
    output = ("--output-topic", f"{topic}-out") if to_topic else ("--output", tmp_path / "out")
    options = ("--topics", topic, "--sql", "SELECT * FROM records WHERE id % 5 > 0", *output)
    model = play("transform", messy.fits, *options)
    rows = values(broker.address, f"{topic}-out") if to_topic else tools.parquet(tmp_path / "out")
    wanted = {r.origin: visible(r, model) for r in model.used if r.fields["id"] % 5}
    assert {origin_of(row): fields_of(row) for row in rows} == wanted
    assert len(rows) == len(wanted) or (to_topic and model.has_crashed)


@seeds(8)
def test_join(play, broker, topic):
    topics = (f"{topic}-left", f"{topic}-right")
    options = ("--left-topic", topics[0], "--right-topic", topics[1], "--on", "shop", *TIMED)
    options += ("--within", f"{messy.WITHIN_S}s", "--type", "left")
    model = play(
        "join", messy.is_in_time, *options, "--output-topic", f"{topic}-out", topics=topics
    )
    lefts, rights = ([r for r in model.used if r.topic == each] for each in topics)
    wanted = []
    for left in lefts:
        near = [r for r in rights if abs(r.time_s - left.time_s) <= messy.WITHIN_S]
        partners = [visible(r, model) for r in near if r.fields["shop"] == left.fields["shop"]]
        alone = [None] if left.time_s + messy.WITHIN_S < model.watermark_s else []
        wanted += [(visible(left, model), right) for right in partners or alone]
    pairs = [(plain(p["left"]), plain(p["right"])) for p in values(broker.address, f"{topic}-out")]
    assert all(pair in wanted for pair in pairs)
    assert all(pair in pairs for pair in wanted)
    assert len(pairs) == len(wanted) or model.has_crashed


@seeds(8)
def test_snapshot(play, topic, tmp_path):
    model = play("snapshot", messy.fits_or_deletes, "--topics", topic, "--output", tmp_path / "out")
    last = {r.key: r for r in sorted(model.used + model.rejected, key=lambda r: r.origin)}
    rows = tools.parquet(tmp_path / "out")
    assert len(rows) == len({row["key"] for row in rows})
    wanted = {key: visible(record, model) for key, record in last.items() if record.fields}
    assert {row["key"]: fields_of(row) for row in rows} == wanted
