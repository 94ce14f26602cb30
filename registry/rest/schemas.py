"""The routes under /schemas, which find schemas by id or by GUID.

A caller may read a schema if they may see any subject that has it.
"""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing

from registry.errors import ErrorCode, RegistryApiError
from registry.rest.access import Right
from registry.rest.call import RegistryCall, describe, describe_schema
from registry.storage.records import JsonObject, StoredVersion
from serdes.formats.schema import SchemaType, shorten
from serdes.subjects import DEFAULT_CONTEXT, context_of, split_subject


async def types(call: RegistryCall) -> list[str]:
    return list(SchemaType)


async def contexts(call: RegistryCall) -> list[str]:
    found = {context_of(subject) async for subject in call.subjects()}
    return await call.page(call.in_slices(sorted(found | {DEFAULT_CONTEXT})))


async def listing(call: RegistryCall) -> AsyncIterator[JsonObject]:
    deleted, first = call.flag("deleted"), -1 if call.flag("latestOnly") else 0
    versions = (
        version
        async for subject in call.subjects()
        async for version in call.in_slices(call.state.versions(subject, deleted=deleted)[first:])
    )
    return call.in_slices(map(describe, await call.page(versions)))


async def by_id(call: RegistryCall) -> JsonObject:
    return await _body(call, await _with_id(call))


async def text_by_id(call: RegistryCall) -> str:
    return await call.text(await _with_id(call))


async def by_guid(call: RegistryCall) -> JsonObject:
    return await _body(call, await _readable(call, call.state.by_guid[call.request.name.lower()]))


async def subjects_of_id(call: RegistryCall) -> list[str]:
    names = {version.subject for version in await _places(call)}
    return await call.page(call.in_slices(sorted(names)))


async def versions_of_id(call: RegistryCall) -> list[JsonObject]:
    places = sorted((version.subject, version.number) for version in await _places(call))
    return await call.page(call.in_slices({"subject": s, "version": n} for s, n in places))


def _id_in_path(call: RegistryCall) -> int | None:
    return int(call.request.name) if re.fullmatch("[0-9]{1,10}", call.request.name) else None


async def _with_id(call: RegistryCall) -> StoredVersion:
    """Thousands of subjects may share an id, and mostly the last of them settles the matter."""
    state, subject = call.state, call.request.parameter("subject")
    last = None if (schema_id := _id_in_path(call)) is None else state.by_id.last(schema_id)
    if last and not last.deleted and last.context == context_of(subject):
        is_plain = not subject or subject in state.subjects
        if is_plain and call.caller.may(Right.DESCRIBE, last.subject):
            return last
    return await _readable(call, _holders(call))


def _holders(call: RegistryCall) -> list[StoredVersion]:
    """Return the versions with the id in the path, in the context of the parameter `subject`.

    A plain subject that the default context does not know may be meant for another context.
    """
    if (schema_id := _id_in_path(call)) is None:
        return []
    state = call.state
    context, name = split_subject(call.request.parameter("subject"))
    holders = state.holders(schema_id, context)
    if name and context == DEFAULT_CONTEXT and not state.subjects.get(name):
        namesakes = (v for v in state.by_id[schema_id] if v.subject.endswith(f":{name}"))
        if other := next((v for v in namesakes if v.context != DEFAULT_CONTEXT), None):
            holders = state.holders(schema_id, other.context)
    return [version for version in holders if version.guid == holders[-1].guid]


async def _readable(call: RegistryCall, versions: list[StoredVersion]) -> StoredVersion:
    name = shorten(call.request.name)
    if not versions:
        raise RegistryApiError(ErrorCode.SCHEMA_NOT_FOUND, f"Schema {name} not found")
    async with aclosing(call.visible(reversed(versions))) as visible:
        async for version in visible:
            return version
    problem = (
        f"User:{call.caller.user} is denied. Schema {name} takes Describe on a topic that has it."
    )
    raise RegistryApiError(ErrorCode.FORBIDDEN, problem)


async def _body(call: RegistryCall, version: StoredVersion) -> JsonObject:
    return describe_schema(version) | {"schema": await call.text(version)}


async def _places(call: RegistryCall) -> list[StoredVersion]:
    await _readable(call, holders := _holders(call))
    deleted = call.flag("deleted")
    return [each async for each in call.visible(holders) if deleted or not each.deleted]
