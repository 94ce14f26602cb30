"""The operators' HTTP port, which serves `/health`, `/metrics` and the web console.

It opens first and closes last, so that `/health` can tell a broker that is starting or stopping
from one that is gone. It has no login, and therefore nothing on it changes anything.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import TypeAlias

from broker.config.broker_config import BrokerConfig
from broker.config.endpoints import EVERYWHERE
from broker.http import views
from broker.http.health import PROBE_MS, Health
from broker.http.metrics import Metrics
from broker.http.sampler import Sampler
from broker.network.listeners import cannot_listen
from broker.network.request_metrics import RequestMetrics
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from common.rest import JSON, route
from host import Host
from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.server import HttpServer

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
_FILE_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HOST_HEADER = r"(?:\[(.+)\]|([^:]+?)\.?)(?::[0-9]+)?"
_MAX_CONNECTIONS = 64
_NOT_FOUND = "There is no such page. Try /, /health or /metrics."

_Page: TypeAlias = Callable[[HttpRequest], Awaitable[HttpResponse]]


class OperatorPort:
    """The port and its pages. Until `attach` is called, those about the broker answer 503."""

    _health: Health
    _metrics: Metrics

    def __init__(self, host: Host, config: BrokerConfig, port: int) -> None:
        """Listen at once. Raises ConfigError."""
        self.request_metrics = RequestMetrics()
        self._stopping = False
        self._wiring: Wiring | None = None
        self._sampler = Sampler(host.clock, self.request_metrics)
        # Costly requests queue, which bounds their memory. Scrapes have a queue of their own, so
        # that the console cannot hold them up.
        self._scraping = asyncio.Lock()
        self._viewing = asyncio.Semaphore(3)
        pages: dict[str, _Page] = {"/health": self._check_health, "/metrics": self._scrape}
        pages |= {path: partial(self._view, path) for path in views.VIEWS} | _static_files()
        self._routes = {path: {"GET": page} for path, page in pages.items()}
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
        self._wiring = wiring
        self._health = Health(wiring.registration, wiring.logs, wiring.metadata, wiring.host.tasks)
        self._metrics = Metrics(wiring, server, self.request_metrics, self._sampler, self._health)
        wiring.host.tasks.every(lambda: PROBE_MS, self._health.probe, "checking the registration")
        server.traffic = self.request_metrics

    def report_stopping(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._server.close()

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        self._check_caller(request)
        page, _ = route(self._routes, request, _NOT_FOUND)
        return await page(request)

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
        if name in self._names:
            return True
        try:
            asked = ip_address(name)
        except ValueError:
            return False
        return asked.is_loopback or not ip_address(self._server.address.host).is_loopback

    def _serving(self) -> Wiring:
        """Return the broker's parts, or raise a 503 while it starts or stops."""
        if self._stopping:
            raise HttpError(503, "The broker is stopping.")
        if not self._wiring:
            raise HttpError(503, "The broker is starting: it loads its logs and joins its cluster.")
        if not self._wiring.ready.is_set():
            raise HttpError(503, "The broker is starting: it waits to hear from the controller.")
        return self._wiring

    async def _check_health(self, request: HttpRequest) -> HttpResponse:
        # A broker of Apache Kafka in the cluster is only a warning. After a 503 a supervisor would
        # restart this broker, which refuses to start beside one.
        warning = self._serving().registration.kafka_watch.warning
        warnings = [f"Warning: {warning}"] if warning else []
        if problems := self._health.problems():
            raise HttpError(503, "\n".join(problems + warnings))
        return HttpResponse(200, "\n".join(["ok", *warnings, ""]).encode(), headers=_HEADERS)

    async def _scrape(self, request: HttpRequest) -> HttpResponse:
        async with self._scraping:
            self._serving()
            return HttpResponse(200, await self._metrics.scrape(), _METRICS_TYPE, _HEADERS)

    async def _view(self, path: str, request: HttpRequest) -> HttpResponse:
        async with self._viewing:
            wiring = self._serving()
            shown = await views.answer(wiring, self._health, self._sampler, path, request.query)
        return HttpResponse(200, json.dumps(shown).encode(), JSON, _HEADERS)


def _static_files() -> dict[str, _Page]:
    """Read the console's files now, so that no path which a request names is ever opened."""
    pages: dict[str, _Page] = {
        f"/{file.name}": partial(_send_file, file.read_bytes(), kind)
        for file in Path(__file__).with_name("static").iterdir()
        if (kind := _FILE_TYPES.get(file.suffix))
    }
    return pages | {"/": pages["/index.html"]}


async def _send_file(data: bytes, kind: str, request: HttpRequest) -> HttpResponse:
    return HttpResponse(200, data, f"{kind}; charset=utf-8", _HEADERS)


def _refusal(error: HttpError) -> HttpResponse:
    return HttpResponse(error.status, f"{error}\n".encode(), headers={**_HEADERS, **error.headers})
