"""ConsumerGroupHeartbeat 0-1 and ConsumerGroupDescribe 0-1.

In a heartbeat of version 0 the broker makes up a new member's id. ConsumerGroupDescribe does not
find a classic group, which sends clients on to DescribeGroups.
"""

from collections.abc import Iterable
from functools import partial

from broker.coordinators.groups.consumer import heartbeat, records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.member import ConsumerMember
from broker.coordinators.groups.consumer.pattern import Pattern
from broker.coordinators.groups.consumer.pattern_syntax import PatternError
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.chain import Chain
from broker.coordinators.runtime.shard import Effects
from broker.network.request_context import DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.groups import consumer_groups as wire
from protocol.messages.groups.consumer_groups import (
    JOIN,
    LEAVE,
    LEAVE_FOR_NOW,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    DescribedConsumerGroup,
)

MAX_TOPIC_NAMES = 20_000  # in one subscription, which is read, sorted and stored in one step


class ConsumerGroups:
    def __init__(self, coordinator: GroupCoordinator, authorizer: Authorizer) -> None:
        self._coordinator = coordinator
        self._authorizer = authorizer

    def heartbeat(
        self, context: RequestContext, request: ConsumerGroupHeartbeatRequest
    ) -> ConsumerGroupHeartbeatResponse | DelayedResponse[ConsumerGroupHeartbeatResponse]:
        try:
            self._authorizer.require(context, Operation.READ, Resource.GROUP, request.group_id)
            if problem := _malformed(request, context.version):
                raise KafkaError(Code.INVALID_REQUEST, problem)
            for topic in request.subscribed_topic_names or ():
                self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, topic)
            self._check_assignor(request.server_assignor)
        except KafkaError as error:
            return _refusal(error.code, error.message)
        request.member_id = request.member_id or self._coordinator.new_member_id(context.client_id)
        chain = partial(self._heartbeat, context, request)
        return self._coordinator.run_chain(request.group_id, chain, _refusal)

    def describe(
        self, context: RequestContext, request: wire.ConsumerGroupDescribeRequest
    ) -> DelayedResponse[wire.ConsumerGroupDescribeResponse]:
        def one(group_id: str) -> DelayedResponse[DescribedConsumerGroup]:
            def refusal(code: int, text: str | None = None) -> DescribedConsumerGroup:
                return DescribedConsumerGroup(
                    error_code=code, error_message=text, group_id=group_id
                )

            def decide(manager: GroupMetadataManager, effects: Effects) -> DescribedConsumerGroup:
                try:
                    described = _describe(_existing(manager, group_id))
                    self._check_visible(context, described)
                except KafkaError as error:
                    return refusal(error.code, error.message)
                if request.include_authorized_operations:
                    operations = self._authorizer.operations(context, Resource.GROUP, group_id)
                    described.authorized_operations = operations
                return described

            if code := self._authorizer.refusal(
                context, Operation.DESCRIBE, Resource.GROUP, group_id
            ):
                return DelayedResponse.of(refusal(code))
            if not group_id:
                return DelayedResponse.of(refusal(Code.INVALID_GROUP_ID))
            return self._coordinator.ask(group_id, decide, refusal)

        answers = [one(group_id) for group_id in dict.fromkeys(request.group_ids)]
        return DelayedResponse.gather(
            answers, lambda all_: wire.ConsumerGroupDescribeResponse(groups=all_)
        )

    def _heartbeat(
        self,
        context: RequestContext,
        request: ConsumerGroupHeartbeatRequest,
        manager: GroupMetadataManager,
    ) -> Chain[ConsumerGroupHeartbeatResponse]:
        effects = yield
        group_id = request.group_id
        try:
            if request.member_epoch < JOIN:
                return heartbeat.leave(_existing(manager, group_id), effects, request)
            group = manager.consumer_group(group_id)
            _check_pattern(request.subscribed_topic_regex, group)
            if not group and request.member_epoch == JOIN:
                manager.upgrade(effects, group_id)
                effects = yield
                _existing(manager, group_id).on_loaded(effects)
            may_describe = partial(
                self._authorizer.allows, context, Operation.DESCRIBE, Resource.TOPIC
            )
            sender = heartbeat.HeartbeatSender(
                context.client_id, f"/{context.peer.host}", may_describe
            )
            return (yield from heartbeat.heartbeat(_existing(manager, group_id), request, sender))
        except KafkaError as error:
            return _refusal(error.code, error.message)

    def _check_assignor(self, name: str | None) -> None:
        offered = self._coordinator.config.consumer_assignors
        if name is not None and name not in offered:
            problem = f"The assignor {name} is not offered. Choose from: {', '.join(offered)}."
            raise KafkaError(Code.UNSUPPORTED_ASSIGNOR, problem)

    def _check_visible(self, context: RequestContext, group: DescribedConsumerGroup) -> None:
        for member in group.members:
            for assignment in (member.assignment, member.target_assignment):
                for topic in assignment.topic_partitions:
                    name = topic.topic_name
                    self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, name)


