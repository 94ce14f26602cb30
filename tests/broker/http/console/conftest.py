"""One Chromium for each pytest worker, with one page that is cleared after each test."""

import pytest
from playwright.sync_api import expect

from tests.harness.http.browser import SharedPage, chromium


@pytest.fixture(scope="session")
def shared_chromium():
    expect.set_options(timeout=60_000)
    with chromium() as shared:
        yield shared


@pytest.fixture
def browser(shared_chromium):
    with shared_chromium() as in_use:
        yield in_use


@pytest.fixture(scope="session")
def shared_page(shared_chromium):
    with shared_chromium() as in_use:
        return SharedPage(in_use)


@pytest.fixture
def page(browser, shared_page):
    with shared_page.use() as cleared:
        yield cleared
