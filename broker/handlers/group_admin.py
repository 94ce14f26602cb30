"""ListGroups 0-5, DescribeGroups 0-5 and DeleteGroups 0-2."""

from broker.call import Call, Later
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.group import Group, State
from broker.coordinators.groups.registry import Registry
from broker.coordinators.machine import Step
from protocol.errors import Code
from protocol.messages.group_admin import (
    DeletedGroup,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
    DescribedGroup,
    DescribedMember,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
    ListedGroup,
    ListGroupsRequest,
    ListGroupsResponse,
)

CLASSIC = "classic"
ALL_GROUP_OPERATIONS = 1 << 3 | 1 << 6 | 1 << 8  # read, delete and describe


class GroupAdmin:
    def __init__(self, coordinator: GroupCoordinator) -> None:
        self._coordinator = coordinator

    def describe(self, call: Call, request: DescribeGroupsRequest) -> Later[DescribeGroupsResponse]:
        def one(group_id: str) -> Later[DescribedGroup]:
            def decide(registry: Registry, step: Step) -> DescribedGroup:
                if group := registry.get(group_id):
                    described = _describe(group)
                else:
                    described = _memberless(
                        group_id, State.EMPTY if group_id in registry else "Dead"
                    )
                if request.include_authorized_operations:
                    described.authorized_operations = ALL_GROUP_OPERATIONS
                return described

            return self._coordinator.ask(
                group_id, decide, lambda code: _memberless(group_id, "", code)
            )

        answers = [one(group_id) for group_id in dict.fromkeys(request.groups)]
        return Later.gather(answers, lambda groups: DescribeGroupsResponse(groups=groups))

    def delete(self, call: Call, request: DeleteGroupsRequest) -> Later[DeleteGroupsResponse]:
        def one(group_id: str) -> Later[DeletedGroup]:
            def decide(registry: Registry, step: Step) -> DeletedGroup:
                registry.delete_group(step, group_id)
                return DeletedGroup(group_id=group_id)

            return self._coordinator.ask(
                group_id, decide, lambda code: DeletedGroup(group_id=group_id, error_code=code)
            )

        answers = [one(group_id) for group_id in dict.fromkeys(request.groups_names)]
        return Later.gather(answers, lambda results: DeleteGroupsResponse(results=results))

    def list(self, call: Call, request: ListGroupsRequest) -> Later[ListGroupsResponse]:
        states = {state.strip().lower() for state in request.states_filter}
        types = {kind.strip().lower() for kind in request.types_filter}

        def decide(registry: Registry, step: Step) -> ListGroupsResponse:
            group_ids = registry.group_ids() if not types or CLASSIC in types else []
            groups = (_listed(group_id, registry.get(group_id)) for group_id in group_ids)
            return ListGroupsResponse(
                groups=[one for one in groups if not states or one.group_state.lower() in states]
            )

        def refusal(code: int) -> ListGroupsResponse:
            moved = code == Code.NOT_COORDINATOR  # the new coordinator lists those groups
            return ListGroupsResponse(error_code=Code.NONE if moved else code, groups=())

        answers = [shard.ask(decide, refusal) for shard in self._coordinator.shards.all()]
        return Later.gather(answers, _merge)


def _merge(parts: list[ListGroupsResponse]) -> ListGroupsResponse:
    return ListGroupsResponse(
        error_code=next((part.error_code for part in parts if part.error_code), Code.NONE),
        groups=[group for part in parts for group in part.groups],
    )


def _listed(group_id: str, group: Group | None) -> ListedGroup:
    return ListedGroup(
        group_id=group_id,
        protocol_type=group.protocol_type if group else "",
        group_state=group.state if group else State.EMPTY,
        group_type=CLASSIC,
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


def _describe(group: Group) -> DescribedGroup:
    """The protocol and the assignments show only while they hold: in a stable group."""
    stable = group.state is State.STABLE
    protocol = (group.protocol or "") if stable else ""
    members = [
        DescribedMember(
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
