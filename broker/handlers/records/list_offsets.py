"""ListOffsets: where in a log a time lies."""

import asyncio
from collections import Counter
from collections.abc import Awaitable

from broker.handlers.records.fetch import READ_COMMITTED
from broker.network.request_context import Answer, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from common.settings import MAX_INT
from protocol.errors import Code, KafkaError
from protocol.messages import log_offsets as wire
from protocol.messages.log_offsets import (
    ListOffsetsPartitionResponse,
    ListOffsetsRequest,
    ListOffsetsResponse,
)

# The first version that may ask for each special timestamp.
_SINCE = {
    wire.LATEST: 0,
    wire.EARLIEST: 0,
    wire.MAX_TIMESTAMP: 7,
    wire.EARLIEST_LOCAL: 8,
    wire.LATEST_TIERED: 9,
}


class ListOffsetsHandler:
    def __init__(self, replicas: ReplicaManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas

    def handle(
        self, context: RequestContext, request: ListOffsetsRequest
    ) -> Answer[ListOffsetsResponse]:
        mentions = Counter(
            (t.name, p.partition_index) for t in request.topics for p in t.partitions
        )
        searches: list[Awaitable[None]] = []
        topics = []
        for topic in request.topics:
            results = []
            for wanted in topic.partitions:
                result = ListOffsetsPartitionResponse(partition_index=wanted.partition_index)
                try:
                    self._authorizer.require(
                        context, Operation.DESCRIBE, Resource.TOPIC, topic.name
                    )
                    if mentions[topic.name, wanted.partition_index] > 1 and context.version:
                        raise KafkaError(Code.INVALID_REQUEST)
                    if (at := wanted.timestamp) < 0 and context.version < _SINCE.get(at, MAX_INT):
                        raise KafkaError(Code.UNSUPPORTED_VERSION)
                    partition = find_partition(
                        self._replicas,
                        request.replica_id,
                        topic.name,
                        wanted.partition_index,
                        wanted.current_leader_epoch,
                    )
                    lookup = _Lookup(context.version, request, partition, result)
                    if search := lookup.answer(wanted):
                        searches.append(search)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
            topics.append(wire.ListOffsetsTopicResponse(name=topic.name, partitions=results))
        response = ListOffsetsResponse(topics=topics)
        return _after(searches, response) if searches else response


def find_partition(
    replicas: ReplicaManager, replica_id: int, topic: str, index: int, leader_epoch: int
) -> Partition:
    if replica_id != wire.ANY_REPLICA:
        return replicas.leader(topic, index, leader_epoch)
    partition = replicas.replica(topic, index)
    partition.check_epoch(leader_epoch)
    return partition


class _Lookup:
    """Fills in one partition's result."""

    def __init__(
        self,
        version: int,
        request: ListOffsetsRequest,
        partition: Partition,
        result: ListOffsetsPartitionResponse,
    ) -> None:
        self._version = version
        self._log = log = partition.log
        self._partition = partition
        self._result = result
        self._for_consumer = request.replica_id == -1
        committed_only = request.isolation_level == READ_COMMITTED
        visible = log.offsets.last_stable_offset if committed_only else log.offsets.high_watermark
        self._end_offset = visible if self._for_consumer else log.offsets.log_end_offset

    def answer(self, wanted: wire.ListOffsetsPartition) -> Awaitable[None] | None:
        """Returns what remains to be done if the log must be searched."""
        timestamp, log, result = wanted.timestamp, self._log, self._result
        if not self._version:
            result.old_style_offsets = self._boundaries(timestamp)[: max(wanted.max_num_offsets, 0)]
        elif timestamp == wire.LATEST:
            self._check_caught_up()
            result.offset, result.leader_epoch = self._end_offset, self._partition.leader_epoch
        elif timestamp in (wire.EARLIEST, wire.EARLIEST_LOCAL):
            result.offset, result.leader_epoch = (
                log.offsets.log_start_offset,
                log.epoch_at(log.offsets.log_start_offset),
            )
        elif timestamp != wire.LATEST_TIERED:
            return self._search(timestamp)
        return None

    async def _search(self, timestamp: int) -> None:
        log, result = self._log, self._result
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

    def _check_caught_up(self) -> None:
        """A new leader's high watermark may be below an end that its predecessor reported."""
        if (
            self._for_consumer
            and self._log.offsets.high_watermark < self._partition.isr.epoch_start_offset
        ):
            retriable = (
                Code.OFFSET_NOT_AVAILABLE if self._version >= 5 else Code.LEADER_NOT_AVAILABLE
            )
            raise KafkaError(retriable)

    def _boundaries(self, timestamp: int) -> list[int]:
        """Version 0's answer: the starts of the segments written before a time, newest first."""
        log = self._log
        if timestamp == wire.EARLIEST:
            return [log.offsets.log_start_offset]
        starts = [
            max(segment.base_offset, log.offsets.log_start_offset)
            for segment in log.segments
            if timestamp == wire.LATEST or segment.max_timestamp <= timestamp
        ]
        if timestamp == wire.LATEST or timestamp >= log.host.clock.now_ms():
            starts.append(self._end_offset)
        return sorted({start for start in starts if start <= self._end_offset}, reverse=True)


async def _after(
    searches: list[Awaitable[None]], response: ListOffsetsResponse
) -> ListOffsetsResponse:
    for search in searches:
        await search
        await asyncio.sleep(0)  # each may unpack a large batch, so others get a turn
    return response
