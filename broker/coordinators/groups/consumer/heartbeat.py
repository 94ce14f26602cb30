"""What a heartbeat does to a consumer group: it brings terms, drives the plan, and reconciles.

Each of the three works on the state that the one before has stored, so they form a script. A
heartbeat that changes nothing writes nothing, and costs the same in a group of any size.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.member import (
    ConsumerMember,
    MemberState,
    MemberSubscription,
)
from broker.coordinators.groups.consumer.records import KeyType, MemberMetadata
from broker.coordinators.runtime.chain import Chain
from broker.coordinators.runtime.shard import Effects
from common.regex import PatternError, Regex
from protocol.errors import Code, KafkaError
from protocol.messages.groups.consumer_groups import (
    JOIN,
    LEAVE_FOR_NOW,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    HeartbeatAssignment,
)

log = logging.getLogger(__name__)


class HeartbeatSender(NamedTuple):
    client_id: str
    client_host: str
    may_describe: Callable[[str], bool]  # a topic


def heartbeat(
    group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest, sender: HeartbeatSender
) -> Chain[ConsumerGroupHeartbeatResponse]:
    owned = None if request.topic_partitions is None else records.flatten(request.topic_partitions)
    if request.member_epoch == JOIN:
        known = _returning_member(group, request)
    else:
        known = group.identify(request.member_id, request.instance_id)
        known.check_epoch(request.member_epoch, owned)
    metadata = _updated_metadata(known.metadata if known else MemberMetadata(), request, sender)
    member = yield from update_member(
        group, request.member_id, known, metadata, sender.may_describe
    )
    if problem := group.target_builder.too_costly.get(member.subscription.pattern):
        group.remove((yield), [member], "has a pattern that takes too much work")
        raise invalid_pattern(problem)
    before = member.current
    yield from reconcile(group, member, owned)
    now = member.current
    if now is not before:
        group.expect((yield), member, now.progress is MemberState.UNREVOKED)
    response = ConsumerGroupHeartbeatResponse(
        member_id=member.id,
        member_epoch=now.epoch,
        heartbeat_interval_ms=group.config.consumer_heartbeat_interval_ms,
    )
    if _is_full(request) or (now is not before and now.assigned.keys() != before.assigned.keys()):
        response.assignment = HeartbeatAssignment(topic_partitions=records.nest(now.assigned))
    return response


def leave(
    group: ConsumerGroup, effects: Effects, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse:
    member = group.identify(request.member_id, request.instance_id)
    if request.member_epoch == LEAVE_FOR_NOW:
        assigned = dict.fromkeys(member.current.assigned, JOIN)
        current = member.current._replace(epoch=LEAVE_FOR_NOW, assigned=assigned, revoking={})
        group.write(effects, KeyType.CURRENT_ASSIGNMENT, member.id, current.stored())
        member.rebalance_deadline_ms = None
    else:
        group.remove(effects, [member], "left")
    return ConsumerGroupHeartbeatResponse(member_id=member.id, member_epoch=request.member_epoch)


def update_member(
    group: ConsumerGroup,
    member_id: str,
    known: ConsumerMember | None,
    metadata: MemberMetadata,
    may_describe: Callable[[str], bool],
) -> Chain[ConsumerMember]:
    """Store a member's terms, and plan if that is due. `known` may be its former self."""
    effects = yield
    if not known and len(group.members) >= group.config.consumer_max_size:
        problem = f"The group has reached its limit of {group.config.consumer_max_size} members."
        raise KafkaError(Code.GROUP_MAX_SIZE_REACHED, problem)
    if known and known.id != member_id:
        _replace_static_member(group, effects, known, member_id)
    if (
        not known
        or known.id != member_id
        or (metadata is not known.metadata and metadata != known.metadata)
    ):
        _store_metadata(group, effects, member_id, known, metadata)
    effects = yield
    member = group.members[member_id]
    group.touch(effects, member)
    group.target_builder.begin_if_due(effects, may_describe)
    yield
    return member


