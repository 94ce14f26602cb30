"""What the handlers of the group coordinator's APIs have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.offsets.committed import PartitionKey
from broker.coordinators.runtime.shard import Chain
from broker.handlers.groups.large_requests import ask_each
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import Steps
from protocol.errors import Code, KafkaError

if TYPE_CHECKING:
    from protocol.messages.groups.consumer_groups import (
        ConsumerGroupDescribeRequest,
        DescribedConsumerGroup,
    )
    from protocol.messages.share.share_groups import DescribedShareGroup, ShareGroupDescribeRequest

D = TypeVar("D", bound="DescribedConsumerGroup | DescribedShareGroup")
R = TypeVar("R")


@dataclass(eq=False, repr=False)
class GroupHandler:
    """The base of those handlers. It holds the coordinator, and checks a caller's permissions."""

    _coordinator: GroupCoordinator
    _authorizer: Authorizer

    def _authorize(self, context: RequestContext, operation: Operation, group_id: str) -> int:
        """Return the error code for a caller who may not do this to the group, or else 0."""
        return self._authorizer.refusal(context, operation, Resource.GROUP, group_id)

    def _validate(self, context: RequestContext, operation: Operation, group_id: str) -> int:
        """Like `_authorize`, for the APIs that also refuse an empty group id."""
        code = self._authorize(context, operation, group_id)
        return code or (Code.NONE if group_id else Code.INVALID_GROUP_ID)

    def _describe_each(
        self,
        context: RequestContext,
        request: "ConsumerGroupDescribeRequest | ShareGroupDescribeRequest",
        describe: Callable[[GroupMetadataManager, str], Chain[D]],
        refusal: Callable[..., D],
        response: Callable[[list[D]], R],
    ) -> Steps[Answer[R]]:
        """Answer with a description of each group, or with `refusal(group_id, code, text)`."""

        def ask(group_id: str) -> DelayedResponse[D]:
            def read(manager: GroupMetadataManager) -> Chain[D]:
                yield
                try:
                    described = yield from describe(manager, group_id)
                except KafkaError as error:
                    return refusal(group_id, error.code, error.message)
                if request.include_authorized_operations:
                    operations = self._authorizer.operations(context, Resource.GROUP, group_id)
                    described.authorized_operations = operations
                return described

            if code := self._validate(context, Operation.DESCRIBE, group_id):
                return DelayedResponse.of(refusal(group_id, code))
            return self._coordinator.run_in_steps(group_id, read, partial(refusal, group_id))

        return (yield from ask_each(request.group_ids, ask, response))

    def _may_describe(self, context: RequestContext) -> Callable[[str], bool]:
        """Return a function that says whether the caller may know of a topic."""
        return partial(self._authorizer.allows, context, Operation.DESCRIBE, Resource.TOPIC)

    def _partition_errors(
        self, context: RequestContext, partitions: Iterable[PartitionKey]
    ) -> dict[PartitionKey, int]:
        """Return an error code for each partition whose offset the caller cannot change."""
        errors: dict[PartitionKey, int] = {}
        for topic, index in partitions:
            if code := self._authorizer.refusal(context, Operation.READ, Resource.TOPIC, topic):
                errors[topic, index] = code
            elif not self._coordinator.has_partition(topic, index):
                errors[topic, index] = Code.UNKNOWN_TOPIC_OR_PARTITION
        return errors
