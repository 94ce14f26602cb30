"""`klamm groups` shows, resets and deletes groups, as kafka-consumer-groups.sh does.

It serves groups of the classic protocol and of the consumer protocol, and also share groups, as
kafka-share-groups.sh does. A share group's start offset stands where others have a committed one.
"""

from argparse import ArgumentParser, Namespace

from client.admin.group_descriptions import GroupDescription
from client.admin.offset_reset import OffsetReset, ResetTarget
from client.admin.share_groups import SHARE, ShareGroupAdmin
from client.survey.group_lags import GroupLag, member_lag, readers
from client.survey.survey import COORDINATOR_MOVING_NOTE, Survey
from client.survey.transactions import name_transactions
from common.settings import MAX_LONG
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, missing
from klamm.cli.admin.figures import explaining_moves, lag_row, rows_of_lags
from klamm.cli.admin.output import Row
from protocol.messages.groups.group_admin import ListedGroup
from protocol.names import OFFSETS_TOPIC


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    verbs.add("list", _list, "list the groups")
    for verb, work, summary in (
        ("lag", _lag, "show each partition's committed offset, lag and reader"),
        ("describe", _lag, "the same as lag"),
        ("members", _members, "show the members, with their partitions and lag"),
    ):
        add = verbs.add(verb, work, summary).add_argument
        add("groups", nargs="*", type=options.name, metavar="GROUP", help="default: all")

    reset = verbs.add("reset", _reset, "move the offsets of a group that has no members")
    reset.add_argument("group", type=options.name, metavar="GROUP")
    reset.add_argument(
        "--topic",
        action="append",
        type=options.selection,
        metavar="TOPIC[:0,1]",
        help="may be repeated (default: wherever the group has an offset)",
    )
    reset.add_argument("--share", action="store_true", help="a new group is to be a share group")
    add = reset.add_mutually_exclusive_group(required=True).add_argument
    add("--to-earliest", action="store_true", help="the first record that is kept")
    add("--to-latest", action="store_true", help="the end")
    add("--to-offset", type=options.number(0, MAX_LONG), metavar="N")
    add("--to-datetime", type=options.time_ms, metavar="TIME", help="like 2025-03-01T09:30Z")
    add("--shift-by", type=options.number(-MAX_LONG, MAX_LONG), metavar="N", help="-N goes back")
    add = reset.add_mutually_exclusive_group().add_argument
    add("--dry-run", dest="execute", action="store_false", help="only show it (the default)")
    add("--execute", action="store_true", help="do it")
    reset.set_defaults(execute=False)

    add = verbs.add("delete", _delete, "delete groups, with their offsets").add_argument
    add("groups", nargs="+", type=options.name, metavar="GROUP")


async def _listed(brokers: CommandClient) -> dict[str, ListedGroup]:
    """All groups. Brokers list only their own, so nobody lists a group without a coordinator."""
    await brokers.retry(lambda: brokers.refresh([OFFSETS_TOPIC]), brokers.timeout_ms)
    if any(each.leader_id < 0 for each in brokers.topics[OFFSETS_TOPIC].partitions):
        output.note(f"Some groups may be missing. {COORDINATOR_MOVING_NOTE}")
    return await brokers.admin.list_groups()


async def _list(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {
            "group": name,
            "protocol": group.group_type.lower() or "classic",
            "state": group.group_state,
        }
        for name, group in sorted((await _listed(brokers)).items())
    ]
    output.table(args, rows, "There are no groups.")


def _shared(brokers: CommandClient, name: str) -> ShareGroupAdmin:
    return ShareGroupAdmin(brokers, name, brokers.timeout_ms)


async def _describe(brokers: CommandClient, name: str) -> GroupDescription | None:
    return await brokers.admin.describe_group(name) or await _shared(brokers, name).describe()


