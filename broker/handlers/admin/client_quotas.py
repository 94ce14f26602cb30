"""DescribeClientQuotas and AlterClientQuotas (KIP-546). Any broker serves them.

A quota is a setting of an entity in the metadata store: a user, a client id, or both. A user's
SCRAM credentials are settings of the same entity, and are neither shown nor changed here.
`broker/quotas/` enforces the quotas.
"""

import math
from collections.abc import Sequence
from functools import partial

from broker.handlers.admin.error_reporting import errors_into
from broker.network.request_context import RequestContext
from broker.quotas.client_quotas import FETCH, PRODUCE, TIME, quotas_in
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from common.settings import MAX_LONG
from controller.metadata import entities
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import CLIENTS, USERS, Names
from host.time_slice import LOOP_CLOCK, finish_steps, sliced, sort_in_steps
from protocol.errors import Code, KafkaError
from protocol.messages.admin import quotas as wire

_KINDS = {"user": USERS, "client-id": CLIENTS}
_TYPES = {kind: entity_type for entity_type, kind in _KINDS.items()}
_IP = "ip"
# Kafka has these quotas and klamm does not. They can only be removed.
_NOT_BUILT = ("controller_mutation_rate", "connection_creation_rate")


class ClientQuotasHandler:
    def __init__(self, settings: DynamicConfigManager, authorizer: Authorizer) -> None:
        self._settings = settings
        self._authorizer = authorizer

    async def describe(
        self, context: RequestContext, request: wire.DescribeClientQuotasRequest
    ) -> wire.DescribeClientQuotasResponse:
        refusal = wire.DescribeClientQuotasResponse()
        with errors_into(refusal):
            self._authorizer.require(context, Operation.DESCRIBE_CONFIGS, Resource.CLUSTER)
            _check_filters(request.components)
            await self._settings.catch_up()
        if refusal.error_code:
            return refusal
        described = []
        known = self._settings.entities
        async for entity in sliced(await finish_steps(LOOP_CLOCK, sort_in_steps(list(known)))):
            own = known.get(entity, {})
            names = {_TYPES[kind]: name for kind, name in entities.split(entity).items()}
            if _matches(names, request) and (quotas := quotas_in(entity, own)):
                described.append(_described(names, quotas))
        return wire.DescribeClientQuotasResponse(entries=described)

    async def alter(
        self, context: RequestContext, request: wire.AlterClientQuotasRequest
    ) -> wire.AlterClientQuotasResponse:
        results = []
        async for entry in sliced(request.entries):
            result = wire.AlterClientQuotasResult(entity=entry.entity)
            with errors_into(result):
                self._authorizer.require(context, Operation.ALTER_CONFIGS, Resource.CLUSTER)
                entity, changes = entities.join(_names(entry.entity)), _changes(entry.ops)
                if not request.validate_only:
                    await self._settings.alter(entity, partial(_edited, changes))
            results.append(result)
        return wire.AlterClientQuotasResponse(entries=results)


def _described(names: Names, quotas: dict[str, float]) -> wire.DescribeClientQuotasEntry:
    return wire.DescribeClientQuotasEntry(
        entity=[wire.QuotaEntityData(entity_type=t, entity_name=n) for t, n in names.items()],
        values=[wire.QuotaValueData(key=key, value=value) for key, value in quotas.items()],
    )


def _invalid(message: str) -> KafkaError:
    return KafkaError(Code.INVALID_REQUEST, message)


def _check_filters(filters: Sequence[wire.QuotaComponentData]) -> None:
    types = [wanted.entity_type for wanted in filters]
    for wanted in filters:
        if not wanted.entity_type:
            raise _invalid("A filter has an empty entity type.")
        if wanted.entity_type not in (*_KINDS, _IP):
            problem = f"There is no entity type {wanted.entity_type}; use user or client-id."
            raise KafkaError(Code.UNSUPPORTED_VERSION, problem)
        if wanted.match_type not in (wire.EXACT, wire.DEFAULT, wire.ANY):
            raise _invalid(f"There is no match type {wanted.match_type}.")
        if wanted.match_type == wire.EXACT and wanted.match is None:
            raise _invalid("An exact match needs a name.")
    if len(set(types)) < len(types):
        raise _invalid("Two filters have the same entity type.")
    if _IP in types and len(types) > 1:
        raise _invalid("A filter for an IP cannot go with one for a user or a client id.")


def _matches(names: Names, request: wire.DescribeClientQuotasRequest) -> bool:
    """Say whether an entity passes every filter of the request."""
    for wanted in request.components:
        if wanted.entity_type not in names:
            return False
        name = wanted.match if wanted.match_type == wire.EXACT else None
        if wanted.match_type != wire.ANY and names[wanted.entity_type] != name:
            return False
    return not request.strict or len(names) == len(request.components)


def _names(parts: Sequence[wire.QuotaEntityData]) -> Names:
    """Return the user and the client id that an entity has. A name of None means the default."""
    if not parts:
        raise _invalid("An entity needs a user or a client id.")
    for part in parts:
        if part.entity_type not in _KINDS:
            raise _invalid(f"klamm has quotas for a user or client-id, not {part.entity_type!r}.")
        if part.entity_name == "":
            raise _invalid(f"The name of a {part.entity_type} must not be empty.")
    return {_KINDS[part.entity_type]: part.entity_name for part in parts}


def _changes(edits: Sequence[wire.QuotaOpData]) -> dict[str, str | None]:
    """Return the new values as Kafka stores them, with None for a removal. Raises KafkaError."""
    changes: dict[str, str | None] = {}
    for edit in edits:
        key, value = edit.key, edit.value
        if key not in (PRODUCE, FETCH, TIME) and not (edit.remove and key in _NOT_BUILT):
            raise _invalid(f"klamm has no quota {key!r}, only {PRODUCE}, {FETCH} and {TIME}.")
        if edit.remove:
            changes[key] = None
        elif not 0 < value <= float(MAX_LONG):
            raise _invalid(f"{key} must be above 0 and at most {MAX_LONG}, not {value}.")
        elif key == TIME:
            changes[key] = repr(value)
        elif value < 1 or not math.isclose(value, round(value), rel_tol=0, abs_tol=1e-6):
            raise _invalid(f"{key} must be a whole number, not {value}.")
        else:
            changes[key] = str(min(round(value), MAX_LONG))
    return changes


def _edited(changes: dict[str, str | None], settings: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in (settings | changes).items() if value is not None}
