"""Fetch: a consumer or a follower reads records from some partitions.

Both send the same request, but they are served differently:

- A consumer's read stops at the high watermark, so it sees only committed records. With
  read_committed it stops at the last stable offset, before any open transaction.
- A follower's read goes to the log end offset. The offset that it asks for also tells the leader
  how much of the log it has, which is what moves the high watermark.

If a fetch has fewer than its `min_bytes` after one read, it becomes a delayed fetch and waits for
more (delayed_fetch.py). Kafka does this in KafkaApis.handleFetchRequest and
ReplicaManager.fetchMessages.

A fetch of a few partitions with recent records is served by plain calls. With many partitions, or
batches that must be checked for damage, it takes the same steps in time slices.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.handlers.legacy.fetch import DownConverter
from broker.handlers.records.delayed_fetch import DelayedFetch
from broker.handlers.records.fetch_progress import CheckNeededError, FetchProgress
from broker.handlers.records.leader_hints import LeaderHints
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.replication import replica_selector
from broker.replication.deadlines import Deadlines
from broker.replication.fetch_session import CachedPartition, FetchSession, FetchSessionCache
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.replication.throttle import ReplicationThrottle
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host import Host
from host.time_slice import BEFORE_A_LONG_STEP, Steps, in_slices, start_steps
from protocol.errors import Code, KafkaError
from protocol.messages import fetch as wire
from protocol.messages.fetch import FetchPartition, FetchRequest, FetchResponse

READ_COMMITTED = 1  # an isolation level

_Outcome: TypeAlias = FetchResponse | DelayedResponse[FetchResponse]

_AT_ONCE_PARTITIONS = 32
_LEADER_HAS_MOVED = (Code.NOT_LEADER_OR_FOLLOWER, Code.FENCED_LEADER_EPOCH)


@dataclass(eq=False, repr=False)
class FetchHandler:
    host: Host
    replicas: ReplicaManager
    metadata: MetadataCache
    sessions: FetchSessionCache
    throttle: ReplicationThrottle
    max_bytes: int
    authorizer: Authorizer
    followers_serve: bool  # whether consumers may read from followers

    def __post_init__(self) -> None:
        self._deadlines = Deadlines(self.host)
        self._down_converter = DownConverter(self.host.clock, self.replicas, self._fetch)
        self.authorizer.on_change.append(self._authorize_again)

    def handle(self, context: RequestContext, request: FetchRequest) -> Answer[FetchResponse]:
        if context.version < 4:
            return self._down_converter.fetch(context, request)
        return self._fetch(context, request)

    def _fetch(self, context: RequestContext, request: FetchRequest) -> Answer[FetchResponse]:
        """Find the request's session, read its partitions once, and answer or wait."""
        replica_id = (request.replica_state or request).replica_id
        is_follower = replica_id >= 0 and self.authorizer.allows(
            context, Operation.CLUSTER_ACTION, Resource.CLUSTER
        )
        try:
            session = self.sessions.resolve(request, is_follower, by_id=context.version >= 13)
            if _names_many_partitions(request):
                return start_steps(self.host.clock, self._fetch_in_steps(context, request, session))
            session.update(request)
            fetch = self._begin(context, request, session, replica_id)
        except KafkaError as error:
            return FetchResponse(error_code=error.code, responses=[])
        if steps := self._read(fetch, is_first=True):
            return start_steps(self.host.clock, self._answer_in_steps(fetch, steps))
        if fetch.can_answer():
            return fetch.response()
        return DelayedFetch(fetch, self._read, self.host, self._deadlines).response

    def _begin(
        self, context: RequestContext, request: FetchRequest, session: FetchSession, replica_id: int
    ) -> FetchProgress:
        if session.id and session.size_bytes != session.counted_bytes:
            self.sessions.count(session, request)
        max_bytes = min(request.max_bytes, self.max_bytes)
        return FetchProgress(self.host.tasks, context, request, session, replica_id, max_bytes)

    def _fetch_in_steps(
        self, context: RequestContext, request: FetchRequest, session: FetchSession
    ) -> Steps[_Outcome]:
        with session.busy():
            yield from session.update_in_steps(request)
            try:
                replica_id = (request.replica_state or request).replica_id
                fetch = self._begin(context, request, session, replica_id)
            except KafkaError as error:
                return FetchResponse(error_code=error.code, responses=[])
            return (yield from self._answer_in_steps(fetch, self._read(fetch, is_first=True) or ()))

    def _answer_in_steps(self, fetch: FetchProgress, reading: Iterable[None]) -> Steps[_Outcome]:
        with fetch.session.busy():
            yield from reading
            if fetch.can_answer():
                return (yield from fetch.response_in_steps())
        delayed = DelayedFetch(fetch, self._read, self.host, self._deadlines)
        if fetch.session.has_due:  # news has come during a pause
            delayed.wake()
        return delayed.response

    def _read(self, fetch: FetchProgress, is_first: bool = False) -> Steps[None] | None:
        """Read the session's partitions that are due, and leave the idle ones alone.

        One is due if the client asks for it at a new offset, or if it has changed since its last
        read. A fetch that waits calls this again whenever it is woken. If the reading takes long,
        this returns the steps that will do the rest.
        """
        due = fetch.session.take_due()
        if len(due) > _AT_ONCE_PARTITIONS:
            return self._read_in_steps(fetch, due, is_first)
        rest = iter(due)
        for entry in rest:
            try:
                if fetch.replica_id < 0:
                    self._read_for_consumer(fetch, entry)
                else:
                    self._read_for_follower(fetch, entry, is_first)
            except KafkaError as error:
                self._refuse(fetch, entry, error.code)
            except CheckNeededError:
                return self._read_in_steps(fetch, chain([entry], rest), is_first)
        return None

    def _read_in_steps(
        self, fetch: FetchProgress, due: Iterable[CachedPartition], is_first: bool
    ) -> Steps[None]:
        yield from BEFORE_A_LONG_STEP
        fetch.may_check = True
        for entry in due:
            try:
                if fetch.replica_id < 0:
                    self._read_for_consumer(fetch, entry)
                else:
                    self._read_for_follower(fetch, entry, is_first)
            except KafkaError as error:
                self._refuse(fetch, entry, error.code)
            yield
        fetch.may_check = False

    # A consumer's read

    def _read_for_consumer(self, fetch: FetchProgress, entry: CachedPartition) -> None:
        request, offset = fetch.request, entry.wanted.fetch_offset
        may_use_follower = self.followers_serve and fetch.context.version >= 11
        partition = self._find_partition(fetch, entry, may_use_follower)
        log = partition.log
        if not _check_position(fetch, entry, partition):
            return
        if may_use_follower and partition.is_leader and request.rack_id:
            replica = replica_selector.preferred_replica(
                partition, offset, request.rack_id, self.metadata, fetch.context
            )
            if replica >= 0:
                fetch.add_result(entry, log, is_final=True).preferred_read_replica = replica
                return

        partition.watch_high_watermark(entry)
        result = fetch.add_result(entry, log)
        committed_only = request.isolation_level == READ_COMMITTED
        until = result.last_stable_offset if committed_only else result.high_watermark
        if committed_only:
            result.aborted_transactions = []
        if offset < until:
            fetch.read_records(entry, partition, until, in_doubt=False)

    # A follower's read

    def _read_for_follower(
        self, fetch: FetchProgress, entry: CachedPartition, is_first: bool
    ) -> None:
        partition = self._find_partition(fetch, entry, may_use_follower=False)
        log = partition.log
        if not _check_position(fetch, entry, partition):
            return
        _note_follower_position(fetch, partition, entry.wanted, is_first)

        partition.watch_log_end(entry)
        result = fetch.add_result(entry, log)
        sent_high_watermark, _, sent_start_offset = entry.sent_offsets or (-1, -1, -1)
        if entry.sent_offsets and sent_start_offset < result.log_start_offset:
            fetch.answer_soon()  # a DeleteRecords is waiting for the follower to hear of it
        if self.followers_serve and fetch.session.id:
            # The follower has consumers of its own, and they are waiting for the high watermark.
            partition.watch_high_watermark(entry)
            if sent_high_watermark < result.high_watermark:
                fetch.answer_soon()
        is_in_sync = fetch.replica_id in partition.isr.members
        if not is_in_sync:
            fetch.read_again_next_time(entry)  # each of its fetches is a chance to join the ISR

        offset, log_end_offset = entry.wanted.fetch_offset, log.offsets.log_end_offset
        is_throttled = not is_in_sync and self.throttle.covers(partition)
        if offset < log_end_offset and not (is_throttled and self.throttle.delay_ms()):
            # Records that are in doubt are checked for damage before they are sent. A follower
            # that asks for the same records again may have found them damaged.
            follower = partition.isr.followers[fetch.replica_id]
            in_doubt = not is_in_sync or follower.sent_offset == offset
            fetch.read_records(entry, partition, log_end_offset, in_doubt)
            if result.records:
                follower.note_sent(offset)
                if is_throttled:
                    self.throttle.spend(len(result.records))

    # What both reads share

    def _find_partition(
        self, fetch: FetchProgress, entry: CachedPartition, may_use_follower: bool
    ) -> Partition:
        """Return the partition if the client may read it from this broker, or raise KafkaError."""
        topic, topic_id, index = entry.key
        version, leader_epoch = fetch.context.version, entry.wanted.current_leader_epoch
        if version >= 13:  # topics are named by their ids (KIP-516)
            topic = self.metadata.names.get(topic_id, "")
        try:
            if self.authorizer.enabled and self._is_denied(fetch, topic):
                raise KafkaError(Code.TOPIC_AUTHORIZATION_FAILED)
            if not topic and version >= 13:
                raise KafkaError(Code.UNKNOWN_TOPIC_ID)
            if may_use_follower:
                partition = self.replicas.replica(topic, index)
                replica_selector.check_readable(partition, self.metadata, leader_epoch)
            else:
                partition = self.replicas.leader(topic, index, leader_epoch)
        except KafkaError:
            entry.unbind()
            raise
        entry.bind(partition)
        if version >= 13 and partition.log.topic_id != topic_id:
            raise KafkaError(Code.INCONSISTENT_TOPIC_ID)
        if version < 10 and partition.log.config.compression_type == "zstd":
            raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE)
        return partition

    def _is_denied(self, fetch: FetchProgress, topic: str) -> bool:
        """Whether the ACLs forbid a read. Every read asks, since they can change in a session."""
        refusal, context = self.authorizer.refusal, fetch.context
        if fetch.replica_id >= 0:
            return bool(refusal(context, Operation.CLUSTER_ACTION, Resource.CLUSTER))
        is_unknown_id = not topic and context.version >= 13
        return not is_unknown_id and bool(refusal(context, Operation.READ, Resource.TOPIC, topic))

    def _authorize_again(self) -> None:
        """Have every watched partition read again, so that idle ones notice a revoked ACL too."""

        async def wake_all() -> None:
            async for partition in in_slices(self.host.clock, [*self.replicas.partitions.values()]):
                partition.wake_fetches()

        self.host.tasks.spawn(wake_all())

    def _refuse(self, fetch: FetchProgress, entry: CachedPartition, code: int) -> None:
        if code == Code.OFFSET_OUT_OF_RANGE and fetch.replica_id < 0 and entry.partition:
            is_ahead = entry.wanted.fetch_offset > entry.partition.log.offsets.log_start_offset
            code = self.replicas.error_if_ahead(code) if is_ahead else code
        result = fetch.add_error(entry, code)
        if code in _LEADER_HAS_MOVED and fetch.context.version >= 16:
            _, topic_id, index = entry.key
            hints = LeaderHints(fetch.context, self.metadata, self.replicas)
            result.current_leader = hints.leader(self.metadata.names.get(topic_id, ""), index)
            fetch.add_endpoints(hints.endpoints)


