"""Produce. A batch is appended at once; only the reply waits, for the ISR or for an fsync."""

from functools import partial

from broker.call import Call, HangUpError, Later
from broker.replication.partition import Partition
from broker.replication.replicas import Replicas
from protocol.batch import HEADER_BYTES, read_header
from protocol.compression import ZSTD
from protocol.errors import Code, KafkaError, code_name
from protocol.messages.produce import (
    ProducedPartition,
    ProducedTopic,
    ProduceRequest,
    ProduceResponse,
)
from protocol.names import INTERNAL_TOPICS

_NO_RECORDS = memoryview(b"")


class Produce:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas

    def handle(
        self, call: Call, request: ProduceRequest
    ) -> ProduceResponse | Later[ProduceResponse] | None:
        acks = request.acks
        topics = []
        unsettled: list[tuple[Partition, int, ProducedPartition]] = []
        for topic in request.topic_data:
            results = []
            for data in topic.partition_data:
                try:
                    if topic.name in INTERNAL_TOPICS:
                        raise KafkaError(Code.INVALID_TOPIC_EXCEPTION, "The topic is internal.")
                    if not -1 <= acks <= 1:
                        raise KafkaError(Code.INVALID_REQUIRED_ACKS)
                    partition = self._replicas.leader(topic.name, data.index)
                    batch = data.records or _NO_RECORDS
                    if call.version < 7:
                        batch = _from_old_client(batch, call.version)
                    base_offset, end_offset, timestamp = partition.append(batch, acks)
                except KafkaError as error:
                    results.append(_refusal(data.index, error, call.version))
                    continue
                log = partition.log
                result = ProducedPartition(
                    index=data.index, base_offset=base_offset, log_start_offset=log.start_offset
                )
                if log.config.message_timestamp_type != "CreateTime":
                    result.log_append_time_ms = timestamp
                if log.high_watermark < end_offset if acks < 0 else log.must_flush:
                    unsettled.append((partition, end_offset, result))
                results.append(result)
            topics.append(ProducedTopic(name=topic.name, partition_responses=results))
        response = ProduceResponse(responses=topics)
        if not acks:
            _check_silently(response)
            return None
        return _await(request, response, unsettled) if unsettled else response


def _from_old_client(records: memoryview, version: int) -> memoryview:
    if version < 3:
        from protocol import legacy

        records = memoryview(legacy.to_batch(records))
    if len(records) >= HEADER_BYTES and read_header(records).codec == ZSTD:
        raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7.")
    return records


def _refusal(index: int, error: KafkaError, version: int) -> ProducedPartition:
    code = error.code
    if code == Code.KAFKA_STORAGE_ERROR and version < 4:
        code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
    return ProducedPartition(
        index=index, error_code=code, error_message=error.message, base_offset=-1
    )


def _check_silently(response: ProduceResponse) -> None:
    """With acks=0, a closed connection is the only way to make a client look at its metadata."""
    for topic in response.responses:
        for result in topic.partition_responses:
            if code := result.error_code:
                name = f"{topic.name!r} partition {result.index}"
                raise HangUpError(f"its acks=0 write to {name} failed: {code_name(code)}")


def _await(
    request: ProduceRequest,
    response: ProduceResponse,
    unsettled: list[tuple[Partition, int, ProducedPartition]],
) -> Later[ProduceResponse]:
    later: Later[ProduceResponse] = Later()
    missing = len(unsettled)

    def settled(result: ProducedPartition, code: int) -> None:
        nonlocal missing
        result.error_code = code
        missing -= 1
        if not missing:
            later.resolve(response)

    for partition, end_offset, result in unsettled:
        wait = partition.when_committed if request.acks < 0 else partition.when_flushed
        wait(end_offset, partial(settled, result), request.timeout_ms)
    return later