def reconcile(
    group: ConsumerGroup, member: ConsumerMember, owned: Collection[TopicIdPartition] | None
) -> Chain[None]:
    effects = yield
    current = member.next_assignment(group.target_epoch, owned, group.owners)
    if current is not member.current and current != member.current:
        group.write(effects, KeyType.CURRENT_ASSIGNMENT, member.id, current.stored())
        yield


def check_pattern(text: str | None, group: ConsumerGroup | None) -> None:
    """Raise KafkaError if a subscription's regular expression is malformed."""
    if text and not (group and text in group.matches):
        try:
            Regex(text, re2=True)
        except PatternError as error:
            raise invalid_pattern(error) from None


def invalid_pattern(problem: object) -> KafkaError:
    return KafkaError(Code.INVALID_REGULAR_EXPRESSION, f"The pattern is not valid: {problem}.")


def _returning_member(
    group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest
) -> ConsumerMember | None:
    static = group.static.get(request.instance_id)
    if not static or static.id == request.member_id:
        return group.members.get(request.member_id)
    if static.current.epoch != LEAVE_FOR_NOW and not static.metadata.classic:
        problem = (
            f"Instance {request.instance_id} belongs to member {static.id}, which has not left."
        )
        raise KafkaError(Code.UNRELEASED_INSTANCE_ID, problem)
    return static


def _updated_metadata(
    before: MemberMetadata, request: ConsumerGroupHeartbeatRequest, sender: HeartbeatSender
) -> MemberMetadata:
    names, timeout_ms = request.subscribed_topic_names, request.rebalance_timeout_ms
    given = {
        "instance_id": request.instance_id,
        "rack_id": request.rack_id,
        "client_id": sender.client_id,
        "client_host": sender.client_host,
        "topics": None if names is None else sorted(set(names)),
        "pattern": request.subscribed_topic_regex,
        "rebalance_timeout_ms": None if timeout_ms == -1 else timeout_ms,
        "assignor": request.server_assignor,
    }
    changes: dict[str, Any] = {
        name: value for name, value in given.items() if value not in (None, getattr(before, name))
    }
    return replace(before, classic=None, **changes) if changes or before.classic else before


def _replace_static_member(
    group: ConsumerGroup, effects: Effects, former: ConsumerMember, member_id: str
) -> None:
    """A static member is back under a new id, and takes over what was kept for it."""
    if namesake := group.members.get(member_id):
        problem = f"Member {namesake.id} is not instance {former.metadata.instance_id}."
        raise KafkaError(Code.FENCED_INSTANCE_ID, problem)
    group.target_builder.abandon()  # it would write a target for the former id
    group.erase(effects, former)
    current = former.current._replace(epoch=JOIN, previous_epoch=JOIN)
    group.write(effects, KeyType.MEMBER_METADATA, member_id, former.metadata)
    target = records.TargetAssignmentValue(topics=records.nest(former.target))
    group.write(effects, KeyType.TARGET_ASSIGNMENT, member_id, target)
    group.write(effects, KeyType.CURRENT_ASSIGNMENT, member_id, current.stored())


def _store_metadata(
    group: ConsumerGroup,
    effects: Effects,
    member_id: str,
    known: ConsumerMember | None,
    metadata: MemberMetadata,
) -> None:
    before = known.metadata if known else MemberMetadata()
    group.write(effects, KeyType.MEMBER_METADATA, member_id, metadata)
    resubscribed = MemberSubscription.of(metadata) != MemberSubscription.of(before)
    if resubscribed or group.assignor(before.assignor, metadata.assignor) != group.assignor():
        group.raise_epoch(effects)
        reason = "changed its terms" if known else "joined"
        log.info("Group %r rebalances: %r %s", group.id, member_id, reason)
    if known and resubscribed:
        group.target_builder.hurry()  # or it would go on hearing of topics that it has dropped


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    """A client sends every field when it joins, and whenever it may have lost an answer."""
    subscription = request.subscribed_topic_names, request.subscribed_topic_regex
    return (
        request.rebalance_timeout_ms != -1
        and request.topic_partitions is not None
        and subscription != (None, None)
    )
