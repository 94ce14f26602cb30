"""A group's lag is the same in the console, in `klamm groups lag` and in /metrics."""

import re

import pytest
from confluent_kafka import Consumer
from playwright.sync_api import expect

from controller.metadata.acls import Operation, Resource
from tests.harness.acl.stage import Acl, grant
from tests.harness.cli.command import Klamm
from tests.harness.http.console import figure, fill, link
from tests.harness.http.figures import HOUR_MS, column, delete_records, join, records, section
from tests.harness.http.login import by_basic, locked, logged_in
from tests.harness.http.support import commit
from tests.harness.requests import append, delete_topic
from tests.harness.share.requests import configure
from tests.harness.transactions.session import Session
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture
def klamm(port):
    return Klamm(port.broker.address)


@pytest.fixture
def address(port):
    return port.broker.address


@pytest.fixture
def wire(address):
    with Wire(address) as opened:
        yield opened


def open_group(page, port, group):
    page.goto(f"{port.url}#/group?name={group}")


def metrics(port, group, *names):
    scrape = port.scrape()
    return [scrape(f"group_{name}", group=group) for name in names]


@pytest.mark.parametrize("protocol", ["classic", "consumer", "share"])
def test_a_member_that_never_committed_lags_by_its_unread_records(
    page, port, klamm, address, wire, topic, protocol
):
    fill(port, topic, records(9030))
    wire.call(configure(topic, {"share.auto.offset.reset": "earliest"}))
    join(address, protocol, topic, topic)
    open_group(page, port, topic)
    expect(figure(page, "Lag")).to_have_text("9,030")
    expect(figure(page, "Lag in time")).to_have_text(re.compile("^1 h"))
    expect(column(page, "Partitions", -1)).to_have_text("9,030never committed")
    expect(section(page, "Why it lags")).to_contain_text("Never committed9,030 of the lag")
    expect(page.locator(".hint")).to_have_text("Never committed, so perhaps less")
    explained = "share.auto.offset.reset" if protocol == "share" else "may have caught up"
    expect(section(page, "Why it lags")).to_contain_text(explained)
    [row] = klamm.json(f"groups lag {topic}")
    assert (row["committed"], row["lag"], row["lag_ms"] // HOUR_MS) == (None, 9030, 1)
    lag, never, seconds = metrics(port, topic, "lag", "lag_never_committed", "lag_seconds")
    assert (lag, never, seconds // 3600) == (9030, 9030, 1)


def test_a_share_group_that_will_start_at_the_end_has_no_lag(page, port, klamm, address, topic):
    fill(port, topic, records(5))
    klamm(f"configs set --group {topic} share.delivery.count.limit=3")
    join(address, "share", topic, topic)
    page.goto(f"{port.url}#/groups?show=share")
    link(page, topic).click()
    expect(figure(page, "Lag")).to_have_text("0")
    expect(column(page, "Members", 2)).to_have_text("127.0.0.1")
    changed = section(page, "Settings").locator("tr", has_text="Changed")
    expect(changed).to_contain_text("share.delivery.count.limitChanged3")
    assert klamm.rows(f"groups lag {topic}", "lag") == [(0,)]
    assert metrics(port, topic, "lag") == [0]


def test_members_with_one_client_id_are_told_apart(page, port, klamm, address, wire, topic):
    fill(port, topic, records(30), partitions=2)
    append(wire, topic, records(12), 1)
    given = {"bootstrap.servers": address, "group.id": topic, "enable.auto.commit": False}
    given["heartbeat.interval.ms"] = 100
    consumers = [Consumer(given), Consumer(given | {"group.instance.id": "pod-1"})]
    try:
        for consumer in consumers:
            consumer.subscribe([topic])
        eventually(lambda: [c.poll(0.02) or len(c.assignment()) for c in consumers] == [1, 1])
        names = consumers[0].memberid(), "pod-1"
        owners = [names[c.assignment()[0].partition] for c in consumers]  # of partitions 0 and 1
        open_group(page, port, topic)
        shown = [name.replace("pod-1", "pod-1Static") for name in owners]
        expect(column(page, "Members", 0)).to_have_text(shown)
        expect(column(page, "Members", -1).locator(".lag")).to_have_text(["30", "12"])
        readers = [f"{name}rdkafka on 127.0.0.1" for name in owners]
        expect(column(page, "Partitions", 1)).to_have_text(readers)
        link(page, owners[1]).click()
        expect(page.locator("section").last.locator("td.name")).to_have_text([f"{topic}-1"])
        wanted = [(owners[0], "127.0.0.1", 30), (owners[1], "127.0.0.1", 12)]
        assert klamm.rows(f"groups lag {topic}", "member", "host", "lag") == wanted
        assert sorted(klamm.rows(f"groups members {topic}", "lag")) == [(12,), (30,)]
        series = port.scrape().all("group_member_lag", group=topic, host="127.0.0.1")
        found = {s.labels["instance_id"] or s.labels["member"]: s.value for s in series}
        assert found == {owners[0]: 30, owners[1]: 12}
    finally:
        for consumer in consumers:
            consumer.close()


def test_a_subscribed_partition_that_nobody_owns_counts(page, port, klamm, address, topic):
    fill(port, topic, records(7), partitions=2)
    join(address, "classic", topic, topic, assigned=[1])
    page.goto(f"{port.url}#/topic?name={topic}")
    page.locator(".tabs").get_by_text("Groups").click()
    expect(page.locator("td .lag")).to_have_text("7")
    page.locator("td.name a").click()
    expect(column(page, "Partitions", 1).first).to_have_text("Not assigned")
    expect(section(page, "Why it lags")).to_contain_text("No member reads 1 of its 2 partitions")
    assert klamm.rows(f"groups lag {topic}", "client", "lag") == [(None, 7), ("rdkafka", 0)]
    assert metrics(port, topic, "lag", "member_lag") == [7, 0]


def test_expired_offsets_are_no_lag(page, port, klamm, address, topic):
    fill(port, topic, records(990, 5 * HOUR_MS), records(10))
    commit(address, topic, topic, 10)
    delete_records(address, topic, 990)
    open_group(page, port, topic)
    expect(column(page, "Partitions", -1)).to_have_text("10980 expired unread")
    expect(figure(page, "Lag in time")).to_have_text(re.compile("^1 h"))
    page.goto(f"{port.url}#/topic?name={topic}")
    expect(column(page, "Partitions", 4)).to_have_text("990")
    expect(figure(page, "Offsets kept")).to_have_text("10")
    assert klamm.rows(f"groups lag {topic}", "lag", "expired") == [(10, 980)]
    assert klamm(f"groups lag {topic}").endswith(b"  980 expired unread\n")
    assert metrics(port, topic, "lag", "expired_unread") == [10, 980]
    scrape = port.scrape()
    logged = scrape("log_start_offset", topic=topic), scrape("log_size_bytes", topic=topic)
    assert klamm.rows(f"topics offsets {topic}", "start", "size_bytes") == [logged]


def test_a_commit_past_the_end_is_marked(page, port, klamm, address, topic):
    fill(port, topic, records(3))
    commit(address, topic, topic, 50)
    open_group(page, port, topic)
    expect(column(page, "Partitions", -1)).to_have_text("0committed 47 past the end")
    assert klamm.rows(f"groups lag {topic}", "lag", "lag_ms", "past_end") == [(0, 0, 47)]
    assert metrics(port, topic, "lag", "commit_past_end") == [0, 47]


def test_the_transaction_that_holds_a_group_is_named(page, port, klamm, address, wire, topic):
    fill(port, topic, records(2))
    session = Session(wire, topic, f"{topic}-writer").start()
    session.write()
    append(wire, topic, records(4))
    commit(address, topic, topic, 1)
    named = f"transaction {session.id} of producer {session.producer_id}, open for "
    open_group(page, port, topic)
    expect(section(page, "Why it lags")).to_contain_text("5 of the lag cannot be read")
    expect(column(page, "Partitions", 0)).to_contain_text(named)
    page.goto(f"{port.url}#/topic?name={topic}")
    expect(column(page, "Partitions", 0)).to_contain_text(f"Partition 0Held by {named}")
    [row] = klamm.json(f"groups lag {topic}")
    holder = row["held_by"]["transactional_id"], row["held_by"]["first_offset"]
    assert (row["lag"], row["held"], *holder) == (6, 5, session.id, 2)
    assert f"5 held by transaction {session.id!r}" in klamm(f"groups lag {topic}").decode()
    assert metrics(port, topic, "lag", "lag_held") == [6, 5]
    assert port.scrape()("open_transaction_first_offset", transactional_id=session.id) == 2
    session.finish(True)
    assert metrics(port, topic, "lag_held") == [None]


def test_markers_count_as_offsets_and_are_no_lag_by_themselves(
    page, port, klamm, address, wire, topic
):
    fill(port, topic)
    session = Session(wire, topic).start()
    for _ in range(10):
        session.write()
        session.finish(True)
    page.goto(f"{port.url}#/topic?name={topic}")
    expect(figure(page, "Offsets written")).to_have_text("20")
    expect(page.locator(".stats")).to_contain_text("20Records and transaction markers")
    commit(address, topic, topic, 19)
    session.write()
    session.finish(False)
    open_group(page, port, topic)
    expect(figure(page, "Lag")).to_have_text("0")
    assert klamm.rows(f"groups lag {topic}", "committed", "end", "lag") == [(19, 22, 0)]
    assert metrics(port, topic, "lag", "lag_seconds") == [0, 0]
    append(wire, topic, records(1))
    lag, seconds = metrics(port, topic, "lag", "lag_seconds")
    assert (lag, seconds // 3600) == (4, 1)


def test_a_topic_that_is_made_anew_owes_nothing_to_old_commits(port, klamm, address, topic):
    fill(port, topic, records(9))
    commit(address, topic, topic, 8)
    join(address, "classic", topic, topic)
    delete_topic(address, topic)
    assert (klamm.json(f"groups lag {topic}"), port.api("group", name=topic)["lag"]) == ([], None)
    fill(port, topic, records(3))
    assert klamm.rows(f"groups lag {topic}", "committed", "lag") == [(None, 3)]
    assert metrics(port, topic, "lag") == [port.api("group", name=topic)["lag"]] == [3]


def test_a_user_is_shown_only_the_figures_that_a_client_could_find(tmp_path):
    port = locked(tmp_path)
    with port.broker as broker, Wire(broker.address) as wire:
        for name in "orders", "salaries":
            fill(port, name, records(5))
            Session(wire, name, "payroll" + name).start().write()
            commit(broker.address, "billing", name, 1)
            commit(broker.address, "payroll", name, 1)
        on_group = Acl(Operation.DESCRIBE, Resource.GROUP, "billing")
        grant(wire, Acl(Operation.DESCRIBE, Resource.TOPIC, "orders"), on_group)
        ann = logged_in(port, "ann")
        views = "cluster", "topics", "partitions", "groups", "topic?name=orders"
        views += "topic-groups?name=orders", "group?name=billing"
        answers = [ann.get(f"/api/{view}") for view in views] + [
            by_basic(port, "ann").get("/metrics")
        ]
        for answer in answers:
            assert answer.status == 200
            assert not re.search("salaries|payroll|__consumer", answer.text)
        assert (ann.api("cluster")["partitions"], ann.api("groups")["groups"][0]["lag"]) == (1, 5)
        [row] = ann.api("topic", name="orders")["rows"]
        assert (row["size_bytes"], row["transaction"]["producer_id"]) == (None, None)
        for view, hidden in (
            ("topic", "salaries"),
            ("topic-groups", "salaries"),
            ("group", "payroll"),
        ):
            refused, absent = (ann.get(f"/api/{view}?name={name}") for name in (hidden, "nothing"))
            assert (refused.status, refused.text.replace(hidden, "nothing")) == absent[:2]
        scrape = by_basic(port, "ann").scrape()
        assert (scrape("group_lag"), scrape("stored_bytes"), scrape("leaders")) == (5, None, None)
