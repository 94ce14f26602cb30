"""Each job's output beside a plain-Python calculation on the same events."""

import json
import re
import shutil
import sys
from datetime import UTC, timedelta

import pytest

from spark_jobs.demo.events import OPENING, ORDER_SCHEMA, PAYMENT_SCHEMA, Event, generate
from tests.harness.requests import create_topic
from tests.harness.spark_jobs import tools
from tests.harness.spark_jobs.tools import fill, messages, send, sound, values

ORDERS, PAYMENTS = generate(400)
READ_ORDERS = ("--topics", "orders", "--schema", ORDER_SCHEMA)
TOTAL = ("--time-field", "at", "--agg", "sum(amount) AS total")


@pytest.fixture(scope="module", autouse=True)
def address(broker):
    fill(broker.address, "orders", ORDERS)
    fill(broker.address, "payments", PAYMENTS)
    return broker.address


def order(number, second, shop="Graz"):
    at = OPENING + timedelta(seconds=second)
    value = {"id": number, "shop": shop, "amount": 1 << (number or 0), "at": at.isoformat()}
    return Event(at, b"key", json.dumps(value).encode())


def whole(message):
    return message.key(), message.value(), message.headers()


def test_ingest_keeps_every_record_and_replay_brings_it_back(job, spark, address, tmp_path, topic):
    lake = tmp_path / "a lake [1] 100%"
    options = (*READ_ORDERS, "--output", lake, "--dead-letter-topic", "orders.bad", "--keep-value")
    printed = job("ingest", *options, "--group", topic)

    source = messages(address, "orders")
    good = [message for message in source if tools.fields(message.value())]
    bad = [message for message in source if message not in good]
    account = rf"{len(source)} read, {len(good)} used, 0 duplicate, {len(bad)} rejected "
    account += r"\(3 the value is not one JSON object; 1 amount does not fit LONG\)"
    lines = rf"batch 0: {account}, [\d,]+ records/s, lag 0\ntotal: {account}, kept in orders.bad\n"
    assert re.fullmatch(lines, printed)
    assert tools.committed(address, topic, "orders") == len(source)
    rows = spark.read.option("__globPaths__", False).parquet(str(lake))
    for row, message in zip(rows.sort("partition", "offset").collect(), good, strict=True):
        found = {"id": row.id, "shop": row.shop, "amount": row.amount, "at": row.at.astimezone(UTC)}
        assert found == tools.fields(message.value())
        assert (row.key, row.value, [tuple(header) for header in row.headers]) == whole(message)
        assert (row.topic, row.partition) == ("orders", message.partition())
        assert (row.offset, tools.ms(row.timestamp)) == (message.offset(), message.timestamp()[1])
    assert [path.name for path in lake.glob("date=*")] == ["date=2026-03-02"]
    letters = {dict(m.headers())["dead-letter-origin"]: m for m in messages(address, "orders.bad")}
    assert len(letters) == len(bad) > 0
    for message in bad:
        key, value, headers = whole(
            letters[b"orders-%d@%d" % (message.partition(), message.offset())]
        )
        assert (key, value, headers[:-2]) == whole(message)
        assert headers[-2][0] == "dead-letter-reason"

    assert job("ingest", *options) == "nothing new since the checkpoint\n"
    assert "did not write" in job("ingest", *options, checkpoint="other", fails=True)

    create_topic(address, topic, 2)
    window = ("--start", 10, "--end", 150, "--keep-partitions", "--max-records-per-batch", 200)
    job("replay", "--archive", lake, "--output-topic", topic, *window, checkpoint="replay")
    wanted = [(m.partition(), whole(m)) for m in good if 10 <= m.offset() < 150]
    assert [(m.partition(), whole(m)) for m in messages(address, topic)] == wanted


@pytest.mark.soak
def test_fields_keep_names_that_the_record_s_parts_have_too(job, spark, address, tmp_path, topic):
    value = {"key": "k", "Timestamp": 1772492400000, "date": "today", "a.b `c`": 1}
    for name in (f"{topic}.in", f"not-{topic}.in"):
        create_topic(address, name)
        send(address, name, [{"key": b"\xff", "value": json.dumps(value)}, {"value": "{"}])
    create_topic(address, f"{topic}.bad")
    send(address, f"{topic}.bad", [{"value": json.dumps(value)}])
    options = ("--topic-pattern", f"{topic}.*", "--dead-letter-topic", f"{topic}.bad")
    options += ("--time-field", "Timestamp", "--output", tmp_path / "lake")
    later = value | {"offset": "of the value"}
    try:
        assert "inferred" in job("ingest", *options, "--time-zone", "Europe/Vienna")
        send(address, f"{topic}.in", [{"value": json.dumps(later)}])
        assert "another --time-zone" in job("ingest", *options, fails=True)
        job("ingest", *options, "--time-zone", "Europe/Vienna")
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")

    lake = spark.read.option("mergeSchema", True).parquet(str(tmp_path / "lake"))
    first, second = lake.sort("offset").collect()
    assert (first.kafka_key, str(first.kafka_date)) == (b"\xff", "2026-03-03")
    assert (second.offset, second.field_offset) == (2, "of the value")
    job("replay", "--archive", tmp_path / "lake", "--output-topic", "copy", checkpoint="replay")
    assert values(address, "copy") == [value, later]


