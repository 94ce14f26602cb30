"""The metrics on groups' lag and on open transactions, for which other brokers are asked."""

from functools import cache, partial

from broker.http.access.viewer import Viewer
from broker.http.api.holding import as_seen_by
from broker.http.metrics.exposition import Exposition, labels
from broker.http.survey import ClusterSurvey
from broker.security.acl.authorizer import Operation, Resource
from broker.wiring import Wiring
from client.survey.group_lags import group_lags, member_lag
from client.survey.survey import Offsets
from client.survey.transactions import name_transactions

# These are rarely above 0, and have a series only while they are.
_CAUSES = (
    ("group_lag_never_committed", "never_committed", "Lag in partitions that have no commit."),
    ("group_lag_held", "held", "Lag that an open transaction keeps from the group."),
    ("group_expired_unread", "expired", "Offsets that were deleted before the group read them."),
    ("group_commit_past_end", "past_end", "Offsets by which commits lie beyond the logs' ends."),
)


async def add_lags(out: Exposition, wiring: Wiring, viewer: Viewer) -> None:
    """Add the lag of the groups that this broker coordinates."""
    survey = ClusterSurvey(wiring.peers, wiring.metadata, wiring.host.clock)
    may_describe = partial(viewer.may, Operation.DESCRIBE)
    every = survey.in_slices(await survey.all_groups([wiring.metadata.broker_id]))
    listed = [group async for group in every if may_describe(Resource.GROUP, group.id)]
    positions = await survey.positions(listed, wiring.group_configs)
    classic = {group.id async for group in survey.in_slices(listed) if group.type == "classic"}
    topics, members = [], []
    is_visible = cache(partial(may_describe, Resource.TOPIC))
    async for group, found in group_lags(survey, positions, is_visible):
        async for topic, total in survey.in_slices(found.topics.items()):
            if total.lag is not None:
                topics.append((total.lag + (total.expired or 0), group, topic, total))
        is_shared = found.position.unfinished is not None
        if not is_shared and (group in classic or all(map(is_visible, found.position.topics()))):
            async for member in survey.in_slices(found.position.members):
                total = await member_lag(survey, found, member)
                if total.partitions and total.lag is not None:
                    members.append((total.lag, group, member))

    kept = [
        (labels(group=group, topic=topic), total)
        async for _, group, topic, total in survey.in_slices(await out.largest(topics))
    ]
    await out.family(
        "group_lag", "Offsets that a group has yet to commit.", ((at, t.lag) for at, t in kept)
    )
    ages = ((at, total.lag_ms / 1000) for at, total in kept if total.lag_ms is not None)
    await out.family("group_lag_seconds", "The age of the oldest record that is next.", ages)
    for name, field, doc in _CAUSES:
        await out.family(name, doc, ((at, getattr(total, field) or None) for at, total in kept))
    of_members = (
        (
            labels(
                group=group,
                member=one.id,
                instance_id=one.instance_id or "",
                client_id=one.client_id,
                host=one.host.removeprefix("/"),
            ),
            lag,
        )
        for lag, group, one in await out.largest(members)
    )
    await out.family("group_member_lag", "The lag in a member's partitions.", of_members)
    out.single("group_lag_complete", "0 if a lag could not be found.", int(not survey.notes))


async def add_transactions(out: Exposition, wiring: Wiring, viewer: Viewer) -> None:
    """Add the open transactions that hold the partitions which this broker leads."""
    survey = ClusterSurvey(wiring.peers, wiring.metadata, wiring.host.clock)
    behind = []
    async for partition in survey.in_slices(list(wiring.replicas.partitions.values())):
        name, offsets = partition.name, partition.log.offsets
        count = partition.is_leader and offsets.high_watermark - offsets.last_stable_offset
        if count and viewer.may(Operation.DESCRIBE, Resource.TOPIC, name.topic):
            behind.append((count, name, offsets.last_stable_offset))
    held: Offsets = {name: offset for _, name, offset in await out.largest(behind)}
    rows = []
    async for (topic, index), found in survey.in_slices(
        (await name_transactions(survey, held)).items()
    ):
        holder = as_seen_by(viewer, topic, found)
        at = labels(
            topic=topic,
            partition=str(index),
            producer_id="" if holder.producer_id is None else str(holder.producer_id),
            transactional_id=holder.transactional_id or "",
        )
        rows.append((at, holder))
    firsts = ((at, holder.first_offset) for at, holder in rows)
    ages = ((at, holder.age_ms / 1000) for at, holder in rows if holder.age_ms is not None)
    await out.family("open_transaction_first_offset", "Where it holds its partition.", firsts)
    await out.family("open_transaction_age_seconds", "For how long it has been open.", ages)
