"""Finds the figures that `klamm groups` and `klamm topics` share with the console, as rows."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from client.admin.group_descriptions import GroupDescription, MemberDescription
from client.survey.client_survey import read_position, run_survey, topics_of
from client.survey.group_lags import GroupLag, group_lags
from client.survey.lag import PartitionLag
from client.survey.survey import COORDINATOR_MOVING, Place, Survey
from client.survey.transactions import HoldingTransaction
from klamm.cli.admin import output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError
from klamm.cli.admin.output import Row
from protocol.errors import KafkaError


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
            positions[name] = await read_position(brokers, name, group, brokers.timeout_ms)
        topics |= topics_of(positions[name])

    async def work(survey: Survey) -> list[Row]:
        every = group_lags(survey, dict(positions))
        return [row async for name, found in every for row in await rows_of(survey, name, found)]

    return await surveyed(brokers, topics, work)


async def surveyed(
    brokers: CommandClient, topics: Collection[str], work: Callable[[Survey], Awaitable[list[Row]]]
) -> list[Row]:
    """The rows that `work` finds. If figures are missing, standard error says why."""
    rows, notes = await run_survey(brokers, topics, brokers.timeout_ms, work)
    if notes:
        output.note(" ".join(["Some figures are missing.", *notes]))
    return rows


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


def holder_cell(holder: HoldingTransaction | None, as_json: bool) -> object:
    """An open transaction's fields, or a phrase that names it."""
    if not holder or as_json:
        return holder and holder._asdict()
    name = "" if holder.transactional_id is None else f" {holder.transactional_id!r}"
    producer = "" if holder.producer_id is None else f" of producer {holder.producer_id}"
    age = "" if holder.age_ms is None else f" for {holder.age_ms // 1000} s"
    return f"transaction{name}{producer}, open{age} from offset {holder.first_offset}"
