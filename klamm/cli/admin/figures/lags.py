"""Finds groups' lags for `klamm groups`, and puts their causes into words."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from client.admin.group_descriptions import GroupDescription, MemberDescription
from client.admin.share_groups import GROUP_RESOURCE, SHARE, ShareGroupAdmin
from client.survey.group_lags import GroupLag, group_lags
from client.survey.lag import GroupPosition, PartitionLag
from client.survey.survey import COORDINATOR_MOVING, Offsets, Place, Survey
from client.survey.transactions import HoldingTransaction
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError
from klamm.cli.admin.figures.survey import holder_cell, surveyed
from klamm.cli.admin.output import Row
from protocol.errors import Code, KafkaError


@contextmanager
def explaining_moves(group: str) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        if error.code not in COORDINATOR_MOVING:
            raise
        raise CommandError(
            f"Group {group!r} is moving to another coordinator, and none has taken it over yet; "
            "are enough brokers running?"
        ) from None


async def rows_of_lags(
    brokers: CommandClient,
    groups: Mapping[str, GroupDescription],
    rows_of: Callable[[Survey, str, GroupLag], Awaitable[list[Row]]],
) -> list[Row]:
    """The rows that `rows_of` makes of each group's lag."""
    positions, topics = {}, set[str]()
    for name, group in groups.items():
        with explaining_moves(name):
            positions[name] = position = await _position(brokers, name, group)
        assigned = (place for member in group.members for place in member.partitions)
        topics.update(position.topics(), (topic for topic, _ in (*position.commits, *assigned)))

    async def work(survey: Survey) -> list[Row]:
        every = group_lags(survey, dict(positions))
        return [row async for name, found in every for row in await rows_of(survey, name, found)]

    return await surveyed(brokers, topics, work)


async def _position(brokers: CommandClient, name: str, group: GroupDescription) -> GroupPosition:
    if group.protocol != SHARE:
        committed = await brokers.admin.fetch_offsets(name)
        commits: Offsets = {place: at.offset for place, at in committed.items()}
        return GroupPosition(group.members, commits)
    offsets = await ShareGroupAdmin(brokers, name, brokers.timeout_ms).offsets()
    try:
        described = (await brokers.admin.describe_configs([name], GROUP_RESOURCE)).get(name, ())
    except KafkaError as error:
        if error.code != Code.GROUP_AUTHORIZATION_FAILED:
            raise
        described = ()  # then it counts as a group whose consumers choose for themselves
    settings = {each.name: each.value for each in described}
    return GroupPosition.of_share_group(group.members, offsets, settings)


def lag_row(
    place: Place,
    one: PartitionLag,
    members: Sequence[MemberDescription],
    holder: HoldingTransaction | None,
    as_json: bool,
) -> dict[str, object]:
    """A partition's row. The causes of its lag are fields in JSON, and words in a table."""
    row: dict[str, object] = {
        "topic": place[0],
        "partition": place[1],
        "committed": one.committed,
        "end": one.end,
        "lag": one.lag,
        "client": _joined(each.client_id for each in members),
        "host": _joined(each.host.lstrip("/") for each in members),
        "member": _joined(each.instance_id or each.id for each in members),
        "lag_ms": one.lag_ms,
    }
    if as_json:
        causes = {"expired": one.expired, "past_end": one.past_end, "held": one.held}
        return row | causes | {"held_by": holder_cell(holder, as_json)}
    notes = (
        one.committed is None and "never committed",
        one.expired and f"{one.expired} expired unread",
        one.past_end and f"committed {one.past_end} past the end",
        holder and f"{one.held} held by {holder_cell(holder, as_json)}",
    )
    return row | {"note": "; ".join(str(note) for note in notes if note)}


def _joined(names: Iterable[str]) -> str | None:
    """A partition of a share group may have several readers."""
    distinct = sorted(set(names))
    return ",".join(distinct) if distinct else None
