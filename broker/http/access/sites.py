"""Refuses the requests that another web site may have made a browser send.

Three checks overlap, because no one of them holds in every browser and behind every proxy:

- A site that points its own name at this machine (DNS rebinding) shows in Host. If a proxy has
  rewritten Host, it still shows in the Origin of a POST.
- Any other site, or another port of this machine, shows in Sec-Fetch-Site and in Origin. Browsers
  send the first only over HTTPS and to loopback, and the second with every POST.
- A POST must be JSON. A form cannot send that, and a script of another origin must first ask
  leave by OPTIONS, which this port never gives.
"""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from common.rest import JSON
from host.http import HttpError, HttpRequest

_AUTHORITY = re.compile(r"(?:\[(.+)\]|([^:]+?)\.?)(?::([0-9]+))?")
_OTHER_SITE = "Requests from other web sites are refused."


class SiteGuard:
    def __init__(self, address: str, own_names: Iterable[str], allowed: Iterable[str]) -> None:
        """`address` is where the port listens, and `allowed` is `http.allowed.hosts`."""
        self._on_loopback = ip_address(address).is_loopback
        self._allowed = frozenset(allowed)
        self._names = {"localhost", *(name.lower() for name in own_names), *self._allowed}

    def check(self, request: HttpRequest) -> None:
        """Raise HttpError unless the request may pass."""
        headers = request.headers
        host = split_authority(" ".join(headers.get_all("Host", ())))
        if not self._is_ours(host[0]):
            raise HttpError(403, "Host is not a name of this broker; see http.allowed.hosts.")
        site = headers.get("Sec-Fetch-Site")
        is_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        if site not in (None, "none", "same-origin") and not is_link:
            raise HttpError(403, _OTHER_SITE)
        for origin in headers.get_all("Origin", ()):
            if not self._is_own_origin(split_authority(origin.partition("://")[2]), host, site):
                raise HttpError(403, f"{_OTHER_SITE} Behind a proxy, see http.allowed.hosts.")
        if request.method == "POST" and headers.get_content_type() != JSON:
            raise HttpError(415, f"Send the header Content-Type: {JSON}.")

    def _is_ours(self, name: str) -> bool:
        """Accept a known name, or an IP address that the port may have: that cannot be rebound."""
        if name in self._names:
            return True
        try:
            return ip_address(name).is_loopback or not self._on_loopback
        except ValueError:
            return False

    def _is_own_origin(
        self, origin: tuple[str, str], host: tuple[str, str], site: str | None
    ) -> bool:
        """Accept the origin that Host names, or that of a proxy which has changed Host."""
        if origin == host:
            return True
        if site == "same-origin":
            return self._is_ours(origin[0])
        is_other_port = origin[0] == host[0] and bool(host[1])
        return origin[0] in self._allowed and not is_other_port


def split_authority(authority: str) -> tuple[str, str]:
    """Return the name and the port of `name:port`. What is missing or malformed is empty."""
    match = _AUTHORITY.fullmatch(authority.strip().lower())
    return (match[1] or match[2], match[3] or "") if match else ("", "")
