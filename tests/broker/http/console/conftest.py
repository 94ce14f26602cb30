"""One Chromium for each pytest worker, and a fresh context in it for each test."""

import pytest
from playwright.sync_api import expect

from tests.harness.http.browser import chromium, watched_page


@pytest.fixture(scope="session")
def shared_chromium():
    expect.set_options(timeout=60_000)
    with chromium() as shared:
        yield shared


@pytest.fixture
def browser(shared_chromium):
    with shared_chromium() as in_use:
        yield in_use


@pytest.fixture
def page(browser):
    with watched_page(browser) as watched:
        yield watched
