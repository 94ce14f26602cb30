"""ListOffsets: the offset at which a log starts, ends or reaches a given time (KIP-79).

A consumer asks when it has no offset to go on from, or wants to seek. The log's start and end are
known at once. A time takes a search of the log, so such a request becomes a coroutine.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from broker.handlers.records.fetch import READ_COMMITTED
from broker.network.request_context import Answer, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from common.settings import MAX_INT
from host import Clock
from host.time_slice import Steps, in_slices
from protocol import extensions
from protocol.errors import Code, KafkaError
from protocol.messages import log_offsets as wire
from protocol.messages.log_offsets import ListOffsetsRequest, ListOffsetsResponse
from storage.log.lookups import next_record

# The first version that may ask for each special timestamp.
_SINCE = {
    wire.LATEST: 0,
    wire.EARLIEST: 0,
    wire.MAX_TIMESTAMP: 7,
    wire.EARLIEST_LOCAL: 8,
    wire.LATEST_TIERED: 9,
    wire.EARLIEST_PENDING_UPLOAD: 11,
}
_OF_TIERED_STORAGE = (wire.LATEST_TIERED, wire.EARLIEST_PENDING_UPLOAD)  # these find no offset


@dataclass(eq=False, repr=False)
class ListOffsetsHandler:
    replicas: ReplicaManager
    authorizer: Authorizer
    clock: Clock

    def handle(
        self, context: RequestContext, request: ListOffsetsRequest
    ) -> Steps[Answer[ListOffsetsResponse]]:
        repeated = yield from _repeated_partitions(request)
        searches: list[Callable[[], Awaitable[None]]] = []
        topics = []
        is_broker = self.authorizer.is_broker(context)  # which asks for a share group's lag
        for topic in request.topics:
            name, results = topic.name, []
            for wanted in topic.partitions:
                index, epoch = wanted.partition_index, wanted.current_leader_epoch
                result = wire.ListOffsetsPartitionResponse(partition_index=index)
                try:
                    if not is_broker:
                        self.authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, name)
                    if extensions.next_record_offset(request, wanted) is None:
                        _check(context.version, wanted.timestamp, repeated[name][index])
                    elif len(searches) >= extensions.NEXT_RECORDS_PER_REQUEST:
                        raise KafkaError(Code.INVALID_REQUEST)
                    found = find_partition(self.replicas, request.replica_id, name, index, epoch)
                    lookup = _OffsetLookup(context.version, request, found, result)
                    if search := lookup.answer(wanted, self.clock):
                        searches.append(search)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
                yield
            if not results:
                yield
            topics.append(wire.ListOffsetsTopicResponse(name=name, partitions=results))
        response = ListOffsetsResponse(topics=topics)
        return self._search_all(searches, response) if searches else response

    async def _search_all(
        self, searches: list[Callable[[], Awaitable[None]]], response: ListOffsetsResponse
    ) -> ListOffsetsResponse:
        """Run the searches, and serve others in between, since each may unpack a large batch."""
        async for search in in_slices(self.clock, searches):
            await search()
        return response


def _check(version: int, timestamp: int, is_repeated: bool) -> None:
    if is_repeated and version:
        raise KafkaError(Code.INVALID_REQUEST)
    if timestamp < 0 and version < _SINCE.get(timestamp, MAX_INT):
        raise KafkaError(Code.UNSUPPORTED_VERSION)


def _repeated_partitions(request: ListOffsetsRequest) -> Steps[dict[str, dict[int, bool]]]:
    """Say for each topic and partition whether the request names it more than once."""
    repeated: dict[str, dict[int, bool]] = {}
    count = 0
    for topic in request.topics:
        of_topic = repeated.setdefault(topic.name, {})
        for wanted in topic.partitions or (None,):
            if wanted:
                of_topic[wanted.partition_index] = wanted.partition_index in of_topic
            if not (count := count + 1) % 100:
                yield
    return repeated


def find_partition(
    replicas: ReplicaManager, replica_id: int, topic: str, index: int, leader_epoch: int
) -> Partition:
    """Return a partition that this broker leads. For ANY_REPLICA, any role will do."""
    if replica_id != wire.ANY_REPLICA:
        return replicas.leader(topic, index, leader_epoch)
    partition = replicas.replica(topic, index)
    partition.check_epoch(leader_epoch)
    return partition


@dataclass(eq=False, repr=False)
class _OffsetLookup:
    """Fills in one partition's result."""

    version: int
    request: ListOffsetsRequest
    partition: Partition
    result: wire.ListOffsetsPartitionResponse

    def __post_init__(self) -> None:
        self._log = log = self.partition.log
        self._for_consumer = self.request.replica_id == -1
        committed_only = self.request.isolation_level == READ_COMMITTED
        visible = log.offsets.last_stable_offset if committed_only else log.offsets.high_watermark
        self._end_offset = visible if self._for_consumer else log.offsets.log_end_offset

    def answer(
        self, wanted: wire.ListOffsetsPartition, clock: Clock
    ) -> Callable[[], Awaitable[None]] | None:
        """Fill in the result, or return the search of the log that will."""
        timestamp, log, result = wanted.timestamp, self._log, self.result
        if not self.version:
            offsets = self._boundaries(timestamp, clock.now_ms())
            result.old_style_offsets = offsets[: max(wanted.max_num_offsets, 0)]
        elif timestamp == wire.LATEST:
            self._check_caught_up()
            result.offset, result.leader_epoch = self._end_offset, self.partition.leader_epoch
        elif timestamp in (wire.EARLIEST, wire.EARLIEST_LOCAL):
            result.offset = log.offsets.log_start_offset
            result.leader_epoch = log.epoch_at(result.offset)
        elif (offset := extensions.next_record_offset(self.request, wanted)) is not None:
            return partial(self._find_next_record, offset)
        elif timestamp not in _OF_TIERED_STORAGE:
            return partial(self._search, timestamp)
        return None

    async def _search(self, timestamp: int) -> None:
        log, result = self._log, self.result
        try:
            if timestamp == wire.MAX_TIMESTAMP:
                found = await log.offset_of_max_timestamp()
            else:
                found = await log.offset_for_time(timestamp)
            if found and found.offset < self._end_offset:
                result.timestamp, result.offset, result.leader_epoch = found
            else:
                self._check_caught_up()
        except KafkaError as error:
            result.error_code = error.code

    async def _find_next_record(self, offset: int) -> None:
        result, most_batches = self.result, extensions.NEXT_RECORD_BATCHES
        try:
            result.offset, result.timestamp = await next_record(self._log, offset, most_batches)
            result.leader_epoch = extensions.NEXT_RECORD_EPOCH
        except KafkaError as error:
            result.error_code = error.code

    def _check_caught_up(self) -> None:
        """Refuse to tell a consumer an end that is lower than one it may have seen (KIP-207).

        A new leader's high watermark can be below its predecessor's, until its followers fetch.
        """
        is_behind = self._log.offsets.high_watermark < self.partition.isr.epoch_start_offset
        if self._for_consumer and is_behind:
            is_old = self.version < 5
            raise KafkaError(Code.LEADER_NOT_AVAILABLE if is_old else Code.OFFSET_NOT_AVAILABLE)

    def _boundaries(self, timestamp: int, now_ms: int) -> list[int]:
        """Answer version 0: the starts of the segments written before a time, newest first."""
        log = self._log
        if timestamp == wire.EARLIEST:
            return [log.offsets.log_start_offset]
        starts = [
            max(segment.base_offset, log.offsets.log_start_offset)
            for segment in log.segments
            if timestamp == wire.LATEST or segment.max_timestamp <= timestamp
        ]
        if timestamp == wire.LATEST or timestamp >= now_ms:
            starts.append(self._end_offset)
        return sorted({start for start in starts if start <= self._end_offset}, reverse=True)
