"""`klamm quotas` shows and sets the quotas of users and client ids (KIP-546)."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.messages.admin import quotas

_KINDS = ("user", "client-id")
_DEFAULT = "<default>"


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    show = verbs.add("list", _list, "show the quotas that are set")
    change = verbs.add("set", _set, "set quotas")
    change.add_argument(
        "quotas",
        nargs="+",
        type=_quota,
        metavar="name=value",
        help="producer_byte_rate or consumer_byte_rate, like 1MB; or request_percentage",
    )
    unset = verbs.add("unset", _unset, "remove quotas")
    unset.add_argument("names", nargs="+", type=options.name, metavar="name")
    for verb in show, change, unset:
        for kind in _KINDS:
            add = verb.add_mutually_exclusive_group().add_argument
            add(f"--{kind}", dest=kind, type=options.name, metavar="NAME")
            add(
                f"--default-{kind}",
                dest=kind,
                action="store_const",
                const=_DEFAULT,
                help=f"each {kind} that has no quota of its own",
            )


def _quota(text: str) -> quotas.QuotaOpData:
    name, value = options.pair(text)
    if name.endswith("_byte_rate"):
        return quotas.QuotaOpData(key=name, value=options.byte_count(value))
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        raise ArgumentTypeError(f"{name} takes a number, not {value!r}")
    return quotas.QuotaOpData(key=name, value=float(value))


def _named(args: Namespace) -> dict[str, str]:
    named = {kind: name for kind in _KINDS if (name := getattr(args, kind))}
    if named.get("user", "").startswith("User:"):
        raise CommandError("--user takes the name without User:", ExitStatus.USAGE)
    return named


async def _list(brokers: CommandClient, args: Namespace) -> None:
    named = _named(args)
    response = await brokers.admin.call(quotas.DescribeClientQuotasRequest(components=[]))
    found = []
    for entry in response.entries or ():
        entity = {
            part.entity_type: _DEFAULT if part.entity_name is None else part.entity_name
            for part in entry.entity
        }
        if named.items() <= entity.items() and "ip" not in entity:
            user, client_id = map(entity.get, _KINDS)
            found += [(user, client_id, each.key, each.value) for each in entry.values]
    rows = [
        {"user": user, "client_id": client, "quota": key, "value": n if n % 1 else round(n)}
        for user, client, key, n in sorted(found, key=lambda row: [t or "" for t in row[:3]])
    ]
    output.table(args, rows, "No quota is set.")


async def _set(brokers: CommandClient, args: Namespace) -> None:
    await _alter(brokers, args, args.quotas)
    names = [quota.key for quota in args.quotas]
    output.done(args, f"Set {', '.join(names)}.", set=names)


async def _unset(brokers: CommandClient, args: Namespace) -> None:
    await _alter(brokers, args, [quotas.QuotaOpData(key=name, remove=True) for name in args.names])
    output.done(args, f"Unset {', '.join(args.names)}.", unset=args.names)


async def _alter(brokers: CommandClient, args: Namespace, edits: list[quotas.QuotaOpData]) -> None:
    entity = [
        quotas.QuotaEntityData(entity_type=kind, entity_name=None if name == _DEFAULT else name)
        for kind, name in _named(args).items()
    ]
    if not entity:
        raise CommandError("Say whose: --user, --client-id or their defaults.", ExitStatus.USAGE)
    request = quotas.AlterClientQuotasRequest(
        entries=[quotas.AlterClientQuotasEntry(entity=entity, ops=edits)]
    )
    await brokers.admin.call(request)
