"""What all of the console's pages share, in a real browser."""

from playwright.sync_api import expect

from tests.harness.http.console import fill, refresh
from tests.harness.http.support import batch, commit, operated


def test_no_page_is_wider_than_a_phone(page, port):
    name = "long-" * 49
    fill(port, name, batch(name.encode(), key=name.encode()))
    commit(port.broker.address, name, name, 0)
    page.set_viewport_size({"width": 360, "height": 700})
    details = f"topic?name={name}", f"group?name={name}", f"records?topic={name}"
    for path in ("", "topics", "groups", "schemas", "transactions", "acls", *details):
        page.goto(f"{port.url}#/{path}")
        expect(page.locator("#body .card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.set_viewport_size({"width": 1280, "height": 720})


def test_it_says_why_it_has_nothing_to_show(page, tmp_path):
    acls = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    port = operated(tmp_path, acls)
    with port.broker as broker:
        for path, text in [
            ("records?topic=t", "Not allowed"),
            ("topic?name=<b>t", "There is no topic named <b>t."),
            ("constructor", "There is no such page."),
            ("groups", "No groups yet"),
            ("topics", "No topics yet"),
        ]:
            page.goto(f"{port.url}#/{path}")
            expect(page.locator(".empty")).to_contain_text(text)
        broker.stop()
        refresh(page)
        expect(page.locator(".notice")).to_contain_text("These are the last figures.")
        broker.start()
        refresh(page)
        expect(page.locator(".notice")).to_have_count(0)


def test_every_kind_of_page_notices_that_the_broker_has_stopped(page, tmp_path):
    port = operated(tmp_path, {"schema.registry.port": 0})
    with port.broker as broker:
        fill(port, "orders", batch(b"kept"))
        tabs = {path: page.context.new_page() for path in ("records?topic=orders", "schemas")}
        tabs["transactions"] = page
        for path, tab in tabs.items():
            tab.goto(f"{port.url}#/{path}")
            expect(tab.locator("#body .card").first).to_be_visible()
        for change, status in ((broker.stop, "Unavailable"), (broker.start, "Broker 1")):
            change()
            for tab in tabs.values():
                refresh(tab)
                expect(tab.locator("#status")).to_have_text(status)
                expect(tab.locator("#body.stale")).to_have_count(int(status == "Unavailable"))
        expect(tabs["records?topic=orders"].locator("#body")).to_contain_text("kept")
