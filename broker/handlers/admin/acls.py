"""DescribeAcls, CreateAcls and DeleteAcls (KIP-140). Any broker serves them.

ACLs live in the metadata store. A change is in force on this broker before the response is sent,
and on the other brokers a moment later.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from broker.handlers.admin.error_reporting import errors_into
from broker.handlers.slices import grouped, listed, mapped
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer
from broker.security.acl.rules import AclIndex, canonical_host
from controller.metadata.acl_store import AclStore, Edit
from controller.metadata.acls import (
    CLUSTER_NAME,
    WILDCARD,
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)
from controller.store import StoreUnavailableError
from host.time_slice import LOOP_CLOCK, TimeSlice, sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin import acls as wire
from protocol.messages.admin.acls import ANY, MATCH

log = logging.getLogger(__name__)

Filter = wire.DescribeAclsRequest | wire.DeleteAclsFilter


class AclsHandler:
    def __init__(self, authorizer: Authorizer, store: AclStore) -> None:
        self._authorizer = authorizer
        self._store = store

    async def describe(
        self, context: RequestContext, request: wire.DescribeAclsRequest
    ) -> wire.DescribeAclsResponse:
        """Handle DescribeAcls: list the ACLs that match a filter."""
        refusal = wire.DescribeAclsResponse(resources=[])
        with errors_into(refusal):
            self._authorize(context, Operation.DESCRIBE)
            _check_filter(request)
        if refusal.error_code:
            return refusal
        with suppress(StoreUnavailableError):  # without the store, show the ACLs in memory
            await self._store.refresh()
        rules = self._authorizer.rules
        found = [
            _described(pattern, entries)
            async for pattern in sliced(_candidates(rules, request))
            if _selects(request, pattern)
            if (entries := [e for e in rules.entries.get(pattern, ()) if _matches(request, e)])
        ]
        return wire.DescribeAclsResponse(resources=found)

    async def create(
        self, context: RequestContext, request: wire.CreateAclsRequest
    ) -> wire.CreateAclsResponse:
        """Handle CreateAcls, with one write to the store for each resource pattern."""
        try:
            self._authorize(context, Operation.ALTER)
        except KafkaError as error:
            refusal = wire.AclCreationResult(error_code=error.code, error_message=error.message)
            return wire.CreateAclsResponse(results=[refusal] * len(request.creations))
        results = await listed(wire.AclCreationResult() for _ in request.creations)
        wanted: dict[ResourcePattern, list[tuple[AclEntry, wire.AclCreationResult]]] = {}
        odd_host = None
        async for creation, result in sliced(zip(request.creations, results, strict=True)):
            with errors_into(result):
                pattern, entry = _parse(creation)
                wanted.setdefault(pattern, []).append((entry, result))
            if odd_host is None and creation.host != WILDCARD and not _is_address(creation.host):
                odd_host = creation.host
        edits: dict[ResourcePattern, Edit] = await mapped(
            (pattern, partial(_with, [entry for entry, _ in items]))
            for pattern, items in wanted.items()
        )
        failures = await self._alter(edits)
        failed = ((failures[p], result) for p in failures for _, result in wanted[p])
        async for failure, result in sliced(failed):
            result.error_code, result.error_message = failure.code, failure.message
        if odd_host is not None:
            advice = "An ACL for the host %.255r matches nobody: give an IP address or *"
            log.warning(advice, odd_host)
        return wire.CreateAclsResponse(results=results)

    async def delete(
        self, context: RequestContext, request: wire.DeleteAclsRequest
    ) -> wire.DeleteAclsResponse:
        """Handle DeleteAcls: remove the ACLs that match each filter, and list them."""
        refusal = wire.DeleteAclsFilterResult(matching_acls=[])
        with errors_into(refusal):
            self._authorize(context, Operation.ALTER)
            await self._store.refresh()
        if refusal.error_code or not request.filters:
            return wire.DeleteAclsResponse(filter_results=[refusal] * len(request.filters))
        rules, time_slice = self._authorizer.rules, TimeSlice(LOOP_CLOCK)
        results = []
        removals: dict[ResourcePattern, _AclRemoval] = {}
        for index, wanted in enumerate(request.filters):
            results.append(wire.DeleteAclsFilterResult(matching_acls=[]))
            with errors_into(results[-1]):
                _check_filter(wanted)
                for pattern in _candidates(rules, wanted):
                    if _selects(wanted, pattern):
                        removals.setdefault(pattern, _AclRemoval()).add(index, wanted)
                    await time_slice.pause_if_over()
            await time_slice.pause_if_over()
        edits: dict[ResourcePattern, Edit] = {
            pattern: removal.edit
            async for pattern, removal in sliced(removals.items())
            if len(removal.edit(held := rules.entries.get(pattern, ()))) < len(held)
        }
        failures = await self._alter(edits)
        deleted = await grouped(
            (index, _deleted(pattern, entry, failures.get(pattern)))
            for pattern, removal in removals.items()
            for entry, index in removal.removed.items()
        )
        async for index, acls in sliced(deleted.items()):
            results[index].matching_acls = acls
        return wire.DeleteAclsResponse(filter_results=results)

    def _authorize(self, context: RequestContext, operation: Operation) -> None:
        self._authorizer.require(context, operation, Resource.CLUSTER)
        if not self._authorizer.enabled:
            problem = "No Authorizer is configured on the broker: set authorizer.class.name."
            raise KafkaError(Code.SECURITY_DISABLED, problem)

    async def _alter(self, edits: dict[ResourcePattern, Edit]) -> dict[ResourcePattern, KafkaError]:
        """Write the edits to the store. Return the error of each pattern that may be unchanged.

        Once the store has failed to answer, the remaining edits are not tried, since each would
        wait too.
        """
        failures = {}
        outage = None
        async for pattern, edit in sliced(edits.items()):
            try:
                if not outage:
                    await self._store.alter(pattern, edit)
            except KafkaError as error:
                failures[pattern] = error
            except StoreUnavailableError as error:
                outage = KafkaError(Code.REQUEST_TIMED_OUT, str(error))
            if outage:
                failures[pattern] = outage
        with suppress(StoreUnavailableError):  # brokers catch up when the store is back
            await self._store.publish()
        return failures


class _AclRemoval:
    """Deletes entries of one pattern. Each is reported under the first filter that it fits."""

    def __init__(self) -> None:
        # The index in the request of the first filter for each principal, host, operation and
        # permission, and which of those four a filter names. So no entry is tried on each filter.
        self._filters: dict[tuple[object, ...], int] = {}
        self._shapes: set[tuple[bool, ...]] = set()
        self.removed: dict[AclEntry, int] = {}  # with the index of the filter that matched

    def add(self, index: int, wanted: Filter) -> None:
        kinds = (
            None if kind == ANY else kind for kind in (wanted.operation, wanted.permission_type)
        )
        key = wanted.principal_filter, wanted.host_filter, *kinds
        self._filters.setdefault(key, index)
        self._shapes.add(tuple(part is not None for part in key))

    def edit(self, entries: Sequence[AclEntry]) -> list[AclEntry]:
        self.removed = {
            entry: index
            for entry in entries
            if (index := min(self._fitting(entry), default=None)) is not None
        }
        return [entry for entry in entries if entry not in self.removed]

    def _fitting(self, entry: AclEntry) -> Iterator[int]:
        for shape in self._shapes:
            key = tuple(part if named else None for part, named in zip(entry, shape, strict=True))
            if key in self._filters:
                yield self._filters[key]


def _with(new: Sequence[AclEntry], old: Sequence[AclEntry]) -> list[AclEntry]:
    return list(dict.fromkeys((*old, *new)))


def _parse(acl: wire.AclCreation) -> tuple[ResourcePattern, AclEntry]:
    """Turn an ACL of a request into the stored form. Raises KafkaError if it is not valid."""
    try:
        resource, kind = Resource(acl.resource_type), PatternType(acl.resource_pattern_type)
        operation, permission = Operation(acl.operation), Permission(acl.permission_type)
    except ValueError as error:
        raise KafkaError(Code.INVALID_REQUEST, f"In an ACL, {error}.") from None
    if resource is Resource.CLUSTER and acl.resource_name != CLUSTER_NAME:
        raise KafkaError(Code.INVALID_REQUEST, f"The cluster's only name is {CLUSTER_NAME}.")
    if ":" not in acl.principal:
        raise KafkaError(Code.INVALID_REQUEST, "A principal has a type, as in User:ann.")
    if permission is Permission.DENY:  # a denial that matches nobody would only seem to protect
        if not acl.principal.startswith("User:") or acl.principal != acl.principal.strip():
            raise KafkaError(Code.INVALID_REQUEST, "A denial needs a principal like User:ann.")
        if acl.host != WILDCARD and not _is_address(acl.host):
            raise KafkaError(Code.INVALID_REQUEST, "A denial's host must be an IP address or *.")
    entry = AclEntry(acl.principal, acl.host, operation, permission)
    return ResourcePattern(resource, kind, acl.resource_name), entry


def _is_address(host: str) -> bool:
    from ipaddress import ip_address

    with suppress(ValueError):
        return bool(ip_address(canonical_host(host)))
    return False


def _check_filter(wanted: Filter) -> None:
    if not (
        wanted.resource_type_filter in (ANY, *Resource)
        and wanted.pattern_type_filter in (ANY, MATCH, *PatternType)
        and wanted.operation in (ANY, *Operation)
        and wanted.permission_type in (ANY, *Permission)
    ):
        raise KafkaError(Code.INVALID_REQUEST, "The filter has an unknown type or operation.")


def _selects(wanted: Filter, pattern: ResourcePattern) -> bool:
    """Say whether a filter selects the types of one of its `_candidates`."""
    has_kind = wanted.pattern_type_filter in (ANY, MATCH, pattern.type)
    return has_kind and wanted.resource_type_filter in (ANY, pattern.resource)


def _candidates(rules: AclIndex, wanted: Filter) -> list[ResourcePattern]:
    """Return the stored patterns that a filter selects by name, which are all if it has none."""
    name, kind = wanted.resource_name_filter, wanted.pattern_type_filter
    resources = [r for r in Resource if wanted.resource_type_filter in (ANY, r)]
    kinds = [t for t in PatternType if kind in (ANY, MATCH, t)]
    if name is None:
        return list(rules.entries)
    if kind == MATCH:
        return [pattern for resource in resources for pattern in rules.covering(resource, name)]
    named = (ResourcePattern(resource, t, name) for resource in resources for t in kinds)
    return [pattern for pattern in named if pattern in rules.entries]


def _matches(wanted: Filter, entry: AclEntry) -> bool:
    """Say whether a filter selects an entry. A `*` is compared as text, and is no wildcard here."""
    return (
        wanted.principal_filter in (None, entry.principal)
        and wanted.host_filter in (None, entry.host)
        and wanted.operation in (ANY, entry.operation)
        and wanted.permission_type in (ANY, entry.permission)
    )


def _described(pattern: ResourcePattern, entries: Sequence[AclEntry]) -> wire.DescribeAclsResource:
    return wire.DescribeAclsResource(
        resource_type=pattern.resource,
        resource_name=pattern.name,
        pattern_type=pattern.type,
        acls=[
            wire.AclDescription(
                principal=principal, host=host, operation=operation, permission_type=permission
            )
            for principal, host, operation, permission in entries
        ],
    )


def _deleted(
    pattern: ResourcePattern, entry: AclEntry, failure: KafkaError | None
) -> wire.DeleteAclsMatchingAcl:
    return wire.DeleteAclsMatchingAcl(
        error_code=failure.code if failure else Code.NONE,
        error_message=failure.message if failure else None,
        resource_type=pattern.resource,
        resource_name=pattern.name,
        pattern_type=pattern.type,
        principal=entry.principal,
        host=entry.host,
        operation=entry.operation,
        permission_type=entry.permission,
    )
