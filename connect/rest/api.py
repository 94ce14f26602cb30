"""The routes, and what every call goes through on its way to one."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias
from urllib.parse import unquote

from connect.rest.call import RestRequest, RestResponse
from connect.rest.connectors import ConnectorsResource
from connect.rest.loggers import LoggingResource
from connect.rest.offsets import OffsetsResource
from connect.rest.plugins import ConnectorPluginsResource
from connect.runtime.runner import WorkerServices
from connect.storage import config_store
from host.http import HttpError, HttpRequest, HttpResponse
from host.real.http.access import HttpAccessPolicy
from klamm import __version__
from protocol.errors import KafkaError

Handler: TypeAlias = Callable[[RestRequest], Awaitable[RestResponse]]
Routes: TypeAlias = dict[str, dict[str, Handler]]  # by path and method; * is any one name

_TIMEOUT_S = 90
_HEALTH_TIMEOUT_S = 10
_JSON = "application/json"


def explain(error: HttpError) -> HttpResponse:
    body = {"error_code": error.status, "message": str(error)}
    return HttpResponse(error.status, _encode(body), _JSON, error.headers)


def _encode(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


class RestApi:
    def __init__(self, access: HttpAccessPolicy) -> None:
        """Until `open`, it answers that the worker is starting."""
        self._access = access
        self._routes: Routes = {}

    def open(
        self, services: WorkerServices, connectors: ConnectorsResource, cluster_id: str | None
    ) -> None:
        offsets, plugins, loggers = (
            OffsetsResource(services, connectors),
            ConnectorPluginsResource(services),
            LoggingResource(services),
        )
        self._routes = {
            "": {"GET": partial(_about, cluster_id)},
            "health": {"GET": partial(_health, services)},
            "connectors": {"GET": connectors.names, "POST": connectors.create},
            "connectors/*": {"GET": connectors.info, "DELETE": connectors.delete},
            "connectors/*/config": {
                "GET": connectors.config,
                "PUT": connectors.put_config,
                "PATCH": connectors.patch_config,
            },
            "connectors/*/status": {"GET": connectors.status},
            "connectors/*/pause": {
                "PUT": partial(connectors.set_target_state, config_store.PAUSED)
            },
            "connectors/*/resume": {
                "PUT": partial(connectors.set_target_state, config_store.STARTED)
            },
            "connectors/*/stop": {
                "PUT": partial(connectors.set_target_state, config_store.STOPPED)
            },
            "connectors/*/restart": {"POST": connectors.restart},
            "connectors/*/tasks": {"GET": connectors.tasks},
            "connectors/*/tasks-config": {"GET": connectors.tasks_config},
            "connectors/*/tasks/*/status": {"GET": connectors.task_status},
            "connectors/*/tasks/*/restart": {"POST": connectors.restart_task},
            "connectors/*/topics": {"GET": connectors.topics},
            "connectors/*/topics/reset": {"PUT": connectors.reset_topics},
            "connectors/*/offsets": {
                "GET": offsets.read,
                "PATCH": offsets.alter,
                "DELETE": offsets.reset,
            },
            "connector-plugins": {"GET": plugins.installed},
            "connector-plugins/*/config": {"GET": plugins.options},
            "connector-plugins/*/config/validate": {"PUT": plugins.validate},
            "admin/loggers": {"GET": loggers.levels},
            "admin/loggers/*": {"GET": loggers.level, "PUT": loggers.set_level},
        }

    async def handle(self, request: HttpRequest) -> HttpResponse:
        self._access.check(request)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                status, body, location = await self._route(request)
        except TimeoutError:
            raise HttpError(500, "Request timed out. Are the brokers up?") from None
        except (OSError, KafkaError) as error:
            raise HttpError(500, f"The request failed: {error}") from None
        headers = {"Location": location} if location else {}
        return HttpResponse(status, b"" if body is None else _encode(body), _JSON, headers)

    async def _route(self, request: HttpRequest) -> RestResponse:
        steps = list(map(unquote, request.path.strip("/").split("/")))
        if not self._routes and steps == ["health"]:
            return RestResponse(503, {"status": "starting", "message": "The worker is starting."})
        if not self._routes:
            raise HttpError(503, "The worker is starting.")
        for path, handlers in self._routes.items():
            if len(shape := path.split("/")) != len(steps):
                continue
            pairs = list(zip(shape, steps, strict=True))
            if all(wanted in ("*", step) for wanted, step in pairs):
                if not (handler := handlers.get(request.method.replace("HEAD", "GET"))):
                    allowed = ", ".join(handlers)
                    raise HttpError(405, f"This path takes {allowed}.", {"Allow": allowed})
                return await handler(
                    RestRequest(request, [s for wanted, s in pairs if wanted == "*"])
                )
        raise HttpError(404, "There is no such path.")


async def _about(cluster_id: str | None, call: RestRequest) -> RestResponse:
    return RestResponse(
        200, {"version": __version__, "commit": "unknown", "kafka_cluster_id": cluster_id}
    )


async def _health(services: WorkerServices, call: RestRequest) -> RestResponse:
    try:
        async with asyncio.timeout(_HEALTH_TIMEOUT_S):
            await services.config_store.table.sync()
    except (OSError, KafkaError):
        return RestResponse(
            500, {"status": "unhealthy", "message": "Cannot read the config topic."}
        )
    return RestResponse(200, {"status": "healthy", "message": "The worker is ready for requests."})
