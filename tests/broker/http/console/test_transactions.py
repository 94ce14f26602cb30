"""The console's page on open transactions, in a real browser."""

import re

from playwright.sync_api import expect

from tests.harness.http.console import MARKUP, fill, link, refresh
from tests.harness.http.support import batch, operated
from tests.harness.transactions.session import Session
from tests.harness.wire import Wire


def test_open_transactions_are_listed_and_one_that_no_coordinator_has_is_hanging(page, tmp_path):
    port = operated(tmp_path, {"transaction.state.log.num.partitions": 2})
    with port.broker as broker:
        fill(port, "stuck")
        fill(port, "orders", partitions=2)
        page.goto(f"{port.url}#/transactions")
        expect(page.locator(".empty h3")).to_have_text("No open transactions")
        # No broker would accept this write, so it goes straight into the log.
        broker.kill()
        [folder] = tmp_path.rglob("stuck-0")
        orphan = batch(b"x", producer_id=777, producer_epoch=0, base_sequence=0, transactional=True)
        (folder / f"{0:020}.log").write_bytes(orphan)
        broker.start()
        with Wire(broker.address) as wire:
            session = Session(wire, "orders", MARKUP).start(timeout_ms=600_000)
            session.write(partition=0)
            session.write(partition=1)
            refresh(page)
            age = re.compile(r"\d m?s")
            expect(page.locator("tbody tr").first.locator("td")).to_have_text(
                [MARKUP, "Open", age, "10 min", str(session.producer_id), "orders-0, orders-1"]
            )
            expect(page.locator("tbody tr").last).to_contain_text("777stuck-0 from offset 0")
            expect(page.locator("#body .notice")).to_contain_text("A transaction hangs")
            session.finish(commit=True)
        refresh(page)
        expect(page.locator("tbody .badge")).to_have_text(["Hanging"])
        link(page, "stuck-0").click()
        expect(page.locator("#head")).to_contain_text("stuck")
    assert "Traceback" not in broker.log_text()
