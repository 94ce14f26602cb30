"""What the console shows of groups, of either protocol."""

from contextlib import suppress
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.http.pacing import paced
from broker.http.query import Query
from broker.http.records import Json
from broker.http.survey import ClusterSurvey, GroupListing, Place, lag
from broker.http.topics import total
from client.consumer.assignment import read_assignment
from host.http import HttpError
from protocol.errors import WireError
from protocol.messages.groups.consumer_groups import ConsumerGroupDescribeRequest
from protocol.messages.groups.group_admin import DescribeGroupsRequest

MAX_MEMBERS = 200  # shown of one group


class _Member(NamedTuple):
    id: str
    client_id: str
    host: str
    places: list[Place]


async def groups(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
    """In the order of names, only the page's lags are looked up."""
    search, by_lag = query.search(), query.text("order") == "lag"
    listed = await survey.groups(metadata.brokers)
    found = sorted([group async for group in paced(listed) if search in group.id.casefold()])
    lags = await survey.lags(found if by_lag else query.page(found)[0])
    totals = {name: total(lags[name].values()) async for name in paced(lags) if lags[name]}
    if by_lag:
        found.sort(key=lambda group: -(totals.get(group.id) or 0))
    shown, position = query.page(found)
    rows = [
        {
            **group._asdict(),
            "topics": sorted(lags.get(group.id, ()))[:3],
            "topic_count": len(lags.get(group.id, ())),
            "lag": totals.get(group.id),
        }
        for group in shown
    ]
    return {"groups": rows, **position}


async def group(metadata: MetadataCache, survey: ClusterSurvey, query: Query) -> Json:
    name = query.text("name")
    found = next((one for one in await survey.groups(metadata.brokers) if one.id == name), None)
    if not found:
        problem = " ".join([f"There is no group named {name}.", *survey.notes])
        raise HttpError(503 if survey.notes else 404, problem)
    members = await _members(survey, found)
    commits = (await survey.commits([found])).get(name, {})
    every = ((place, member) for member in members for place in member.places)
    # A classic group's leader can assign whatever it likes.
    owners = {
        place: member async for place, member in paced(every) if metadata.has_partition(*place)
    }
    places = sorted({*commits, *owners})
    ends = await survey.offsets(places)
    shown, position = query.page(places)
    rows = [
        {
            "topic": place[0],
            "partition": place[1],
            "committed": commits.get(place),
            "end": ends.get(place),
            "lag": lag(commits, ends, place),
            "owner": owners[place].client_id if place in owners else None,
        }
        for place in shown
    ]
    return {
        **found._asdict(),
        "lag": total(lag(commits, ends, place) for place in commits) if commits else None,
        "member_count": len(members),
        "members": [
            {"id": m.id, "client_id": m.client_id, "host": m.host, "partitions": len(m.places)}
            for m in members[:MAX_MEMBERS]
        ],
        "rows": rows,
        **position,
    }


async def _members(survey: ClusterSurvey, group: GroupListing) -> list[_Member]:
    describe = _consumers if group.type == "consumer" else _classic_members
    return sorted(await describe(survey, group))


async def _consumers(survey: ClusterSurvey, group: GroupListing) -> list[_Member]:
    response = await survey.ask(
        group.coordinator, ConsumerGroupDescribeRequest(group_ids=[group.id])
    )
    if not response or not survey.accepts(group.coordinator, response.groups[0].error_code):
        return []
    return [
        _Member(
            member.member_id,
            member.client_id,
            member.client_host,
            [(t.topic_name, p) for t in member.assignment.topic_partitions for p in t.partitions],
        )
        for member in response.groups[0].members
    ]


async def _classic_members(survey: ClusterSurvey, group: GroupListing) -> list[_Member]:
    response = await survey.ask(group.coordinator, DescribeGroupsRequest(groups=[group.id]))
    if not response or not survey.accepts(group.coordinator, response.groups[0].error_code):
        return []
    members = []
    async for member in paced(response.groups[0].members):
        places: list[Place] = []
        if group.protocol_type == "consumer":
            with suppress(WireError):  # the bytes are the client's own, and nobody has checked them
                places += read_assignment(member.member_assignment)
        members.append(_Member(member.member_id, member.client_id, member.client_host, places))
    return members
