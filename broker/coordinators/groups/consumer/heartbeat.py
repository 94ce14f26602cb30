"""What a heartbeat does to a consumer group: it brings terms, drives the plan, and reconciles.

Each of the three works on the state that the one before has stored, so they form a script. A
heartbeat that changes nothing writes nothing, and costs the same in a group of any size.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import Partition
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.member import Member, Progress, Subscription
from broker.coordinators.groups.consumer.records import Kind, Terms
from broker.coordinators.groups.script import Script
from broker.coordinators.machine import Step
from protocol.errors import Code, KafkaError
from protocol.messages.groups.consumer_groups import (
    JOIN,
    LEAVE_FOR_NOW,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    HeartbeatAssignment,
)

log = logging.getLogger(__name__)


class Sender(NamedTuple):
    client_id: str
    client_host: str
    may_describe: Callable[[str], bool]  # a topic


def heartbeat(
    group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest, sender: Sender
) -> Script[ConsumerGroupHeartbeatResponse]:
    owned = None if request.topic_partitions is None else records.flatten(request.topic_partitions)
    if request.member_epoch == JOIN:
        known = _former_self(group, request)
    else:
        known = group.identify(request.member_id, request.instance_id)
        known.check_epoch(request.member_epoch, owned)
    terms = _terms(known.terms if known else Terms(), request, sender)
    member = yield from settle(group, request.member_id, known, terms, sender.may_describe)
    if problem := group.planner.too_costly.get(member.subscription.pattern):
        group.remove((yield), [member], "has a pattern that takes too much work")
        raise invalid_pattern(problem)
    before = member.holding
    yield from reconcile(group, member, owned)
    now = member.holding
    if now is not before:
        group.expect((yield), member, now.progress is Progress.UNREVOKED)
    response = ConsumerGroupHeartbeatResponse(
        member_id=member.id,
        member_epoch=now.epoch,
        heartbeat_interval_ms=group.config.consumer_heartbeat_interval_ms,
    )
    if _is_full(request) or (now is not before and now.assigned.keys() != before.assigned.keys()):
        response.assignment = HeartbeatAssignment(topic_partitions=records.nest(now.assigned))
    return response


def leave(
    group: ConsumerGroup, step: Step, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse:
    member = group.identify(request.member_id, request.instance_id)
    if request.member_epoch == LEAVE_FOR_NOW:
        assigned = dict.fromkeys(member.holding.assigned, JOIN)
        holding = member.holding._replace(epoch=LEAVE_FOR_NOW, assigned=assigned, revoking={})
        group.write(step, Kind.HOLDING, member.id, holding.stored())
        member.rebalance_deadline_ms = None
    else:
        group.remove(step, [member], "left")
    return ConsumerGroupHeartbeatResponse(member_id=member.id, member_epoch=request.member_epoch)


def settle(
    group: ConsumerGroup,
    member_id: str,
    known: Member | None,
    terms: Terms,
    may_describe: Callable[[str], bool],
) -> Script[Member]:
    """Store a member's terms, and plan if that is due. `known` may be its former self."""
    step = yield
    if not known and len(group.members) >= group.config.consumer_max_size:
        problem = f"The group has reached its limit of {group.config.consumer_max_size} members."
        raise KafkaError(Code.GROUP_MAX_SIZE_REACHED, problem)
    if known and known.id != member_id:
        _succeed(group, step, known, member_id)
    if not known or known.id != member_id or (terms is not known.terms and terms != known.terms):
        _store_terms(group, step, member_id, known, terms)
    step = yield
    member = group.members[member_id]
    group.touch(step, member)
    group.planner.begin_if_due(step, may_describe)
    yield
    return member


def reconcile(
    group: ConsumerGroup, member: Member, owned: Collection[Partition] | None
) -> Script[None]:
    step = yield
    holding = member.next_holding(group.target_epoch, owned, group.owners)
    if holding is not member.holding and holding != member.holding:
        group.write(step, Kind.HOLDING, member.id, holding.stored())
        yield


def invalid_pattern(problem: object) -> KafkaError:
    return KafkaError(Code.INVALID_REGULAR_EXPRESSION, f"The pattern is not valid: {problem}.")


def _former_self(group: ConsumerGroup, request: ConsumerGroupHeartbeatRequest) -> Member | None:
    static = group.static.get(request.instance_id)
    if not static or static.id == request.member_id:
        return group.members.get(request.member_id)
    if static.holding.epoch != LEAVE_FOR_NOW and not static.terms.classic:
        problem = (
            f"Instance {request.instance_id} belongs to member {static.id}, which has not left."
        )
        raise KafkaError(Code.UNRELEASED_INSTANCE_ID, problem)
    return static


def _terms(before: Terms, request: ConsumerGroupHeartbeatRequest, sender: Sender) -> Terms:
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


def _succeed(group: ConsumerGroup, step: Step, former: Member, member_id: str) -> None:
    """A static member is back under a new id, and takes over what was kept for it."""
    if namesake := group.members.get(member_id):
        problem = f"Member {namesake.id} is not instance {former.terms.instance_id}."
        raise KafkaError(Code.FENCED_INSTANCE_ID, problem)
    group.planner.abandon()  # it would write a target for the former id
    group.erase(step, former)
    holding = former.holding._replace(epoch=JOIN, previous_epoch=JOIN)
    group.write(step, Kind.TERMS, member_id, former.terms)
    target = records.TargetValue(topics=records.nest(former.target))
    group.write(step, Kind.TARGET, member_id, target)
    group.write(step, Kind.HOLDING, member_id, holding.stored())


def _store_terms(
    group: ConsumerGroup, step: Step, member_id: str, known: Member | None, terms: Terms
) -> None:
    before = known.terms if known else Terms()
    group.write(step, Kind.TERMS, member_id, terms)
    resubscribed = Subscription.of(terms) != Subscription.of(before)
    if resubscribed or group.assignor(before.assignor, terms.assignor) != group.assignor():
        group.raise_epoch(step)
        deed = "changed its terms" if known else "joined"
        log.info("Group %r rebalances: %r %s", group.id, member_id, deed)
    if known and resubscribed:
        group.planner.hurry()  # or it would go on hearing of topics that it has dropped


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    """A client sends every field when it joins, and whenever it may have lost an answer."""
    subscription = request.subscribed_topic_names, request.subscribed_topic_regex
    return (
        request.rebalance_timeout_ms != -1
        and request.topic_partitions is not None
        and subscription != (None, None)
    )
