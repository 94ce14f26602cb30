"""JoinGroup, SyncGroup, Heartbeat and LeaveGroup: the classic rebalance protocol.

JoinGroup 0 has no rebalance timeout, so the session timeout serves as one. From 4 a new member
must ask twice, first for its id. Static members come with JoinGroup 5 and version 3 of the
others, from which LeaveGroup takes a list of members.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import Int16, Int32, Message, Request, nullable_since, since, until


class JoinGroupResponseMember(Message):
    member_id: str
    group_instance_id: Annotated[str | None, since(5)] = None
    metadata: bytes


class JoinGroupResponse(Message):
    throttle_time_ms: Annotated[Int32, since(2)] = 0
    error_code: Int16 = 0
    generation_id: Int32 = -1
    protocol_type: Annotated[str | None, since(7)] = None
    protocol_name: Annotated[str | None, nullable_since(7)] = None
    leader: str
    skip_assignment: Annotated[bool, since(9)] = False
    member_id: str
    members: Sequence[JoinGroupResponseMember]


class JoinGroupRequestProtocol(Message):
    name: str
    metadata: bytes


class JoinGroupRequest(Request[JoinGroupResponse]):
    group_id: str
    session_timeout_ms: Int32
    rebalance_timeout_ms: Annotated[Int32, since(1)] = -1
    member_id: str
    group_instance_id: Annotated[str | None, since(5)] = None
    protocol_type: str
    protocols: Sequence[JoinGroupRequestProtocol]
    reason: Annotated[str | None, since(8)] = None


class SyncGroupResponse(Message):
    throttle_time_ms: Annotated[Int32, since(1)] = 0
    error_code: Int16 = 0
    protocol_type: Annotated[str | None, since(5)] = None
    protocol_name: Annotated[str | None, since(5)] = None
    assignment: bytes


class SyncGroupRequestAssignment(Message):
    member_id: str
    assignment: bytes


class SyncGroupRequest(Request[SyncGroupResponse]):
    group_id: str
    generation_id: Int32
    member_id: str
    group_instance_id: Annotated[str | None, since(3)] = None
    protocol_type: Annotated[str | None, since(5)] = None
    protocol_name: Annotated[str | None, since(5)] = None
    assignments: Sequence[SyncGroupRequestAssignment]


class HeartbeatResponse(Message):
    throttle_time_ms: Annotated[Int32, since(1)] = 0
    error_code: Int16 = 0


class HeartbeatRequest(Request[HeartbeatResponse]):
    group_id: str
    generation_id: Int32
    member_id: str
    group_instance_id: Annotated[str | None, since(3)] = None


class MemberResponse(Message):
    member_id: str
    group_instance_id: str | None = None
    error_code: Int16 = 0


class LeaveGroupResponse(Message):
    throttle_time_ms: Annotated[Int32, since(1)] = 0
    error_code: Int16 = 0
    members: Annotated[Sequence[MemberResponse], since(3)] = ()


class MemberIdentity(Message):
    member_id: str
    group_instance_id: str | None = None
    reason: Annotated[str | None, since(5)] = None


class LeaveGroupRequest(Request[LeaveGroupResponse]):
    group_id: str
    member_id: Annotated[str, until(2)] = ""
    members: Annotated[Sequence[MemberIdentity], since(3)] = ()
