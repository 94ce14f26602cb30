"""Headless Chromium: the one on the PATH, or the one that KLAMM_TEST_CHROMIUM names."""

import os
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.harness.processes import require


@contextmanager
def chromium():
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
        try:
            yield browser
        finally:
            browser.close()
