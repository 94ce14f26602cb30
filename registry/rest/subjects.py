"""The routes under /subjects and /compatibility."""

import re
from functools import partial

from registry.errors import ErrorCode, RegistryApiError, subject_not_found
from registry.rest.access import Right
from registry.rest.bodies import read_submission
from registry.rest.call import RegistryCall
from registry.service.deletion import find_version
from registry.service.references import LATEST
from registry.service.registration import Submission
from registry.storage.records import JsonObject, StoredVersion
from serdes.formats.schema import SchemaType
from serdes.subjects import referenced_subject

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]++")


async def names(call: RegistryCall) -> list[str]:
    state, wanted = call.state, call.wanted_states()
    found = (each async for each in call.subjects() if (not state.is_live(each)) in wanted)
    return await call.page(found)


async def numbers(call: RegistryCall) -> list[int]:
    subject, wanted = call.subject(Right.DESCRIBE), call.wanted_states()
    if not (versions := call.state.versions(subject, deleted=True in wanted)):
        raise subject_not_found(subject)
    return await call.page(call.in_slices(v.number for v in versions if v.deleted in wanted))


async def version(call: RegistryCall) -> JsonObject:
    return await call.described(_version(call))


async def text(call: RegistryCall) -> str:
    return await call.text(_version(call))


async def referrers(call: RegistryCall) -> list[int]:
    target = _version(call, deleted=call.version_number() != LATEST)
    found = call.visible(call.state.referrers[target.subject, target.number])
    ids = {each.id async for each in found if not each.deleted}
    return await call.page(call.in_slices(sorted(ids)))


async def latest_with_metadata(call: RegistryCall) -> JsonObject:
    """Find the latest version whose metadata has each `key` with its `value`."""
    subject, query = call.subject(Right.DESCRIBE), call.request.http.query
    wanted = dict(zip(query.get("key", ()), query.get("value", ()), strict=False))
    if not (versions := call.state.versions(subject, deleted=call.flag("deleted"))):
        raise subject_not_found(subject)
    async for each in call.in_slices(reversed(versions)):
        properties = each.content.properties()
        if all(properties.get(name) == value for name, value in wanted.items()):
            return await call.described(each)
    raise RegistryApiError(ErrorCode.SCHEMA_NOT_FOUND, "Schema not found")


async def register(call: RegistryCall) -> JsonObject:
    """Ids belong to the whole registry, so choosing one takes a right on the cluster."""
    submission = await _submission(call, Right.WRITE)
    if submission.id and call.services.settings.is_importing(submission.subject):
        call.caller.require(Right.ALTER_CONFIGS, None)
    reply = await call.described(await call.services.registrar.register(submission))
    sent = submission.content
    if sent.schema_type == SchemaType.PROTOBUF and _BASE64.fullmatch(sent.text):
        # Python's client keeps this reply for its deserializer, which takes only a descriptor.
        return reply | {"schema": sent.text}
    return reply


async def look_up(call: RegistryCall) -> JsonObject:
    submission = await _submission(call, Right.DESCRIBE)
    found = await call.services.registrar.look_up(submission, call.flag("deleted"))
    return await call.described(found)


async def check(call: RegistryCall) -> JsonObject:
    """Test a schema against the version in the path, or else against those that the level names."""
    submission = await _submission(call, Right.DESCRIBE)
    against: list[StoredVersion] | None = None
    if len(call.request.names) > 1:
        if (number := call.version_number()) == LATEST:
            against = call.state.versions(submission.subject)[-1:]
        else:
            against = [find_version(call.state, submission.subject, number, deleted=False)]
    problems = await call.services.registrar.check(submission, against)
    reply: JsonObject = {"is_compatible": not problems}
    return reply | {"messages": problems} if call.flag("verbose") else reply


async def delete_subject(call: RegistryCall) -> list[int]:
    subject = call.subject(Right.DELETE)
    return await call.services.deletions.delete_subject(subject, call.flag("permanent"))


async def delete_version(call: RegistryCall) -> int:
    subject, number = call.subject(Right.DELETE), call.version_number()
    return await call.services.deletions.delete_version(subject, number, call.flag("permanent"))


def _version(call: RegistryCall, deleted: bool = False) -> StoredVersion:
    subject, number = call.subject(Right.DESCRIBE), call.version_number()
    return find_version(call.state, subject, number, deleted or call.flag("deleted"))


async def _submission(call: RegistryCall, right: Right) -> Submission:
    """Read the schema in the body. Its references must be to subjects that the caller may see."""
    subject, submission = call.subject(right), await call.body(read_submission)
    may_see = partial(call.caller.require, Right.DESCRIBE)
    for reference in submission.content.references:
        may_see(referenced_subject(subject, reference.subject))
    return submission._replace(subject=subject, normalize=call.flag("normalize"), check=may_see)
