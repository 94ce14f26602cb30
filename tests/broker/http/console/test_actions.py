"""A topic's settings and the actions, in a browser. librdkafka checks what they have done."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext
from playwright.sync_api import expect

from tests.harness.groups import shares
from tests.harness.http import actions
from tests.harness.http.actions import committed, consumed, own_settings, partition_counts
from tests.harness.http.console import MARKUP, PHONE, button, fill, link, overflows
from tests.harness.http.support import batch, commit, coordinator, operated
from tests.harness.requests import create_topic, delete_topic
from tests.harness.servers.registry import record
from tests.harness.waiting import eventually

# Its form's plain text reads as JSON.
OTHER_PAGE = """<!doctype html><iframe src="{url}"></iframe>
<form method="post" enctype="text/plain" action="{url}api/topic/create">
<input name='{{"topic": "{topic}", "rest": "' value='"}}'><button>Send</button></form>"""
OTHER_SCRIPT = """async ([url, body]) => {
  const json = { method: "POST", body, headers: { "Content-Type": "application/json" } };
  const tries = await Promise.allSettled([
    fetch(`${url}api/topic/create`, json),
    fetch(`${url}api/topic/create`, { ...json, mode: "no-cors" }),
    fetch(`${url}api/topics`),
    import(`${url}session.js`),
  ]);
  return tries.map((each) => each.status);
}"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with actions.writable(tmp_path_factory.mktemp("broker")) as shared:
        yield shared


def open_form(page, port, address, label):
    page.goto(f"{port.url}#/{address}")
    button(page, label).click()
    return page.get_by_role("dialog")


def enter(form, **fields):
    for name, text in fields.items():
        form.locator(f"[name={name}]").fill(text)


def setting(page, name):
    return page.locator("tbody tr", has=page.locator(f"b:text-is('{name}')"))


def test_settings_show_their_source_and_a_read_only_console_says_so(page, tmp_path):
    port = operated(tmp_path, {"log.retention.hours": 48})
    with port.broker:
        create_topic(port.broker.address, "t", settings={"segment.bytes": 1 << 24})
        page.goto(f"{port.url}#/settings?name=t")
        first = page.locator("tbody tr").first
        expect(first).to_contain_text("segment.bytesThe size at which a segment rolls.")
        expect(first).to_contain_text("Changed16 MiB167772161 GiB1073741824This topic")
        expect(setting(page, "retention.ms")).to_contain_text(
            "2 days172800000The broker's propertieslog.retention.hours"
        )
        expect(page.get_by_text("set http.write.enable=true")).to_be_visible()
        expect(page.locator("main button")).to_have_count(0)
        page.locator("label", has_text="Changed").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        page.set_viewport_size(PHONE)
        assert not overflows(page)
        assert port.post("topic/delete", actions.about(port, "t", confirm="t")).status == 403


def test_a_topic_is_created_after_a_slip_and_what_was_typed_is_kept(page, port, topic):
    form = open_form(page, port, "topics", "Create topic")
    typed = "cleanup.policy = compact\n\nretention.ms=30 days\n"
    enter(form, topic=f" {topic} ", partitions="3", replicas="2", settings=typed)
    button(form, "Create").click()
    expect(form.get_by_role("alert")).to_contain_text("larger than available brokers: 1")
    enter(form, replicas="")
    button(form, "Create").click()
    expect(page.locator("h1")).to_have_text(topic)
    assert partition_counts(port)[topic] == 3
    assert own_settings(port, topic) == {"cleanup.policy": "compact", "retention.ms": "2592000000"}


def test_a_topic_grows_after_a_warning(page, port, topic):
    fill(port, topic, partitions=2)
    form = open_form(page, port, f"topic?name={topic}", "Add partitions")
    expect(form).to_contain_text(re.compile("has 2 at present.*Keys will move.*cannot be undone"))
    enter(form, partitions="5")
    button(form, "Add partitions").click()
    expect(form).to_be_hidden()
    assert partition_counts(port)[topic] == 5


def test_only_the_topic_that_was_shown_is_deleted_and_only_by_its_name(page, port, topic):
    fill(port, topic)
    form = open_form(page, port, f"topic?name={topic}", "Delete topic")
    expect(button(form, "Delete")).to_be_disabled()
    delete_topic(port.broker.address, topic)
    fill(port, topic)
    enter(form, confirm=topic)
    button(form, "Delete").click()
    expect(form.get_by_role("alert")).to_contain_text("deleted and created again")
    assert topic in partition_counts(port)
    page.reload()
    button(page, "Delete topic").click()
    enter(form, confirm=topic)
    button(form, "Delete").click()
    expect(page.locator("h1")).to_have_text("Topics")
    assert topic not in partition_counts(port)


def test_a_shorter_retention_asks_for_the_name_and_is_put_back(page, port, topic):
    fill(port, topic)
    form = open_form(page, port, f"settings?name={topic}", "Change: retention.ms")
    expect(form.get_by_label("Value")).to_have_value("7 days")
    enter(form, value="12")
    button(form, "Save").click()
    expect(form).to_contain_text("Records older than 12 ms will be deleted.")
    enter(form, confirm=topic, value="12 hours")
    expect(form.locator("[name=confirm]")).to_have_count(0)
    button(form, "Save").click()
    expect(form).to_contain_text("Records older than 12 hours will be deleted.")
    assert own_settings(port, topic) == {}
    enter(form, confirm=topic)
    button(form, "Save").click()
    expect(setting(page, "retention.ms")).to_contain_text("Changed12 hours")
    assert own_settings(port, topic) == {"retention.ms": "43200000"}
    button(page, "Use default: retention.ms").click()
    button(form, "Use the default").click()
    expect(page.locator(".changed")).to_have_count(0)
    assert own_settings(port, topic) == {}


