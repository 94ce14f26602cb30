"""The operators' HTTP port, which serves `/health`, `/metrics` and the web console.

It opens first and closes last, so that `/health` can tell a broker that is starting or stopping
from one that is gone.
"""

import asyncio
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from broker.config.broker_config import BrokerConfig
from broker.config.endpoints import EVERYWHERE
from broker.http.access.policy import ConsolePolicy
from broker.http.health import PROBE_MS, Health
from broker.http.sampler import Sampler
from broker.http.served import ServedBroker
from broker.network.listeners import Listeners, cannot_listen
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

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_BODY_BYTES = 3 << 20  # room for a record of the default largest size, in hexadecimal
_MAX_CONNECTIONS = 128


class OperatorPort:
    """The socket and its guard. Until `attach` is called, pages about the broker answer 503."""

    def __init__(self, host: Host, config: BrokerConfig, port: int, loading: LoadProgress) -> None:
        """Listen at once. Raises ConfigError."""
        self.request_metrics = RequestMetrics()
        self._host = host
        self._loading = loading
        self._pages: Pages | None = None
        self._loading_pages = asyncio.Lock()
        self._stopping = False
        self._broker: ServedBroker | None = None
        self._sampler = Sampler(host.clock, self.request_metrics)
        self._config, self._policy = config, ConsolePolicy(config)
        certificate = None
        if config.http.keystore:
            from broker.http.access.certificate import PortCertificate  # it loads OpenSSL

            certificate = PortCertificate(host, config)
        address = Address(config.http.host, port)
        try:
            self._server = HttpServer(
                address,
                self._answer,
                explain=_refusal,
                tls=certificate.first_context if certificate else None,
                max_body_bytes=_MAX_BODY_BYTES,
                max_large_bodies=4,
                max_connections=_MAX_CONNECTIONS,
            )
        except OSError as error:
            raise cannot_listen(address, error, "`http.port` and `http.host`") from None
        if certificate:
            certificate.follow(self._server.use_tls)
        for warning in self._policy.warnings():
            log.warning("%s", warning)
        host.tasks.supervise("measuring the event loop's delay", self._sampler.run)

    @property
    def url(self) -> str:
        host, port = self._server.address
        scheme = "https" if self._config.http.keystore else "http"
        return f"{scheme}://{Address('localhost' if host in EVERYWHERE else host, port)}/"

    def attach(self, wiring: Wiring, server: SocketServer, listeners: Listeners) -> None:
        """Take the broker's parts. Call this before the broker accepts its first connection."""
        health = Health(wiring)
        self._broker = ServedBroker(wiring, server, listeners, health)
        wiring.host.tasks.every(lambda: PROBE_MS, health.probe, "checking the registration")

    def report_stopping(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._server.close()

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        async with self._loading_pages:
            self._pages = self._pages or await self._host.blocking(self._load_pages)
        response = await self._pages.answer(request)
        return replace(response, headers={**response.headers, **_HEADERS})

    def _load_pages(self) -> "Pages":
        """The first request calls this on a thread, since it is too slow for a turn of the loop."""
        from broker.http.pages import Pages  # 4 MB, which a port that nobody calls can save

        return Pages(self._config, self._policy, self._server.address, self._serving, self._sampler)

    def _serving(self) -> ServedBroker:
        """Return the broker's parts, or raise a 503 while it starts or stops."""
        if self._stopping:
            raise HttpError(503, "The broker is stopping.")
        if self._loading.is_under_way:
            raise HttpError(503, f"The broker is starting: {self._loading}.")
        if not self._broker:
            raise HttpError(503, "The broker is starting: it loads its logs and joins its cluster.")
        if not self._broker.wiring.ready.is_set():
            raise HttpError(503, "The broker is starting: it waits to hear from the controller.")
        return self._broker


def _refusal(error: HttpError) -> HttpResponse:
    return HttpResponse(
        error.status, f"{error}\n".encode(errors="replace"), headers={**_HEADERS, **error.headers}
    )
