"""ShareGroupDescribe 1: the members, epochs and assignments of share groups."""

from dataclasses import replace

from broker.coordinators.groups.config import SHARE_ASSIGNOR
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.share.group import ShareGroup
from broker.coordinators.groups.share.member import ShareMember
from broker.coordinators.groups.share.service import require_share_group
from broker.coordinators.runtime.shard import Chain
from broker.coordinators.runtime.work_queue import STEP_ITEMS
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from host.time_slice import Steps
from protocol.messages.groups.consumer_groups import DescribedAssignment, DescribedTopicPartitions
from protocol.messages.share import share_groups as wire
from protocol.messages.share.share_groups import DescribedShareGroup


class ShareGroupDescribeHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.ShareGroupDescribeRequest
    ) -> Steps[Answer[wire.ShareGroupDescribeResponse]]:
        def describe(manager: GroupMetadataManager, group_id: str) -> Chain[DescribedShareGroup]:
            return self._describe(context, require_share_group(manager, group_id))

        def response(groups: list[DescribedShareGroup]) -> wire.ShareGroupDescribeResponse:
            return wire.ShareGroupDescribeResponse(groups=groups)

        return (yield from self._describe_each(context, request, describe, _refusal, response))

    def _describe(self, context: RequestContext, group: ShareGroup) -> Chain[DescribedShareGroup]:
        """Describe the group as it is in the decision under way, though that may take more.

        Raises KafkaError if an assignment has a topic that the caller may not know of.
        """
        members: list[wire.DescribedShareMember] = []
        described = DescribedShareGroup(
            group_id=group.id,
            group_state=group.state,
            group_epoch=group.epoch,
            assignment_epoch=group.target_epoch,
            assignor_name=SHARE_ASSIGNOR,
            members=members,
        )
        work = 0
        for member in list(map(replace, group.members.values())):
            members.append(_describe_member(group, member))
            for topic in members[-1].assignment.topic_partitions:
                name = topic.topic_name
                self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, name)
            if (work := work + 5 + len(member.current.topics)) >= STEP_ITEMS:
                work = 0
                yield
        return described


def _refusal(group_id: str, code: int, text: str | None = None) -> DescribedShareGroup:
    return DescribedShareGroup(error_code=code, error_message=text, group_id=group_id)


def _describe_member(group: ShareGroup, member: ShareMember) -> wire.DescribedShareMember:
    topics = [
        DescribedTopicPartitions(topic_id=t.topic_id, topic_name=name, partitions=t.partitions)
        for t in member.current.topics
        if (name := group.cache.names.get(t.topic_id))
    ]
    return wire.DescribedShareMember(
        member_id=member.id,
        rack_id=member.metadata.rack_id,
        member_epoch=member.current.epoch,
        client_id=member.metadata.client_id,
        client_host=member.metadata.client_host,
        subscribed_topic_names=member.metadata.topics,
        assignment=DescribedAssignment(topic_partitions=topics),
    )