def test_a_record_is_written_once_whatever_is_clicked_or_lost(page, port, topic):
    def lose_answer(route):
        route.fetch()
        route.abort()

    fill(port, topic, partitions=3)
    form = open_form(page, port, f"topic?name={topic}", "Write record")
    enter(form, key="k", value=f"{MARKUP}\né", headers=" a = 1 \nb=x=y", partition="2")
    page.route("**/record/write", lose_answer, times=1)
    button(form, "Write").click()
    expect(form.get_by_role("alert")).to_contain_text("does not answer")
    button(form, "Write").dblclick()
    expect(link(form, "partition 2 at offset 0")).to_be_visible()
    button(form, "Write").click()
    expect(form).to_contain_text("has been written already")
    form.get_by_label("A tombstone").check()
    button(form, "Write").click()
    expect(link(form, "partition 2 at offset 1")).to_be_visible()
    headers = [("a", b"1"), ("b", b"x=y")]
    assert [(m.key(), m.value(), m.headers()) for m in consumed(port, topic, 2)] == [
        (b"k", f"{MARKUP}\né".encode(), headers),
        (b"k", None, headers),
    ]
    link(form, "partition 2 at offset 1").click()
    expect(page.locator("summary .offset").first).to_have_text(re.compile("1$"))


def test_a_value_is_encoded_with_the_schema_of_its_topic(page, port, topic):
    fill(port, topic)
    port.registry.register(f"{topic}-value", record(id="long", note=["null", "string"]))
    form = open_form(page, port, f"topic?name={topic}", "Write record")
    enter(form, value='{"id": "seven", "note": null}')
    button(form, "Write").click()
    expect(form.get_by_role("alert")).to_contain_text(f"does not fit version 1 of {topic}-value")
    enter(form, value='{"id": 7, "note": null}')
    button(form, "Write").click()
    expect(form).to_contain_text("Written to partition 0 at offset 0")
    [message] = consumed(port, topic)
    with SchemaRegistryClient({"url": f"http://{port.registry.address}"}) as registry:
        value = AvroDeserializer(registry)(message.value(), SerializationContext(topic, "value"))
    assert value == {"id": 7, "note": None}


def test_offsets_are_reset_as_previewed_once_the_members_have_left(page, port, topic):
    fill(port, topic, batch(*[b"v"] * 5, timestamp=10**12), batch(*[b"v"] * 5))
    commit(port.broker.address, topic, topic, 2)
    form = open_form(page, port, f"group?name={topic}", "Reset offsets")
    with actions.consumer(port, topic) as member:
        member.subscribe([topic])
        eventually(lambda: member.poll(0.05))
        button(form, "Preview").click()
        expect(form).to_contain_text("The group has 1 member")
        expect(button(form, "Apply")).to_be_disabled()
    button(form, "Preview").click()
    expect(form.locator("tbody tr")).to_contain_text("Repeats 2")
    form.get_by_label("Move to").select_option("time")
    expect(button(form, "Apply")).to_be_disabled()
    enter(form, time="2001-09-09T03:46:41")  # in Berlin, a second after the first five
    button(form, "Preview").click()
    expect(form.locator("tbody td")).to_have_text(["0", "0 to 10", "2", "5", "Skips 3"])
    enter(form, confirm="another")
    button(form, "Apply").click()
    expect(form).to_contain_text("The name does not match.")
    assert committed(port, topic, topic) == [2]
    enter(form, confirm=topic)
    button(form, "Apply").click()
    expect(form).to_be_hidden()
    assert committed(port, topic, topic) == [5]


def shift_back(page, port, group):
    """Take a group from offset 6 of 10 to 4."""
    form = open_form(page, port, f"group?name={group}", "Reset offsets")
    form.get_by_label("Move to").select_option("shift")
    enter(form, shift="-2")
    button(form, "Preview").click()
    expect(form.locator("tbody td")).to_have_text(["0", "0 to 10", "6", "4", "Repeats 2"])
    button(form, "Apply").click()
    expect(form).to_be_hidden()


def test_a_group_of_the_consumer_protocol_is_reset(page, port, topic):
    fill(port, topic, batch(*[b"v"] * 10))
    with actions.consumer(port, topic, {"group.protocol": "consumer"}) as member:
        member.subscribe([topic])
        eventually(lambda: member.poll(0.05) or member.assignment())
        member.commit(offsets=[TopicPartition(topic, 0, 6)], asynchronous=False)
    shift_back(page, port, topic)
    assert committed(port, topic, topic) == [4]
    assert port.api("group", name=topic)["type"] == "consumer"


def test_a_share_group_is_reset(page, port, topic):
    fill(port, topic, batch(*[b"v"] * 10))
    with coordinator(port.broker.address, topic) as wire:

        def start():
            return shares.starts_in(wire.call(shares.starts(topic))).get((topic, 0), [None])[0]

        eventually(lambda: wire.call(shares.move(topic, (topic, 0, 6))) and start() == 6)
        shift_back(page, port, topic)
        assert start() == 4


def test_a_page_on_another_port_can_neither_act_nor_frame_the_console(browser, port, topic):
    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(OTHER_PAGE.format(url=port.url, topic=topic).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        expect(page.frame_locator("iframe").locator("header")).to_have_count(0)
        tries = page.evaluate(OTHER_SCRIPT, [port.url, json.dumps({"topic": topic})])
        assert tries == ["rejected"] * 4
        page.locator("button").click()
        expect(page.locator("body")).to_contain_text("Requests from other web sites are refused.")
        site.shutdown()
    assert topic not in partition_counts(port)
