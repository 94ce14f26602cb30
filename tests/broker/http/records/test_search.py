"""The steps of a search, the live tail and downloads, as the console's page asks for them."""

from urllib.request import urlopen

import pytest
from confluent_kafka import Producer

from benchmarks.frame import helper_processes
from protocol.messages.admin.log_admin import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from protocol.records import compression
from protocol.records.batch import read_header
from protocol.records.record import read_records, rebuild_batch
from tests.harness.http.console import fill
from tests.harness.http.records import found, offsets, step, steps
from tests.harness.http.support import batch, operated
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.wire import Wire


def numbered(count, each, **options):
    texts = [b"%d" % number for number in range(count)]
    return [batch(*texts[first : first + each], **options) for first in range(0, count, each)]


def write(port, topic, data, partition=0):
    with Wire(port.broker.address) as wire:
        append(wire, topic, data, partition)


def both_ways(port, topic):
    """The offsets of all records, which must be the same from either end."""
    forth = offsets(found(port, topic=topic, start="oldest"))
    assert offsets(found(port, topic=topic)) == forth[::-1]
    return forth


def download(port, topic, offset, part="value"):
    place = f"topic={topic}&partition=0&offset={offset}&part={part}"
    with urlopen(f"{port.url}api/records/download?{place}") as response:
        return response.read(), response.headers


@pytest.mark.parametrize(
    ("each", "codec"), [(1, compression.NONE), (7, compression.GZIP), (120, compression.ZSTD)]
)
def test_steps_cover_a_log_in_both_directions(port, topic, each, codec):
    fill(port, topic, *numbered(120, each, codec=codec))
    assert both_ways(port, topic) == list(range(120))
    assert max(len(answer["records"]) for answer in steps(port, topic=topic)) <= 50
    assert found(port, topic=topic, offset=99)[0]["value"]["text"] == "99"


def test_partitions_are_merged_by_time_and_filtered_in_a_helper_process(port, topic):
    fill(port, topic, partitions=3)
    for n in range(9):
        value, headers = b'{"n": {"m": %d}}' % n, [(b"odd", b"%d" % (n % 2))]
        write(port, topic, batch(value, key=b"k%d" % (n % 4), headers=headers, timestamp=n), n % 3)

    def times(**parameters):
        return [record["timestamp"] for record in found(port, topic=topic, **parameters)]

    assert times() == list(range(8, -1, -1))
    assert times(from_ms=6) == times(offset=2) == [6, 7, 8]
    assert (times(key="k0"), times(key="k0", partition=1)) == ([8, 4, 0], [4])
    assert (times(header="odd=1"), times(header="odd=1", text="K3")) == ([7, 5, 3, 1], [7, 3])
    assert times(field="n.m=5") == [5]
    assert helper_processes(port.broker)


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
        assert both_ways(port, "t") == list(range(0, 3000, 40))
        assert offsets(found(port, topic="t", offset=" 2,921 ")) == [2960]
        answer = port.get("/api/records/download?topic=t&offset=1&part=value")
    assert answer[:2] == (404, "t-0 has no record at offset 1. It may have been deleted.\n")


def test_large_records_come_cut_and_are_downloaded_whole(port, topic):
    huge = bytes(range(256)) * 80_000 + b"needle"
    large = [batch("é".encode() * 450_000)] * 8
    fill(port, topic, *large, batch(b"x", huge, key=b"\0k", codec=compression.ZSTD))
    assert both_ways(port, topic) == list(range(10))
    assert offsets(found(port, topic=topic, text="needle")) == [9]
    value = step(port, topic=topic, offset=0)["records"][0]["value"]
    assert value == {"size": 900_000, "cut": True, "text": "é" * 4096}
    data, headers = download(port, topic, 9)
    assert data == huge
    assert download(port, topic, 9, "key")[0] == b"\0k"
    assert headers["Content-Disposition"] == f'attachment; filename="{topic}-0-9.value.bin"'
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_fields_are_text_only_if_they_can_be_printed(port, topic):
    values = None, b"", "a\tb\nç".encode(), b"\xff\xfe", b"\x1b[2J", b"a" + "é".encode() * 5000
    fill(port, topic, batch(*values, key=b"k" * 600, headers=[(b"h", b"\xff")] * 25))
    records = found(port, topic=topic, offset=0)
    assert [record["value"] for record in records] == [
        None,
        {"size": 0, "cut": False, "text": ""},
        {"size": 6, "cut": False, "text": "a\tb\nç"},
        {"size": 2, "cut": False, "hex": "fffe"},
        {"size": 4, "cut": False, "hex": "1b5b324a"},
        {"size": 10_001, "cut": True, "text": "a" + "é" * 4095},
    ]
    first = records[0]
    assert (len(first["key"]["text"]), len(first["headers"])) == (512, 20)
    assert download(port, topic, 0, "headers")[0] == b"h=0xff\n" * first["header_count"]
    assert download(port, topic, 1)[0] == b""


