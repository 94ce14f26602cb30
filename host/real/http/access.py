"""Decides who may use an HTTP port that gives power over this machine, as Connect's does.

Any web page can make its visitor's browser call a port on loopback, so being local proves little.
A call from another site shows in the headers Origin or Sec-Fetch-Site. A site that has pointed its
own name at this machine (DNS rebinding) is not another site to the browser, but shows in Host.
Such a site does not know the password, so where there is one, any Host will do.

Other users of the machine can reach loopback too. Without a password they are refused, on systems
that tell who is calling.
"""

import base64
import hashlib
import hmac
import ipaddress
import os
import re

from host.http import HttpError, HttpRequest
from host.real.http import local_peers

_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::[0-9]+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refuse_other_sites(request: HttpRequest) -> None:
    """Raise HttpError for a request that a page of another web site has made a browser send."""
    headers = request.headers
    host = headers.get("Host", "").strip().lower()
    own = (f"http://{host}", f"https://{host}")  # a proxy in front may have ended TLS
    foreign = any(origin.strip().lower() not in own for origin in headers.get_all("Origin", ()))
    if foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise HttpError(403, "Requests from other web sites are refused.")


def addressed_host(request: HttpRequest) -> str:
    """Return the name or address in the Host header, in lower case, or nothing."""
    match = _HOST.fullmatch(request.headers.get("Host", "").strip().lower())
    return match[1] or match[2] if match else ""


def basic_credentials(request: HttpRequest) -> bytes:
    """Return `user:password` as given by HTTP Basic (RFC 7617), or nothing."""
    scheme, _, encoded = request.headers.get("Authorization", "").strip().partition(" ")
    try:
        return base64.b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def login_required() -> HttpError:
    challenge = {"WWW-Authenticate": 'Basic realm="klamm", charset="UTF-8"'}
    return HttpError(401, "Give the user name and password, by HTTP Basic.", challenge)


class BasicLogin:
    """The one user name and password of a port."""

    def __init__(self, user: str, password: str) -> None:
        self._digest = _digest(f"{user}:{password}".encode())

    def accepts(self, request: HttpRequest) -> bool:
        return hmac.compare_digest(_digest(basic_credentials(request)), self._digest)


class HttpAccessPolicy:
    def __init__(self, user: str, password: str | None) -> None:
        """Without a password, only requests that are addressed to loopback pass."""
        self._login = BasicLogin(user, password) if password else None
        self.needs_user_ids = not password and local_peers.CAN_TELL

    def check(self, request: HttpRequest) -> None:
        """Raise HttpError unless the request may pass."""
        refuse_other_sites(request)
        if self._login:
            if not self._login.accepts(request):
                raise login_required()
        elif not is_loopback(addressed_host(request)):
            raise HttpError(403, "Without a password, Host must be localhost or its address.")
        elif self.needs_user_ids and request.user_id not in (0, os.geteuid()):
            problem = "Without a password, only root and the user who runs this server may call it."
            raise HttpError(403, problem)


def _digest(credentials: bytes) -> bytes:
    """Hash credentials, so that the time of a comparison does not even reveal their length."""
    return hashlib.sha256(credentials).digest()
