"""The pages of records that the console is given."""

import pytest
from confluent_kafka import Producer

from protocol.records import compression
from protocol.records.batch import read_header
from protocol.records.record import read_records, rebuild_batch
from tests.harness.http.support import batch, operated
from tests.harness.requests import append, create_topic
from tests.harness.wire import Wire


def fill(port, topic, *batches):
    create_topic(port.broker.address, topic)
    with Wire(port.broker.address) as wire:
        for each in batches:
            append(wire, topic, each)


def numbered(count, each, **options):
    texts = [b"%d" % number for number in range(count)]
    return [batch(*texts[first : first + each], **options) for first in range(0, count, each)]


def offsets(page):
    return [record["offset"] for record in page["records"]]


def walk(port, topic):
    """The offsets on each page from the end to the start, and then on each from the start."""
    back, forth = [port.api("records", topic=topic)], [port.api("records", topic=topic, offset=0)]
    while back[0]["first"] > back[0]["start"]:
        back.insert(0, port.api("records", topic=topic, before=back[0]["first"]))
    while forth[-1]["next"] < forth[-1]["end"]:
        forth.append(port.api("records", topic=topic, offset=forth[-1]["next"]))
    return list(map(offsets, back)), list(map(offsets, forth))


def joined(pages):
    return [offset for page in pages for offset in page]


@pytest.mark.parametrize(
    ("each", "codec"), [(1, compression.NONE), (7, compression.GZIP), (120, compression.ZSTD)]
)
def test_pages_cover_a_log_in_both_directions(port, topic, each, codec):
    fill(port, topic, *numbered(120, each, codec=codec))
    back, forth = walk(port, topic)
    assert (list(map(len, back)), list(map(len, forth))) == ([20, 50, 50], [50, 50, 20])
    assert joined(back) == joined(forth) == list(range(120))
    assert port.api("records", topic=topic, offset=99)["records"][0]["value"]["text"] == "99"


def test_gaps_that_compaction_left_are_passed_over(tmp_path):
    port = operated(tmp_path)
    whole = batch(*[b"x"] * 3000)
    with port.broker as broker:
        fill(port, "t", whole)
    kept = [record for record in read_records(whole) if record.offset % 40 == 0]
    folder = broker.data / "t-0"
    [segment] = folder.glob("*.log")
    segment.write_bytes(rebuild_batch(read_header(segment.read_bytes()), kept))
    for index in folder.glob("*index"):
        index.unlink()
    with broker:
        back, forth = walk(port, "t")
        typed = offsets(port.api("records", topic="t", offset=" 2,921 "))
    assert joined(back) == joined(forth) == list(range(0, 3000, 40))
    assert (len(back[-1]), len(forth[0]), typed) == (50, 50, [2960])


def test_large_records_come_cut_and_fewer_to_a_page(port, topic):
    fill(port, topic, *[batch("é".encode() * 450_000, codec=compression.ZSTD)] * 30)
    back, forth = walk(port, topic)
    assert joined(back) == joined(forth) == list(range(30))
    assert min(len(back), len(forth)) > 1
    value = port.api("records", topic=topic)["records"][-1]["value"]
    assert value == {"size": 900_000, "cut": True, "text": "é" * 4096}


def test_a_batch_that_unpacks_too_far_is_named_and_passed(port, topic):
    huge = batch(*[bytes(9 << 20)] * 2, codec=compression.ZSTD)
    fill(port, topic, batch(b"before"), huge, batch(b"after"))
    back, forth = walk(port, topic)
    assert joined(back) == joined(forth) == [0, 1, 3]
    unopened = port.api("records", topic=topic, offset=1)["records"][0]
    assert (unopened["last_offset"], "16777216 bytes" in unopened["unreadable"]) == (2, True)


def test_fields_are_text_only_if_they_can_be_printed(port, topic):
    values = None, b"", "a\tb\nç".encode(), b"\xff\xfe", b"\x1b[2J", b"a" + "é".encode() * 5000
    fill(port, topic, batch(*values, key=b"k" * 600, headers=[(b"h", None)] * 25))
    records = port.api("records", topic=topic)["records"]
    assert [record["value"] for record in records] == [
        None,
        {"size": 0, "cut": False, "text": ""},
        {"size": 6, "cut": False, "text": "a\tb\nç"},
        {"size": 2, "cut": False, "hex": "fffe"},
        {"size": 4, "cut": False, "hex": "1b5b324a"},
        {"size": 10_001, "cut": True, "text": "a" + "é" * 4095},
    ]
    first = records[0]
    assert (len(first["key"]["text"]), len(first["headers"]), first["header_count"]) == (
        512,
        20,
        25,
    )


def test_aborted_records_are_marked_and_open_ones_wait(port, topic):
    fill(port, topic)
    producer = Producer({"bootstrap.servers": port.broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for end in (producer.abort_transaction, producer.commit_transaction, producer.flush):
        producer.begin_transaction()
        producer.produce(topic, b"x")
        producer.flush(60)
        end(60)
    page = port.api("records", topic=topic)
    assert [(r["offset"], r["aborted"]) for r in page["records"]] == [(0, True), (2, False)]


def test_a_place_that_does_not_exist_is_explained(port, topic):
    fill(port, topic, batch(b"x"))
    assert offsets(port.api("records", topic=topic, offset=10**19 - 1)) == []
    for parameters, status, text in [
        ("topic=absent", 404, "There is no topic named absent.\n"),
        (f"topic={topic}&partition=1", 404, f"The partitions of {topic} are 0 to 0.\n"),
        (f"topic={topic}&offset=-1", 400, "The offset must be a whole number, 0 or more.\n"),
    ]:
        assert port.get(f"/api/records?{parameters}")[:2] == (status, text)
