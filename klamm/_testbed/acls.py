"""Checks the ACLs that a test gives, and puts them in force on its brokers."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from controller.metadata.acls import (
    CLUSTER_NAME,
    WILDCARD,
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
    label,
)
from klamm._testbed.brokers import HostedCluster
from klamm._testbed.errors import MistakeError, look_up
from klamm._testbed.security import HostedSecurity

Bindings: TypeAlias = list[tuple[ResourcePattern, AclEntry]]

_OPERATIONS = {name: each for each in Operation for name in (label(each), each.name)}
_OPERATIONS |= {name.lower(): each for name, each in _OPERATIONS.items()}
# The operations that mean something for each kind of resource, besides All.
_MEANINGFUL = {
    Resource.TOPIC: "Read Write Create Delete Alter Describe DescribeConfigs AlterConfigs",
    Resource.GROUP: "Read Delete Describe DescribeConfigs AlterConfigs",
    Resource.TRANSACTIONAL_ID: "Write Describe",
    Resource.CLUSTER: (
        "Create Alter Describe ClusterAction DescribeConfigs AlterConfigs IdempotentWrite"
    ),
}


def parse_acls(acls: Sequence[Mapping[str, Any]], security: HostedSecurity) -> Bindings:
    """Read the fields of `klamm.testing.Acl`s. Raises MistakeError for one that can do nothing."""
    return [binding for acl in acls for binding in _bindings(acl, security)]


async def change_acls(cluster: HostedCluster, bindings: Bindings, *, add: bool) -> None:
    """Add or remove ACLs, and return once every running broker goes by them."""
    cluster.metadata()
    first, *others = (broker.wiring for broker in cluster.running())
    if not first.authorizer.enabled:
        raise MistakeError("These brokers check no ACLs. Start them with acls=[].")
    for pattern, entry in [] if add else bindings:
        if entry not in first.authorizer.rules.entries.get(pattern, ()):
            what = f"{label(entry.operation)} on the {label(pattern.resource)} {pattern.name!r}"
            raise MistakeError(f"There is no such ACL for {entry.principal}: {what}.")
    for pattern, entry in bindings:
        await first.acls.alter(pattern, partial(_edited, entry, add))
    await first.acls.publish()
    for wiring in others:
        await wiring.acls.refresh()


def _edited(entry: AclEntry, add: bool, entries: Sequence[AclEntry]) -> list[AclEntry]:
    return [each for each in entries if each != entry] + [entry] * add


def _bindings(
    acl: Mapping[str, Any], security: HostedSecurity
) -> Iterator[tuple[ResourcePattern, AclEntry]]:
    user = acl["user"].removeprefix("User:")
    if user != WILDCARD and (security.users or user != "ANONYMOUS"):
        security.check_known(user)
    permission = Permission.DENY if acl["deny"] else Permission.ALLOW
    for pattern in _patterns(acl):
        meaningful = ["All", *_MEANINGFUL[pattern.resource].split()]
        advice = f"A {label(pattern.resource)} has {', '.join(meaningful)}."
        for name in acl["operations"]:
            known = _OPERATIONS if name in _OPERATIONS else {label(op): op for op in Operation}
            operation = look_up("operation", name, known, advice)
            if label(operation) not in meaningful:
                raise MistakeError(f"{name} means nothing for {pattern.name!r}. {advice}")
            yield pattern, AclEntry(f"User:{user}", WILDCARD, operation, permission)


def _patterns(acl: Mapping[str, Any]) -> Iterator[ResourcePattern]:
    kind = PatternType.PREFIXED if acl["prefixed"] else PatternType.LITERAL
    for resource in (Resource.TOPIC, Resource.GROUP, Resource.TRANSACTIONAL_ID):
        if (name := acl[resource.name.lower()]) is None:
            continue
        if name.endswith(WILDCARD) and (name != WILDCARD or acl["prefixed"]):
            raise MistakeError(
                f"{name!r} is no pattern. Give '*' alone for every name, "
                "or the beginning of a name with prefixed=True."
            )
        yield ResourcePattern(resource, kind, name)
    if acl["cluster"]:
        yield ResourcePattern(Resource.CLUSTER, PatternType.LITERAL, CLUSTER_NAME)
