"""Where a request to the console comes from, and whether a network could read it on the way.

Anyone can send X-Forwarded-For, so it counts only from a proxy of `http.trusted.proxies`.
"""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from broker.config.operations import HttpConfig
from broker.http.access.sites import split_authority
from host.http import HttpError, HttpRequest
from host.real.http.access import is_loopback


class ConsoleCaller(NamedTuple):
    address: str  # for the hosts of ACLs, the log, and the limit on guesses
    uses_https: bool  # the browser does, if only up to a proxy
    is_private: bool  # it uses HTTPS, or does not leave the caller's machine unencrypted


class CallerFinder:
    def __init__(self, config: HttpConfig) -> None:
        self._serves_https = bool(config.keystore)
        self._proxies = [ip_network(each) for each in config.trusted_proxies]

    def find(self, request: HttpRequest) -> ConsoleCaller:
        """Raises a 400 if a trusted proxy gives something that is no address."""
        peer = _address(request.peer_host)
        if self._is_proxy(peer) and "X-Forwarded-For" in request.headers:
            return self._behind_proxy(request)
        # Origin and Host say how the caller has addressed us, as through a tunnel or a container's
        # published port. A caller that lies about it gives away only its own password.
        scheme, _, origin = request.headers.get("Origin", "").lower().partition("://")
        name, _ = split_authority(origin or request.headers.get("Host", ""))
        uses_https = self._serves_https or (scheme == "https" and peer.is_loopback)
        is_local = is_loopback(name) or (peer.is_loopback and not origin)
        return ConsoleCaller(str(peer), uses_https, uses_https or is_local)

    def _behind_proxy(self, request: HttpRequest) -> ConsoleCaller:
        """Each proxy appends its own peer. Whatever precedes the last stranger may be made up."""
        for hop in reversed(_listed(request, "X-Forwarded-For")):
            if not self._is_proxy(client := _address(hop)):
                break
        uses_https = set(_listed(request, "X-Forwarded-Proto")) == {"https"}
        return ConsoleCaller(str(client), uses_https, uses_https or client.is_loopback)

    def _is_proxy(self, address: IPv4Address | IPv6Address) -> bool:
        return any(address in network for network in self._proxies)


def _listed(request: HttpRequest, header: str) -> list[str]:
    joined = ",".join(map(str, request.headers.get_all(header, ())))
    return [each.strip().lower() for each in joined.split(",")]


def _address(text: str) -> IPv4Address | IPv6Address:
    """Parse an address as the listeners would write it. Some proxies add a port."""
    try:
        address = ip_address((split_authority(text)[0] or text).partition("%")[0])
    except ValueError:
        raise HttpError(400, "X-Forwarded-For must list IP addresses.") from None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
