"""Collects the facts that groups' lags depend on, and sums the lags up by topic and by member."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple

from client.admin.group_descriptions import MemberDescription
from client.survey import lag
from client.survey.lag import GroupPosition, LagTotal, LogFacts, PartitionLag
from client.survey.survey import Place, Survey
from protocol.messages.log_offsets import EARLIEST

# How many different offsets one survey looks up in the logs. It takes about 40 µs for each.
MAX_NEXT_RECORDS = 50_000


class GroupLag(NamedTuple):
    position: GroupPosition
    partitions: dict[Place, PartitionLag]
    topics: dict[str, LagTotal]
    total: LagTotal


async def group_lags(
    survey: Survey,
    positions: dict[str, GroupPosition],
    is_wanted: Callable[[str], bool] = lambda topic: True,
) -> AsyncIterator[tuple[str, GroupLag]]:
    """Give each group's lag in the wanted topics.

    It takes the groups out of `positions`, since a million offsets would take long to free at once.
    """
    places = {
        name: await _places(survey, positions[name], is_wanted)
        async for name in survey.in_slices(positions)
    }
    facts = await _facts(survey, [(positions[name], places[name]) for name in positions])
    async for name in survey.in_slices(list(positions)):
        found = GroupLag(position := positions.pop(name), {}, {}, LagTotal())
        async for place in survey.in_slices(places.pop(name)):
            one = found.partitions[place] = lag.partition_lag(position, place, facts)
            if place[0] not in found.topics:
                found.topics[place[0]] = LagTotal()
            found.topics[place[0]].add(one)
            found.total.add(one)
        yield name, found


async def member_lag(survey: Survey, group: GroupLag, member: MemberDescription) -> LagTotal:
    """The lag in a member's partitions. The members of a share group have partitions in common."""
    total = LagTotal()
    async for place in survey.in_slices(member.partitions):
        if one := group.partitions.get(place):
            total.add(one)
    return total


async def readers(survey: Survey, group: GroupLag) -> dict[Place, list[MemberDescription]]:
    """The members to which each partition is assigned."""
    found: dict[Place, list[MemberDescription]] = {}
    every = ((place, member) for member in group.position.members for place in member.partitions)
    async for place, member in survey.in_slices(every):
        found.setdefault(place, []).append(member)
    return found


async def _places(
    survey: Survey, group: GroupPosition, is_wanted: Callable[[str], bool]
) -> list[Place]:
    """The existing partitions that the group has a commit in, is assigned or subscribes to."""
    topics = {topic: None async for topic in survey.in_slices(group.topics())}

    def mentioned() -> Iterable[Place]:
        yield from group.commits
        for member in group.members:
            yield from member.partitions
        for topic in topics:
            yield from ((topic, index) for index in survey.partitions(topic))

    found = {
        place: None
        async for place in survey.in_slices(mentioned())
        if survey.leader(place) is not None and is_wanted(place[0])
    }
    return list(found)


async def _facts(survey: Survey, groups: list[tuple[GroupPosition, list[Place]]]) -> LogFacts:
    """Ask for the ends first, so that a transaction which begins later does not seem to hold."""

    def every() -> AsyncIterator[tuple[GroupPosition, Place]]:
        return survey.in_slices((group, place) for group, places in groups for place in places)

    facts = LogFacts(ends=await survey.offsets({place: None async for _, place in every()}))
    behind = {p: None async for group, p in every() if lag.may_be_behind(group, p, facts)}
    if not behind:
        return facts
    facts.starts = await survey.offsets(behind, EARLIEST)
    facts.stable = await survey.offsets(behind, stable=True)
    wanted: dict[tuple[Place, int], None] = {}
    async for group, place in every():
        offset = lag.next_offset(group, place, facts) if place in behind else None
        if offset is not None and offset < facts.ends[place]:
            wanted[place, offset] = None
            if len(wanted) > MAX_NEXT_RECORDS:
                del wanted[place, offset]
                survey.notes["Too many partitions lag to find the lag in time for all."] = None
                break
    found = await survey.next_records(wanted)
    facts.next_records, facts.now_ms = found, survey.clock.now_ms()
    return facts
