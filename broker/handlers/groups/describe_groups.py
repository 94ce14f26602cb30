"""ListGroups 0-5, DescribeGroups 0-5 and DeleteGroups 0-2.

DescribeGroups knows classic groups only, and calls a consumer group dead.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from broker.coordinators.groups.classic.group import ClassicGroup, ClassicGroupState
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects
from broker.network.request_context import DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code
from protocol.messages.groups.group_admin import (
    DeletableGroupResult,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
    DescribedGroup,
    DescribedGroupMember,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
    ListedGroup,
    ListGroupsRequest,
    ListGroupsResponse,
)

R = TypeVar("R")


class GroupAdmin:
    def __init__(self, coordinator: GroupCoordinator, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._coordinator = coordinator

    def describe(
        self, context: RequestContext, request: DescribeGroupsRequest
    ) -> DelayedResponse[DescribeGroupsResponse]:
        def one(group_id: str) -> DelayedResponse[DescribedGroup]:
            def decide(manager: GroupMetadataManager, effects: Effects) -> DescribedGroup:
                if group := manager.get(group_id):
                    described = _describe(group)
                else:
                    keeps_offsets = group_id in manager and not manager.either(group_id)
                    described = _memberless(
                        group_id, ClassicGroupState.EMPTY if keeps_offsets else "Dead"
                    )
                if request.include_authorized_operations:
                    described.authorized_operations = self._authorizer.operations(
                        context, Resource.GROUP, group_id
                    )
                return described

            refusal = partial(_memberless, group_id, "")
            return self._ask(context, Operation.DESCRIBE, group_id, decide, refusal)

        answers = [one(group_id) for group_id in dict.fromkeys(request.groups)]
        return DelayedResponse.gather(answers, lambda groups: DescribeGroupsResponse(groups=groups))

    def delete(
        self, context: RequestContext, request: DeleteGroupsRequest
    ) -> DelayedResponse[DeleteGroupsResponse]:
        def one(group_id: str) -> DelayedResponse[DeletableGroupResult]:
            def decide(manager: GroupMetadataManager, effects: Effects) -> DeletableGroupResult:
                manager.delete_group(effects, group_id)
                return DeletableGroupResult(group_id=group_id)

            def refusal(code: int) -> DeletableGroupResult:
                return DeletableGroupResult(group_id=group_id, error_code=code)

            return self._ask(context, Operation.DELETE, group_id, decide, refusal)

        answers = [one(group_id) for group_id in dict.fromkeys(request.groups_names)]
        return DelayedResponse.gather(
            answers, lambda results: DeleteGroupsResponse(results=results)
        )

    def list(
        self, context: RequestContext, request: ListGroupsRequest
    ) -> DelayedResponse[ListGroupsResponse]:
        states = {state.lower() for state in request.states_filter}
        types = {kind.lower() for kind in request.types_filter}
        may_describe = partial(self._authorizer.allows, context, Operation.DESCRIBE)

        def is_wanted(group: ListedGroup) -> bool:
            has_state = not states or group.group_state.lower() in states
            return has_state and (not types or group.group_type in types)

        def decide(manager: GroupMetadataManager, effects: Effects) -> ListGroupsResponse:
            group_ids = manager.group_ids()
            if not may_describe(Resource.CLUSTER):
                group_ids = [name for name in group_ids if may_describe(Resource.GROUP, name)]
            groups = (_listed(group_id, manager) for group_id in group_ids)
            return ListGroupsResponse(groups=[one for one in groups if is_wanted(one)])

        def refusal(code: int) -> ListGroupsResponse:
            moved = code == Code.NOT_COORDINATOR  # the new coordinator lists those groups
            return ListGroupsResponse(error_code=Code.NONE if moved else code, groups=())

        answers = [runner.ask(decide, refusal) for runner in self._coordinator.runtime.all()]
        return DelayedResponse.gather(answers, _merge)

    def _ask(
        self,
        context: RequestContext,
        operation: Operation,
        group_id: str,
        decide: Callable[[GroupMetadataManager, Effects], R],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        if code := self._authorizer.refusal(context, operation, Resource.GROUP, group_id):
            return DelayedResponse.of(refusal(code))
        return self._coordinator.ask(group_id, decide, refusal)


def _merge(parts: list[ListGroupsResponse]) -> ListGroupsResponse:
    return ListGroupsResponse(
        error_code=next((part.error_code for part in parts if part.error_code), Code.NONE),
        groups=[group for part in parts for group in part.groups],
    )


def _listed(group_id: str, manager: GroupMetadataManager) -> ListedGroup:
    group = manager.either(group_id)
    return ListedGroup(
        group_id=group_id,
        protocol_type=group.protocol_type if group else "",
        group_state=group.state if group else ClassicGroupState.EMPTY,
        group_type="consumer" if manager.consumer_group(group_id) else "classic",
    )


def _memberless(group_id: str, state: str, code: int = Code.NONE) -> DescribedGroup:
    return DescribedGroup(
        error_code=code,
        group_id=group_id,
        group_state=state,
        protocol_type="",
        protocol_data="",
        members=(),
    )


def _describe(group: ClassicGroup) -> DescribedGroup:
    """The protocol and the assignments show only while they hold: in a stable group."""
    stable = group.state is ClassicGroupState.STABLE
    protocol = (group.protocol or "") if stable else ""
    members = [
        DescribedGroupMember(
            member_id=member.id,
            group_instance_id=member.instance_id,
            client_id=member.client_id,
            client_host=member.client_host,
            member_metadata=member.protocols[protocol] if stable else b"",
            member_assignment=member.assignment if stable else b"",
        )
        for member in group.members
    ]
    return DescribedGroup(
        group_id=group.id,
        group_state=group.state,
        protocol_type=group.protocol_type,
        protocol_data=protocol,
        members=members,
    )
