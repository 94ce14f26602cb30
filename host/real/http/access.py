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


class HttpAccessPolicy:
    def __init__(self, user: str, password: str | None) -> None:
        """Without a password, only requests that are addressed to loopback pass."""
        self._digest = _digest(f"{user}:{password}".encode()) if password else None
        self.needs_user_ids = not password and local_peers.CAN_TELL

    def check(self, request: HttpRequest) -> None:
        """Raise HttpError unless the request may pass."""
        headers = request.headers
        host = headers.get("Host", "").strip().lower()
        own = (f"http://{host}", f"https://{host}")  # a proxy in front may have ended TLS
        foreign = any(origin.strip().lower() not in own for origin in headers.get_all("Origin", ()))
        if foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise HttpError(403, "Requests from other web sites are refused.")
        if self._digest:
            offered = _digest(_credentials(headers.get("Authorization", "")))
            if not hmac.compare_digest(offered, self._digest):
                challenge = {"WWW-Authenticate": 'Basic realm="klamm", charset="UTF-8"'}
                raise HttpError(401, "Give the user name and password, by HTTP Basic.", challenge)
        elif not (match := _HOST.fullmatch(host)) or not is_loopback(match[1] or match[2]):
            raise HttpError(403, "Without a password, Host must be localhost or its address.")
        elif self.needs_user_ids and request.user_id not in (0, os.geteuid()):
            problem = "Without a password, only root and the user who runs this server may call it."
            raise HttpError(403, problem)


def _digest(credentials: bytes) -> bytes:
    """Hash credentials, so that the time of a comparison does not even reveal their length."""
    return hashlib.sha256(credentials).digest()


def _credentials(authorization: str) -> bytes:
    scheme, _, encoded = authorization.strip().partition(" ")
    try:
        return base64.b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
