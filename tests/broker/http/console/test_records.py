"""The console's records, in a real browser."""

from playwright.sync_api import expect

from tests.harness.http.console import MARKUP, fill, link
from tests.harness.http.support import batch


def test_records_are_browsed_from_the_end_and_by_offset(page, port, topic):
    fill(port, topic, batch(*[b"value %d" % number for number in range(120)]), partitions=2)
    values = page.locator("summary .value")
    page.goto(f"{port.url}#/topic?name={topic}")
    link(page, "Browse records").click()
    expect(values).to_have_text([f"value {number}" for number in range(70, 120)])
    expect(page.locator("summary .time").first).to_have_text("2023-11-14 23:13:20.000 +01:00")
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
