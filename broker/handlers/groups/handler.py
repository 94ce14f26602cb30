"""What the handlers of the group coordinator's APIs have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.offsets.committed import PartitionKey
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code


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
