"""/admin/loggers: the levels of Python's loggers, under log4j's names."""

import logging

from client.table import Value
from connect.rest.call import RestRequest, RestResponse
from connect.runtime.runner import WorkerServices
from host.http import HttpError

_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50, "OFF": 60}
_FOR_ALL = "logger-cluster-"
_MAX_LOGGERS = 1000


class LoggingResource:
    def __init__(self, services: WorkerServices) -> None:
        self._table = services.config_store.table
        self._clock = services.host.clock
        self._modified_ms: dict[str, int] = {}
        self._applied_version = max((row.version for row in self._table.rows.values()), default=-1)
        self._table.watchers.append(self._apply_cluster_levels)

    async def levels(self, call: RestRequest) -> RestResponse:
        names = (name for name in _names() if logging.getLogger(name).level)
        return RestResponse(200, {name: self._describe(name) for name in names})

    async def level(self, call: RestRequest) -> RestResponse:
        if call.name not in _names():
            raise HttpError(404, f"Logger {call.name} not found.")
        return RestResponse(200, self._describe(call.name))

    async def set_level(self, call: RestRequest) -> RestResponse:
        level = str(call.body().get("level")).upper()
        scope = call.request.query.get("scope", ["worker"])[-1].lower()
        if level not in _LEVELS:
            raise HttpError(400, f"level: expected one of {', '.join(_LEVELS)}.")
        if scope not in ("worker", "cluster"):
            raise HttpError(400, "scope: expected worker or cluster.")
        if call.name not in _names() and (len(call.name) > 200 or len(_names()) > _MAX_LOGGERS):
            raise HttpError(400, "There are too many loggers, or this one's name is too long.")
        if scope == "worker":
            return RestResponse(200, self._set(call.name, level))
        await self._table.change(lambda: {_FOR_ALL + call.name: {"level": level}})
        return RestResponse(204)

    def _apply_cluster_levels(self) -> None:
        """As in Kafka, a worker takes no level that was set before it started."""
        for key, (value, version) in sorted(self._table.rows.items(), key=lambda i: i[1].version):
            if (
                version > self._applied_version
                and key.startswith(_FOR_ALL)
                and value["level"] in _LEVELS
            ):
                self._set(key.removeprefix(_FOR_ALL), value["level"])
                self._applied_version = version

    def _set(self, name: str, level: str) -> list[str]:
        logging.getLogger(name)
        affected = [n for n in _names() if name in ("root", n) or n.startswith(f"{name}.")]
        for each in affected:
            logging.getLogger(each).setLevel(_LEVELS[level])
            self._modified_ms[each] = self._clock.now_ms()
        return affected

    def _describe(self, name: str) -> Value:
        number = logging.getLogger(name).getEffectiveLevel()
        level = next((level for level, least in _LEVELS.items() if least >= number), "OFF")
        return {"level": level, "last_modified": self._modified_ms.get(name)}


def _names() -> list[str]:
    return sorted({"root", *logging.root.manager.loggerDict})
