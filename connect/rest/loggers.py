"""/admin/loggers: reads and sets the levels of Python's loggers. Kafka's `LoggingResource`.

Levels have log4j's names. One that is set for the whole cluster (KIP-976) is written to the config
table, from which every worker takes it.
"""

import logging

from client.table import Table, Value
from common.rest import RestRequest, json_response
from host import Clock
from host.http import HttpError, HttpResponse

_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50, "OFF": 60}
_FOR_ALL = "logger-cluster-"  # the start of a key in the config table
_MAX_LOGGERS = 1000


class LoggingResource:
    def __init__(self, config_table: Table, clock: Clock) -> None:
        self._table = config_table
        self._clock = clock
        self._modified_ms: dict[str, int] = {}
        self._applied_version = max((row.version for row in self._table.rows.values()), default=-1)
        self._table.watchers.append(self._apply_cluster_levels)

    async def levels(self, request: RestRequest) -> HttpResponse:
        names = (name for name in _names() if logging.getLogger(name).level)
        return json_response(200, {name: self._describe(name) for name in names})

    async def level(self, request: RestRequest) -> HttpResponse:
        if request.name not in _names():
            raise HttpError(404, f"Logger {request.name} not found.")
        return json_response(200, self._describe(request.name))

    async def set_level(self, request: RestRequest) -> HttpResponse:
        name, level = request.name, str(request.body().get("level")).upper()
        scope = request.parameter("scope", "worker").lower()
        if level not in _LEVELS:
            raise HttpError(400, f"level: expected one of {', '.join(_LEVELS)}.")
        if scope not in ("worker", "cluster"):
            raise HttpError(400, "scope: expected worker or cluster.")
        if name not in _names() and (len(name) > 200 or len(_names()) > _MAX_LOGGERS):
            raise HttpError(400, "There are too many loggers, or this one's name is too long.")
        if scope == "worker":
            return json_response(200, self._set(name, level))
        await self._table.change(lambda: {_FOR_ALL + name: {"level": level}})
        return json_response(204)

    def _apply_cluster_levels(self) -> None:
        """Take new levels from the table. As in Kafka, those from before the start do not count."""
        for key, (value, version) in sorted(self._table.rows.items(), key=lambda i: i[1].version):
            is_new = version > self._applied_version and key.startswith(_FOR_ALL)
            if is_new and value["level"] in _LEVELS:
                self._set(key.removeprefix(_FOR_ALL), value["level"])
                self._applied_version = version

    def _set(self, name: str, level: str) -> list[str]:
        """Set the level of a logger and of all below it, and return their names."""
        logging.getLogger(name)  # this creates it, if it is new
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
