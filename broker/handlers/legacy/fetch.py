"""Fetch 0 to 3, whose clients know only message formats 0 and 1: their records are converted.

The ordinary fetch finds the partitions that have news, and each of those then converts its share.
Markers and empty batches have no old form, so a consumer cannot move past them by itself: the
conversion goes on to the next record. Few responses are converted at a time, and the loop serves
others between their partitions.
"""

import asyncio

from broker.network.request_context import DelayedResponse, RequestContext
from broker.replication.replica_manager import ReplicaManager
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartitionData, FetchRequest, FetchResponse
from protocol.records import legacy
from protocol.records.batch import batches
from storage.log.log import Log

_MAX_BYTES = 16 << 20  # a converted response is held in memory
_SHARED_BYTES = 256 << 10  # converting holds up the loop for microseconds a record
_IDLE_MS = 100
_MAX_WAIT_MS = 30_000  # the wait cannot be cut short when its connection closes


def limit(request: FetchRequest) -> None:
    request.max_bytes = min(request.max_bytes, _MAX_BYTES)
    request.min_bytes = min(request.min_bytes, _SHARED_BYTES)
    request.max_wait_ms = min(request.max_wait_ms, _MAX_WAIT_MS)


async def convert(
    context: RequestContext,
    answer: FetchResponse | DelayedResponse[FetchResponse],
    request: FetchRequest,
    replicas: ReplicaManager,
    converting: asyncio.Semaphore,
) -> FetchResponse:
    response = await answer.wait() if isinstance(answer, DelayedResponse) else answer
    offsets = {(t.topic, p.partition): p.fetch_offset for t in request.topics for p in t.partitions}
    found = [(t.topic, r) for t in response.responses for r in t.partitions if r.records]
    if not found:
        return response
    magic, room_bytes = int(context.version >= 2), _MAX_BYTES
    async with converting:
        for topic, result in found:
            key = topic, result.partition_index
            share_bytes = min(len(result.records or b""), _SHARED_BYTES // len(found))
            result.records = memoryview(b"")
            try:
                if room_bytes > 0:  # the old formats can take five times the space
                    log = replicas.replica(*key).log
                    await _convert(result, log, offsets[key], share_bytes, magic)
                    room_bytes -= len(result.records)
            except KafkaError as error:
                unheard_of = error.code == Code.KAFKA_STORAGE_ERROR
                result.error_code = Code.NOT_LEADER_OR_FOLLOWER if unheard_of else error.code
                result.high_watermark = -1
    if not any(result.records or result.error_code for _, result in found):
        # The logs end in markers. An answer at once would have the consumer spin.
        await asyncio.sleep(min(request.max_wait_ms, _IDLE_MS) / 1000)
    return response


async def _convert(
    result: FetchPartitionData, log: Log, offset: int, max_bytes: int, magic: int
) -> None:
    if not log.config.message_downconversion_enable:
        raise KafkaError(Code.UNSUPPORTED_VERSION)
    while not result.records and offset < result.high_watermark:
        data = await log.load(offset, max_bytes)
        visible = [h for h, _ in batches(data) if h.last_offset < result.high_watermark]
        if not visible:
            return
        size_bytes = sum(header.size_bytes for header in visible)
        result.records = memoryview(legacy.to_message_set(data[:size_bytes], magic, offset))
        offset = visible[-1].last_offset + 1
        max_bytes = min(2 * max_bytes + size_bytes, _SHARED_BYTES)
