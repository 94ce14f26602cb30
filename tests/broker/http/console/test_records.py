"""Finding records in the console, in a real browser."""

import json
from pathlib import Path

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from protocol.records.record import BatchRecord, build_batch
from tests.harness.http.console import MARKUP, PHONE, button, fill, link, overflows
from tests.harness.http.support import batch, operated
from tests.harness.ports import free_port
from tests.harness.requests import append
from tests.harness.servers.registry import Rest, record
from tests.harness.wire import Wire

NOON_MS = 1_700_046_000_000  # on 15 November 2023, in Berlin


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    shared = operated(tmp_path_factory.mktemp("broker"), {"schema.registry.port": free_port()})
    with shared.broker:
        yield shared
    assert "Traceback" not in shared.broker.log_text()


def write(port, topic, data, partition=0):
    with Wire(port.broker.address) as wire:
        append(wire, topic, data, partition)


def fill_by_minutes(port, topic):
    """From noon on a record each minute, in turn to two partitions."""
    fill(port, topic, partitions=2)
    for partition in range(2):
        records = [
            BatchRecord(
                n // 2,
                NOON_MS + n * 60_000,
                b"k%d" % (n % 60),
                value(n).encode(),
                [(b"n", b"%d" % n)],
            )
            for n in range(partition, 120, 2)
        ]
        write(port, topic, build_batch(records), partition)


def value(number):
    return f'{{"order": {{"id": {number}}}}}'


def values(page):
    return page.locator("summary .value")


def search(page, **typed):
    for label, text in typed.items():
        page.get_by_label(label.replace("_", " "), exact=label != "Time").fill(text)
    button(page, "Search").click()


def test_all_partitions_show_newest_first_and_more_on_request(page, port, topic):
    fill_by_minutes(port, topic)
    page.goto(f"{port.url}#/records?topic={topic}")
    expect(values(page)).to_have_text([value(n) for n in range(119, 69, -1)])
    expect(page.locator("summary .time").first).to_have_text("2023-11-15 13:59:00.000 +01:00")
    button(page, "More results").click()
    expect(values(page)).to_have_count(100)
    button(page, "More results").click()
    expect(values(page)).to_have_text([value(n) for n in range(119, -1, -1)])
    expect(page.locator(".pager").first).to_contain_text("Read all 120 offsets in 2 partitions.")
    page.locator("summary").nth(110).click()
    link(page, "Read the partition from here").click()
    expect(values(page).nth(1)).to_have_text(value(11))
    page.go_back()
    expect(page.locator("details[open] .value")).to_have_text(value(9))
    page.set_viewport_size(PHONE)
    assert not overflows(page)


def test_each_filter_finds_its_records_and_can_be_linked(page, port, topic):
    fill_by_minutes(port, topic)
    page.goto(f"{port.url}#/records?topic={topic}")
    search(page, Key="k7")
    expect(values(page)).to_have_text([value(67), value(7)])
    search(page, Header="n=7")
    expect(values(page)).to_have_text([value(7)])
    search(page, Key="", Header="", Text='ID": 11}')
    expect(values(page)).to_have_text([value(11)])
    search(page, JSON_field="order.id=12")
    expect(page.locator(".empty")).to_contain_text("No matches")
    search(page, Text="")
    expect(values(page)).to_have_text([value(12)])
    page.reload()
    expect(values(page)).to_have_text([value(12)])
    expect(page.get_by_label("JSON field")).to_have_value("order.id=12")
    write(port, topic, batch(value(12).encode()))
    page.evaluate("dispatchEvent(new Event('refresh'))")  # as after an action
    expect(values(page)).to_have_count(2)
    search(page, JSON_field="order")
    expect(page.locator(".empty")).to_contain_text("Give a JSON field as PATH=VALUE")


def test_a_search_starts_at_an_offset_or_at_a_time_in_a_plain_zone(page, port, topic):
    fill_by_minutes(port, topic)
    page.goto(f"{port.url}#/records?topic={topic}")
    page.get_by_label("Show").select_option("From an offset")
    search(page, Offset="58", Partition="1")
    expect(values(page)).to_have_text([value(117), value(119)])
    page.get_by_label("Show").select_option("From a time")
    expect(page.locator("form.search")).to_contain_text("in Europe/Berlin")
    search(page, Time=" 2023-11-15 13:58 ", Partition="")
    expect(values(page)).to_have_text([value(118), value(119)])
    assert "13%3A58%3A00.000+%2B01%3A00" in page.url
    for typed, first in ("2023-11-15T11:05Z", 5), ("2023-11-15 07:30 -04:00", 30), (NOON_MS, 0):
        search(page, Time=str(typed))
        expect(values(page).first).to_have_text(value(first))
    search(page, Time="2023-02-30")
    expect(page.locator(".empty")).to_contain_text("Give the time as")


def test_a_likely_slip_is_named(page, port, topic):
    fill_by_minutes(port, topic)
    for typed, hint in (
        ("text=order%20", "The text that you gave has a space"),
        ("field=order.id%3D'7'", "takes double quotes"),
        ("time=2023-11-15T11:05%2B99", "Give the time as"),
        ("header=n:7", "comes after an equals sign"),
    ):
        page.goto(f"{port.url}#/records?topic={topic}&{typed}")
        expect(page.locator(".empty")).to_contain_text(hint)


