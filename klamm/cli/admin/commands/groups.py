"""`klamm groups` shows, resets and deletes groups, as kafka-consumer-groups.sh does.

It serves groups of the classic protocol and of the consumer protocol, and also share groups, as
kafka-share-groups.sh does. A share group's start offset stands where others have a committed one.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from datetime import datetime

from client.admin.group_descriptions import GroupDescription
from client.admin.offset_reset import OffsetReset, ResetTarget
from client.admin.share_groups import SHARE, ShareGroupAdmin, ShareOffset
from common.settings import MAX_LONG
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, missing
from protocol.errors import Code
from protocol.messages.log_offsets import LATEST
from protocol.names import TopicPartition, by_topic

# A partition that is offline or deleted must not hide the lag of the others.
_UNREADABLE = (Code.LEADER_NOT_AVAILABLE, Code.UNKNOWN_TOPIC_OR_PARTITION)


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    verbs.add("list", _list, "list the groups")
    for verb, work, summary in (
        ("lag", _lag, "show each partition's committed offset, lag and reader"),
        ("describe", _lag, "the same as lag"),
        ("members", _members, "show the members and their partitions"),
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
    add("--to-datetime", type=_time_ms, metavar="TIME", help="like 2025-03-01T09:30Z")
    add("--shift-by", type=options.number(-MAX_LONG, MAX_LONG), metavar="N", help="-N goes back")
    add = reset.add_mutually_exclusive_group().add_argument
    add("--dry-run", dest="execute", action="store_false", help="only show it (the default)")
    add("--execute", action="store_true", help="do it")
    reset.set_defaults(execute=False)

    add = verbs.add("delete", _delete, "delete groups, with their offsets").add_argument
    add("groups", nargs="+", type=options.name, metavar="GROUP")


def _time_ms(text: str) -> int:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a time like 2025-03-01T09:30Z") from None
    if time.tzinfo is None:
        raise ArgumentTypeError(f"{text!r} needs a time zone: end it with Z, or like +01:00")
    return max(0, round(time.timestamp() * 1000))


async def _list(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {
            "group": name,
            "protocol": group.group_type.lower() or "classic",
            "state": group.group_state,
        }
        for name, group in sorted((await brokers.admin.list_groups()).items())
    ]
    output.table(args, rows, "There are no groups.")


def _shared(brokers: CommandClient, name: str) -> ShareGroupAdmin:
    return ShareGroupAdmin(brokers, name, brokers.timeout_ms)


async def _describe(brokers: CommandClient, name: str) -> GroupDescription | None:
    return await brokers.admin.describe_group(name) or await _shared(brokers, name).describe()


async def _offsets(
    brokers: CommandClient, name: str, is_shared: bool
) -> dict[TopicPartition, ShareOffset]:
    """Where the group stands. Only a share group's coordinator knows the lag."""
    if is_shared:
        return await _shared(brokers, name).offsets()
    committed = await brokers.admin.fetch_offsets(name)
    return {partition: ShareOffset(at.offset, None) for partition, at in committed.items()}


async def _described(brokers: CommandClient, names: list[str]) -> dict[str, GroupDescription]:
    """Describe these groups, which must exist, or by default all."""
    groups = {}
    for name in names or sorted(await brokers.admin.list_groups()):
        if group := await _describe(brokers, name):
            groups[name] = group
        elif names:
            raise missing("Group", name)
    return groups


async def _lag(brokers: CommandClient, args: Namespace) -> None:
    rows = []
    for name, group in (await _described(brokers, args.groups)).items():
        committed = await _offsets(brokers, name, group.protocol == SHARE)
        readers = dict(by_topic((p, each) for each in group.members for p in each.partitions))
        partitions = sorted({*committed, *readers})
        ends = await brokers.admin.list_offsets(partitions, LATEST, skipped=_UNREADABLE)
        for partition in partitions:
            offset, lag = committed.get(partition, (None, None))
            end, members = ends.get(partition), readers.get(partition, ())
            if group.protocol != SHARE and offset is not None and end is not None:
                lag = end - offset
            rows.append(
                {
                    "group": name,
                    **partition._asdict(),
                    "committed": offset,
                    "end": end,
                    "lag": lag,
                    "client": _joined(each.client_id for each in members),
                    "host": _joined(each.host.lstrip("/") for each in members),
                }
            )
    output.table(args, rows, "There are no offsets and no assigned partitions.")


def _joined(names: Iterable[str]) -> str | None:
    """A partition of a share group may have several readers."""
    distinct = sorted(set(names))
    return ",".join(distinct) if distinct else None


async def _members(brokers: CommandClient, args: Namespace) -> None:
    rows = [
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
        }
        for name, group in (await _described(brokers, args.groups)).items()
        for member in group.members
    ]
    output.table(args, rows, "There are no members.")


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
