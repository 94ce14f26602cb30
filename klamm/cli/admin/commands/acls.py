"""`klamm acls` lists, adds and removes ACLs, as kafka-acls.sh does.

All three verbs take the same options, so what was added is removed in the same way. For `list` and
`remove`, an option that is left out matches anything.
"""

import ipaddress
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from inspect import get_annotations
from typing import NamedTuple, TypeVar

from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.messages.admin import acls
from protocol.messages.admin.acls import ANY, LITERAL, MATCH

T = TypeVar("T")

_PREFIXED = 4
_DENY, _ALLOW = 2, 3
_TOPIC, _GROUP, _CLUSTER, _TRANSACTIONAL_ID = 2, 3, 4, 5
_RESOURCES = dict(enumerate(("Topic", "Group", "Cluster", "TransactionalId", "Token", "User"), 2))
_OPERATION_NAMES = (
    *("All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction"),
    *("DescribeConfigs", "AlterConfigs", "IdempotentWrite", "CreateTokens", "DescribeTokens"),
)
_OPERATIONS = dict(enumerate(_OPERATION_NAMES, 2))

# As kafka-acls.sh grants them.
_PRODUCER = {_TOPIC: ("Write", "Describe", "Create"), _TRANSACTIONAL_ID: ("Write", "Describe")}
_CONSUMER = {_TOPIC: ("Read", "Describe"), _GROUP: ("Read",)}


class _AclBinding(NamedTuple):
    """An ACL, or with ANY and None in it a filter. The fields are in the order of the wire."""

    resource: int
    name: str | None
    pattern: int
    principal: str | None
    host: str | None
    operation: int
    permission: int


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    for verb, work, summary in (
        ("list", _list, "show all ACLs, or those that bear on a principal or a resource"),
        ("add", _add, "allow or deny operations"),
        ("remove", _remove, "remove the ACLs that match"),
    ):
        add = verbs.add(verb, work, summary).add_argument
        for flag in "--allow", "--deny":
            flags = flag, f"{flag}-principal"
            add(*flags, action="append", type=_principal, default=[], metavar="User:NAME")
        for flag in "--topic", "--group", "--transactional-id":
            add(flag, action="append", type=options.name, default=[], metavar="NAME")
        add("--cluster", action="store_true")
        add("--prefixed", action="store_true", help="the names are prefixes")
        known = ", ".join(_OPERATION_NAMES[:-2])
        add("--operation", action="append", type=_operation, default=[], help=known)
        add("--producer", action="store_true", help="what writing takes")
        add("--consumer", action="store_true", help="what reading in a group takes")
        add("--host", action="append", type=_host, metavar="IP", help="default: any")


def _principal(text: str) -> str:
    if not re.fullmatch(r"\w+:.+", options.name(text), re.DOTALL):
        raise ArgumentTypeError(f"{text!r} is not a principal, like User:alice")
    if text.lower().startswith("user:") and not text.startswith("User:"):
        raise ArgumentTypeError(f"{text!r} would match nobody: write User:{text[5:]}")
    return text


def _operation(text: str) -> int:
    for code, name in _OPERATIONS.items():
        if name.lower() == re.sub("[-_]", "", text.lower()):
            return code
    raise ArgumentTypeError(f"{text!r} is not one of {', '.join(_OPERATION_NAMES[:-2])}")


