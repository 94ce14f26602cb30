"""Headless Chromium: the one on the PATH, or the one that KLAMM_TEST_CHROMIUM names."""

import asyncio
import os
from contextlib import contextmanager
from functools import partial

from playwright.sync_api import sync_playwright

from tests.harness.processes import require

_OPTIONS = {"timezone_id": "Europe/Berlin"}


@contextmanager
def chromium():
    """Give a function, and `with` its result the browser.

    Playwright marks its own event loop as the thread's running one. That would break other tests'
    `asyncio.run`, so the mark is set only within such a block.
    """
    path = require(os.environ.get("KLAMM_TEST_CHROMIUM", "chromium"), "Chromium")
    # It resolves no names, so neither a page nor the browser itself can reach beyond loopback.
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to run as root.
        browser = playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        try:
            yield partial(_in_use, browser, loop)
        finally:
            asyncio._set_running_loop(loop)
            browser.close()


@contextmanager
def _in_use(browser, loop):
    asyncio._set_running_loop(loop)
    try:
        yield browser
    finally:
        asyncio._set_running_loop(None)


def _watch(page):
    """Give the list to which a page's faults are added."""
    faults = []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", logged)
    return faults


@contextmanager
def watched_page(browser, **options):
    """A page in a new context. It fails if a script throws, or does what the policy forbids."""
    with browser.new_context(**_OPTIONS | options) as context:
        faults = _watch(page := context.new_page())
        yield page
    assert faults == []


class SharedPage:
    """Like `watched_page`, but tests use one page in turn, since a new context costs a second.

    Routes, cookies, stored keys, other tabs and the window's size are cleared after each. A test
    that changes more, such as the clock, needs a `watched_page`.
    """

    def __init__(self, browser):
        self._page = page = browser.new_context(**_OPTIONS).new_page()
        self._faults, self._size = _watch(page), page.viewport_size
        self._devtools = page.context.new_cdp_session(page)

    @contextmanager
    def use(self):
        page, context = self._page, self._page.context
        yield page
        page.unroute_all(behavior="ignoreErrors")
        for other in set(context.pages) - {page}:
            other.close()
        page.goto("about:blank")
        visited = self._devtools.send("Page.getNavigationHistory")["entries"]
        for origin in {each["url"].partition("/#")[0].rstrip("/") for each in visited}:
            wanted = {"origin": origin, "storageTypes": "local_storage"}
            if origin.startswith("http"):
                self._devtools.send("Storage.clearDataForOrigin", wanted)
        self._devtools.send("Page.resetNavigationHistory")
        context.clear_cookies()
        page.set_viewport_size(self._size)
        faults, self._faults[:] = list(self._faults), []
        assert faults == []