def _names_many_partitions(request: FetchRequest) -> bool:
    count = 0
    for topic in request.topics:
        if (count := count + (len(topic.partitions) or 1)) > _AT_ONCE_PARTITIONS:
            return True
    return bool(request.forgotten_topics_data)


def _check_position(fetch: FetchProgress, entry: CachedPartition, partition: Partition) -> bool:
    """Return whether the fetch offset can be read from, or raise KafkaError if it is out of range.

    If the client's log diverges from this one, its result tells it where to truncate.
    """
    wanted, offsets = entry.wanted, partition.log.offsets
    if wanted.last_fetched_epoch >= 0 and (diverging := _divergence(partition, wanted)):
        fetch.add_result(entry, partition.log, is_final=True).diverging_epoch = diverging
        return False
    if not offsets.log_start_offset <= wanted.fetch_offset <= offsets.log_end_offset:
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
    return True


def _divergence(partition: Partition, wanted: FetchPartition) -> wire.DivergingEpoch | None:
    """Say where the fetcher must truncate, if it has records that this log lacks (KIP-595).

    A fetch names the leader epoch of the fetcher's last record. The logs agree if this one has that
    epoch too, and has it at least up to the fetch offset.
    """
    log = partition.log
    epoch, end_offset = log.end_offset_for_epoch(wanted.last_fetched_epoch)
    if end_offset < 0 or wanted.fetch_offset < log.offsets.log_start_offset:
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
    if epoch < wanted.last_fetched_epoch or end_offset < wanted.fetch_offset:
        return wire.DivergingEpoch(epoch=epoch, end_offset=end_offset)
    return None


