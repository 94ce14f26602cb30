"""What the pages on transactions, ACLs and quotas keep from a user, in a real browser."""

from playwright.sync_api import expect

from controller.metadata.acls import Operation, Resource
from tests.harness.acl.stage import Acl, grant
from tests.harness.http.console import fill, link, refresh
from tests.harness.http.login import fill_login, locked
from tests.harness.transactions.session import Session
from tests.harness.wire import Wire


def test_each_page_takes_the_permission_that_a_client_would_need(page, tmp_path):
    port = locked(tmp_path)
    with port.broker as broker, Wire(broker.address) as wire:
        fill(port, "orders")
        fill(port, "salaries")
        own = Session(wire, "orders", "own").start()
        own.write()
        own.topic = "salaries"
        assert not own.add()
        Session(wire, "orders", "foreign").start().write()
        grant(
            wire,
            Acl(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, "own"),
            Acl(Operation.READ, Resource.TOPIC, "orders"),
        )
        page.goto(f"{port.url}#/transactions")
        fill_login(page, "ann")
        expect(page.locator("td.name, td.text")).to_have_text(["own", "orders-0"])
        for label, operation, wanted in [
            ("Access", Operation.DESCRIBE, "User:ann"),
            ("Quotas", Operation.DESCRIBE_CONFIGS, "No quotas"),
        ]:
            link(page, label).click()
            expect(page.locator(".empty h3")).to_have_text("Not allowed")
            grant(wire, Acl(operation, Resource.CLUSTER))
            refresh(page)
            expect(page.locator("#body")).to_contain_text(wanted)
