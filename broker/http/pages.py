"""The pages of the operators' port: which path gives what."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

from broker.config.broker_config import BrokerConfig
from broker.http.access.login import ConsoleLogin
from broker.http.access.policy import ConsolePolicy
from broker.http.access.sites import SiteGuard
from broker.http.access.viewer import Viewer
from broker.http.api.body import read_body
from broker.http.api.query import Query
from broker.http.api.request import ConsoleRequest
from broker.http.api.routes import ACTIONS, SCHEMA_VIEWS, SEARCHES, VIEWS, Route
from broker.http.metrics.report import Metrics
from broker.http.request_queue import RequestQueue
from broker.http.sampler import Sampler
from broker.http.served import ServedBroker
from broker.http.survey import ClusterSurvey
from broker.security.acl.authorizer import Operation, Resource
from common.rest import JSON, route
from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address

_FILE_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NOT_FOUND = "There is no such page. Try /, /health or /metrics."

_Page: TypeAlias = Callable[[HttpRequest], Awaitable[HttpResponse]]


class Pages:
    def __init__(
        self,
        config: BrokerConfig,
        policy: ConsolePolicy,
        address: Address,
        serving: Callable[[], ServedBroker],
        sampler: Sampler,
    ) -> None:
        """`serving` returns the broker's parts, or raises a 503 while it starts or stops."""
        self._serving = serving
        self._sampler = sampler
        self._base_path = config.http.base_path
        self._policy = policy
        names = [config.http.host, *(at.host for at in config.advertised.values())]
        self._sites = SiteGuard(address.host, names, config.http.allowed_hosts)
        # Costly requests queue, which bounds their memory.
        self._scraping = RequestQueue("scrapes", running=1, waiting=15)
        self._viewing = RequestQueue("requests for pages", running=3, waiting=45)
        # Searches and schemas can be slow. Each kind queues apart, so as to hold up no other.
        searching = RequestQueue("searches", running=2, waiting=10)
        reading = RequestQueue("requests for schemas", running=2, waiting=10)
        self._slow = dict.fromkeys(SEARCHES, searching) | dict.fromkeys(SCHEMA_VIEWS, reading)
        self._acting = RequestQueue("actions", running=2, waiting=6)
        pages: dict[str, _Page] = {"/health": self._check_health, "/metrics": self._scrape}
        pages |= _static_files()
        self._routes = {path: {"GET": page} for path, page in pages.items()}
        self._routes |= {
            "/api/session": {"GET": lambda request: self._login.describe(request)},
            "/api/login": {"POST": lambda request: self._login.log_in(request)},
            "/api/logout": {"POST": lambda request: self._login.log_out(request)},
        }
        for path in VIEWS:
            self._routes[path] = dict.fromkeys(("GET", "POST"), partial(self._view, path))
        for path, action in ACTIONS.items():
            self._routes.setdefault(path, {})["POST"] = partial(self._act, action)

    async def answer(self, request: HttpRequest) -> HttpResponse:
        self._sites.check(request)
        if (base := self._base_path) and request.path == base:
            # The page's addresses are relative, so they lead astray without the last slash.
            return HttpResponse(307, headers={"Location": f"{base.rpartition('/')[2]}/"})
        if request.path.startswith(f"{base}/"):
            request = replace(request, path=request.path.removeprefix(base))
        page, _ = route(self._routes, request, _NOT_FOUND)
        return await page(request)

    @cached_property
    def _login(self) -> ConsoleLogin:
        broker = self._serving()
        return ConsoleLogin(broker.wiring, self._policy, broker.listeners.security)

    async def _check_health(self, request: HttpRequest) -> HttpResponse:
        wiring, _, _, health = self._serving()
        viewer = self._login.anyone(request)
        # A broker of Apache Kafka in the cluster is only a warning. After a 503 a supervisor would
        # restart this broker, which refuses to start beside one.
        warning = wiring.registration.kafka_watch.warning
        warnings = [f"Warning: {warning}"] if warning else []
        if problems := health.problems(viewer):
            raise HttpError(503, "\n".join(problems + warnings))
        return HttpResponse(200, "\n".join(["ok", *warnings, ""]).encode())

    async def _scrape(self, request: HttpRequest) -> HttpResponse:
        viewer = await self._login.scraper(request)
        async with self._scraping.turn():
            wiring, server, _, health = self._serving()
            metrics = Metrics(wiring, server, self._sampler, health)
            return HttpResponse(200, await metrics.scrape(viewer), _METRICS_TYPE)

    async def _view(self, path: str, request: HttpRequest) -> HttpResponse:
        viewer = self._login.viewer(request)
        async with self._slow.get(path, self._viewing).turn():
            return await self._call(VIEWS[path], request, viewer)

    async def _act(self, action: Route, request: HttpRequest) -> HttpResponse:
        viewer = self._login.viewer(request)
        if reason := self._policy.why_read_only():
            raise HttpError(403, reason)
        async with self._acting.turn():
            return await self._call(action, request, viewer)

    async def _call(self, function: Route, request: HttpRequest, viewer: Viewer) -> HttpResponse:
        wiring, server, _, health = self._serving()
        body = read_body(request.body) if request.method == "POST" else {}
        metadata, host = wiring.metadata, wiring.host
        survey = ClusterSurvey(wiring.peers, metadata, host.clock)
        query = Query(request.query)
        shown = await function(
            ConsoleRequest(
                query, viewer, survey, metadata, wiring.config, host, wiring, server, body
            )
        )
        if isinstance(shown, HttpResponse):
            return shown
        if function is VIEWS["/api/cluster"]:
            may_see = viewer.may(Operation.DESCRIBE, Resource.CLUSTER)
            shown["history"] = [each._asdict() for each in self._sampler.history if may_see]
        shown["broker"] = {
            "id": metadata.broker_id,
            "cluster_id": metadata.cluster_id,
            "now_ms": host.clock.monotonic_ms(),
            "problems": health.problems(viewer),
            "notes": list(survey.notes),
            "can_write": not self._policy.why_read_only(),
            "user": viewer.user,
        }
        return HttpResponse(200, json.dumps(shown).encode(), JSON)


def _static_files() -> dict[str, _Page]:
    """Read the console's files now, so that no path which a request names is ever opened."""
    folder = Path(__file__).with_name("static")
    pages: dict[str, _Page] = {
        f"/{file.relative_to(folder)}": partial(_send_file, file.read_bytes(), kind)
        for file in folder.rglob("*")
        if (kind := _FILE_TYPES.get(file.suffix))
    }
    return pages | {"/": pages["/index.html"]}


async def _send_file(data: bytes, kind: str, request: HttpRequest) -> HttpResponse:
    return HttpResponse(200, data, f"{kind}; charset=utf-8")