def _host(text: str) -> str:
    try:
        if text != "*":
            ipaddress.ip_address(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not an IP address") from None
    return text


def _wanted(args: Namespace, unprefixed: int = LITERAL) -> list[_AclBinding]:
    """An ACL or a filter for each combination of the resources, users, operations and hosts."""
    pattern = _PREFIXED if args.prefixed else unprefixed
    named = {_TOPIC: args.topic, _GROUP: args.group, _TRANSACTIONAL_ID: args.transactional_id}
    resources = [(kind, name, pattern) for kind, names in named.items() for name in names]
    if args.cluster:
        resources.append((_CLUSTER, "kafka-cluster", LITERAL))
    principals = [(p, _ALLOW) for p in args.allow] + [(p, _DENY) for p in args.deny]
    wanted = (
        _AclBinding(kind, name, pattern, principal, host, operation, permission)
        for kind, name, pattern in resources or [(ANY, None, _PREFIXED if args.prefixed else ANY)]
        for operation in _operations(args, kind)
        for principal, permission in principals or [(None, ANY)]
        for host in args.host or [None]
    )
    return list(dict.fromkeys(wanted))


def _operations(args: Namespace, resource: int) -> list[int]:
    roles = [role for role, on in ((_PRODUCER, args.producer), (_CONSUMER, args.consumer)) if on]
    codes = [*args.operation, *(_operation(n) for role in roles for n in role.get(resource, ()))]
    if roles and not codes:
        raise CommandError(
            "--producer goes with --topic and --transactional-id, "
            "and --consumer with --topic and --group.",
            ExitStatus.USAGE,
        )
    return codes or [ANY]


def _show(args: Namespace, found: Iterable[_AclBinding]) -> None:
    rows = [
        {
            "principal": acl.principal,
            "permission": "allow" if acl.permission == _ALLOW else "deny",
            "operation": _OPERATIONS.get(acl.operation, str(acl.operation)),
            "resource": _RESOURCES.get(acl.resource, str(acl.resource)),
            "pattern": "prefixed" if acl.pattern == _PREFIXED else "literal",
            "name": acl.name,
            "host": acl.host,
        }
        for acl in sorted(set(found), key=lambda acl: (acl.principal, acl))
    ]
    output.table(args, rows, "No ACL matches.")


def _as(message: type[T], acl: _AclBinding) -> T:
    """Make a message of an ACL. Three messages have its fields, each under its own names."""
    return message(**dict(zip(get_annotations(message), acl, strict=True)))


def _from(match: object) -> _AclBinding:
    """An ACL that was deleted. In the response, its fields follow an error code and a message."""
    return _AclBinding(*(getattr(match, name) for name in list(get_annotations(type(match)))[2:]))


async def _list(brokers: CommandClient, args: Namespace) -> None:
    found = []
    for wanted in _wanted(args, MATCH):
        request = _as(acls.DescribeAclsRequest, wanted)
        for each in (await brokers.admin.call(request)).resources:
            pattern = each.resource_type, each.resource_name, each.pattern_type
            found += [
                _AclBinding(*pattern, acl.principal, acl.host, acl.operation, acl.permission_type)
                for acl in each.acls
            ]
    _show(args, found)


async def _add(brokers: CommandClient, args: Namespace) -> None:
    new = [acl._replace(host=acl.host or "*") for acl in _wanted(args)]
    for lacking, what in (
        (new[0].permission == ANY, "whom: --allow or --deny"),
        (new[0].resource == ANY, "where: --topic, --group, --transactional-id or --cluster"),
        (new[0].operation == ANY, "what: --operation, --producer or --consumer"),
    ):
        if lacking:
            raise CommandError(f"Say {what}.", ExitStatus.USAGE)
    request = acls.CreateAclsRequest(creations=[_as(acls.AclCreation, acl) for acl in new])
    await brokers.admin.call(request)
    _show(args, new)


async def _remove(brokers: CommandClient, args: Namespace) -> None:
    wanted = _wanted(args)
    if wanted[0].permission == wanted[0].resource == ANY:
        raise CommandError("Name a principal or a resource whose ACLs are to go.", ExitStatus.USAGE)
    request = acls.DeleteAclsRequest(filters=[_as(acls.DeleteAclsFilter, acl) for acl in wanted])
    response = await brokers.admin.call(request)
    removed = [_from(acl) for result in response.filter_results for acl in result.matching_acls]
    if not removed:
        raise CommandError("No ACL matches; one on a prefix needs --prefixed.", ExitStatus.MISSING)
    _show(args, removed)
