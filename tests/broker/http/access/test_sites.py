"""What another web site can make a browser send is refused, and the console's own is not."""

import pytest

from broker.http.api.routes import ACTIONS, VIEWS
from tests.harness.http.login import logged_in

OWN = "127.0.0.1:9080"


@pytest.fixture(scope="module")
def root(guarded):
    return logged_in(guarded, "root")


def browser_sends(host, origin, site):
    return {"Host": host, "Origin": origin} | ({"Sec-Fetch-Site": site} if site else {})


@pytest.mark.parametrize(
    "sent",
    [
        (OWN, f"http://{OWN}", "same-origin"),
        ("ops.example:9080", "http://ops.example:9080", None),  # plain HTTP has no Sec-Fetch-Site
        (OWN, "https://ops.example", "same-origin"),  # a proxy has rewritten Host
        (OWN, "http://ops.example:8000", None),
        ("ops.example", "http://ops.example:8000", None),  # or has dropped its port
        (OWN, "http://localhost:8000", "same-origin"),
    ],
)
def test_the_consoles_own_page_may_post(root, sent):
    assert root.post("status", {}, browser_sends(*sent)).status == 200


@pytest.mark.parametrize(
    "sent",
    [
        (OWN, "https://other.example", "cross-site"),
        (OWN, "http://other.example", None),
        (OWN, "http://192.0.2.1", None),
        (OWN, "null", None),
        (OWN, "http://127.0.0.1:3000", "same-site"),
        (OWN, "http://127.0.0.1:3000", None),
        ("ops.example:9080", "http://ops.example:3000", None),
        ("ops.example", "https://blog.ops.example", "same-site"),
        ("other.example:9080", "http://other.example:9080", None),  # DNS rebinding
        (OWN, "http://other.example", "same-origin"),  # the same through a proxy
    ],
)
def test_no_other_page_may(root, sent):
    for path in (*ACTIONS, "/api/status", "/api/login", "/api/logout"):
        answer = root.post(path.removeprefix("/api/"), {}, browser_sends(*sent))
        assert answer.status == 403, path


def test_what_a_form_or_a_link_can_send_is_no_action(root):
    for path in (*ACTIONS, "/api/login", "/api/logout"):
        for kind in "text/plain; application/json", "application/x-www-form-urlencoded":
            assert root.get(path, "POST", {"Content-Type": kind}, "{}").status == 415
        assert root.get(path, "POST", body="{}").status == 415
        assert path in VIEWS or root.get(path).status == 405
        asked = root.get(path, "OPTIONS")
        assert (asked.status, asked.headers["Access-Control-Allow-Origin"]) == (405, None)


def test_a_body_that_is_too_large_or_too_deep_is_refused(root):
    kind = {"Content-Type": "application/json"}
    assert root.get("/api/status", "POST", kind | {"Content-Length": str(4 << 20)}).status == 413
    assert root.get("/api/status", "POST", kind, "[" * 100_000).status == 400
    assert root.post("status", {"a": "\\", "many": [[]] * 100_000}).status == 413
    assert root.post("status", {"text": '"[],' * 300_000}).status == 200
    assert root.post("login", {"token": "x" * 40_000}).status == 413