@pytest.mark.soak
def test_tumbling_windows_emit_their_totals(job, address, topic):
    options = (*READ_ORDERS, *TOTAL, "--group-by", "shop", "--output-topic", topic)
    assert f"kept in {topic}.rejected" in job("aggregate", *options, "--window", "1 minute")
    assert tools.latest_totals(address, topic) == tools.expected_totals(sound(ORDERS), 60)
    assert "another --window" in job("aggregate", *options, "--window", "2 minutes", fails=True)


def test_sliding_windows_drop_doubles_and_what_is_behind_the_watermark(job, address, topic):
    options = ("--topics", topic, "--schema", ORDER_SCHEMA, *TOTAL, "--group-by", "shop")
    options += ("--window", "2m", "--slide", "1m", "--watermark", "1m", "--dedupe-by", "id")
    options += ("--output-topic", f"{topic}-out")
    first = [order(1, 10), order(2, 600), order(None, 601), order(None, 602)]
    fill(address, topic, [*first, first[0]], 1)
    job("aggregate", *options)
    out_of_order, late = order(3, 570), order(4, 20)
    send(address, topic, map(tools.as_record, [first[1], out_of_order, late]))
    assert "1 late" in job("aggregate", *options)
    expected = tools.expected_totals(sound([*first, out_of_order]), 120, 60)
    assert tools.latest_totals(address, f"{topic}-out") == expected


def test_sessions_are_emitted_once_they_have_closed(job, address, topic):
    events = [order(n, second) for n, second in enumerate([40, 0, 20, 100, 125, 200, 3600])]
    fill(address, topic, events, 1)
    options = ("--topics", topic, "--schema", ORDER_SCHEMA, *TOTAL, "--session-gap", "30s")
    job("aggregate", *options, "--output-topic", f"{topic}-out")

    sessions = []
    for each in sorted(sound(events), key=lambda each: each["at"]):
        is_open = sessions and each["at"] < sessions[-1][1]
        start, _, total = sessions.pop() if is_open else (each["at"], None, 0)
        sessions.append((start, each["at"] + timedelta(seconds=30), total + each["amount"]))
    closed = {(start, end): total for start, end, total in sessions[:-1]}
    assert tools.latest_totals(address, f"{topic}-out") == closed


@pytest.mark.soak
def test_sql_runs_in_batches_no_larger_than_the_limit(job, address, topic):
    sql = "SELECT shop AS key, id, amount * 2 AS `{double}` FROM records WHERE amount > 3000"
    options = (*READ_ORDERS, "--sql", sql, "--output-topic", topic)
    printed = job("transform", *options, "--max-records-per-batch", 250)
    batches = [tuple(map(int, found)) for found in re.findall(r"(\d+) read, .*lag (\d+)", printed)]
    (rows, lag), (rest, last_lag) = batches
    assert (rows + rest, lag, last_lag) == (len(ORDERS), rest, 0)
    assert rows <= 250
    found = [(m.key().decode(), *json.loads(m.value()).items()) for m in messages(address, topic)]
    large = [each for each in sound(ORDERS) if each["amount"] > 3000]
    wanted = [(o["shop"], ("id", o["id"]), ("{double}", o["amount"] * 2)) for o in large]
    assert sorted(found) == sorted(wanted)