def test_aborted_records_are_marked_and_an_open_transaction_is_named(port, topic):
    fill(port, topic)
    producer = Producer({"bootstrap.servers": port.broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for end in (producer.abort_transaction, producer.commit_transaction, producer.flush):
        producer.begin_transaction()
        producer.produce(topic, b"x")
        producer.flush(60)
        end(60)
    for order in "oldest", "":
        records = found(port, topic=topic, start=order)
        assert sorted((r["offset"], r["aborted"]) for r in records) == [(0, True), (2, False)]
    [held] = step(port, topic=topic)["held"]["first"]
    assert (held["first"], held["last"], held["transactional_id"]) == (4, 4, topic)


def test_a_search_says_what_was_deleted_under_it(port, topic):
    fill(port, topic, *numbered(100, 10))
    position = step(port, topic=topic, most=10)["position"]
    until = DeleteRecordsTopic(
        name=topic, partitions=[DeleteRecordsPartition(partition_index=0, offset=75)]
    )
    with Wire(port.broker.address) as wire:
        wire.call(DeleteRecordsRequest(topics=[until], timeout_ms=60_000))
    answers = steps(port, position, topic=topic)
    assert [o for answer in answers for o in offsets(answer["records"])] == list(range(89, 74, -1))
    assert [note for answer in answers for note in answer["notes"]] == [
        f"Offsets 0 to 74 of {topic}-0 were deleted before the search got to them."
    ]
    delete_topic(port.broker.address, topic)
    create_topic(port.broker.address, topic)
    answer = port.post(f"records?topic={topic}", {"position": position})
    assert (answer.status, "deleted and created again" in answer.text) == (404, True)


def test_the_tail_gives_what_is_new_and_counts_what_it_skips(port, topic):
    fill(port, topic, batch(b"old"), partitions=2)
    answer = step(port, view="records/tail", topic=topic)
    assert (answer["records"], answer["skipped"]) == ([], 0)
    for count, newest, skipped in (2, [2, 1], 0), (0, [], 0), (250, range(252, 152, -1), 150):
        if count:
            write(port, topic, batch(*[b"new"] * count))
        answer = step(port, answer["position"], "records/tail", topic=topic)
        assert (offsets(answer["records"]), answer["skipped"]) == (list(newest), skipped)


def test_what_cannot_be_searched_for_is_explained(port, topic):
    fill(port, topic, batch(b"x"))
    assert found(port, topic=topic, offset=10**19 - 1) == []
    assert found(port, topic=topic, from_ms=10**19 - 1) == []
    for parameters, status, text in [
        ("topic=absent", 404, "There is no topic named absent."),
        (f"topic={topic}&partition=1", 404, f"The partitions of {topic} are 0 to 0."),
        (f"topic={topic}&offset=-1", 400, "The offset must be a whole number, 0 or more."),
        (f"topic={topic}&field=id", 400, "Give a JSON field as PATH=VALUE"),
        (f"topic={topic}&header==x", 400, "Give a header as NAME or as NAME=VALUE."),
        (f"topic={topic}&text={'x' * 2001}", 400, "A condition may have 2,000 characters"),
    ]:
        answer = port.get(f"/api/records?{parameters}")
        assert (answer.status, answer.text[: len(text)]) == (status, text)
    head = step(port, topic=topic)["position"].partition(";")[0]
    for position in (
        7,
        "",
        f"{head};1,0,1,,1,1",
        f"{head};0,2,1,,1,1",
        f"{head};0,0,{'9' * 19},,1,1",
    ):
        assert port.post(f"records?topic={topic}", {"position": position}).status == 400
