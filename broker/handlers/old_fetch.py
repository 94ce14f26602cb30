"""Fetch 0 to 3, whose clients know only message formats 0 and 1: their records are converted."""

from typing import cast

from broker.call import Call, Later
from broker.replication.replicas import Replicas
from host.disk import Region
from protocol import legacy
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchedPartition, FetchRequest, FetchResponse

_MAX_BYTES = 256 << 10  # converting holds up the loop for microseconds a record


def limit(request: FetchRequest) -> None:
    request.max_bytes = min(request.max_bytes, _MAX_BYTES)
    request.min_bytes = min(request.min_bytes, _MAX_BYTES // 2)


async def convert(
    call: Call,
    answer: FetchResponse | Later[FetchResponse],
    request: FetchRequest,
    replicas: Replicas,
) -> FetchResponse:
    response = await answer.wait() if isinstance(answer, Later) else answer
    offsets = {(t.topic, p.partition): p.fetch_offset for t in request.topics for p in t.partitions}
    for topic in response.responses:
        for result in topic.partitions:
            if result.records:
                key = topic.topic, result.partition_index
                await _convert(result, replicas, key, offsets[key], magic=int(call.version >= 2))
    return response


async def _convert(
    result: FetchedPartition, replicas: Replicas, key: tuple[str, int], offset: int, magic: int
) -> None:
    region, result.records = cast(Region, result.records), memoryview(b"")
    try:
        if not replicas.replica(*key).log.config.message_downconversion_enable:
            raise KafkaError(Code.UNSUPPORTED_VERSION)
        data = await region.load(0, len(region))
        result.records = memoryview(legacy.to_message_set(data, magic, offset))
    except KafkaError as error:
        result.error_code = error.code
    except OSError:
        result.error_code = Code.NOT_LEADER_OR_FOLLOWER  # these clients know no storage error
