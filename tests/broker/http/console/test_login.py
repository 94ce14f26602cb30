"""The login form, the user's name and the logout."""

import pytest
from playwright.sync_api import expect

from tests.harness.http.console import MARKUP, PHONE, button, fill, link, overflows, refresh
from tests.harness.http.login import fill_login, locked
from tests.harness.http.support import batch

OWN_USER = f"{MARKUP} with a long name"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {"http.username": OWN_USER, "http.password": "own"}
    port = locked(tmp_path_factory.mktemp("broker"), settings)
    with port.broker:
        fill(port, "payroll", batch(b"x"))
        yield port
    assert "Traceback" not in port.broker.log_text()


def test_a_link_leads_through_the_form_to_its_page_and_a_logout_leaves_nothing(page, guarded):
    page.goto(f"{guarded.url}#/topics")
    expect(page.get_by_label("User", exact=True)).to_be_focused()
    fill_login(page, "root", "wrong")
    expect(page.get_by_role("alert")).to_have_text("Wrong user name or password.")
    fill_login(page, "root")
    link(page, "payroll").click()
    expect(page.locator("#account")).to_contain_text("root")
    assert page.evaluate("document.cookie") == ""
    other_tab = page.context.new_page()
    other_tab.goto(f"{guarded.url}#/topics")
    expect(link(other_tab, "payroll")).to_be_visible()
    button(page, "Log out").click()
    for tab in page, other_tab:
        expect(button(tab, "Log in")).to_be_visible()
        expect(tab.locator("body")).not_to_contain_text("payroll")
    assert page.context.cookies() == []


def test_a_session_that_ends_takes_the_page_away(page, guarded):
    page.goto(f"{guarded.url}#/topics")
    fill_login(page, "root")
    expect(link(page, "payroll")).to_be_visible()
    page.context.clear_cookies()
    refresh(page)
    expect(page.locator("main")).to_contain_text("Your session has ended")
    expect(page.locator("body")).not_to_contain_text("payroll")


def test_a_user_who_is_refused_a_page_is_named_as_text_and_can_log_out(page, guarded):
    page.set_viewport_size(PHONE)
    page.goto(f"{guarded.url}#/records?topic=payroll")
    fill_login(page, OWN_USER, "own")
    expect(page.locator("#account .user")).to_have_text(OWN_USER)
    expect(button(page, "Log out")).to_be_in_viewport(ratio=1)
    assert not overflows(page)


def test_two_consoles_on_one_host_keep_their_own_sessions(page, guarded, tmp_path):
    second = locked(tmp_path)
    with second.broker:
        for port, user in (guarded, "ann"), (second, "bo"):
            page.goto(port.url)
            fill_login(page, user)
            expect(page.locator("#account .user")).to_have_text(user)
        button(page, "Log out").click()
        expect(button(page, "Log in")).to_be_visible()
        page.goto(guarded.url)
        expect(page.locator("#account .user")).to_have_text("ann")
