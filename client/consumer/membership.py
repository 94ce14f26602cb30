"""A place in a group, by the classic protocol: join, hear the leader's decision, send heartbeats.

What members tell the leader and what it answers is opaque here, as it is to the coordinator.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, MOVED
from client.network.errors import check, is_retriable
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.messages.groups import group_membership as messages
from protocol.wire import M, Request

_REJOIN = (
    Code.REBALANCE_IN_PROGRESS,
    Code.ILLEGAL_GENERATION,
    Code.UNKNOWN_MEMBER_ID,
    Code.MEMBER_ID_REQUIRED,
)

Assignor = Callable[[Mapping[str, bytes]], Awaitable[Mapping[str, bytes]]]  # both by member id


def may_rejoin(error: OSError | KafkaError) -> bool:
    """Whether another attempt to join could succeed."""
    return is_retriable(error) or (isinstance(error, KafkaError) and error.code in _REJOIN)


class GroupMembership:
    def __init__(
        self,
        cluster: ClusterClient,
        group: str,
        protocol_type: str,
        protocol: str,
        session_timeout_ms: int,
        rebalance_timeout_ms: int,
    ) -> None:
        self.member_id = ""
        self._cluster = cluster
        self._clock = cluster.host.clock
        self._group = group
        self._protocol_type = protocol_type
        self._protocol = protocol
        self._session_timeout_ms = session_timeout_ms
        self._rebalance_timeout_ms = rebalance_timeout_ms
        self._coordinator: Address | None = None
        self._heard_ms = 0

    @property
    def lapsed(self) -> bool:
        """Whether the group may have given its share to others."""
        silent_ms = self._clock.monotonic_ms() - self._heard_ms
        return not self.member_id or silent_ms >= self._session_timeout_ms

    async def join(self, subscription: bytes, assign: Assignor) -> tuple[int, bytes]:
        """One attempt to get a generation and a share. Only a leader's `assign` gets wishes."""
        join = messages.JoinGroupRequest(
            group_id=self._group,
            session_timeout_ms=self._session_timeout_ms,
            rebalance_timeout_ms=self._rebalance_timeout_ms,
            member_id=self.member_id,
            protocol_type=self._protocol_type,
            protocols=[
                messages.JoinGroupRequestProtocol(name=self._protocol, metadata=subscription)
            ],
        )
        joined = await self.call(join, self._rebalance_timeout_ms)
        self.member_id = joined.member_id or self.member_id
        self.check(joined.error_code)
        self._heard_ms = self._clock.monotonic_ms()
        shares = await assign({m.member_id: bytes(m.metadata) for m in joined.members})
        sync = messages.SyncGroupRequest(
            group_id=self._group,
            generation_id=joined.generation_id,
            member_id=self.member_id,
            protocol_type=self._protocol_type,
            protocol_name=self._protocol,
            assignments=[
                messages.SyncGroupRequestAssignment(member_id=member, assignment=share)
                for member, share in shares.items()
            ],
        )
        synced = await self.call(sync, self._rebalance_timeout_ms)
        self.check(synced.error_code)
        self._heard_ms = self._clock.monotonic_ms()
        return joined.generation_id, synced.assignment

    async def heartbeat(
        self, generation: int, is_outdated: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """Send heartbeats. Returns when the group rebalances, or `is_outdated` holds after one."""
        request = messages.HeartbeatRequest(
            group_id=self._group, generation_id=generation, member_id=self.member_id
        )
        while not self.lapsed:
            await asyncio.sleep(min(self._session_timeout_ms / 6, 3000) / 1000)
            try:
                self.check((await self.call(request)).error_code)
                self._heard_ms = self._clock.monotonic_ms()
                if is_outdated and await is_outdated():
                    return
            except (OSError, KafkaError) as error:
                if not is_retriable(error):
                    return

    async def leave(self) -> None:
        """If the coordinator does not hear of it, the session runs out."""
        if member_id := self.member_id:
            self.member_id = ""
            members = [messages.MemberIdentity(member_id=member_id)]
            request = messages.LeaveGroupRequest(
                group_id=self._group, member_id=member_id, members=members
            )
            with suppress(OSError, KafkaError):
                await self.call(request)

    async def call(self, request: Request[M], wait_ms: int = 0) -> M:
        """One attempt at the group's coordinator. Hand the response's codes to `check`."""
        address = self._coordinator or await self._cluster.find_coordinator(self._group, GROUP)
        self._coordinator = address
        try:
            return await self._cluster.call_at(address, request, wait_ms)
        except OSError:
            self._coordinator = None
            raise

    def check(self, code: int) -> None:
        if code in MOVED:
            self._coordinator = None
        elif code == Code.UNKNOWN_MEMBER_ID:
            self.member_id = ""
        check(code)
