"""The console, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from protocol.messages.admin.topics import CreatableTopic, CreateTopicsRequest
from tests.harness.groups.consumers import Consumers, classic_assignment
from tests.harness.http.browser import chromium
from tests.harness.http.support import batch, commit, coordinator, operated
from tests.harness.requests import append, create_topic
from tests.harness.wire import Wire

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>&amp;#?%'


@pytest.fixture(scope="module")
def tab():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser.new_page(timezone_id="Europe/Berlin")


@pytest.fixture
def page(tab):
    """A test fails if a script throws, or if the page does what its policy forbids."""
    faults = []

    def threw(error):
        faults.append(error)

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    tab.on("pageerror", threw)
    tab.on("console", logged)
    yield tab
    tab.remove_listener("pageerror", threw)
    tab.remove_listener("console", logged)
    assert faults == []


def fill(port, topic, *batches, partitions=1):
    create_topic(port.broker.address, topic, partitions)
    with Wire(port.broker.address) as wire:
        for each in batches:
            append(wire, topic, each)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def figure(page, label):
    return page.locator(f".stats dt:text-is('{label}') + dd")


def test_the_first_page_shows_brokers_and_live_traffic(page, port, topic):
    page.goto(port.url)
    expect(page.locator("tbody tr").first).to_contain_text(f"ControllerLive{port.broker.address}")
    expect(page.locator(".chart polyline")).to_have_count(5)
    topics = int(figure(page, "Topics").inner_text())
    fill(port, topic, batch(bytes(900_000)))
    expect(figure(page, "Topics")).to_have_text(str(topics + 1))
    expect(page.locator(".chart .scale").first).to_have_text(re.compile("[kM]B/s"))
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {name[: len(port.url)] for name in loaded} == {port.url}


def test_topics_are_searched_and_paged(page, port):
    new = [
        CreatableTopic(name=f"many-{n:02}", num_partitions=1, replication_factor=1)
        for n in range(55)
    ]
    with Wire(port.broker.address) as wire:
        wire.call(CreateTopicsRequest(topics=new, timeout_ms=90_000))
    page.goto(f"{port.url}#/topics")
    page.get_by_label("Find a topic").fill(" MANY-")
    expect(page.locator(".pager")).to_contain_text("50 of 55")
    link(page, "Next").click()
    expect(page.locator("td.name")).to_have_text([f"many-{n}" for n in range(50, 55)])
    page.get_by_label("Find a topic").fill(MARKUP)
    expect(page.locator(".empty h3")).to_have_text("No topic matches")
    page.go_back()
    link(page, "many-07").click()
    expect(page.locator("tbody tr")).to_contain_text("Partition 0Broker")
    expect(page.locator("td .replica.leader")).to_have_count(1)


def test_records_are_browsed_from_the_end_and_by_offset(page, port, topic):
    fill(port, topic, batch(*[b"value %d" % number for number in range(120)]), partitions=2)
    values = page.locator("summary .value")
    page.goto(f"{port.url}#/topic?name={topic}")
    link(page, "Browse records").click()
    expect(values).to_have_text([f"value {number}" for number in range(70, 120)])
    expect(page.locator("summary .time").first).to_have_text("2023-11-14 23:13:20.000")
    link(page, "Older").click()
    expect(values.first).to_have_text("value 20")
    page.get_by_label("From offset").fill("118")
    page.keyboard.press("Enter")
    expect(values).to_have_text(["value 118", "value 119"])
    page.get_by_label("Partition").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("This partition is empty.")
    page.get_by_label("From offset").fill("soon")
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("The offset must be a whole number")


def test_what_a_record_holds_is_shown_as_text(page, port, topic):
    markup = MARKUP.encode()
    others = b"\0\xff<b>", "a\u202eb".encode(), b'{"n":12345678901234567890,"s":["{, "]}', None
    first = batch(markup, key=markup, headers=[(markup, markup)])
    fill(port, topic, first, batch(*others, timestamp=-1))
    page.goto(f"{port.url}#/records?topic={topic}")
    page.locator("summary").first.click()
    expect(page.locator("details[open]").locator(".key, .value, pre, dt, dd")).to_have_text(
        [MARKUP] * 6
    )
    assert page.locator(".record pre:nth-of-type(2)").all_text_contents()[1:] == [
        f"0000  {'00 ff 3c 62 3e':47}  ..<b>",
        r"a\u202eb",
        '{\n  "n": 12345678901234567890,\n  "s": [\n    "{, "\n  ]\n}',
        "null",
    ]
    assert page.locator("main :is(img, script, b)").count() == 0


def join_classic(wire, group):
    member = wire.call(group.join()).member_id
    generation = wire.call(group.join(member)).generation_id
    wire.call(group.sync(member, generation, {member: classic_assignment(group.topic, [0, 1])}))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_shows_its_members_and_lag_and_its_name_as_text(page, port, topic, protocol):
    fill(port, topic, batch(*[b"x"] * 1500), partitions=2)
    group = Consumers(f"{protocol} {MARKUP}", topic)
    commit(port.broker.address, group.group, topic, 266)
    with Wire(port.broker.address, client_id=MARKUP) as wire:
        coordinator(port.broker.address, group.group).close()
        if protocol == "classic":
            join_classic(wire, group)
        else:
            assert not wire.call(group.enter(MARKUP)).error_code
    page.goto(f"{port.url}#/groups")
    row = page.locator("tr", has_text=topic).locator("td")
    expect(row).to_have_text([group.group, "Stable", protocol, topic, "1,234"])
    link(page, group.group).click()
    expect(page.locator("h1")).to_have_text(group.group)
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        [f"{topic}-0", MARKUP, "266", "1,500", "1,234"]
    )
    expect(page.locator("tbody tr").last).to_contain_text(f"{MARKUP}127.0.0.1")
    assert page.title() == f"{group.group} · klamm"
    assert page.locator("main :is(img, script)").count() == 0
    link(page, f"{topic}-0").click()
    expect(page.locator("summary .offset").first).to_have_text("266")


def test_no_page_is_wider_than_a_phone(page, port):
    name = "long-" * 49
    fill(port, name, batch(name.encode(), key=name.encode()))
    commit(port.broker.address, name, name, 0)
    page.set_viewport_size({"width": 360, "height": 700})
    details = f"topic?name={name}", f"group?name={name}", f"records?topic={name}"
    for path in ("", "topics", "groups", *details):
        page.goto(f"{port.url}#/{path}")
        expect(page.locator("#body .card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.set_viewport_size({"width": 1280, "height": 720})


def test_it_says_why_it_has_nothing_to_show(page, tmp_path):
    acls = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    port = operated(tmp_path, acls)
    with port.broker as broker:
        for path, text in [
            ("records?topic=t", "Records are not shownThis broker has ACLs"),
            ("topic?name=<b>t", "There is no topic named <b>t."),
            ("constructor", "There is no such page."),
            ("groups", "No groups yet"),
            ("topics", "No topics yet"),
        ]:
            page.goto(f"{port.url}#/{path}")
            expect(page.locator(".empty")).to_contain_text(text)
        broker.stop()
        expect(page.locator(".notice")).to_contain_text("These are the last figures.")
        broker.start()
        expect(page.locator(".notice")).to_have_count(0)
