"""The console's pages on groups: consumer groups of either protocol, and share groups.

A group's figures count the topics that the viewer may describe.
"""

import heapq
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import fields
from functools import cache, partial

from broker.http.access.viewer import Viewer
from broker.http.api.holding import as_seen_by
from broker.http.api.query import numbers_first
from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import visible_topic
from broker.http.survey import MOVING, GroupListing
from broker.security.acl.authorizer import Operation, Resource
from client.admin.group_descriptions import MemberDescription
from client.admin.share_groups import SHARE
from client.survey.group_lags import GroupLag, group_lags, member_lag, readers
from client.survey.lag import LagTotal
from client.survey.survey import DENIED_NOTE
from client.survey.transactions import name_transactions
from host.http import HttpError

MAX_MEMBERS = 200  # shown of one group
_NAMED = 3  # of a group's topics, a partition's readers and the transactions that hold a group

_FIGURES = [field.name for field in fields(LagTotal)]
_OF_LISTING = "id", "state", "type"
_GROUP_COLUMNS = *_OF_LISTING, "members", "topics", "lag", "lag_ms"
_MEMBER_COLUMNS = "name", "client_id", "host", "partitions", "lag", "lag_ms"
_PARTITION_COLUMNS = "name", "reader", "committed", "end", "lag", "lag_ms"


async def groups(request: ConsoleRequest) -> Json:
    """The list of groups. The lags are looked up only for its page, unless it is sorted by one."""
    survey, query = request.survey, request.query
    order = query.order(_GROUP_COLUMNS, "id")
    listed = await _visible_groups(request)
    if order.column in _OF_LISTING:
        listed = await order.sort(survey.clock, listed, lambda one: getattr(one, order.column))
        shown, position = query.page(listed)
        rows: Sequence[Json] = await _group_rows(request, shown, _may_describe(request.viewer))
    else:
        rows = await _group_rows(request, listed, _may_describe(request.viewer))
        rows, position = query.page(await order.sort(survey.clock, rows, lambda r: r[order.column]))
    return {"groups": rows, "is_whole": survey.lists_all_groups, "sort": str(order), **position}


async def topic_groups(request: ConsoleRequest) -> Json:
    """The groups that read a topic, with their lags in that topic."""
    survey, name = request.survey, request.query.text("name")
    visible_topic(request, name)
    every = await _group_rows(request, await _visible_groups(request), name.__eq__)
    rows = [row async for row in survey.in_slices(every) if row["partitions"]]
    is_whole = survey.lists_all_groups and None not in (row["members"] for row in every)
    table = await request.query.table(survey.clock, rows, _GROUP_COLUMNS, "-lag")
    return {"groups": table.pop("rows"), "is_whole": is_whole, **table}


async def group(request: ConsoleRequest) -> Json:
    """One group, with its lag by member and by partition, and with what causes it."""
    survey, viewer, name = request.survey, request.viewer, request.query.text("name")
    may_know = viewer.may(Operation.DESCRIBE, Resource.GROUP, name)
    if not (listed := await survey.find_group(name) if may_know else None):
        raise HttpError(404, f"There is no group named {name}.")
    is_visible = _may_describe(viewer)
    async for _, found in _lags(request, [listed], is_visible):
        shown = _summary(listed, found)
        # Only DescribeGroups tells of members that read a topic which the caller may not describe.
        if listed.type != "classic" and not all(map(is_visible, found.position.topics())):
            found = found._replace(position=found.position._replace(members=[]))
            shown["members_hidden"] = True
        shown |= await _members(request, found, listed.type == SHARE)
        shown |= await _partitions(request, found)
        return shown | {"settings": await _settings(request, listed)}
    if DENIED_NOTE in survey.notes:
        raise HttpError(503, "The ACLs do not let this broker ask the group's coordinator.")
    return _summary(listed._replace(state=MOVING), None)


def _may_describe(viewer: Viewer) -> Callable[[str], bool]:
    return cache(partial(viewer.may, Operation.DESCRIBE, Resource.TOPIC))


async def _visible_groups(request: ConsoleRequest) -> list[GroupListing]:
    survey, search, kind = request.survey, request.query.search(), request.query.text("show")
    found = [
        group
        async for group in survey.in_slices(await survey.all_groups(survey.broker_ids()))
        if search in group.id.casefold()
        and kind in ("", SHARE if group.type == SHARE else "consumer")
        and request.viewer.may(Operation.DESCRIBE, Resource.GROUP, group.id)
    ]
    return await survey.sort(found)