def _note_follower_position(
    fetch: FetchProgress, partition: Partition, wanted: FetchPartition, is_first: bool
) -> None:
    """Tell the partition how much of the log a follower has. Raises KafkaError."""
    replica_id, state = fetch.replica_id, fetch.request.replica_state
    if not (follower := partition.isr.followers.get(replica_id)):
        if wanted.current_leader_epoch < 0:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        raise KafkaError(Code.UNKNOWN_LEADER_EPOCH)  # the leader has yet to hear of this replica
    if replica_id not in partition.isr.members and _is_unverifiable(partition, wanted):
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)  # it starts afresh, at the same offset
    if is_first or follower.end_offset != wanted.fetch_offset:
        broker_epoch = state.replica_epoch if state else -1
        partition.update_follower_fetch_state(
            replica_id, broker_epoch, wanted.fetch_offset, wanted.log_start_offset
        )


def _is_unverifiable(partition: Partition, wanted: FetchPartition) -> bool:
    """Whether a follower has records that this log can no longer compare with its own.

    That is so if they end where this log starts, in a leader epoch that it has forgotten. They may
    never have been committed, and would pass for committed once the follower had joined the ISR.
    """
    log = partition.log
    return (
        0 <= wanted.log_start_offset < wanted.fetch_offset == log.offsets.log_start_offset
        and 0 <= wanted.last_fetched_epoch < log.epochs.entries[0][0]
    )
