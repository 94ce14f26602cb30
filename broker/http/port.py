"""The operators' HTTP port, which serves `/health`, `/metrics` and the web console.

It opens first and closes last, so that `/health` can tell a broker that is starting or stopping
from one that is gone. It has no login, and therefore nothing on it changes anything.
"""

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from broker.config.broker_config import BrokerConfig
from broker.config.endpoints import EVERYWHERE
from broker.http.health import PROBE_MS, Health
from broker.http.sampler import Sampler
from broker.network.listeners import cannot_listen
from broker.network.request_metrics import RequestMetrics
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from host import Host
from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.server import HttpServer
from storage.recovery.progress import LoadProgress

if TYPE_CHECKING:
    from broker.http.pages import Pages

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_HOST_HEADER = r"(?:\[(.+)\]|([^:]+?)\.?)(?::[0-9]+)?"
_MAX_CONNECTIONS = 64


class OperatorPort:
    """The socket and its guard. Until `attach` is called, pages about the broker answer 503."""

    def __init__(self, host: Host, config: BrokerConfig, port: int, loading: LoadProgress) -> None:
        """Listen at once. Raises ConfigError."""
        self.request_metrics = RequestMetrics()
        self._loading = loading
        self._stopping = False
        self._broker: tuple[Wiring, SocketServer, Health] | None = None
        self._sampler = Sampler(host.clock, self.request_metrics)
        address = Address(config.http.host, port)
        try:
            self._server = HttpServer(
                address,
                self._answer,
                explain=_refusal,
                max_body_bytes=0,
                max_connections=_MAX_CONNECTIONS,
            )
        except OSError as error:
            raise cannot_listen(address, error, "`http.port` and `http.host`") from None
        named = (at.host.lower() for at in (address, *config.advertised.values()))
        self._names = {"localhost", *named, *config.http.allowed_hosts}
        host.tasks.supervise("measuring the event loop's delay", self._sampler.run)

    @property
    def url(self) -> str:
        host, port = self._server.address
        return f"http://{Address('localhost' if host in EVERYWHERE else host, port)}/"

    def attach(self, wiring: Wiring, server: SocketServer) -> None:
        """Take the broker's parts. Call this before the broker accepts its first connection."""
        health = Health(wiring)
        self._broker = wiring, server, health
        wiring.host.tasks.every(lambda: PROBE_MS, health.probe, "checking the registration")

    def report_stopping(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._server.close()

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        self._check_caller(request)
        return replace(await self._pages.answer(request), headers=_HEADERS)

    @cached_property
    def _pages(self) -> "Pages":
        from broker.http.pages import Pages  # a megabyte, which a port that nobody calls can save

        return Pages(self._serving, self._sampler)

    def _check_caller(self, request: HttpRequest) -> None:
        """Raise HttpError for a request that another web site may have made a browser send.

        A site that points its own name at this machine (DNS rebinding) shows in the Host header.
        """
        headers = request.headers
        match = re.fullmatch(_HOST_HEADER, " ".join(headers.get_all("Host", ())).strip().lower())
        if not match or not self._is_our_host(match[1] or match[2]):
            raise HttpError(403, "Host is not a name of this broker; see http.allowed.hosts.")
        if request.method != "GET":
            raise HttpError(405, "This port is read-only, and takes GET alone.", {"Allow": "GET"})
        foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if foreign and headers.get("Sec-Fetch-Dest") != "document":  # a link may lead here
            raise HttpError(403, "Requests from other web sites are refused.")

    def _is_our_host(self, name: str) -> bool:
        """Accept a known name, or an IP address that the port may have: that cannot be rebound."""
        from ipaddress import ip_address

        if name in self._names:
            return True
        try:
            asked = ip_address(name)
        except ValueError:
            return False
        return asked.is_loopback or not ip_address(self._server.address.host).is_loopback

    def _serving(self) -> tuple[Wiring, SocketServer, Health]:
        """Return the broker's parts, or raise a 503 while it starts or stops."""
        if self._stopping:
            raise HttpError(503, "The broker is stopping.")
        if self._loading.is_under_way:
            raise HttpError(503, f"The broker is starting: {self._loading}.")
        if not self._broker:
            raise HttpError(503, "The broker is starting: it loads its logs and joins its cluster.")
        wiring, _, _ = self._broker
        if not wiring.ready.is_set():
            raise HttpError(503, "The broker is starting: it waits to hear from the controller.")
        return self._broker


def _refusal(error: HttpError) -> HttpResponse:
    return HttpResponse(error.status, f"{error}\n".encode(), headers={**_HEADERS, **error.headers})
