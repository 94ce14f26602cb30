"""The console's pages on groups: consumer groups of either protocol, and share groups."""

import heapq

from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import total
from broker.http.survey import Place, lag
from client.admin.group_descriptions import MemberDescription
from client.admin.share_groups import SHARE
from host.http import HttpError

MAX_MEMBERS = 200  # shown of one group


async def groups(request: ConsoleRequest) -> Json:
    """The list of groups. Unless it is sorted by lag, only the lags on its page are looked up."""
    metadata, survey, query = request.metadata, request.survey, request.query
    search, by_lag = query.search(), query.text("order") == "lag"
    listed = await survey.groups(metadata.brokers)
    found = await survey.sort(
        [group async for group in survey.in_slices(listed) if search in group.id.casefold()]
    )
    lags = await survey.lags(found if by_lag else query.page(found)[0])
    totals = {
        name: total(lags[name].values()) async for name in survey.in_slices(lags) if lags[name]
    }
    if by_lag:
        found = await survey.sort(found, key=lambda group: -(totals.get(group.id) or 0))
    shown, position = query.page(found)
    rows = [
        {
            **group._asdict(),
            "topics": heapq.nsmallest(3, lags.get(group.id, ())),
            "topic_count": len(lags.get(group.id, ())),
            "lag": totals.get(group.id),
        }
        for group in shown
    ]
    return {"groups": rows, **position}


async def group(request: ConsoleRequest) -> Json:
    """One group, with its members and each partition's offset, lag and reader."""
    metadata, survey, query = request.metadata, request.survey, request.query
    name = query.text("name")
    found = next((one for one in await survey.groups(metadata.brokers) if one.id == name), None)
    if not found:
        problem = " ".join([f"There is no group named {name}.", *survey.notes])
        raise HttpError(503 if survey.notes else 404, problem)
    members = sorted(await survey.members(found))
    if found.type == SHARE:
        shared = (await survey.share_offsets([found])).get(name, {})
        commits = {place: at.start async for place, at in survey.in_slices(shared.items())}
    else:
        shared, commits = {}, (await survey.commits([found])).get(name, {})
    every = ((place, member) for member in members for place in member.partitions)
    # A classic group's leader can assign whatever it likes.
    owners: dict[Place, MemberDescription] = {
        place: member
        async for place, member in survey.in_slices(every)
        if metadata.has_partition(*place)
    }
    places = await survey.sort([*commits | owners])
    ends = await survey.offsets(places)
    lags = {
        place: shared[place].lag if shared else lag(commits, ends, place)
        async for place in survey.in_slices(commits)
    }
    shown, position = query.page(places)
    rows = [
        {
            "topic": place[0],
            "partition": place[1],
            "committed": commits.get(place),
            "end": ends.get(place),
            "lag": lags.get(place),
            "owner": owners[place].client_id if place in owners else None,
        }
        for place in shown
    ]
    return {
        **found._asdict(),
        "lag": total(lags.values()) if commits else None,
        "member_count": len(members),
        "members": [
            {"id": m.id, "client_id": m.client_id, "host": m.host, "partitions": len(m.partitions)}
            for m in members[:MAX_MEMBERS]
        ],
        "rows": rows,
        **position,
    }
