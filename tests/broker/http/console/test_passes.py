"""A day's use of the console through nginx and in Firefox, and what another site achieves."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.harness.http.browser import watched_page
from tests.harness.http.console import button, fill, link
from tests.harness.http.firefox import NAME, firefox
from tests.harness.http.login import fill_login, locked, logged_in
from tests.harness.http.support import batch, commit, operated
from tests.harness.ports import free_port
from tests.harness.security import Authority
from tests.harness.servers.nginx import Nginx
from tests.harness.servers.registry import Rest, record
from tests.harness.waiting import eventually

VALUE = b"the needle " + bytes(range(256))
SECTIONS = "Groups", "Schemas", "Transactions", "Access", "Cluster", "Topics"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {
        "http.trusted.proxies": "127.0.0.1",
        "http.allowed.hosts": NAME,
        "http.cleartext.login.enable": True,
        "schema.registry.port": (registry := free_port()),
    }
    port = locked(tmp_path_factory.mktemp("broker"), settings)
    with port.broker:
        fill(port, "orders", batch(VALUE, key=b"needle"), batch(*[b"hay"] * 200, key=b"hay"))
        commit(port.broker.address, "billing", "orders", 1)
        Rest(f"127.0.0.1:{registry}", ("root", "root-secret")).register("users-value", record())
        yield port
    assert "Traceback" not in port.broker.log_text()


def topics(port):
    return {row["name"] for row in port.api("topics")["topics"]}


def test_through_nginx_under_a_path(browser, guarded, tmp_path):
    keystore = Authority(tmp_path / "tls").broker.keystore
    nginx = Nginx(tmp_path / "nginx", guarded.number, keystore)
    with nginx, watched_page(browser, ignore_https_errors=True) as page:
        page.goto(f"{nginx.url.removesuffix('/')}#/topics")
        fill_login(page, "root")
        expect(link(page, "orders")).to_be_visible()
        [cookie] = page.context.cookies()
        assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/kafka/api", True, True)
        failed = []
        page.on("response", lambda response: response.ok or failed.append(response.url))
        for section in SECTIONS:
            link(page, section).click()
            expect(page.locator("#body:not([aria-busy]) .card").first).to_be_visible()

        link(page, "orders").click()
        link(page, "Records").click()
        page.locator("[name=key]").fill("needle")
        button(page, "Search").click()
        expect(page.locator("#body details")).to_have_count(1)
        page.locator("#body summary").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").last.click()
        assert download.value.path().read_bytes() == VALUE

        link(page, "Topics").click()
        button(page, "Create topic").click()
        page.locator("dialog [name=topic]").fill("by-nginx")
        button(page, "Create").click()
        expect(page.locator("h1")).to_have_text("by-nginx")
        assert "by-nginx" in topics(logged_in(guarded, "root"))
        assert failed == []

        button(page, "Log out").click()
        expect(button(page, "Log in")).to_be_visible()
        assert (page.url.startswith(nginx.url), page.context.cookies()) == (True, [])


def test_in_firefox_over_plain_http_by_a_name(guarded, tmp_path):
    """There a browser sends no Sec-Fetch headers, and withholds some of its APIs."""
    with firefox(tmp_path) as tab:
        tab.go(f"http://{NAME}:{guarded.number}/")
        tab.type("[name=user]", "root")
        tab.type("[name=password]", "root-secret\n")
        tab.find("#account", "root")
        assert tab.evaluate("isSecureContext")["value"] is False
        for section in SECTIONS:
            tab.click("header nav a", section)
            tab.find("header nav a[aria-current]", section)
            tab.find("#body:not([aria-busy]) .card")

        tab.click("#body a", "orders")
        tab.click("#head a", "Records")
        tab.type("[name=key]", "needle\n")
        tab.find("#body", "1 match")
        tab.click("#body summary")
        tab.click("#body a", "Download")
        eventually(lambda: [each.read_bytes() for each in tmp_path.glob("orders-*")] == [VALUE])

        tab.click("header nav a", "Topics")
        tab.click("button", "Create topic")
        tab.type("dialog [name=topic]", "by-firefox\n")
        tab.find("h1", "by-firefox")
        assert "by-firefox" in topics(logged_in(guarded, "root"))
        tab.click("button", "Log out")
        tab.find("h1", "Log in")


SEND = """async (url) => {
    const body = JSON.stringify({ topic: "planted", padding: "=" });
    const headers = { "Content-Type": "application/json" };
    for (const mode of ["cors", "no-cors"]) {
        await fetch(url, { method: "POST", mode, headers, body }).catch(String);
    }
    const [name, value] = body.split("=");
    const form = document.createElement("form");
    Object.assign(form, { method: "post", action: url, enctype: "text/plain" });
    form.append(Object.assign(document.createElement("input"), { name, value }));
    document.body.append(form);
    form.submit();
}"""


def test_a_page_on_another_port_cannot_act_even_where_there_is_no_login(browser, tmp_path):
    port = operated(tmp_path, {"http.write.enable": True})
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as other, port.broker:
        threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            page.evaluate(SEND, f"{port.url}api/topic/create")
            expect(page.locator("body")).to_contain_text("other web sites are refused")
        other.shutdown()
        assert topics(port) == set()
        assert port.post("topic/create", {"topic": "planted", "padding": "="}).status == 200
