"""ConsumerGroupDescribe 0-1: the members, epochs and assignments of consumer groups (KIP-848).

A classic group is reported as not found, which makes clients try DescribeGroups.
"""

from collections.abc import Iterable

from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.member import ConsumerMember
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Chain
from broker.coordinators.runtime.work_queue import STEP_ITEMS
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from host.time_slice import Steps
from protocol.messages.groups import consumer_groups as wire
from protocol.messages.groups.consumer_groups import DescribedConsumerGroup
from protocol.names import by_topic


class ConsumerGroupDescribeHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.ConsumerGroupDescribeRequest
    ) -> Steps[Answer[wire.ConsumerGroupDescribeResponse]]:
        def describe(manager: GroupMetadataManager, group_id: str) -> Chain[DescribedConsumerGroup]:
            return self._describe(context, manager.require_consumer_group(group_id))

        def response(groups: list[DescribedConsumerGroup]) -> wire.ConsumerGroupDescribeResponse:
            return wire.ConsumerGroupDescribeResponse(groups=groups)

        return (yield from self._describe_each(context, request, describe, _refusal, response))

    def _describe(
        self, context: RequestContext, group: ConsumerGroup
    ) -> Chain[DescribedConsumerGroup]:
        """Describe the group as it is in the decision under way, though that may take more.

        Raises KafkaError if that would name a topic that the caller may not know of.
        """
        members: list[wire.DescribedConsumer] = []
        described = DescribedConsumerGroup(
            group_id=group.id,
            group_state=group.state,
            group_epoch=group.epoch,
            assignment_epoch=group.target_epoch,
            assignor_name=group.assignor(),
            members=members,
        )
        work = 0
        for member in [member.copy() for member in group.members.values()]:
            members.append(_describe_member(group, member))
            for assignment in (members[-1].assignment, members[-1].target_assignment):
                for topic in assignment.topic_partitions:
                    name = topic.topic_name
                    self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, name)
            work += 5 + len(member.target) + len(member.current.assigned)
            if work >= STEP_ITEMS:
                work = 0
                yield
        return described


def _refusal(group_id: str, code: int, text: str | None = None) -> DescribedConsumerGroup:
    return DescribedConsumerGroup(error_code=code, error_message=text, group_id=group_id)


def _describe_member(group: ConsumerGroup, member: ConsumerMember) -> wire.DescribedConsumer:
    def named(partitions: Iterable[TopicIdPartition]) -> wire.DescribedAssignment:
        topics = [
            wire.DescribedTopicPartitions(topic_id=topic_id, topic_name=name, partitions=indexes)
            for topic_id, indexes in by_topic(sorted(partitions))
            if (name := group.cache.names.get(topic_id))
        ]
        return wire.DescribedAssignment(topic_partitions=topics)

    return wire.DescribedConsumer(
        member_id=member.id,
        instance_id=member.metadata.instance_id,
        rack_id=member.metadata.rack_id,
        member_epoch=member.current.epoch,
        client_id=member.metadata.client_id,
        client_host=member.metadata.client_host,
        subscribed_topic_names=member.metadata.topics,
        subscribed_topic_regex=member.metadata.pattern,
        assignment=named(member.current.partitions()),
        target_assignment=named(member.target),
        member_type=0 if member.metadata.classic else 1,
    )
