"""A member's side of the classic group protocol. This is Kafka's AbstractCoordinator.

In a rebalance every member sends JoinGroup with its subscription. The coordinator makes one of
them the leader, and gives it all the subscriptions. The leader works out the assignments and hands
them in with SyncGroup, whose answer gives each member its own. Then the members send heartbeats
until one's answer announces the next rebalance.

Subscriptions and assignments are opaque bytes here, as they are to the coordinator. So consumers
use this class to share partitions, and Connect's workers to share tasks.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, CoordinatorClient
from client.network.errors import check, is_retriable
from protocol.errors import Code, KafkaError
from protocol.messages.groups import group_membership as messages
from protocol.wire import M, Request

_REJOIN = (
    Code.REBALANCE_IN_PROGRESS,
    Code.ILLEGAL_GENERATION,
    Code.UNKNOWN_MEMBER_ID,
    Code.MEMBER_ID_REQUIRED,
)

# Turns the members' subscriptions into their assignments. Both are by member id.
Assignor = Callable[[Mapping[str, bytes]], Awaitable[Mapping[str, bytes]]]


def may_rejoin(error: OSError | KafkaError) -> bool:
    """Whether another attempt to join could succeed."""
    return is_retriable(error) or (isinstance(error, KafkaError) and error.code in _REJOIN)


@dataclass(eq=False)
class GroupMembership:
    """`protocol_type` says what kind of group it is, and `protocol` which assignor it uses."""

    cluster: ClusterClient
    group: str
    protocol_type: str
    protocol: str
    session_timeout_ms: int
    rebalance_timeout_ms: int

    def __post_init__(self) -> None:
        self.member_id = ""
        self._clock = self.cluster.host.clock
        self._coordinator = CoordinatorClient(self.cluster, self.group, GROUP, 0)
        self._heard_ms = 0  # when the coordinator last confirmed the membership

    @property
    def lapsed(self) -> bool:
        """Whether the session may have run out, so that others may have this member's work."""
        silent_ms = self._clock.monotonic_ms() - self._heard_ms
        return not self.member_id or silent_ms >= self.session_timeout_ms

    async def join(self, subscription: bytes, assign: Assignor) -> tuple[int, bytes]:
        """Make one attempt at a rebalance, and return the generation and this member's assignment.

        `assign` is given every member's subscription if this one leads, and otherwise none.
        """
        join = messages.JoinGroupRequest(
            group_id=self.group,
            session_timeout_ms=self.session_timeout_ms,
            rebalance_timeout_ms=self.rebalance_timeout_ms,
            member_id=self.member_id,
            protocol_type=self.protocol_type,
            protocols=[
                messages.JoinGroupRequestProtocol(name=self.protocol, metadata=subscription)
            ],
        )
        # A new member is turned away once, with the id under which it is to come back (KIP-394).
        joined = await self.call(join, [Code.MEMBER_ID_REQUIRED], self.rebalance_timeout_ms)
        self.member_id = joined.member_id or self.member_id
        check(joined.error_code)
        self._heard_ms = self._clock.monotonic_ms()
        assignments = await assign({m.member_id: bytes(m.metadata) for m in joined.members})
        sync = messages.SyncGroupRequest(
            group_id=self.group,
            generation_id=joined.generation_id,
            member_id=self.member_id,
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            assignments=[
                messages.SyncGroupRequestAssignment(member_id=member, assignment=assignment)
                for member, assignment in assignments.items()
            ],
        )
        synced = await self.call(sync, wait_ms=self.rebalance_timeout_ms)
        self._heard_ms = self._clock.monotonic_ms()
        return joined.generation_id, synced.assignment

    async def heartbeat(
        self, generation: int, is_outdated: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """Send heartbeats, and return when it is time to join again.

        That is when the group rebalances, the session has lapsed, or `is_outdated` says so.
        """
        request = messages.HeartbeatRequest(
            group_id=self.group, generation_id=generation, member_id=self.member_id
        )
        while not self.lapsed:
            await asyncio.sleep(min(self.session_timeout_ms / 6, 3000) / 1000)
            try:
                await self.call(request)
                self._heard_ms = self._clock.monotonic_ms()
                if is_outdated and await is_outdated():
                    return
            except (OSError, KafkaError) as error:
                if not is_retriable(error):
                    return

    async def leave(self) -> None:
        """Leave the group. If the coordinator does not hear of it, the session runs out instead."""
        if member_id := self.member_id:
            self.member_id = ""
            members = [messages.MemberIdentity(member_id=member_id)]
            request = messages.LeaveGroupRequest(
                group_id=self.group, member_id=member_id, members=members
            )
            with suppress(OSError, KafkaError):
                await self.call(request)

    async def call(
        self, request: Request[M], tolerated: Collection[int] = (), wait_ms: int = 0
    ) -> M:
        """Make one attempt at the coordinator. If it no longer knows this member, drop the id."""
        try:
            return await self._coordinator.call_once(request, tolerated, wait_ms)
        except KafkaError as error:
            if error.code == Code.UNKNOWN_MEMBER_ID:
                self.member_id = ""
            raise
