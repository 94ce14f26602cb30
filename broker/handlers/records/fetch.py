"""Fetch, for consumers and for followers.

A fetch reads its partitions once. If that is not enough it waits, and reads again only those
that have news. What it reads are file regions, or else the small batch that has just woken it.

With a replica selector, a consumer may be sent on to a follower, and followers serve consumers.
"""

import asyncio
import logging
from collections.abc import Iterable

from broker.cluster.metadata_cache import MetadataCache
from broker.handlers.records.leader_hints import LeaderHints
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.replication import replica_selector
from broker.replication.fetch_session import CachedPartition, FetchSession, FetchSessionCache
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.replication.throttle import ReplicationThrottle
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.disk import ColdReadError
from host.tasks import Tasks
from protocol.errors import Code, KafkaError
from protocol.messages import fetch
from protocol.messages.fetch import FetchPartitionData, FetchRequest, FetchResponse

logger = logging.getLogger(__name__)

READ_COMMITTED = 1

# Checking batches holds up the loop, for up to 15 ms a MiB if they are tiny. A response that has
# so many bytes gets no more from partitions that need it.
_MAX_CHECKED_BYTES = 4 << 20

_MOVED = (Code.NOT_LEADER_OR_FOLLOWER, Code.FENCED_LEADER_EPOCH)


class FetchHandler:
    def __init__(
        self,
        tasks: Tasks,
        replicas: ReplicaManager,
        metadata: MetadataCache,
        sessions: FetchSessionCache,
        throttle: ReplicationThrottle,
        max_bytes: int,
        authorizer: Authorizer,
        followers_serve: bool,
    ) -> None:
        self.followers_serve = followers_serve
        self.authorizer = authorizer
        self.tasks = tasks
        self.replicas = replicas
        self.metadata = metadata
        self.throttle = throttle
        self.max_bytes = max_bytes
        self.deadlines = sessions.deadlines
        self._sessions = sessions
        self._converting = asyncio.Semaphore(2)  # old formats, which are held in memory
        authorizer.on_change.append(self._look_again)

    def handle(self, context: RequestContext, request: FetchRequest) -> Answer[FetchResponse]:
        if context.version >= 4:
            return self._start(context, request)
        from broker.handlers.legacy import fetch as old_fetch

        old_fetch.limit(request)
        answer = self._start(context, request)
        return old_fetch.convert(context, answer, request, self.replicas, self._converting)

    def _start(
        self, context: RequestContext, request: FetchRequest
    ) -> FetchResponse | DelayedResponse[FetchResponse]:
        replica = request.replica_state.replica_id if request.replica_state else request.replica_id
        follows = replica >= 0 and self.authorizer.allows(
            context, Operation.CLUSTER_ACTION, Resource.CLUSTER
        )
        try:
            session = self._sessions.resolve(request, follows, by_id=context.version >= 13)
        except KafkaError as error:
            return FetchResponse(error_code=error.code, responses=[])
        return _Fetching(self, context, request, session, replica).start()

    def _look_again(self) -> None:
        """An idle partition is not read, so its session would not hear of a revocation."""
        for partition in self.replicas.partitions.values():
            for entry in (*partition.consumers, *partition.followers):
                entry.touch()


