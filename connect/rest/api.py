"""The REST API's routes, and what every request goes through. Kafka's `ConnectRestServer`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from client.table import Table
from common.rest import RestRequest, Routes, json_response, route
from connect.rest.connectors import ConnectorsResource
from connect.rest.loggers import LoggingResource
from connect.rest.offsets import OffsetsResource
from connect.rest.plugins import ConnectorPluginsResource
from connect.runtime.herder import Herder
from connect.storage.config_store import PAUSED, STARTED, STOPPED
from host.http import HttpError, HttpRequest, HttpResponse
from host.real.http.access import HttpAccessPolicy
from klamm import __version__
from protocol.errors import KafkaError

RestHandler: TypeAlias = Callable[[RestRequest], Awaitable[HttpResponse]]

_TIMEOUT_S = 90
_HEALTH_TIMEOUT_S = 10
_STARTING = "The worker is starting."


def error_response(error: HttpError) -> HttpResponse:
    body = {"error_code": error.status, "message": str(error)}
    return json_response(error.status, body, error.headers)


class RestApi:
    def __init__(self, access: HttpAccessPolicy) -> None:
        """Until `open` is called, every request is told that the worker is starting."""
        self._access = access
        self._routes: Routes[RestHandler] = {}

    def open(self, herder: Herder, cluster_id: str | None) -> None:
        config_table = herder.services.config_store.table
        connectors, offsets = ConnectorsResource(herder), OffsetsResource(herder)
        plugins = ConnectorPluginsResource(herder)
        loggers = LoggingResource(config_table, herder.services.host.clock)
        self._routes = {
            "/": {"GET": partial(_about, cluster_id)},
            "/health": {"GET": partial(_health, config_table)},
            "/connectors": {"GET": connectors.names, "POST": connectors.create},
            "/connectors/*": {"GET": connectors.info, "DELETE": connectors.delete},
            "/connectors/*/config": {
                "GET": connectors.config,
                "PUT": connectors.put_config,
                "PATCH": connectors.patch_config,
            },
            "/connectors/*/status": {"GET": connectors.status},
            "/connectors/*/pause": {"PUT": partial(connectors.set_target_state, PAUSED)},
            "/connectors/*/resume": {"PUT": partial(connectors.set_target_state, STARTED)},
            "/connectors/*/stop": {"PUT": partial(connectors.set_target_state, STOPPED)},
            "/connectors/*/restart": {"POST": connectors.restart},
            "/connectors/*/tasks": {"GET": connectors.tasks},
            "/connectors/*/tasks-config": {"GET": connectors.tasks_config},
            "/connectors/*/tasks/*/status": {"GET": connectors.task_status},
            "/connectors/*/tasks/*/restart": {"POST": connectors.restart_task},
            "/connectors/*/topics": {"GET": connectors.topics},
            "/connectors/*/topics/reset": {"PUT": connectors.reset_topics},
            "/connectors/*/offsets": {
                "GET": offsets.read,
                "PATCH": offsets.alter,
                "DELETE": offsets.reset,
            },
            "/connector-plugins": {"GET": plugins.installed},
            "/connector-plugins/*/config": {"GET": plugins.options},
            "/connector-plugins/*/config/validate": {"PUT": plugins.validate},
            "/admin/loggers": {"GET": loggers.levels},
            "/admin/loggers/*": {"GET": loggers.level, "PUT": loggers.set_level},
        }

    async def handle(self, http: HttpRequest) -> HttpResponse:
        self._access.check(http)
        if not self._routes and http.path.strip("/") == "health":
            return json_response(503, {"status": "starting", "message": _STARTING})
        if not self._routes:
            raise HttpError(503, _STARTING)
        handler, request = route(self._routes, http)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                return await handler(request)
        except TimeoutError:
            raise HttpError(500, "Request timed out. Are the brokers up?") from None
        except (OSError, KafkaError) as error:
            raise HttpError(500, f"The request failed: {error}") from None


async def _about(cluster_id: str | None, request: RestRequest) -> HttpResponse:
    about = {"version": __version__, "commit": "unknown", "kafka_cluster_id": cluster_id}
    return json_response(200, about)


async def _health(config_table: Table, request: RestRequest) -> HttpResponse:
    """The worker is healthy if it can read the config topic to its end."""
    try:
        async with asyncio.timeout(_HEALTH_TIMEOUT_S):
            await config_table.sync()
    except (OSError, KafkaError):
        problem = "Cannot read the config topic."
        return json_response(500, {"status": "unhealthy", "message": problem})
    return json_response(200, {"status": "healthy", "message": "The worker is ready for requests."})
