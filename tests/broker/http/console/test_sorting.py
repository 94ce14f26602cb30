"""The columns that sort by what is looked up or measured, and the small tables."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.harness.http.console import button, fill, link
from tests.harness.http.figures import column, records
from tests.harness.http.support import commit, operated
from tests.harness.ports import free_port
from tests.harness.requests import append, create_topic
from tests.harness.servers.registry import Rest, record
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    given = {"http.write.enable": True, "schema.registry.port": free_port()}
    shared = operated(tmp_path_factory.mktemp("broker"), given)
    with shared.broker:
        for name, count in ("s-a", 5), ("s-b", 500), ("s-c", 50):
            fill(shared, name, records(count))
            commit(shared.broker.address, name, name, 0)
        yield shared
    assert "Traceback" not in shared.broker.log_text()


def test_the_lists_sort_by_figures_that_are_looked_up(page, port):
    for view, title in ("topics", "Size"), ("groups", "Lag"):
        page.goto(f"{port.url}#/{view}?search=s-")
        link(page, title).click()
        expect(page.locator("td.name")).to_have_text(["s-b", "s-c", "s-a"])


def test_the_first_page_sorts_its_groups_apart_from_its_brokers(page, port):
    page.goto(port.url)
    groups = column(page, "Groups with the most lag", 0)
    expect(groups).to_have_text(["s-b", "s-c", "s-a"])
    for title, wanted in ("Lag", "acb"), ("Group", "abc"), ("Group", "cba"), ("Leaders", "cba"):
        link(page, title).press("Enter")
        expect(page.locator("th[aria-sort] :focus")).to_have_text(title)
        expect(groups).to_have_text([f"s-{letter}" for letter in wanted])


def test_topics_sort_by_what_is_being_written(page, port):
    for name in "rate-idle", "rate-written":
        fill(port, name, records(3))
    with Wire(port.broker.address) as wire, ThreadPoolExecutor(1) as asking:
        answer = asking.submit(port.api, "topics", search="rate-", sort="-rate")
        eventually(lambda: append(wire, "rate-written", records(1)) and answer.done())
    rates = [(row["name"], row["rate"] > 0) for row in answer.result()["topics"]]
    assert rates == [("rate-written", True), ("rate-idle", False)]
    page.goto(f"{port.url}#/topics?search=rate-")
    link(page, "Offsets/s").click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Offsets/s")
    expect(page.locator("td:nth-child(5)")).to_have_text(["0", "0"])


def test_sorting_keeps_the_chart(page, port):
    page.goto(f"{port.url}#/group?name=s-a")
    link(page, "Committed").click()
    expect(page.locator("th[aria-sort]")).to_have_text("Committed")
    assert page.locator(".chart polyline").count() == 1  # which takes two answers


def test_settings_sort_their_numbers_by_size(port):
    values = [row["value"] for row in port.api("settings", name="s-a", sort="value")["rows"]]
    assert values.index("-1") < values.index("4096") < values.index("1073741824")
    assert values.index("1073741824") < values.index("delete")


def test_a_preview_sorts_within_its_dialog(page, port):
    address = port.broker.address
    create_topic(address, "reset", 3)
    with Wire(address) as wire:
        for index, count in enumerate([9, 100, 20]):
            append(wire, "reset", records(count), index)
    commit(address, "reset", "reset", 0, partitions=range(3))
    page.goto(f"{port.url}#/group?name=reset")
    button(page, "Reset offsets").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Move to").select_option("latest")
    button(form, "Preview").click()
    for title, wanted in ("New", "120"), ("New", "021"), ("Effect", "120"):
        button(form, title).press("Enter")
        expect(form.locator("td:first-child")).to_have_text(list(wanted))
        expect(button(form, title)).to_be_focused()
    form.locator("[name=confirm]").fill("reset")
    button(form, "Apply").click()
    expect(column(page, "Partitions", 2)).to_have_text(["9", "100", "20"])


def test_subjects_sort_by_compatibility_and_a_schema_sorts_its_subjects(page, port):
    rest = Rest(f"127.0.0.1:{port.broker.properties['schema.registry.port']}")
    for subject, level in ("a", "NONE"), ("b", "BACKWARD"), ("c", "FULL"):
        schema_id = rest.register(subject, record(id="int"))["id"]
        rest.ok("PUT", f"/config/{subject}", {"compatibility": level})
    page.goto(f"{port.url}#/schemas")
    link(page, "Compatibility").click()
    expect(page.locator("td.name")).to_have_text(["b", "c", "a"])
    page.goto(f"{port.url}#/schema?id={schema_id}")
    for wanted in "abc", "cba":
        link(page, "Subject").click()
        expect(page.locator("th[aria-sort]")).to_be_visible()
        expect(page.locator("td.name")).to_have_text(list(wanted))
