"""Brokers whose console has a login, and ways to pass it. Each user's password is NAME-secret."""

import base64
import copy
import json

from tests.harness.acl.stage import LOCKED, add_tenants
from tests.harness.http.console import button
from tests.harness.http.support import operated


def locked(directory, properties=None, users=("ann", "bo", "root")):
    """A broker with ACLs. Its plain listener and the user `root` may do anything."""
    given = {"super.users": "User:ANONYMOUS;User:root", "http.write.enable": True}
    port = operated(directory, LOCKED | given)
    add_tenants(port.broker, *users)
    port.broker.properties |= properties or {}
    return port


def sending(port, headers):
    """The same port, asked with these headers."""
    other = copy.copy(port)
    other.headers = port.headers | headers
    return other


def attempt(port, user, password=None):
    return port.post("login", {"user": user, "password": password or f"{user}-secret"})


def in_session(port, answer):
    """The same port, asked in the session that a login's answer has begun."""
    assert answer.status == 200, answer.text
    cookie = answer.headers["Set-Cookie"].partition(";")[0]
    return sending(port, {"Cookie": cookie, "Klamm-Session": json.loads(answer.text)["key"]})


def logged_in(port, user, password=None):
    return in_session(port, attempt(port, user, password))


def by_basic(port, user, password=None):
    """The same port, asked as a scraper does."""
    credentials = base64.b64encode(f"{user}:{password or f'{user}-secret'}".encode())
    return sending(port, {"Authorization": f"Basic {credentials.decode()}"})


def fill_login(page, user, password=None):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_label("Password").fill(password or f"{user}-secret")
    button(page, "Log in").click()
