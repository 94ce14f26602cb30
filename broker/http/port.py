"""The port itself: who may ask, and which path gives what.

It opens first and closes last, so that /health can tell a broker that is starting or stopping
from one that is gone. There is no login, so it changes nothing. A web site that points its own
name at this machine (DNS rebinding) shows in Host, which is why names must be known.
What only the console or a scrape needs is imported when it is asked for, to keep a start short.
"""

import asyncio
import json
import re
from functools import cached_property
from typing import TYPE_CHECKING

from broker.config.broker_config import BrokerConfig
from broker.config.endpoints import EVERYWHERE
from broker.http.health import PROBE_MS, Health
from broker.http.request_metrics import RequestMetrics
from broker.http.sampler import Sampler
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from common.settings import ConfigError
from host import Host
from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.server import HttpServer

if TYPE_CHECKING:
    from broker.http.metrics import Metrics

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
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HOST = r"(?:\[(.+)\]|([^:]+?)\.?)(?::[0-9]+)?"
_MAX_CONNECTIONS = 64


class OperatorPort:
    _health: Health
    _connections: SocketServer

    def __init__(self, host: Host, config: BrokerConfig, port: int) -> None:
        """Listens at once. Raises ConfigError."""
        self._stopping = False
        self._wiring: Wiring | None = None
        self._traffic = RequestMetrics()
        self._sampler = Sampler(host.clock, self._traffic)
        # Questions queue, which bounds their memory. The console cannot hold up a scrape.
        self._scraping = asyncio.Lock()
        self._viewing = asyncio.Semaphore(3)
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
            reason = (error.strerror or str(error)).partition(" (while")[0]
            raise ConfigError(
                f"Cannot listen on {address}: {reason}; see `http.port` and `http.host`"
            ) from None
        named = (at.host.lower() for at in (address, *config.advertised.values()))
        self._names = {"localhost", *named, *config.http.allowed_hosts}
        host.tasks.supervise("measuring the event loop's delay", self._sampler.run)

    @property
    def url(self) -> str:
        host, port = self._server.address
        return f"http://{Address('localhost' if host in EVERYWHERE else host, port)}/"

    def attach(self, wiring: Wiring, connections: SocketServer) -> None:
        """Call this before the first connection is accepted."""
        self._wiring = wiring
        self._health = Health(wiring.registration, wiring.logs, wiring.metadata, wiring.host.tasks)
        wiring.host.tasks.every(lambda: PROBE_MS, self._health.probe, "checking the registration")
        self._connections = connections
        connections.traffic = self._traffic

    def report_stopping(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._server.close()

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        self._check(request)
        path = request.path
        if path == "/health":
            # A Kafka broker is no reason for a 503. A supervisor would restart this broker, which
            # could then not start.
            warning = self._serving().registration.kafka_watch.warning
            warnings = [f"Warning: {warning}"] if warning else []
            if problems := self._health.problems():
                raise HttpError(503, "\n".join(problems + warnings))
            return HttpResponse(200, "\n".join(["ok", *warnings, ""]).encode(), headers=_HEADERS)
        if path == "/metrics":
            async with self._scraping:
                self._serving()
                body = await self._metrics.scrape()
            return HttpResponse(200, body, _METRICS_TYPE, _HEADERS)
        if path.startswith("/api/"):
            body = json.dumps(await self._view(path, request.query)).encode()
            return HttpResponse(200, body, "application/json", _HEADERS)
        if not (file := self._files.get("/index.html" if path == "/" else path)):
            raise _no_such_page()
        return file

    def _check(self, request: HttpRequest) -> None:
        headers = request.headers
        match = re.fullmatch(_HOST, " ".join(headers.get_all("Host", ())).strip().lower())
        if not match or not self._is_ours(match[1] or match[2]):
            raise HttpError(403, "Host is not a name of this broker; see http.allowed.hosts.")
        if request.method != "GET":
            raise HttpError(405, "This port is read-only, and takes GET alone.", {"Allow": "GET"})
        foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if foreign and headers.get("Sec-Fetch-Dest") != "document":  # a link may lead here
            raise HttpError(403, "Requests from other web sites are refused.")

    def _is_ours(self, name: str) -> bool:
        """Nobody can rebind an address, and a port that is open to a network has many."""
        import ipaddress

        if name in self._names:
            return True
        try:
            asked = ipaddress.ip_address(name)
        except ValueError:
            return False
        return asked.is_loopback or not ipaddress.ip_address(self._server.address.host).is_loopback

    def _serving(self) -> Wiring:
        if self._stopping:
            raise HttpError(503, "The broker is stopping.")
        if not self._wiring:
            raise HttpError(503, "The broker is starting: it loads its logs and joins its cluster.")
        if not self._wiring.ready.is_set():
            raise HttpError(503, "The broker is starting: it waits to hear from the controller.")
        return self._wiring

    async def _view(self, path: str, query: dict[str, list[str]]) -> object:
        from broker.http import views

        if path not in views.VIEWS:
            raise _no_such_page()
        async with self._viewing:
            return await views.answer(self._serving(), self._health, self._sampler, path, query)

    @cached_property
    def _metrics(self) -> "Metrics":
        from broker.http.metrics import Metrics

        return Metrics(
            self._serving(), self._connections, self._traffic, self._sampler, self._health
        )

    @cached_property
    def _files(self) -> dict[str, HttpResponse]:
        """No path that a request names is ever opened."""
        from pathlib import Path

        return {
            f"/{file.name}": HttpResponse(
                200, file.read_bytes(), f"{kind}; charset=utf-8", _HEADERS
            )
            for file in Path(__file__).with_name("static").iterdir()
            if (kind := _TYPES.get(file.suffix))
        }


def _no_such_page() -> HttpError:
    return HttpError(404, "There is no such page. Try /, /health or /metrics.")


def _refusal(error: HttpError) -> HttpResponse:
    return HttpResponse(error.status, f"{error}\n".encode(), headers={**_HEADERS, **error.headers})