def test_a_search_shows_its_progress_and_can_be_stopped_and_continued(page, port, topic):
    fill_by_minutes(port, topic)
    held = []

    def one_short_step(route):
        """Let the first step find little, and keep the second from the broker."""
        if route.request.post_data_json.get("position"):
            held.append(route)
        else:
            route.continue_(url=route.request.url.replace("most=50", "most=10"))

    page.route("**/api/records?*", one_short_step)
    page.goto(f"{port.url}#/records?topic={topic}&text=order")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "10")
    button(page, "Stop").click()
    expect(page.locator(".pager")).to_contain_text(
        "Stopped. 10 matches. Searched 10 of 120 offsets"
    )
    [late] = held
    with page.expect_response("**/api/records?*"):
        late.continue_()
    page.unroute("**/api/records?*")
    button(page, "Continue").click()
    expect(values(page)).to_have_text([value(n) for n in range(119, 69, -1)])


def test_a_search_that_fails_midway_says_so_and_goes_on_where_it_was(page, port, topic):
    fill_by_minutes(port, topic)
    page.goto(f"{port.url}#/records?topic={topic}")
    expect(values(page)).to_have_count(50)
    page.route("**/api/records?*", lambda route: route.abort(), times=1)
    button(page, "More results").click()
    expect(page.locator("#body .notice")).to_have_text("The broker does not answer.")
    button(page, "Continue").click()
    expect(values(page)).to_have_text([value(n) for n in range(119, 19, -1)])


def test_the_live_tail_can_be_paused_and_says_when_it_skips(page, port, topic):
    fill(port, topic, batch(b"old"), partitions=2)
    page.goto(f"{port.url}#/records?topic={topic}&text=e")
    link(page, "Live tail").click()
    expect(page.locator(".empty")).to_contain_text("Waiting for records")
    write(port, topic, batch(b"one", b"two", b"three"), 1)
    expect(values(page)).to_have_text(["three", "one"])
    button(page, "Pause").click()
    write(port, topic, batch(*[b"more"] * 130))
    expect(page.locator(".pager")).to_contain_text("Paused")
    button(page, "Resume").click()
    expect(page.locator(".unreadable")).to_have_text("Skipped 30 offsets to keep up.")
    expect(values(page)).to_have_count(102)


def test_a_value_is_decoded_or_else_shown_with_the_reason(page, port, topic):
    rest = Rest(f"127.0.0.1:{port.broker.properties['schema.registry.port']}")
    mark = b"\0" + rest.register(f"{topic}-value", record(id="long"))["id"].to_bytes(4)
    fill(port, topic, batch(b"\0\0\0\1\0?", mark + b"\xfe" + b"\xff" * 8 + b"\1"))
    page.goto(f"{port.url}#/records?topic={topic}")
    expect(values(page)).to_have_text(['{"id":9223372036854775807}', "hex00 00 00 01 00 3f"])
    for line in page.locator("summary").all():
        line.click()
    expect(page.locator(".record").first).to_contain_text('"id": 9223372036854775807')
    expect(page.locator(".record").first).to_contain_text("decoded by schema")
    expect(page.locator(".undecoded")).to_contain_text("The registry has no schema 256")


def test_a_large_value_is_opened_whole_and_downloaded(page, port, topic):
    large = json.dumps({"text": MARKUP * 3000, "last": 12345678901234567890}).encode()
    fill(port, topic, batch(large))
    page.goto(f"{port.url}#/records?topic={topic}")
    page.locator("summary").click()
    with page.expect_download() as started:
        link(page, "Download").click()
    assert started.value.suggested_filename == f"{topic}-0-0.value.bin"
    assert Path(started.value.path()).read_bytes() == large
    button(page, "Open all").click()
    expect(page.locator("dialog pre")).to_contain_text('"last": 12345678901234567890')
    assert json.loads(page.locator("dialog pre").text_content()) == json.loads(large)


def test_a_partition_that_a_transaction_holds_is_not_called_empty(page, port, topic):
    fill(port, topic, partitions=2)
    producer = Producer({"bootstrap.servers": port.broker.address, "transactional.id": "payer"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"x", partition=1)
    producer.flush(60)
    page.goto(f"{port.url}#/records?topic={topic}&partition=1")
    expect(page.locator("#body .notice")).to_contain_text("The open transaction payer, begun")
    expect(page.locator("#body .notice")).to_contain_text("holds back offset 0 of partition 1.")
    expect(page.locator(".empty")).to_contain_text("once the transaction has ended")
    search(page, Partition="0")
    expect(page.locator(".empty")).to_contain_text("This partition is empty.")
    producer.abort_transaction(60)
    producer.begin_transaction()
    producer.produce(topic, b"y", partition=1)  # which has to wait for the abort's marker
    producer.commit_transaction(60)
    search(page, Partition="1")
    expect(values(page).last).to_have_text("Abortedx")


def test_what_a_record_holds_is_shown_as_text(page, port, topic):
    markup = MARKUP.encode()
    others = b"\0\xff<b>", "a\u202eb".encode(), b'{"n":12345678901234567890,"s":["{, "]}', None
    first = batch(markup, key=markup, headers=[(markup, markup)])
    fill(port, topic, first, batch(*others, timestamp=-1))
    page.goto(f"{port.url}#/records?topic={topic}&start=oldest")
    page.locator("summary").first.click()
    expect(page.locator("details[open]").locator(".key, .value, pre, dt, dd")).to_have_text(
        [MARKUP] * 6
    )
    for line in page.locator("summary").all()[1:]:
        line.click()
    expect(page.locator(".record")).to_have_count(5)
    assert page.locator(".record pre:nth-of-type(2)").all_text_contents()[1:] == [
        f"0000  {'00 ff 3c 62 3e':47}  ..<b>",
        r"a\u202eb",
        '{\n  "n": 12345678901234567890,\n  "s": [\n    "{, "\n  ]\n}',
        "null",
    ]
    assert page.locator("main :is(img, script, b)").count() == 0
