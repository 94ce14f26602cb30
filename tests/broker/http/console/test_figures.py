"""The console's pages on the cluster, topics and groups, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from protocol.messages.admin.topics import CreatableTopic, CreateTopicsRequest
from tests.harness.groups.consumers import Consumers, classic_assignment
from tests.harness.http.console import MARKUP, figure, fill, link
from tests.harness.http.support import batch, commit, coordinator
from tests.harness.wire import Wire

AGE = re.compile(r"^[\d,]+ d")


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
    expect(page.locator("tbody tr")).to_contain_text("Partition 0In syncBroker")
    expect(page.locator("td .replica.leader")).to_have_count(1)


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
    expect(row).to_have_text([group.group, "Stable", protocol, "1", topic, AGE, "1,234"])
    link(page, group.group).click()
    expect(page.locator("h1")).to_have_text(group.group)
    cells = page.locator("tr", has=link(page, f"{topic}-0")).first.locator("td")
    reader = re.compile(f"{re.escape(MARKUP)} on 127.0.0.1$")
    expect(cells).to_have_text([f"{topic}-0", reader, "266", "1,500", AGE, "1,234"])
    expect(page.locator("tbody tr").first).to_contain_text(f"{MARKUP}127.0.0.1")
    assert page.title() == f"{group.group} · klamm"
    assert page.locator("main :is(img, script)").count() == 0
    link(page, f"{topic}-0").click()
    expect(page.locator("summary .offset").first).to_have_text("266")
