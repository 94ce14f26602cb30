"""Sets and reads quotas over a `Wire`. An entity is like {"user": "ann", "client-id": None}."""

from collections.abc import Mapping

from protocol.messages.admin import quotas
from tests.harness.requests import check
from tests.harness.wire import Wire

Entity = Mapping[str, str | None]


def quota_request(
    entity: Entity, values: Mapping[str, float | None], validate_only: bool = False
) -> quotas.AlterClientQuotasRequest:
    """A value of None removes its quota."""
    parts = [
        quotas.QuotaEntityData(entity_type=kind, entity_name=name) for kind, name in entity.items()
    ]
    edits = [
        quotas.QuotaOpData(key=key, value=value or 0, remove=value is None)
        for key, value in values.items()
    ]
    entry = quotas.AlterClientQuotasEntry(entity=parts, ops=edits)
    return quotas.AlterClientQuotasRequest(entries=[entry], validate_only=validate_only)


def set_quotas(wire: Wire, entity: Entity, **values: float | None) -> None:
    [result] = wire.call(quota_request(entity, values)).entries
    check(result.error_code, f"Setting quotas ({result.error_message})")


def find_quotas(
    wire: Wire, *filters: tuple[str, int, str | None], strict: bool = False
) -> dict[str, dict[str, float]] | int:
    """The quotas by a name like `client-id=None,user=ann`, or the error code."""
    wanted = [
        quotas.QuotaComponentData(entity_type=t, match_type=m, match=name) for t, m, name in filters
    ]
    response = wire.call(quotas.DescribeClientQuotasRequest(components=wanted, strict=strict))
    return response.error_code or {
        ",".join(sorted(f"{part.entity_type}={part.entity_name}" for part in entry.entity)): {
            quota.key: quota.value for quota in entry.values
        }
        for entry in response.entries or ()
    }