class _Fetching:
    """One request, from its arrival to its response."""

    _later: DelayedResponse[FetchResponse]

    def __init__(
        self,
        parts: FetchHandler,
        context: RequestContext,
        request: FetchRequest,
        session: FetchSession,
        replica: int,
    ) -> None:
        self._parts = parts
        self._context = context
        self._version = context.version
        self._request = request
        self._session = session
        self._replica = replica
        self._max_bytes = min(request.max_bytes, parts.max_bytes)
        self._results: dict[CachedPartition, FetchPartitionData] = {}
        self._unfinished: dict[
            CachedPartition, None
        ] = {}  # have more to say, though they return no records
        self._bytes = 0
        self._urgent = request.max_wait_ms <= 0
        self._warming = 0
        self._warming_bytes = 0
        self._redirects: LeaderHints | None = None
        self._any_replica = parts.followers_serve and replica < 0 and context.version >= 11

    def start(self) -> FetchResponse | DelayedResponse[FetchResponse]:
        session = self._session
        self._urgent |= not session.entries
        if self._look(first=True):
            return self._response()
        self._later = DelayedResponse()
        self._later.hurry = session.finish = self._finish
        session.wake = self._wake
        session.awaits_commits = self._parts.followers_serve
        self._parts.deadlines.add(self._request.max_wait_ms, self._expire)
        return self._later

    def _wake(self) -> None:
        self._parts.tasks.soon(self._retry)  # after the other appends of the same read

    def _expire(self) -> None:
        self._urgent = True
        self._retry()

    def _retry(self) -> None:
        if self._later.done:
            return
        if self._look(first=False):
            self._finish()
        else:
            self._session.wake = self._wake

    def _finish(self) -> None:
        self._parts.deadlines.cancel(self._request.max_wait_ms, self._expire)
        self._session.wake = self._session.finish = None
        self._later.resolve(self._response())

    def _look(self, first: bool) -> bool:
        """Read the partitions that are due. Returns whether it is time to answer."""
        session, results = self._session, self._results
        due, session.due = session.due, {}
        for entry in due:
            if (earlier := results.get(entry)) and earlier.records:
                self._bytes -= len(earlier.records)
            try:
                results[entry] = self._read(entry, first)
            except KafkaError as error:
                results[entry] = self._refusal(entry, error.code)
                self._unfinished[entry] = None
                self._urgent = True
        return (self._urgent or self._bytes >= self._request.min_bytes) and not self._warming

    def _read(self, entry: CachedPartition, first: bool) -> FetchPartitionData:
        name, topic_id, index = entry.key
        wanted, offset = entry.wanted, entry.wanted.fetch_offset
        parts, epoch = self._parts, wanted.current_leader_epoch
        if self._version >= 13:
            name = parts.metadata.names.get(topic_id, "")
        if parts.authorizer.enabled and self._is_denied(name):
            entry.unwatch()
            raise KafkaError(Code.TOPIC_AUTHORIZATION_FAILED)
        if not name and self._version >= 13:
            raise KafkaError(Code.UNKNOWN_TOPIC_ID)
        try:
            if self._any_replica:
                partition = replica_selector.readable(
                    parts.replicas, parts.metadata, name, index, epoch
                )
            else:
                partition = parts.replicas.leader(name, index, epoch)
        except KafkaError:
            entry.unwatch()
            raise
        entry.partition, log = partition, partition.log
        if self._version >= 13 and log.topic_id != topic_id:
            raise KafkaError(Code.INCONSISTENT_TOPIC_ID)
        if self._version < 10 and log.config.compression_type == "zstd":
            raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE)
        diverging = _divergence(partition, wanted) if wanted.last_fetched_epoch >= 0 else None
        if (
            not diverging
            and not log.offsets.log_start_offset <= offset <= log.offsets.log_end_offset
        ):
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
        if self._replica >= 0 and not diverging:
            self._serve_follower(entry, partition, first)
        result = FetchPartitionData(
            partition_index=index,
            high_watermark=log.offsets.high_watermark,
            last_stable_offset=log.offsets.last_stable_offset,
            log_start_offset=log.offsets.log_start_offset,
            diverging_epoch=diverging,
            aborted_transactions=None,
            records=_NO_RECORDS,
        )
        if diverging or (self._any_replica and self._redirect(partition, offset, result)):
            self._unfinished[entry] = None
            self._urgent = True
        elif self._replica >= 0:
            partition.followers[entry] = None
            if offset < log.offsets.log_end_offset:
                self._read_for_follower(entry, partition, result)
        else:
            partition.consumers[entry] = None
            self._read_for_consumer(entry, partition, result)
        return result

    def _is_denied(self, topic: str) -> bool:
        """Asked at each read, since a fetch may wait and a session outlives its requests."""
        refusal = self._parts.authorizer.refusal
        if self._replica >= 0:
            return bool(refusal(self._context, Operation.CLUSTER_ACTION, Resource.CLUSTER))
        is_unknown_id = not topic and self._version >= 13
        return not is_unknown_id and bool(
            refusal(self._context, Operation.READ, Resource.TOPIC, topic)
        )

    def _redirect(self, partition: Partition, offset: int, result: FetchPartitionData) -> bool:
        if partition.is_leader and (rack := self._request.rack_id):
            result.preferred_read_replica = replica_selector.preferred_replica(
                partition, offset, rack, self._parts.metadata, self._context
            )
        return result.preferred_read_replica >= 0

    def _serve_follower(self, entry: CachedPartition, partition: Partition, first: bool) -> None:
        wanted, state = entry.wanted, self._request.replica_state
        if not (follower := partition.isr.followers.get(self._replica)):
            if wanted.current_leader_epoch < 0:
                raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
            raise KafkaError(Code.UNKNOWN_LEADER_EPOCH)  # the leader has yet to hear of it
        if self._replica not in partition.isr.members and _is_unverifiable(partition, wanted):
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE)  # it starts afresh, at the same offset
        if first or follower.end_offset != wanted.fetch_offset:
            epoch = state.replica_epoch if state else -1
            partition.follower_fetched(
                self._replica, epoch, wanted.fetch_offset, wanted.log_start_offset
            )
        if self._replica not in partition.isr.members:
            self._unfinished[entry] = None  # each of its fetches is a chance to join
        if entry.sent and entry.sent[2] < partition.log.offsets.log_start_offset:
            self._urgent = True  # a DeleteRecords waits for the follower to hear of it
        if self._parts.followers_serve and self._session.id:
            # Its consumers wait for the high watermark.
            self._urgent |= not entry.sent or entry.sent[0] < partition.log.offsets.high_watermark

    def _read_for_follower(
        self, entry: CachedPartition, partition: Partition, result: FetchPartitionData
    ) -> None:
        throttle = self._parts.throttle
        is_behind = self._replica not in partition.isr.members
        throttled = is_behind and throttle.covers(partition)
        if not (throttled and throttle.delay_ms()):
            # A follower that asks for the same records again may have found them damaged.
            follower, offset = partition.isr.followers[self._replica], entry.wanted.fetch_offset
            in_doubt = is_behind or follower.sent_offset == offset
            self._read_records(
                entry, partition, result, partition.log.offsets.log_end_offset, in_doubt
            )
            if result.records:
                follower.sent_offset = offset
            if throttled and result.records:
                throttle.spend(len(result.records))

    def _read_for_consumer(
        self, entry: CachedPartition, partition: Partition, result: FetchPartitionData
    ) -> None:
        log, offset = partition.log, entry.wanted.fetch_offset
        committed_only = self._request.isolation_level == READ_COMMITTED
        until = log.offsets.last_stable_offset if committed_only else log.offsets.high_watermark
        if offset < until:
            self._read_records(entry, partition, result, until, in_doubt=False)
        if committed_only:
            aborted = log.aborted_transactions(offset, until) if result.records else ()
            result.aborted_transactions = [
                fetch.AbortedTransaction(producer_id=producer_id, first_offset=first_offset)
                for producer_id, first_offset in aborted
            ]

    def _read_records(
        self,
        entry: CachedPartition,
        partition: Partition,
        result: FetchPartitionData,
        until: int,
        in_doubt: bool,
    ) -> None:
        offset = entry.wanted.fetch_offset
        room = max(min(entry.wanted.partition_max_bytes, self._max_bytes - self._bytes), 0)
        missing_bytes, fresh = self._request.min_bytes - self._bytes, partition.fresh
        # Only a fetch that is about to answer takes the copy, which no budget counts.
        if fresh and fresh[:2] == (offset, until) and missing_bytes <= len(fresh[2]) <= room:
            result.records = fresh[2]
            self._bytes += len(fresh[2])
            return
        taken_bytes = self._bytes
        if check := not partition.log.is_recent(offset) or in_doubt:
            taken_bytes += self._warming_bytes
            room = max(min(room, _MAX_CHECKED_BYTES - taken_bytes), 0)
        try:
            region = partition.log.read(offset, until, room, not taken_bytes, missing_bytes, check)
        except ColdReadError as cold:
            self._warming += 1
            self._warming_bytes += cold.length
            self._parts.tasks.spawn(self._warm(entry, cold))
            region = None
        if not region:
            partition.bridge_gap()
            self._unfinished[entry] = None
            return
        result.records = region
        self._bytes += len(region)
        if check and self._bytes >= _MAX_CHECKED_BYTES // 2:
            self._urgent = True  # the limit may keep it from ever reaching its `min_bytes`
        if self._bytes < self._request.min_bytes and not partition.log.in_active_segment(offset):
            self._urgent = True  # a read ends with its segment, so waiting would add nothing

    async def _warm(self, entry: CachedPartition, cold: ColdReadError) -> None:
        try:
            await cold.warm()
        except OSError as error:
            logger.warning("Cannot read a log: %s", error)
            self._results[entry] = self._refusal(entry, Code.KAFKA_STORAGE_ERROR)
            self._urgent = True
        else:
            if not self._later.done:
                self._session.due[entry] = None
        self._warming -= 1
        self._warming_bytes -= cold.length
        self._retry()

    def _refusal(self, entry: CachedPartition, code: int) -> FetchPartitionData:
        is_ahead = (
            entry.partition
            and entry.wanted.fetch_offset > entry.partition.log.offsets.log_start_offset
        )
        if code == Code.OFFSET_OUT_OF_RANGE and is_ahead and self._replica < 0:
            code = self._parts.replicas.error_if_ahead(code)
        if code == Code.KAFKA_STORAGE_ERROR and self._version < 6:
            code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
        result = FetchPartitionData(
            partition_index=entry.key[2],
            error_code=code,
            high_watermark=-1,
            aborted_transactions=None,
            records=_NO_RECORDS,
        )
        if self._replica >= 0 and entry.partition:
            result.log_start_offset = entry.partition.log.offsets.log_start_offset
        if code in _MOVED and self._version >= 16:
            parts, (_, topic_id, index) = self._parts, entry.key
            self._redirects = self._redirects or LeaderHints(
                self._context, parts.metadata, parts.replicas
            )
            result.current_leader = self._redirects.leader(
                parts.metadata.names.get(topic_id, ""), index
            )
        return result

    def _response(self) -> FetchResponse:
        session, results = self._session, self._results
        endpoints = self._redirects.endpoints if self._redirects else ()
        if not session.id:
            topics = _nest(results.items())
            session.close()
            return FetchResponse(responses=topics, node_endpoints=endpoints)
        news = []
        served: dict[CachedPartition, None] = {}
        for entry, result in results.items():
            offsets = result.high_watermark, result.last_stable_offset, result.log_start_offset
            if result.records:
                served[entry] = None
                self._unfinished.pop(entry, None)
            if (
                result.records
                or result.error_code
                or result.diverging_epoch
                or offsets != entry.sent
                or result.preferred_read_replica >= 0
            ):
                entry.sent = None if result.diverging_epoch else offsets  # it ignores those
                news.append((entry, result))
        # Whoever got records goes last next time, so that none can starve the others.
        session.due = self._unfinished | session.due | served
        return FetchResponse(session_id=session.id, responses=_nest(news), node_endpoints=endpoints)


