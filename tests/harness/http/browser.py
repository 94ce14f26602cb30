"""Headless Chromium: the one on the PATH, or the one that KLAMM_TEST_CHROMIUM names."""

import asyncio
import os
from contextlib import contextmanager
from functools import partial

from playwright.sync_api import sync_playwright

from tests.harness.processes import require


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


@contextmanager
def watched_page(browser, **options):
    """A page in a new context. It fails if a script throws, or does what the policy forbids."""
    faults = []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(**{"timezone_id": "Europe/Berlin", **options}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", logged)
        yield page
    assert faults == []