def test_a_function_turns_text_into_parquet(job, spark, address, tmp_path, topic, monkeypatch):
    """Its module has the name of one of klamm's packages."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "protocol.py").write_text(
        "def words(rows):\n"
        "    return rows.selectExpr('explode(split(value, \" \")) AS word', 'topic')\n"
    )
    create_topic(address, topic)
    send(address, topic, [{"value": value} for value in ("grüß dich", b"\xff", "servus")])
    options = ("--topics", topic, "--format", "text", "--function", "protocol:words")
    assert "1 rejected" in job("transform", *options, "--output", tmp_path / "out")
    words = [row.word for row in spark.read.parquet(str(tmp_path / "out")).collect()]
    assert sorted(words) == ["dich", "grüß", "servus"]


@pytest.mark.parametrize(("name", "prefix"), [("avro", b""), ("confluent-avro", b"\0\0\0\0\7")])
def test_avro_is_one_whole_record_or_a_dead_letter(job, address, tmp_path, topic, name, prefix):
    fields = [{"name": "n", "type": ["null", "long"]}, {"name": "s", "type": ["null", "string"]}]
    schema = {"type": "record", "name": "Thing", "namespace": "shop", "fields": fields}
    (tmp_path / "thing.avsc").write_text(json.dumps(schema))
    good = [prefix + b"\2\x54\2\4hi", prefix + b"\0\0"]
    bad = [good[0][:-1], good[0] + b"\0", b"", b"\1" + good[0], prefix + b"\0\2\2\xff"]
    bad.append(prefix + b"\0\2\xe0\xff\xff\xff\x0f")  # a string of nearly 2 GB, it claims
    bad += [b"\0\0\0\0\6\0\0"] if prefix else []  # of a second writer
    create_topic(address, topic)
    send(address, topic, [{"value": value} for value in good + bad])
    options = ("--topics", topic, "--format", name, "--avro-schema", "thing.avsc")
    options += ("--output-topic", f"{topic}-out", "--dead-letter-topic", f"{topic}-bad")
    job("transform", *options, "--sql", "SELECT n, s FROM records")
    assert values(address, f"{topic}-out") == [{"n": 42, "s": "hi"}, {"n": None, "s": None}]
    assert [message.value() for message in messages(address, f"{topic}-bad")] == bad


def test_json_that_does_not_fit_is_a_dead_letter_with_its_reason(job, address, topic):
    reasons = {
        b'{"id": "one", "at": 1}': b"id does not fit LONG",
        b'{"id": 1, "at": "noon"}': b"at does not fit TIMESTAMP",
        b'{"other": 1}': b"none of the schema's fields",
        b'{"at": 1}': b"id is missing",
        b'{"id": 1} {"id": 2}': b"not one JSON object",
        b'{"id": 1}} and more': b"not one JSON object",
        b'[{"id": 1}]': b"not one JSON object",
        b"null": b"null",
        b"": b"not one JSON object",
        b'{"id": 1, "x": "\xff"}': b"not UTF-8",
        None: b"null",
    }
    create_topic(address, topic)
    send(address, topic, [{"value": value} for value in (*reasons, b' {"id": 7, "x": []}\r\n')])
    options = ("--topics", topic, "--schema", "id LONG NOT NULL, at TIMESTAMP")
    options += ("--output-topic", f"{topic}-out", "--dead-letter-topic", f"{topic}-bad")
    job("transform", *options, "--sql", "SELECT id FROM records")
    assert values(address, f"{topic}-out") == [{"id": 7}]
    for letter, value in zip(messages(address, f"{topic}-bad"), reasons, strict=True):
        assert letter.value() == value
        assert reasons[value] in dict(letter.headers())["dead-letter-reason"]


@pytest.mark.soak
def test_join_pairs_what_is_within_the_bound_and_lets_the_rest_go_alone(job, address, topic):
    sides = ("--left-topic", "orders", "--left-schema", ORDER_SCHEMA, "--right-topic", "payments")
    options = ("--right-schema", PAYMENT_SCHEMA, "--on", "id=order_id", "--time-field", "at")
    options += ("--within", "1 minute", "--type", "left", "--watermark", "0s")
    job("join", *sides, *options, "--output-topic", topic, "--dead-letter-topic", f"{topic}-bad")
    bad = sorted(event.value for event in ORDERS + PAYMENTS if not tools.fields(event.value))
    assert sorted(message.value() for message in messages(address, f"{topic}-bad")) == bad

    orders, payments, bound = sound(ORDERS), sound(PAYMENTS), timedelta(minutes=1)
    watermark = min(max(each["at"] for each in side) for side in (orders, payments))
    wanted = []
    for left in orders:
        near = [p for p in payments if abs(p["at"] - left["at"]) <= bound]
        alone = [None] if left["at"] + bound < watermark else []
        rights = [p for p in near if p["order_id"] == left["id"]] or alone
        wanted += [(left["id"], left, right) for right in rights]
    found = []
    for message in messages(address, topic):
        pair = json.loads(message.value())
        halves = (pair[side] and tools.fields(json.dumps(pair[side])) for side in ("left", "right"))
        found.append((int(message.key()), *halves))
    assert sorted(found, key=lambda pair: pair[0]) == sorted(wanted, key=lambda pair: pair[0])
    assert {right is None for _, _, right in found} == {True, False}


def test_replay_copies_a_range_of_time_once(job, address, topic):
    start, end = OPENING + timedelta(minutes=2), OPENING + timedelta(minutes=5)
    options = ("--topics", "orders", "--output-topic", topic, "--start", start.isoformat())
    job("replay", *options, "--end", "2026-03-02 09:05", "--max-records-per-batch", 200)
    assert "nothing to replay" in job("replay", *options, "--end", "2026-03-02 09:05")
    assert "another --end" in job("replay", *options, "--end", "latest", fails=True)
    span = range(tools.ms(start), tools.ms(end))
    wanted = [whole(m) for m in messages(address, "orders") if m.timestamp()[1] in span]
    assert sorted(map(whole, messages(address, topic))) == sorted(wanted) != []


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (("--topics", "nowhere"), "there is no topic nowhere"),
        (("--topic-pattern", "order"), "no topic's whole name matches order"),
        (("--topic-pattern", "*orders"), "--topic-pattern is not a regular expression"),
        (("--topics", "orders", "--schema", "id LUNG"), 'Unsupported data type "LUNG"'),
        (("--topics", "orders", "--avro-schema", "none.avsc"), "none.avsc"),
        ((*READ_ORDERS, "--group-by", "shoppe"), "`shoppe` cannot be resolved"),
        ((*READ_ORDERS, "--agg", "max(id) AS total"), "need another name"),
        ((*READ_ORDERS, "--start", '{"orders": {"9": 1}}'), "orders-9"),
        ((*READ_ORDERS, "--kafka-option", "security.protocol=TLS"), "security.protocol"),
        ((*READ_ORDERS, "--dead-letter-topic", "orders"), "read what it writes"),
        pytest.param(
            (*READ_ORDERS, "--agg", "sum(amount / 0) AS none"),
            "Division by zero",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_a_mistake_is_one_sentence(job, options, sentence):
    common = (*TOTAL, "--window", "1m", "--output-topic", "unused")
    assert sentence in job("aggregate", *common, *options, fails=True)


def test_a_schema_is_inferred_from_every_topic(job, address, tmp_path, topic):
    for name, value in ((f"{topic}-a", '{"a": 1}'), (f"{topic}-b", '{"b": 2}')):
        create_topic(address, name)
        send(address, name, [{"value": value}] * 1100)
    printed = job("ingest", "--topics", f"{topic}-a,{topic}-b", "--output", tmp_path / "lake")
    assert "a BIGINT,b BIGINT" in printed


def test_a_lake_keeps_its_types_and_its_checkpoint(job, address, tmp_path, topic):
    create_topic(address, topic)
    send(address, topic, [{"value": '{"n": 1}'}])
    ingest = ("ingest", "--topics", topic, "--output", tmp_path / "lake", "--schema")
    job(*ingest, "n LONG")
    assert "has n as BIGINT, not STRING" in job(*ingest, "n STRING", fails=True)
    assert "has n as BIGINT, not INT" in job(*ingest, "n INT", fails=True)
    shutil.rmtree(tmp_path / "lake")
    assert "has lost what this checkpoint wrote" in job(*ingest, "n LONG", fails=True)
    job(*ingest, "n LONG", checkpoint="second")
    assert "another --checkpoint" in job(*ingest, "n LONG", fails=True)


def test_a_time_in_milliseconds_is_not_taken_for_an_offset(job, address, tmp_path, topic):
    create_topic(address, topic)
    options = ("--topics", topic, "--schema", "n LONG", "--output", tmp_path / "lake")
    assert "no partition reaches" in job("ingest", *options, "--start", 1772492400000, fails=True)


def test_replay_takes_the_partitions_that_its_end_names(job, address, topic):
    create_topic(address, topic, 3)
    send(address, topic, [{"value": f"{n}", "partition": n % 3} for n in range(9)])
    options = ("--topics", topic, "--output-topic", f"{topic}-again", "--keep-partitions")
    job("replay", *options, "--end", json.dumps({topic: {"2": 2}}))
    copied = [(m.partition(), m.value()) for m in messages(address, f"{topic}-again")]
    assert copied == [(2, b"2"), (2, b"5")]


def test_a_group_by_the_key_shows_text_and_keeps_other_bytes_apart(job, address, topic):
    keys = {b"Graz": "Graz", rb"\xc8": r"\x5c\x78\x63\x38", b"\xc8": r"\xc8"}
    keys |= {number.to_bytes(4): rf"\x00\x00\x00\x{number:x}" for number in (200, 201, 202)}
    create_topic(address, topic)
    send(address, topic, [{"key": key, "value": '{"n": 1}'} for key in keys])
    options = ("--topics", topic, "--schema", "n LONG", "--window", "1 day", "--group-by", "key")
    job("aggregate", *options, "--agg", "sum(n) AS total", "--output-topic", f"{topic}-out")
    totals = values(address, f"{topic}-out")
    assert sorted(total["key"] for total in totals) == sorted(keys.values())
