"""The routes under /config and /mode."""

from registry.errors import ErrorCode, RegistryApiError
from registry.rest.access import Right
from registry.rest.bodies import read_config, read_mode
from registry.rest.call import RegistryCall
from registry.service.scopes import LEVEL, RegistryMode
from registry.storage.records import JsonObject
from serdes.subjects import referenced_subject


async def config(call: RegistryCall) -> JsonObject:
    subject = call.scope(Right.DESCRIBE)
    in_force = call.services.settings.config(subject)
    if subject is None or call.flag("defaultToGlobal"):
        return in_force
    if (own := call.state.configs.get(subject)) is None:
        problem = f"Subject '{subject}' does not have subject-level compatibility configured"
        raise RegistryApiError(ErrorCode.CONFIG_NOT_FOUND, problem)
    return {name: value for name, value in in_force.items() if name == LEVEL or name in own}


async def set_config(call: RegistryCall) -> JsonObject:
    subject, changes = call.scope(Right.ALTER_CONFIGS), await call.body(read_config)
    if alias := changes.get("alias"):  # the validation of records follows it, and would tell ids
        call.caller.require(Right.DESCRIBE, referenced_subject(subject or "", alias))
    await call.services.settings.set_config(subject, changes)
    return {"compatibility" if name == LEVEL else name: value for name, value in changes.items()}


async def delete_config(call: RegistryCall) -> JsonObject:
    return await call.services.settings.delete_config(call.scope(Right.ALTER_CONFIGS))


async def mode(call: RegistryCall) -> JsonObject:
    subject = call.scope(Right.DESCRIBE)
    if subject is not None and subject not in call.state.modes and not call.flag("defaultToGlobal"):
        problem = f"Subject '{subject}' does not have subject-level mode configured"
        raise RegistryApiError(ErrorCode.MODE_NOT_FOUND, problem)
    return {"mode": call.services.settings.mode(subject)}


async def set_mode(call: RegistryCall) -> JsonObject:
    subject, new = call.scope(Right.ALTER_CONFIGS), await call.body(read_mode)
    if new == RegistryMode.IMPORT:
        call.caller.require(Right.ALTER_CONFIGS, None)
    await call.services.settings.set_mode(subject, new, call.flag("force"))
    return {"mode": new}


async def delete_mode(call: RegistryCall) -> JsonObject:
    return {"mode": await call.services.settings.delete_mode(call.scope(Right.ALTER_CONFIGS))}
