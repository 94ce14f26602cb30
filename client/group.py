"""A member of a consumer group, by the classic protocol with the range assignor.

A background task sends heartbeats and notices a rebalance. The member rejoins only inside `poll`,
so its owner can finish and commit what it has polled first. Nothing is committed unasked.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from client import assignment
from client.cluster import Cluster, check, is_passing
from client.consumer import Consumer, Polled
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.messages import group_membership as membership
from protocol.messages import group_offsets
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition, by_topic
from protocol.wire import M, Request

_REJOIN = (
    Code.REBALANCE_IN_PROGRESS,
    Code.ILLEGAL_GENERATION,
    Code.UNKNOWN_MEMBER_ID,
    Code.MEMBER_ID_REQUIRED,
)
_METADATA_AGE_MS = 30_000


class GroupConsumer:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        topics: Sequence[str],
        *,
        reset: int = EARLIEST,
        read_committed: bool = False,
        session_timeout_ms: int = 45_000,
        rebalance_timeout_ms: int = 300_000,
    ) -> None:
        """A partition without a committed offset starts at `reset`: EARLIEST or LATEST."""
        self.member_id = ""
        self.generation = -1  # the one in which it was given `positions`
        self._cluster = cluster
        self._group = group
        self._topics = topics
        self._reset = reset
        self._session_timeout_ms = session_timeout_ms
        self._rebalance_timeout_ms = rebalance_timeout_ms
        self._consumer = Consumer(cluster, reset=reset, read_committed=read_committed)
        self._coordinator: Address | None = None
        self._joining: asyncio.Task[KafkaError | None] | None = None
        self._beating: asyncio.Task[None] | None = None  # ends when it is time to rejoin
        self._assigned_counts: dict[str, int] = {}  # what it shared out, if it leads the group

    @property
    def positions(self) -> Mapping[TopicPartition, int]:
        """Its partitions, and the next offset that `poll` returns of each."""
        return self._consumer.positions

    async def poll(self, timeout_ms: int) -> Polled:
        """The next records, or none after `timeout_ms`. Raises KafkaError if retrying is futile."""
        if not self._joining and (not self._beating or self._beating.done()):
            self._consumer.assign({})
            self._joining = self._cluster.host.tasks.spawn(self._rejoin())
        if joining := self._joining:
            await asyncio.wait([joining], timeout=timeout_ms / 1000)
            if not joining.done():
                return {}
            self._joining = None
            if error := joining.result():
                raise error
        return await self._consumer.poll(timeout_ms)

    async def commit(
        self, offsets: Mapping[TopicPartition, int] | None = None, timeout_ms: int = 60_000
    ) -> None:
        """Save `offsets`, or else the positions. Raises KafkaError or OSError."""
        topics = by_topic(
            (topic, group_offsets.CommitPartition(partition_index=index, committed_offset=offset))
            for (topic, index), offset in (self.positions if offsets is None else offsets).items()
            if offset >= 0
        )
        request = group_offsets.OffsetCommitRequest(
            group_id=self._group,
            generation_id_or_member_epoch=self.generation,
            member_id=self.member_id,
            topics=[group_offsets.CommitTopic(name=t, partitions=items) for t, items in topics],
        )

        async def attempt() -> None:
            for topic in (await self._call(request)).topics:
                for result in topic.partitions:
                    self._check(result.error_code)

        if topics:
            await self._cluster.persist(attempt, timeout_ms)

    async def committed(self, names: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        """One attempt to read the group's offsets. A partition that has none is left out."""
        topics = [
            group_offsets.WantedTopic(name=topic, partition_indexes=indexes)
            for topic, indexes in by_topic(names)
        ]
        groups = [group_offsets.WantedGroup(group_id=self._group, topics=topics)]
        response = await self._call(
            group_offsets.OffsetFetchRequest(
                group_id=self._group, topics=topics, groups=groups, require_stable=True
            )
        )
        found = response.groups[0] if response.groups else response
        self._check(found.error_code)
        offsets = {}
        for topic in found.topics:
            for result in topic.partitions:
                self._check(result.error_code)
                if (offset := result.committed_offset) >= 0:
                    offsets[TopicPartition(topic.name, result.partition_index)] = offset
        return offsets

    async def close(self) -> None:
        """Leave the group. If the coordinator does not hear of it, the session runs out."""
        for task in (self._joining, self._beating):
            if task:
                task.cancel()
        self._joining = self._beating = None
        self._consumer.close()
        if member_id := self.member_id:
            self.member_id = ""
            members = [membership.LeavingMember(member_id=member_id)]
            request = membership.LeaveGroupRequest(
                group_id=self._group, member_id=member_id, members=members
            )
            with suppress(OSError, KafkaError):
                await self._call(request)

    async def _rejoin(self) -> KafkaError | None:
        while True:
            try:
                generation, names = await self._join()
                offsets = await self.committed(names)
            except OSError:
                pass
            except KafkaError as error:
                if not is_passing(error) and error.code not in _REJOIN:
                    return error
            else:
                self.generation = generation
                self._consumer.assign({name: offsets.get(name, self._reset) for name in names})
                self._beating = self._cluster.host.tasks.spawn(self._beat())
                return None
            await self._cluster.recover()

    async def _join(self) -> tuple[int, list[TopicPartition]]:
        subscription = assignment.write_subscription(self._topics)
        join = membership.JoinGroupRequest(
            group_id=self._group,
            session_timeout_ms=self._session_timeout_ms,
            rebalance_timeout_ms=self._rebalance_timeout_ms,
            member_id=self.member_id,
            protocol_type="consumer",
            protocols=[membership.JoinProtocol(name="range", metadata=subscription)],
        )
        joined = await self._call(join, self._rebalance_timeout_ms)
        self.member_id = joined.member_id or self.member_id
        self._check(joined.error_code)
        sync = membership.SyncGroupRequest(
            group_id=self._group,
            generation_id=joined.generation_id,
            member_id=self.member_id,
            protocol_type="consumer",
            protocol_name="range",
            assignments=await self._share_out(joined.members),
        )
        synced = await self._call(sync, self._rebalance_timeout_ms)
        self._check(synced.error_code)
        return joined.generation_id, assignment.read_assignment(synced.assignment)

    async def _share_out(
        self, members: Sequence[membership.JoinedMember]
    ) -> list[membership.MemberAssignment]:
        """Only the group's leader is told the members."""
        wishes = {m.member_id: assignment.read_subscription(m.metadata) for m in members}
        topics = sorted({topic for topics in wishes.values() for topic in topics})
        self._assigned_counts = await self._count_partitions(topics)
        return [
            membership.MemberAssignment(member_id=member, assignment=assignment.write_assignment(s))
            for member, s in assignment.assign_ranges(wishes, self._assigned_counts).items()
        ]

    async def _count_partitions(self, topics: Sequence[str]) -> dict[str, int]:
        if topics:
            await self._cluster.refresh(topics)
        known = self._cluster.topics
        return {topic: len(known[topic].partitions) if topic in known else 0 for topic in topics}

    async def _beat(self) -> None:
        """Returns when the group rebalances, or when the partitions to share out have changed."""
        clock = self._cluster.host.clock
        request = membership.HeartbeatRequest(
            group_id=self._group, generation_id=self.generation, member_id=self.member_id
        )
        heard_ms = counted_ms = clock.monotonic_ms()
        while clock.monotonic_ms() - heard_ms < self._session_timeout_ms:
            await asyncio.sleep(min(self._session_timeout_ms / 6, 3000) / 1000)
            try:
                self._check((await self._call(request)).error_code)
                heard_ms, counts = clock.monotonic_ms(), self._assigned_counts
                if heard_ms - counted_ms > _METADATA_AGE_MS or 0 in counts.values():
                    counted_ms = heard_ms
                    if await self._count_partitions(list(counts)) != counts:
                        return
            except (OSError, KafkaError) as error:
                if not is_passing(error):
                    return

    async def _call(self, request: Request[M], wait_ms: int = 0) -> M:
        address = self._coordinator or await self._cluster.find_coordinator(self._group)
        self._coordinator = address
        try:
            return await self._cluster.call_at(address, request, wait_ms)
        except OSError:
            self._coordinator = None
            raise

    def _check(self, code: int) -> None:
        if code in (Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE):
            self._coordinator = None
        elif code == Code.UNKNOWN_MEMBER_ID:
            self.member_id = ""
        check(code)