async def _described(brokers: CommandClient, names: list[str]) -> dict[str, GroupDescription]:
    """Describe these groups, which must exist, or by default all."""
    groups = {}
    for name in names or sorted(await _listed(brokers)):
        with explaining_moves(name):
            group = await _describe(brokers, name)
        if group:
            groups[name] = group
        elif names:
            raise missing("Group", name)
    return groups


async def _lag(brokers: CommandClient, args: Namespace) -> None:
    async def rows(survey: Survey, name: str, found: GroupLag) -> list[Row]:
        reading = await readers(survey, found)
        held = {p: at for p, one in found.partitions.items() if (at := one.held_from) is not None}
        holders = await name_transactions(survey, held)
        return [
            {"group": name}
            | lag_row(place, one, reading.get(place, []), holders.get(place), args.json)
            for place, one in sorted(found.partitions.items())
        ]

    found = await rows_of_lags(brokers, await _described(brokers, args.groups), rows)
    output.table(args, found, "There are no offsets and no assigned partitions.")


async def _members(brokers: CommandClient, args: Namespace) -> None:
    groups = await _described(brokers, args.groups)

    async def rows(survey: Survey, name: str, found: GroupLag) -> list[Row]:
        group, listed = groups[name], list[Row]()
        for member in group.members:
            total = await member_lag(survey, found, member)
            has_lag = total.partitions and group.protocol != SHARE  # which shares its partitions
            listed.append(
                {
                    "group": name,
                    "protocol": group.protocol,
                    "state": group.state,
                    "assignor": group.assignor,
                    "member": member.id,
                    "instance": member.instance_id,
                    "client": member.client_id,
                    "host": member.host.lstrip("/"),
                    "partitions": list(map(str, sorted(member.partitions))),
                    "lag": total.lag if has_lag else None,
                    "lag_ms": total.lag_ms if has_lag else None,
                }
            )
        return listed

    active = {name: group for name, group in groups.items() if group.members}
    output.table(args, await rows_of_lags(brokers, active, rows), "There are no members.")


def _require_empty(name: str, group: GroupDescription | None) -> None:
    if group and group.members:
        members = output.counted(len(group.members), "member")
        raise CommandError(f"Group {name!r} has {members}; stop its consumers first.")


async def _reset(brokers: CommandClient, args: Namespace) -> None:
    reset = OffsetReset(brokers, args.group, brokers.timeout_ms)
    group = await reset.describe()
    is_shared = group.protocol == SHARE if group else args.share
    if args.share and not is_shared:
        raise CommandError(f"Group {args.group!r} is not a share group.")
    if not group and not args.topic:
        raise missing("Group", args.group)
    if args.execute:
        _require_empty(args.group, group)
    old = await reset.offsets(is_shared)
    names = list(await brokers.select(args.topic)) if args.topic else sorted(old)
    if not names:
        raise CommandError(f"Group {args.group!r} has no offsets; name a topic with --topic.")
    moves = await reset.plan(names, old, _target(args))
    if args.execute:
        await reset.apply(moves, is_shared)
    rows = [{**name._asdict(), "old": move.old, "new": move.new} for name, move in moves.items()]
    output.table(args, rows)
    if not args.execute:
        output.note("This was a dry run. Add --execute to move the offsets.")


def _target(args: Namespace) -> ResetTarget:
    if args.to_datetime is not None:
        return ResetTarget("time", args.to_datetime)
    if args.to_offset is not None:
        return ResetTarget("offset", args.to_offset)
    if args.shift_by is not None:
        return ResetTarget("shift", args.shift_by)
    return ResetTarget("earliest" if args.to_earliest else "latest")


async def _delete(brokers: CommandClient, args: Namespace) -> None:
    groups = await _described(brokers, args.groups)
    for name, group in groups.items():
        _require_empty(name, group)
    for name in groups:
        await brokers.admin.delete_group(name)
        output.done(args, f"Deleted group {name}.", group=name, deleted=True)