_NO_RECORDS = memoryview(b"")


def _divergence(partition: Partition, wanted: fetch.FetchPartition) -> fetch.DivergingEpoch | None:
    """Where our log ends the fetcher's last epoch, if the fetcher's log goes on differently."""
    log = partition.log
    epoch, end_offset = log.end_offset_for_epoch(wanted.last_fetched_epoch)
    if end_offset < 0 or wanted.fetch_offset < log.offsets.log_start_offset:
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
    if epoch < wanted.last_fetched_epoch or end_offset < wanted.fetch_offset:
        return fetch.DivergingEpoch(epoch=epoch, end_offset=end_offset)
    return None


def _is_unverifiable(partition: Partition, wanted: fetch.FetchPartition) -> bool:
    """Whether a follower's records end where ours start, in an epoch that we have forgotten.

    They may never have been committed, and would pass for committed once it had joined the ISR.
    """
    log = partition.log
    return (
        0 <= wanted.log_start_offset < wanted.fetch_offset == log.offsets.log_start_offset
        and 0 <= wanted.last_fetched_epoch < log.epochs.entries[0][0]
    )


def _nest(
    results: Iterable[tuple[CachedPartition, FetchPartitionData]],
) -> list[fetch.FetchableTopicResponse]:
    """Neighbours of one topic share an element. The order matters to who gets records first."""
    topics: list[fetch.FetchableTopicResponse] = []
    partitions: list[FetchPartitionData] = []
    for entry, result in results:
        name, topic_id, _ = entry.key
        if not topics or topics[-1].topic != name or topics[-1].topic_id != topic_id:
            partitions = []
            topics.append(
                fetch.FetchableTopicResponse(topic=name, topic_id=topic_id, partitions=partitions)
            )
        partitions.append(result)
    return topics
