"""Fetch versions 0 to 3, whose clients know only the message formats 0 and 1.

Their records must be converted from today's format, which Kafka calls down-conversion (KIP-283).
The ordinary fetch finds the partitions that have news, and each of those then converts its share of
the response. Only two responses are converted at a time, in time slices.
"""

import asyncio
from collections.abc import Awaitable

from broker.network.dispatch import final_response
from broker.network.request_context import Handler, RequestContext
from broker.replication.replica_manager import ReplicaManager
from host import Clock
from host.time_slice import TimeSlice, in_slices
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartitionData, FetchRequest, FetchResponse
from protocol.records import legacy
from protocol.records.batch import batches
from storage.log.log import Log

_MAX_BYTES = 16 << 20  # of a converted response, which is held in memory
_SHARED_BYTES = 256 << 10  # read for all of its partitions, since each record takes microseconds
_IDLE_MS = 100
_MAX_WAIT_MS = 30_000  # because the wait cannot be cut short when its connection closes


class DownConverter:
    def __init__(self, clock: Clock, replicas: ReplicaManager, ordinary_fetch: Handler) -> None:
        self._clock = clock
        self._replicas = replicas
        self._ordinary_fetch = ordinary_fetch
        self._converting = asyncio.Semaphore(2)

    def fetch(self, context: RequestContext, request: FetchRequest) -> Awaitable[FetchResponse]:
        request.max_bytes = min(request.max_bytes, _MAX_BYTES)
        request.min_bytes = min(request.min_bytes, _SHARED_BYTES)
        request.max_wait_ms = min(request.max_wait_ms, _MAX_WAIT_MS)
        magic = 1 if context.version >= 2 else 0
        return self._convert_all(context, request, magic)

    async def _convert_all(
        self, context: RequestContext, request: FetchRequest, magic: int
    ) -> FetchResponse:
        response: FetchResponse = await final_response(self._ordinary_fetch(context, request))
        results = ((t.topic, r) for t in response.responses for r in t.partitions)
        found = [(topic, r) async for topic, r in in_slices(self._clock, results) if r.records]
        if not found:
            return response
        offsets = {
            (topic.topic, wanted.partition): wanted.fetch_offset
            async for topic in in_slices(self._clock, request.topics)
            async for wanted in in_slices(self._clock, topic.partitions)
        }
        room_bytes = _MAX_BYTES
        async with self._converting:
            time_slice = TimeSlice(self._clock)
            for topic, result in found:
                await time_slice.pause_if_over()
                key = topic, result.partition_index
                share_bytes = min(len(result.records or b""), _SHARED_BYTES // len(found))
                result.records = memoryview(b"")
                try:
                    if room_bytes > 0:  # the old formats can take five times the space
                        log = self._replicas.replica(*key).log
                        await _convert(time_slice, result, log, offsets[key], share_bytes, magic)
                        room_bytes -= len(result.records)
                except KafkaError as error:
                    is_too_new = error.code == Code.KAFKA_STORAGE_ERROR  # for such a client
                    result.error_code = Code.NOT_LEADER_OR_FOLLOWER if is_too_new else error.code
                    result.high_watermark = -1
        if not any(result.records or result.error_code for _, result in found):
            # The logs end in markers. If it were answered at once, the consumer would spin.
            await asyncio.sleep(min(request.max_wait_ms, _IDLE_MS) / 1000)
        return response


async def _convert(
    time_slice: TimeSlice,
    result: FetchPartitionData,
    log: Log,
    offset: int,
    max_bytes: int,
    magic: int,
) -> None:
    """Put the records from an offset on into a result, in an old format.

    Transaction markers and empty batches have no old form, so a consumer could never move past
    them. The conversion therefore reads on until it has a record.
    """
    if not log.config.message_downconversion_enable:
        raise KafkaError(Code.UNSUPPORTED_VERSION)
    while not result.records and offset < result.high_watermark:
        data = await log.load(offset, max_bytes)
        visible = [h for h, _ in batches(data) if h.last_offset < result.high_watermark]
        if not visible:
            return
        size_bytes = sum(header.size_bytes for header in visible)
        steps = legacy.to_message_set_in_steps(data[:size_bytes], magic, offset)
        result.records = memoryview(await time_slice.finish(steps))
        offset = visible[-1].last_offset + 1
        max_bytes = min(2 * max_bytes + size_bytes, _SHARED_BYTES)
