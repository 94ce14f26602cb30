"""Finding a request's handler, and reading its parameters."""

from email.message import Message

import pytest

from common.rest import json_response, route
from host.http import HttpError, HttpRequest

ROUTES = {"/": {"GET": "about"}, "/things/*/parts/*": {"GET": "read", "PUT": "write"}}


def find(method, path, **query):
    return route(ROUTES, HttpRequest(method, path, query, Message(), b""), "Try /things.")


@pytest.mark.parametrize(
    ("method", "path", "handler", "names"),
    [
        ("GET", "/", "about", []),
        ("HEAD", "/things/a/parts/b/", "read", ["a", "b"]),
        ("PUT", "/things/a%2Fb/parts/%C3%A9", "write", ["a/b", "é"]),
    ],
)
def test_a_path_and_a_method_lead_to_a_handler(method, path, handler, names):
    found, request = find(method, path)
    assert (found, request.names) == (handler, names)


@pytest.mark.parametrize("path", ["/things", "/things/a/b/parts/c", "/things/a/pieces/b"])
def test_an_unknown_path_is_a_404(path):
    with pytest.raises(HttpError, match="Try /things") as refusal:
        find("GET", path)
    assert refusal.value.status == 404


def test_another_method_is_a_405_that_lists_the_allowed_ones():
    with pytest.raises(HttpError) as refusal:
        find("DELETE", "/things/a/parts/b")
    assert (refusal.value.status, refusal.value.headers) == (405, {"Allow": "GET, PUT"})


def test_a_flag_is_true_or_false_and_its_last_value_counts():
    _, request = find("GET", "/", twice=["false", "TRUE"], bad=["yes"])
    assert (request.flag("twice"), request.flag("absent")) == (True, False)
    with pytest.raises(HttpError, match="bad must be true or false"):
        request.flag("bad")


def test_none_gives_a_response_without_a_body():
    assert (json_response(204).body, json_response(200, [1, 2]).body) == (b"", b"[1,2]")
