"""The console's pages on ACLs and quotas, in a real browser."""

from playwright.sync_api import expect

from controller.metadata.acls import Operation, PatternType, Permission, Resource
from tests.harness.acl.stage import LOCKED, Acl, grant
from tests.harness.http.console import MARKUP, PHONE, link, overflows, refresh
from tests.harness.http.support import operated
from tests.harness.quotas import set_quotas
from tests.harness.wire import Wire

DASH = "\N{EN DASH}"


def test_acls_are_found_by_principal_and_by_the_resources_that_they_cover(page, tmp_path):
    port = operated(tmp_path, LOCKED)
    with port.broker as broker, Wire(broker.address) as wire:
        page.goto(f"{port.url}#/acls")
        expect(page.locator(".empty")).to_contain_text("No ACLs yet")
        grant(
            wire,
            Acl(Operation.READ, Resource.TOPIC, "shop.", PatternType.PREFIXED),
            Acl(Operation.READ, Resource.GROUP, "long" * 60, principal=f"User:{MARKUP}"),
            Acl(Operation.WRITE, Resource.TOPIC, "*", principal="User:bo"),
            Acl(Operation.ALL, Resource.TOPIC, "audit", 3, Permission.DENY, "User:*", "10.0.0.1"),
        )
        refresh(page)
        rows = page.locator("tbody tr")
        expect(rows).to_have_count(4)
        page.set_viewport_size(PHONE)
        assert not overflows(page)
        expect(rows.first.locator("td")).to_have_text(
            ["User:*", "Deny", "All", "Topic", "audit", "10.0.0.1"], use_inner_text=True
        )
        page.get_by_label("Find a resource").fill("shop.orders")
        expect(rows).to_contain_text(["User:annAllowReadTopicshop.Prefix", "User:bo"])
        expect(rows).to_have_count(2)
        page.get_by_label("Find a resource").fill("")
        page.get_by_label("Find a principal").fill("ANN")
        expect(rows).to_contain_text(["User:*", "User:ann"])
        expect(rows).to_have_count(2)
        page.get_by_label("Type of resource").select_option("Group")
        expect(page.locator(".empty h3")).to_have_text("No ACL matches")


def test_quotas_sort_with_those_that_are_not_set_last(page, port):
    page.goto(port.url)
    link(page, "Access").click()
    expect(page.locator(".empty h3")).to_have_text("ACLs are off")
    link(page, "Quotas").click()
    expect(page.locator(".empty h3")).to_have_text("No quotas")
    with Wire(port.broker.address) as wire:
        set_quotas(wire, {"user": MARKUP}, producer_byte_rate=9000)
        set_quotas(wire, {"user": None, "client-id": "etl"}, producer_byte_rate=2_000_000)
        set_quotas(wire, {"client-id": "web"}, request_percentage=12.5)
    refresh(page)
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["each, by default", "etl", "2 MB/s", DASH, DASH]
    )
    for wanted in (["2 MB/s", "9 kB/s", DASH], ["9 kB/s", "2 MB/s", DASH]):
        link(page, "Produce").click()
        expect(page.locator("td:nth-child(3)")).to_have_text(wanted)
    page.get_by_label("Find a user").fill("WEB")
    expect(page.locator("td")).to_have_text(["any", "web", DASH, DASH, "12.5%"])
