"""Produce. A batch is appended at once; only the reply waits, for the ISR or for an fsync.

The exception is a transaction's first batch in a partition, which its coordinator must vouch for.
A request whose batches take long to unpack and check lets others have the loop between them.
"""

import asyncio
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.handlers.records.leader_hints import LeaderHints
from broker.network.request_context import (
    TURN_MS,
    CloseConnectionError,
    DelayedResponse,
    RequestContext,
)
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host import Clock
from protocol.errors import Code, KafkaError, RecordsError, code_name
from protocol.messages.produce import (
    BatchIndexAndErrorMessage,
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
    TopicProduceResponse,
)
from protocol.names import INTERNAL_TOPICS
from protocol.records.batch import HEADER_BYTES, MAGIC, TRANSACTIONAL, Header, read_header
from protocol.records.compression import ZSTD

if TYPE_CHECKING:
    from broker.coordinators.transactions.verification import TransactionVerifier, VerificationGuard

_Reply: TypeAlias = ProduceResponse | DelayedResponse[ProduceResponse] | None

_NO_RECORDS = memoryview(b"")
_FLAGS_POSITION = 22  # the low byte of a batch's attributes


class ProduceHandler:
    def __init__(
        self,
        replicas: ReplicaManager,
        metadata: MetadataCache,
        verifier: "TransactionVerifier",
        authorizer: Authorizer,
        clock: Clock,
        max_unpacked_bytes: int,
    ) -> None:
        self._now_ms = clock.monotonic_ms
        self._max_unpacked_bytes = max_unpacked_bytes
        self._authorizer = authorizer
        self._replicas = replicas
        self._metadata = metadata
        self._verifier = verifier

    def handle(
        self,
        context: RequestContext,
        request: ProduceRequest,
        check: "VerificationGuard | None" = None,
    ) -> _Reply | Awaitable[_Reply]:
        denied = self._denied(context, request) if self._authorizer.enabled else None
        if request.transactional_id is not None and not check:
            check = self._verify(context, request, request.transactional_id, denied or {})
            if check and not check.answer.done:
                return self._handle_when_verified(context, request, check)
        response = ProduceResponse(responses=[])
        waits: list[DelayedResponse[ProduceResponse]] = []
        turns = self._append(context, request, check, denied, response, waits)
        for _ in turns:
            return _in_turns(turns, request, response, waits)
        return _reply(request, response, waits)

    def _append(
        self,
        context: RequestContext,
        request: ProduceRequest,
        check: "VerificationGuard | None",
        denied: Mapping[str, int] | None,
        response: ProduceResponse,
        waits: list[DelayedResponse[ProduceResponse]],
    ) -> Iterator[None]:
        """Fill in `response` and `waits`, and yield whenever others are due the loop.

        One function, since a call more for each batch would cost every plain produce.
        """
        acks, refused, first = request.acks, False, True
        turn_end_ms = self._now_ms() + TURN_MS
        topics: list[TopicProduceResponse] = []
        response.responses = topics
        unsettled: list[tuple[Partition, int, PartitionProduceResponse]] = []
        for topic in request.topic_data:
            results: list[PartitionProduceResponse] = []
            topics.append(TopicProduceResponse(name=topic.name, partition_responses=results))
            for data in topic.partition_data:
                if not first and self._now_ms() >= turn_end_ms:
                    if unsettled and acks:  # now, while these offsets are still this leader's
                        waits.append(self._await(context, request, response, unsettled))
                        unsettled = []
                    yield
                    turn_end_ms = self._now_ms() + TURN_MS
                first = False
                try:
                    if denied and topic.name in denied:
                        raise KafkaError(denied[topic.name])
                    if topic.name in INTERNAL_TOPICS or not -1 <= acks <= 1:
                        raise self._objection(topic.name, data.index, acks)
                    partition = self._replicas.leader(topic.name, data.index)
                    batch = data.records or _NO_RECORDS
                    if context.version < 7:
                        batch = _from_old_client(batch, context.version)
                    if len(batch) > _FLAGS_POSITION and batch[_FLAGS_POSITION] & TRANSACTIONAL:
                        _confirm(request, check, partition, batch)
                    base_offset, end_offset, timestamp = partition.append_records_to_leader(
                        batch, acks, self._max_unpacked_bytes
                    )
                except KafkaError as error:
                    if error.code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
                        error.code = self._replicas.error_if_ahead(error.code)
                    results.append(_refusal(data.index, error, context.version))
                    refused = True
                    continue
                log = partition.log
                result = PartitionProduceResponse(
                    index=data.index,
                    base_offset=base_offset,
                    log_start_offset=log.offsets.log_start_offset,
                )
                if log.config.message_timestamp_type != "CreateTime":
                    result.log_append_time_ms = timestamp
                if acks < 0:
                    waiting = log.offsets.high_watermark < end_offset or partition.awaits_flush(
                        end_offset
                    )
                else:
                    waiting = log.flusher.must_flush
                if waiting:
                    unsettled.append((partition, end_offset, result))
                results.append(result)
        if refused:
            self._redirect(context, response)
        if unsettled and acks:
            waits.append(self._await(context, request, response, unsettled))

    def _denied(self, context: RequestContext, request: ProduceRequest) -> dict[str, int]:
        """The error code for each topic that may not be written to."""
        refusal, topics = self._authorizer.refusal, request.topic_data
        denied = {}
        for topic in topics:
            if code := refusal(context, Operation.WRITE, Resource.TOPIC, topic.name):
                denied[topic.name] = code
        name = request.transactional_id
        if not denied and name is None:
            return denied
        batches = (data.records or _NO_RECORDS for topic in topics for data in topic.partition_data)
        if any(map(_transactional_header, batches)) and (
            name is None or refusal(context, Operation.WRITE, Resource.TRANSACTIONAL_ID, name)
        ):
            return {topic.name: Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED for topic in topics}
        return denied

    def _verify(
        self,
        context: RequestContext,
        request: ProduceRequest,
        transactional_id: str,
        denied: Mapping[str, int],
    ) -> "VerificationGuard | None":
        sender = None
        partitions = []
        for topic in request.topic_data:
            for data in topic.partition_data:
                header = _transactional_header(data.records or _NO_RECORDS)
                if header and header.producer_id >= 0 and topic.name not in denied:
                    sender = sender or (header.producer_id, header.producer_epoch)
                    with suppress(KafkaError):  # the append will say so
                        partitions.append(self._replicas.leader(topic.name, data.index))
        if not sender:
            return None
        abortable = context.version >= 11
        return self._verifier.start(transactional_id, sender, partitions, knows_abortable=abortable)

    async def _handle_when_verified(
        self, context: RequestContext, request: ProduceRequest, check: "VerificationGuard"
    ) -> _Reply:
        await check.answer.wait()
        answer = self.handle(context, request, check)
        return await answer if isinstance(answer, Awaitable) else answer

    def _await(
        self,
        context: RequestContext,
        request: ProduceRequest,
        response: ProduceResponse,
        unsettled: list[tuple[Partition, int, PartitionProduceResponse]],
    ) -> DelayedResponse[ProduceResponse]:
        delayed: DelayedResponse[ProduceResponse] = DelayedResponse()
        missing = len(unsettled)
        failed = 0

        def settled(result: PartitionProduceResponse, code: int) -> None:
            nonlocal missing, failed
            result.error_code = code
            failed |= code
            missing -= 1
            if not missing:
                if failed:
                    self._redirect(context, response)
                delayed.resolve(response)

        for partition, end_offset, result in unsettled:
            wait = partition.when_committed if request.acks < 0 else partition.when_flushed
            wait(end_offset, partial(settled, result), request.timeout_ms)
        return delayed

    def _redirect(self, context: RequestContext, response: ProduceResponse) -> None:
        redirects = LeaderHints(context, self._metadata, self._replicas)
        for topic in response.responses:
            for result in topic.partition_responses:
                if result.error_code == Code.NOT_LEADER_OR_FOLLOWER:
                    result.current_leader = redirects.leader(topic.name, result.index)
        response.node_endpoints = redirects.endpoints

    def _objection(self, topic: str, index: int, acks: int) -> KafkaError:
        """To a write that has invalid acks or an internal topic, in Kafka's order."""
        if not self._metadata.has_partition(topic, index):
            return KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
        if not -1 <= acks <= 1:
            return KafkaError(Code.INVALID_REQUIRED_ACKS)
        return KafkaError(Code.INVALID_TOPIC_EXCEPTION, "The topic is internal.")