def _refusal(code: int, text: str | None = None) -> ConsumerGroupHeartbeatResponse:
    return ConsumerGroupHeartbeatResponse(error_code=code, error_message=text)


def _malformed(request: ConsumerGroupHeartbeatRequest, version: int) -> str | None:
    epoch, names = request.member_epoch, request.subscribed_topic_names
    joins = epoch == JOIN
    texts = {
        "member id": request.member_id if version >= 1 or not joins else None,
        "group id": request.group_id,
        "instance id": request.instance_id,
        "rack id": request.rack_id,
    }
    for what, text in texts.items():
        if text is not None and not text.strip():
            return f"The {what} must not be empty."
    problems = {
        "A member that joins must give a rebalance timeout.": (
            joins and request.rebalance_timeout_ms == -1
        ),
        "A member that joins must give an empty list of partitions.": (
            joins and (request.topic_partitions is None or request.topic_partitions)
        ),
        "A member that joins must give topic names or a pattern.": (
            joins and names is None and request.subscribed_topic_regex is None
        ),
        "Only a member with an instance id can leave for a while.": (
            epoch == LEAVE_FOR_NOW and request.instance_id is None
        ),
        "The member epoch is not valid.": epoch < JOIN and epoch not in (LEAVE, LEAVE_FOR_NOW),
        f"A subscription may name {MAX_TOPIC_NAMES} topics at most.": (
            len(names or ()) > MAX_TOPIC_NAMES
        ),
    }
    return next((problem for problem, applies in problems.items() if applies), None)


def _check_pattern(text: str | None, group: ConsumerGroup | None) -> None:
    if text and not (group and text in group.matches):
        try:
            Pattern(text)
        except PatternError as error:
            raise heartbeat.invalid_pattern(error) from None


def _existing(manager: GroupMetadataManager, group_id: str) -> ConsumerGroup:
    if group := manager.consumer_group(group_id):
        return group
    problem = "is not a consumer group" if group_id in manager else "was not found"
    raise KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group_id} {problem}.")


def _describe(group: ConsumerGroup) -> DescribedConsumerGroup:
    def named(partitions: Iterable[TopicIdPartition]) -> wire.DescribedAssignment:
        topics = [
            wire.DescribedTopicPartitions(
                topic_id=topic.topic_id, topic_name=name, partitions=topic.partitions
            )
            for topic in records.nest(partitions)
            if (name := group.cache.names.get(topic.topic_id))
        ]
        return wire.DescribedAssignment(topic_partitions=topics)

    def described(member: ConsumerMember) -> wire.DescribedConsumer:
        metadata = member.metadata
        return wire.DescribedConsumer(
            member_id=member.id,
            instance_id=metadata.instance_id,
            rack_id=metadata.rack_id,
            member_epoch=member.current.epoch,
            client_id=metadata.client_id,
            client_host=metadata.client_host,
            subscribed_topic_names=metadata.topics,
            subscribed_topic_regex=metadata.pattern,
            assignment=named(member.current.partitions()),
            target_assignment=named(member.target),
            member_type=0 if metadata.classic else 1,
        )

    return DescribedConsumerGroup(
        group_id=group.id,
        group_state=group.state,
        group_epoch=group.epoch,
        assignment_epoch=group.target_epoch,
        assignor_name=group.assignor(),
        members=[described(member) for member in group.members.values()],
    )
