"""The console's pages on ACLs and on quotas. Every broker has both in memory."""

from broker.http.api.request import ConsoleRequest, Json
from broker.quotas.client_quotas import FETCH, PRODUCE, TIME, quotas_in
from controller.metadata import entities
from controller.metadata.acls import (
    EVERYONE,
    WILDCARD,
    Operation,
    PatternType,
    Resource,
    ResourcePattern,
    label,
)

_ACL_COLUMNS = ("principal", "permission", "operation", "resource", "name", "host")
_QUOTAS = (PRODUCE, FETCH, TIME)


async def acls(request: ConsoleRequest) -> Json:
    """The ACLs. A filter also finds those that apply by a wildcard or a prefix."""
    request.viewer.require(Operation.DESCRIBE, Resource.CLUSTER)
    query, authorizer = request.query, request.wiring.authorizer
    if not authorizer.enabled:
        return {"enabled": False}
    search, kind = query.search(), query.text("resource")
    principal = query.text("principal").strip().casefold()
    stored = authorizer.rules.entries
    every = (
        (pattern, entry)
        for pattern in await request.survey.sort(list(stored))
        for entry in stored.get(pattern, ())
    )
    rows = [
        {
            "principal": entry.principal,
            "host": entry.host,
            "operation": label(entry.operation),
            "permission": label(entry.permission),
            "resource": label(pattern.resource),
            "name": pattern.name,
            "prefixed": pattern.type is PatternType.PREFIXED,
        }
        async for pattern, entry in request.survey.in_slices(every)
        if (principal in entry.principal.casefold() or entry.principal == EVERYONE)
        and _is_found(pattern, search)
        and kind in ("", label(pattern.resource))
    ]
    table = await query.table(request.host.clock, rows, _ACL_COLUMNS, "principal")
    return {"enabled": True, "open_by_default": request.config.acls.allow_everyone, **table}


def _is_found(pattern: ResourcePattern, search: str) -> bool:
    name = pattern.name.casefold()
    covers = search.startswith(name) if pattern.type is PatternType.PREFIXED else name == WILDCARD
    return covers or search in name


async def quotas(request: ConsoleRequest) -> Json:
    """The quotas. A user or a client id is null if the entity has none, and "" for the default."""
    request.viewer.require(Operation.DESCRIBE_CONFIGS, Resource.CLUSTER)
    query, known, rows = request.query, request.wiring.settings.entities, []
    search = query.search()
    async for entity in request.survey.in_slices(await request.survey.sort(list(known))):
        if entities.is_tenant(entity) and (limits := quotas_in(entity, known.get(entity, {}))):
            names = {kind: name or "" for kind, name in entities.split(entity).items()}
            if any(search in name.casefold() for name in names.values()):
                row = {"user": names.get(entities.USERS), "client": names.get(entities.CLIENTS)}
                rows.append({**row, **dict.fromkeys(_QUOTAS), **limits})
    return await query.table(request.host.clock, rows, ("user", "client", *_QUOTAS), "user")