async def _in_turns(
    turns: Iterator[None],
    request: ProduceRequest,
    response: ProduceResponse,
    waits: list[DelayedResponse[ProduceResponse]],
) -> _Reply:
    await asyncio.sleep(0)
    for _ in turns:
        await asyncio.sleep(0)
    return _reply(request, response, waits)


def _reply(
    request: ProduceRequest,
    response: ProduceResponse,
    waits: list[DelayedResponse[ProduceResponse]],
) -> _Reply:
    if not request.acks:
        _check_silently(response)
        return None
    if len(waits) > 1:
        return DelayedResponse.gather(waits, lambda _: response)
    return waits[0] if waits else response


def _transactional_header(batch: memoryview) -> Header | None:
    if len(batch) < HEADER_BYTES:
        return None
    header = read_header(batch)
    return header if header.magic == MAGIC and header.is_transactional else None


def _confirm(
    request: ProduceRequest,
    check: "VerificationGuard | None",
    partition: Partition,
    batch: memoryview,
) -> None:
    """Raise KafkaError unless the batch is in an open transaction, or the append will refuse it."""
    if not (header := _transactional_header(batch)):
        return
    if request.transactional_id is None:
        problem = "A transactional batch needs a request with a transactional id."
        raise KafkaError(Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, problem)
    if check and header.producer_id >= 0:
        check.confirm(partition, (header.producer_id, header.producer_epoch), header.base_sequence)


def _from_old_client(records: memoryview, version: int) -> memoryview:
    if version < 3:
        from protocol.records import legacy

        records = memoryview(legacy.to_batch(records))
    if len(records) >= HEADER_BYTES and read_header(records).codec == ZSTD:
        raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7.")
    return records


def _refusal(index: int, error: KafkaError, version: int) -> PartitionProduceResponse:
    code = error.code
    if code == Code.KAFKA_STORAGE_ERROR and version < 4:
        code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
    faults = [
        BatchIndexAndErrorMessage(batch_index=blamed, batch_index_error_message=code_name(code))
        for blamed in (error.indexes if isinstance(error, RecordsError) else ())
    ]
    return PartitionProduceResponse(
        index=index,
        error_code=code,
        error_message=error.message,
        base_offset=-1,
        record_errors=faults,
    )


def _check_silently(response: ProduceResponse) -> None:
    """With acks=0, a closed connection is the only way to make a client look at its metadata."""
    for topic in response.responses:
        for result in topic.partition_responses:
            if code := result.error_code:
                name = f"{topic.name!r} partition {result.index}"
                raise CloseConnectionError(f"its acks=0 write to {name} failed: {code_name(code)}")
