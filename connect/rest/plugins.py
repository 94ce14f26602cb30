"""/connector-plugins: what is installed, what options it has, and whether a config would do."""

from client.table import Value
from common.settings import as_text
from connect.plugins.finder import kind_of
from connect.rest.call import RestRequest, RestResponse, as_settings
from connect.runtime.connector_config import ConfigValidation
from connect.runtime.runner import WorkerServices
from connect.runtime.task_thread import off_the_loop
from host.http import HttpError
from klamm.connector import Option, Plugin

_TYPES: dict[object, str] = {int: "INT", float: "DOUBLE", bool: "BOOLEAN", list: "LIST"}
_HIDDEN = "[hidden]"


class ConnectorPluginsResource:
    def __init__(self, services: WorkerServices) -> None:
        self._services = services

    async def installed(self, call: RestRequest) -> RestResponse:
        listed = [
            {"class": name, "type": kind_of(plugin), "version": str(plugin.version)}
            for name, plugin in self._services.plugins.known.items()
        ]
        if call.flag("connectorsOnly", default=True):
            listed = [entry for entry in listed if entry["type"] in ("source", "sink")]
        return RestResponse(200, listed)

    async def options(self, call: RestRequest) -> RestResponse:
        options = (await self._find(call.name, 404)).options
        return RestResponse(
            200, [_definition(o, None, order) for order, o in enumerate(options, 1)]
        )

    async def validate(self, call: RestRequest) -> RestResponse:
        config = {"connector.class": call.name} | as_settings(call.body())
        if await self._find(call.name, 404) is not await self._find(config["connector.class"], 400):
            raise HttpError(400, f"connector.class: it is not {call.name}, as the path says.")
        validation = await off_the_loop(lambda: ConfigValidation(config, self._services))
        configs = [
            {"definition": _definition(option, group, order), "value": _value(option, validation)}
            for order, (group, option) in enumerate(validation.options.values(), 1)
        ]
        groups = list(dict.fromkeys(group for group, _ in validation.options.values()))
        count = sum(map(len, validation.errors.values()))
        return RestResponse(
            200, {"name": call.name, "error_count": count, "groups": groups, "configs": configs}
        )

    async def _find(self, name: str, status: int) -> type[Plugin]:
        try:
            return await off_the_loop(lambda: self._services.plugins.find(name.strip(), Plugin))
        except ValueError as error:
            raise HttpError(status, f"connector.class: {name!r:.200} is invalid: {error}") from None


def _default(option: Option) -> str | None:
    if option.default is ... or option.default is None:
        return None
    if option.secret:
        return _HIDDEN
    listed = isinstance(option.default, list | dict)
    return as_text(tuple(option.default) if listed else option.default)


def _definition(option: Option, group: str | None, order: int) -> Value:
    return {
        "name": option.name,
        "type": "PASSWORD" if option.secret else _TYPES.get(option.type, "STRING"),
        "required": option.default is ...,
        "default_value": _default(option),
        "importance": "HIGH" if option.default is ... else "MEDIUM",
        "documentation": option.doc,
        "group": group,
        "width": "NONE",
        "display_name": option.name,
        "dependents": [],
        "order": order,
    }


def _value(option: Option, validation: ConfigValidation) -> Value:
    text = validation.given.get(option.name)
    return {
        "name": option.name,
        "value": _default(option) if text is None else _HIDDEN if option.secret else text,
        "recommended_values": list(option.choices),
        "errors": list(map(validation.redact, validation.errors.get(option.name, ()))),
        "visible": True,
    }
