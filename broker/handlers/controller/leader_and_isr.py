"""LeaderAndIsr: the controller tells a broker which of its replicas lead, and which follow.

A controller's first request to a broker lists all of that broker's replicas. Later ones list those
whose state has changed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.cluster.registration import BrokerRegistration
from broker.handlers.controller.fence import ControllerFence
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.decisions.reassignment import sole_target
from controller.metadata.cluster import PartitionState
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.store import StoreUnavailableError
from host import Host
from host.time_slice import TimeSlice, sliced
from protocol.errors import Code, KafkaError
from protocol.messages import control_requests as wire
from protocol.names import TopicPartition, check_topic_name
from storage.errors import LogBusyError


class _Role(NamedTuple):
    """One partition of a request, and its place in the response."""

    topic: wire.LeaderAndIsrTopicState
    state: wire.LeaderAndIsrPartitionState
    result: wire.LeaderAndIsrPartitionError


@dataclass(eq=False, repr=False)
class LeaderAndIsrHandler:
    """Gives each replica that a request names its role, and answers for each."""

    _FLUSHED_AT_ONCE = 100

    fence: ControllerFence
    replicas: ReplicaManager
    settings: DynamicConfigManager
    registration: BrokerRegistration
    authorizer: Authorizer
    host: Host
    _complete_in: tuple[int, int] | None = None  # the epochs of the last full list of roles
    _has_crc_library: bool = False

    async def handle(
        self, context: RequestContext, request: wire.LeaderAndIsrRequest
    ) -> wire.LeaderAndIsrResponse:
        topics = request.topic_states
        try:
            self.authorizer.require(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
            async with self.fence.lock:
                async for topic in sliced(topics):
                    check_topic_name(topic.topic_name)
                if topics and not self._has_crc_library:  # its import takes 30 to 60 ms
                    await self.host.preload("crc32c")
                    self._has_crc_library = True
                await self.settings.ensure((t.topic_name, t.topic_id) for t in topics)
                self.fence.check(context, request.controller_epoch, request.broker_epoch)
                results = await self._take_roles(topics)
                if request.type_ == wire.ALL_ROLES:
                    await self._after_full_list(request)
        except KafkaError as error:
            return wire.LeaderAndIsrResponse(error_code=error.code, topics=[])
        except StoreUnavailableError:
            return wire.LeaderAndIsrResponse(error_code=Code.BROKER_NOT_AVAILABLE, topics=[])
        await self._flush_sole_targets(request, results)
        return wire.LeaderAndIsrResponse(topics=results)

    async def _take_roles(
        self, topics: Sequence[wire.LeaderAndIsrTopicState]
    ) -> list[wire.LeaderAndIsrTopicError]:
        """Give out the roles. Those that have to wait for the disk do so together, at the end."""
        time_slice = TimeSlice(self.host.clock)  # a request may create thousands of logs
        results, waiting = [], []
        for topic in topics:
            errors = []
            for each in topic.partition_states:
                errors.append(wire.LeaderAndIsrPartitionError(partition_index=each.partition_index))
                if self._take_role(role := _Role(topic, each, errors[-1])):
                    waiting.append(role)
                await time_slice.pause_if_over()
            result = wire.LeaderAndIsrTopicError(topic_id=topic.topic_id, partition_errors=errors)
            results.append(result)
        for role in waiting:
            while wait := self._take_role(role):
                await wait()
            await time_slice.pause_if_over()
        return results

    def _take_role(self, role: _Role) -> Callable[[], Awaitable[None]] | None:
        """Take a role or note its error, or else return what to await before the next attempt."""
        topic, wanted, result = role
        name, state = TopicPartition(topic.topic_name, wanted.partition_index), _state(wanted)
        try:
            self.replicas.become_leader_or_follower(name, topic.topic_id, state, wanted.is_new)
        except KafkaError as error:
            result.error_code = error.code
        except LogBusyError as busy:
            return busy.wait
        return None

    async def _after_full_list(self, request: wire.LeaderAndIsrRequest) -> None:
        """Set aside the logs that the list lacks, and let the broker serve clients.

        Only a controller's first full list counts, since a delayed copy would lack newer topics.
        """
        epochs, topics = (request.controller_epoch, request.broker_epoch), request.topic_states
        if self._complete_in != epochs:
            self._complete_in = epochs
            names = ((t.topic_name, p.partition_index) for t in topics for p in t.partition_states)
            await self.replicas.quarantine_strays({name async for name in sliced(names)})
            self.registration.mark_admitted(request.broker_epoch)

    async def _flush_sole_targets(
        self, request: wire.LeaderAndIsrRequest, results: list[wire.LeaderAndIsrTopicError]
    ) -> None:
        """Flush the partitions that move to this broker alone, and fail those that cannot be.

        The controller deletes their other replicas as soon as it has this response.
        """
        roles = (
            (topic, role, outcome)
            for topic, result in zip(request.topic_states, results, strict=True)
            for role, outcome in zip(topic.partition_states, result.partition_errors, strict=True)
        )
        unflushed = [
            (partition.log, outcome)
            async for topic, role, outcome in sliced(roles)
            if role.removing_replicas and sole_target(_state(role)) == self.registration.id
            if (partition := self.replicas.partitions.get((topic.topic_name, role.partition_index)))
            and partition.awaits_flush(partition.log.offsets.log_end_offset)
        ]
        for start in range(0, len(unflushed), self._FLUSHED_AT_ONCE):
            some = unflushed[start : start + self._FLUSHED_AT_ONCE]
            await asyncio.gather(*(log.flusher.complete() for log, _ in some))
        for log, outcome in unflushed:
            if log.closed:
                outcome.error_code = Code.KAFKA_STORAGE_ERROR


def _state(role: wire.LeaderAndIsrPartitionState) -> PartitionState:
    return PartitionState(
        replicas=tuple(role.replicas),
        adding=tuple(role.adding_replicas),
        removing=tuple(role.removing_replicas),
        leader=role.leader,
        leader_epoch=role.leader_epoch,
        isr=tuple(role.isr),
        recovering=bool(role.leader_recovery_state),
        partition_epoch=role.partition_epoch,
    )
