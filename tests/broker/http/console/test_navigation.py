"""Sorting, Back, the keyboard's focus, long names and times, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness.http.browser import watched_page
from tests.harness.http.console import PHONE, button, fill, link, overflows, refresh
from tests.harness.http.support import batch, commit, operated
from tests.harness.requests import create_topic
from tests.harness.transactions.session import Session
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    given = {"http.write.enable": True, "transaction.state.log.num.partitions": 1}
    port = operated(tmp_path_factory.mktemp("broker"), given)
    with port.broker:
        for number in range(104):
            create_topic(port.broker.address, f"many-{number:03}")
        yield port


def names(page):
    return page.locator("td.name")


def test_a_table_sorts_over_all_pages_and_back_returns_to_the_same_place(page, site):
    page.goto(f"{site.url}#/topics")
    page.get_by_label("Find a topic").fill("many-")
    expect(page).to_have_url(re.compile("search=many-"))
    page.locator("th a").first.click()
    expect(page.locator("th").first).to_have_attribute("aria-sort", "descending")
    expect(names(page).first).to_have_text("many-103")
    link(page, "Next").click()
    expect(names(page).first).to_have_text("many-053")
    link(page, "many-010").focus()
    top = page.evaluate("scrollY")
    assert top > 500
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_be_focused()
    expect(page.locator(".stats")).to_be_visible()
    page.go_back()
    expect(link(page, "many-010")).to_be_focused()
    assert page.evaluate("scrollY") == top
    expect(page.get_by_label("Find a topic")).to_have_value("many-")
    page.get_by_label("Find a topic").fill("many-00")
    expect(names(page)).to_have_text([f"many-00{number}" for number in range(9, -1, -1)])


def test_the_focus_stays_while_pages_turn_and_the_order_changes(page, site):
    page.goto(f"{site.url}#/topics?search=many-")
    link(page, "Next").focus()
    for first in ("many-050", "many-100"):
        page.keyboard.press("Enter")
        expect(names(page).first).to_have_text(first)
        expect(page.locator(":focus")).to_have_text("Next")
        expect(page.locator(":focus")).to_be_in_viewport()
    page.locator("th a").first.focus()
    for first in ("many-103", "many-000"):
        page.keyboard.press("Enter")
        expect(names(page).first).to_have_text(first)
        expect(page.locator("th a").first).to_be_focused()


def test_the_focus_stays_on_its_row_when_another_appears_above(page, site):
    create_topic(site.broker.address, "late-b")
    page.goto(f"{site.url}#/topics?search=late-")
    link(page, "late-b").focus()
    create_topic(site.broker.address, "late-a")
    refresh(page)
    expect(names(page)).to_have_text(["late-a", "late-b"])
    expect(link(page, "late-b")).to_be_focused()


def test_the_focus_stays_on_a_row_whose_remark_changes(page, site, topic):
    fill(site, topic)
    with Wire(site.broker.address) as wire:
        session = Session(wire, topic).start()
        session.write()
        page.goto(f"{site.url}#/topic?name={topic}")
        expect(names(page)).to_contain_text(session.id)
        link(page, "Partition 0").focus()
        session.finish(commit=True)
    refresh(page)
    expect(names(page)).to_have_text("Partition 0")
    expect(link(page, "Partition 0")).to_be_focused()


def test_back_returns_to_the_record_that_was_open(page, site, topic):
    fill(site, topic, batch(*[b"value %d" % number for number in range(40)]))
    page.goto(f"{site.url}#/records?topic={topic}")
    summary = page.locator("summary", has_text=re.compile("value 3$"))
    summary.press("Enter")
    top = page.evaluate("scrollY")
    assert top > 500
    page.evaluate("location.hash = '#/quotas'")
    expect(page.locator(".empty h3")).to_have_text("No quotas")
    page.go_back()
    expect(summary).to_be_focused()
    expect(page.locator("details[open] summary")).to_be_focused()
    assert page.evaluate("scrollY") == top


def test_the_focus_returns_from_a_dialog(page, site):
    page.goto(f"{site.url}#/topics?search=many-001")
    opener = button(page, "Create topic")
    opener.press("Enter")
    expect(page.locator("dialog input").first).to_be_focused()
    with page.expect_response(re.compile("api/topics")):
        refresh(page)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    expect(opener).to_be_focused()


def test_names_that_are_nearly_alike_look_different_on_a_phone(page, site):
    long, huge = "com.example.payments." * 5, "x" * 2000
    alike = [f"{long}{n}{long}" for n in "12"] + [f"{long}{long}{n}" for n in "12"]
    alike += [f"{huge}{n}{huge}" for n in "12"]
    alike += ["ab", "ab ", " ab", "a b", "a  b", "a\xa0b", "a\u200bb", "\u202eba", "a\U000e0041b"]
    alike += ["a\nb", "\xe9", "e\u0301", "a\u3164b", r"a\u200bb"]
    fill(site, "named")
    for name in alike:
        commit(site.broker.address, name, "named", 0)
    page.set_viewport_size(PHONE)
    page.goto(f"{site.url}#/groups")
    shown = page.locator("td.name a")
    expect(shown).to_have_count(len(alike))
    assert not overflows(page)
    is_cut = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth)"
    assert not names(page).evaluate_all(is_cut)
    texts = shown.all_inner_texts()
    assert all(text.isascii() or text == "\xe9" or "…" in text for text in texts)
    assert len(set(texts)) == len(alike) - 1  # and only the real escape is marked as one
    expect(page.locator("td.name .escape", has_text=r"\u200b")).to_have_count(1)


@pytest.mark.parametrize(
    ("zone", "wanted"),
    [("UTC", "22:13:20.000 UTC"), ("America/St_Johns", "2023-11-14 18:43:20.000 -03:30")],
)
def test_times_show_their_zone(browser, site, topic, zone, wanted):
    fill(site, topic, batch(b"x"))
    with watched_page(browser, timezone_id=zone) as page:
        page.goto(f"{site.url}#/records?topic={topic}")
        expect(page.locator("#body")).to_contain_text(wanted)
