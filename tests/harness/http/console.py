"""Arranges what the console shows, and finds it on a page."""

from tests.harness.requests import append, create_topic
from tests.harness.wire import Wire

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>&amp;#?%'
PHONE = {"width": 390, "height": 700}


def fill(port, topic, *batches, partitions=1):
    create_topic(port.broker.address, topic, partitions)
    with Wire(port.broker.address) as wire:
        for each in batches:
            append(wire, topic, each)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).last


def figure(page, label):
    return page.locator(f".stats dt:text-is('{label}') + dd")


def refresh(page):
    """Make the page ask again at once, as it does when the network comes back."""
    page.evaluate("dispatchEvent(new Event('online'))")


def overflows(page):
    """Whether the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