async def _lags(
    request: ConsoleRequest, listed: Sequence[GroupListing], is_wanted: Callable[[str], bool]
) -> AsyncIterator[tuple[str, GroupLag]]:
    positions = await request.survey.positions(listed, request.wiring.group_configs)
    async for each in group_lags(request.survey, positions, is_wanted):
        yield each


async def _group_rows(
    request: ConsoleRequest, listed: Sequence[GroupListing], is_wanted: Callable[[str], bool]
) -> list[Json]:
    in_slices = request.survey.in_slices
    by_id = {group.id: group async for group in in_slices(listed)}
    rows = {n: _summary(by_id[n], found) async for n, found in _lags(request, listed, is_wanted)}
    return [rows.get(group.id) or _summary(group, None) async for group in in_slices(listed)]


def _figures(total: LagTotal | None) -> Json:
    """A group or member that has no partition has no lag, not even 0."""
    return {name: getattr(total, name) if total and total.partitions else None for name in _FIGURES}


def _summary(listed: GroupListing, found: GroupLag | None) -> Json:
    return {
        **listed._asdict(),
        **_figures(found.total if found else None),
        "members": len(found.position.members) if found else None,
        "topics": heapq.nsmallest(_NAMED, found.topics) if found else [],
        "topic_count": len(found.topics) if found else 0,
    }


def _identity(member: MemberDescription) -> Json:
    return {
        "name": member.instance_id or member.id,
        "id": member.id,
        "is_static": member.instance_id is not None,
        "client_id": member.client_id,
        "host": member.host.removeprefix("/"),
    }


async def _members(request: ConsoleRequest, found: GroupLag, is_shared: bool) -> Json:
    survey = request.survey
    order = request.query.order(_MEMBER_COLUMNS, "name" if is_shared else "-lag", "member_sort")
    rows = []
    async for member in survey.in_slices(sorted(found.position.members, key=lambda one: one.id)):
        total = await member_lag(survey, found, member)
        figures = _figures(None if is_shared else total)
        rows.append(_identity(member) | figures | {"partitions": total.partitions})
    rows = await order.sort(survey.clock, rows, lambda row: row[order.column])
    return {"member_rows": rows[:MAX_MEMBERS], "member_sort": str(order)}


async def _partitions(request: ConsoleRequest, found: GroupLag) -> Json:
    """A page of the group's partitions, or of one member's, and the transactions that hold any."""
    survey, chosen = request.survey, request.query.text("member")
    reading, unassigned, rows = await readers(survey, found), 0, []
    held = []
    async for place in survey.in_slices(await survey.sort(list(found.partitions))):
        one, members = found.partitions[place], reading.get(place, [])
        unassigned += not members
        if one.held_from is not None:
            held.append(place)
        if not chosen or any(chosen in (member.id, member.instance_id) for member in members):
            reader = members[0].instance_id or members[0].id if members else None
            rows.append({"name": place, "reader": reader, **one._asdict()})
    table = await request.query.table(survey.clock, rows, _PARTITION_COLUMNS, "name")
    worst = heapq.nlargest(_NAMED, held, key=lambda place: found.partitions[place].held or 0)
    wanted = [*worst, *(row["name"] for row in table["rows"])]
    stable = {p: at for p in wanted if (at := found.partitions[p].held_from) is not None}
    holders = {
        place: as_seen_by(request.viewer, place[0], holder)._asdict()
        for place, holder in (await name_transactions(survey, stable)).items()
    }
    for row in table["rows"]:
        members = reading.get(row["name"], [])
        row["readers"], row["reader_count"] = list(map(_identity, members[:_NAMED])), len(members)
        row["transaction"] = holders.get(row["name"])
    named = [{"name": place, **holders[place]} for place in worst]
    return table | {"unassigned": unassigned, "held_partitions": len(held), "transactions": named}


async def _settings(request: ConsoleRequest, listed: GroupListing) -> list[Json] | None:
    """A share group's settings, if the viewer may know them."""
    may_know = request.viewer.may(Operation.DESCRIBE_CONFIGS, Resource.GROUP, listed.id)
    if listed.type != SHARE or not may_know:
        return None
    config = request.wiring.group_configs.of(listed.id)
    own = request.wiring.settings.groups.get(listed.id, {})
    order = request.query.order(("name", "value"), "name", "setting_sort")
    rows: list[Json] = [
        {"name": name, "value": config.text(name) or "", "changed": name in own, "doc": setting.doc}
        for name, setting in config.declared.items()
        if not name.startswith(("consumer.", "streams."))
    ]
    return await order.sort(request.host.clock, rows, lambda row: numbers_first(row[order.column]))
