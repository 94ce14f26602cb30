"""Produce: a client appends one batch of records to each of some partitions.

A request takes four steps, and the methods of `ProduceHandler` follow in that order:

1. Authorize. The client needs permission to write to each topic.
2. Validate. This broker must lead the partition, and a transactional batch must be part of an open
   transaction.
3. Append. The partition checks the batch's records, gives it offsets and writes it to the log.
4. Answer. With acks=0 there is no response, and with acks=1 it goes out at once. With acks=all,
   which is -1 on the wire, it waits in the purgatory until the batch is committed. That is when the
   high watermark passes it. If the topic's flush settings ask for an fsync, acks=1 waits for that.

Each partition succeeds or fails by itself. Kafka does this in KafkaApis.handleProduceRequest and
ReplicaManager.appendRecords.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.transactions.verification import TransactionVerifier, VerificationGuard
from broker.handlers.records.leader_hints import LeaderHints
from broker.network.request_context import CloseConnectionError, DelayedResponse, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host import Clock
from host.time_slice import TimeSlice
from protocol.errors import Code, KafkaError, RecordsError, code_name
from protocol.messages import produce as wire
from protocol.messages.produce import PartitionProduceResponse, ProduceRequest, ProduceResponse
from protocol.names import INTERNAL_TOPICS
from protocol.records import legacy
from protocol.records.batch import HEADER_BYTES, MAGIC, TRANSACTIONAL, Header, read_header
from protocol.records.compression import ZSTD
from storage.producer_state.accounts import PrincipalAccounts

_Answer: TypeAlias = ProduceResponse | DelayedResponse[ProduceResponse] | None
_Guard: TypeAlias = VerificationGuard | None  # see `_verify_transaction`

_NO_RECORDS = memoryview(b"")
_FLAGS_POSITION = 22  # the low byte of a batch's attributes


class DelayedProduce:
    """One request and its results, some of which may still wait in their partitions' purgatory."""

    def __init__(self, context: RequestContext, request: ProduceRequest) -> None:
        self.context = context
        self.request = request
        self.topics: list[wire.TopicProduceResponse] = []
        self.has_errors = False
        self.waiting = 0  # how many of the results are still in a purgatory
        self._complete: Callable[[], None] | None = None

    def note_error(self, result: PartitionProduceResponse, error_code: int) -> None:
        result.error_code = error_code
        self.has_errors = True

    def wait_for(self, result: PartitionProduceResponse) -> Callable[[int], None]:
        """Count a result as waiting, and return the callback that gives it its error code."""
        self.waiting += 1
        return partial(self._settle, result)

    def respond_later(self, respond: Callable[["DelayedProduce"], ProduceResponse]) -> _Answer:
        """Return a response that `respond` will make once no result is waiting."""
        delayed: DelayedResponse[ProduceResponse] = DelayedResponse()
        self._complete = lambda: delayed.resolve(respond(self))
        return delayed

    def _settle(self, result: PartitionProduceResponse, error_code: int) -> None:
        if error_code:
            self.note_error(result, error_code)
        self.waiting -= 1
        if not self.waiting and (complete := self._complete):
            self._complete = None
            complete()


@dataclass(eq=False, repr=False)
class ProduceHandler:
    replicas: ReplicaManager
    metadata: MetadataCache
    verifier: TransactionVerifier
    authorizer: Authorizer
    accounts: PrincipalAccounts
    clock: Clock
    max_unpacked_bytes: int

    def __post_init__(self) -> None:
        self._time_slice = TimeSlice(self.clock)

    def handle(
        self, context: RequestContext, request: ProduceRequest, guard: _Guard = None
    ) -> _Answer | Awaitable[_Answer]:
        """Serve a request. The result is a coroutine only if it has to pause before an append.

        It pauses to ask a transaction's coordinator, and is then called again with the `guard` that
        holds the answer. It also pauses if its batches take so long that other clients would wait.
        """
        produce = DelayedProduce(context, request)
        denied = self._authorize(context, request) if self.authorizer.enabled else {}
        if request.transactional_id is not None and not guard:
            guard = self._verify_transaction(produce, request.transactional_id, denied)
            if guard and not guard.answer.done:
                return self._handle_once_verified(produce, guard)
        batches = self._append_each(produce, denied, guard)
        self._time_slice.restart()
        for _ in batches:
            if self._time_slice.is_over():
                return self._continue_in_slices(produce, batches)
        return self._answer(produce)

    def _append_each(
        self, produce: DelayedProduce, denied: Mapping[str, int], guard: _Guard
    ) -> Iterator[None]:
        """Validate and append each batch. It yields between two, so that its caller can pause."""
        is_first = True
        for topic in produce.request.topic_data:
            name = topic.name
            results: list[PartitionProduceResponse] = []
            produce.topics.append(wire.TopicProduceResponse(name=name, partition_responses=results))
            for data in topic.partition_data:
                if not is_first:
                    yield
                is_first = False
                try:
                    if name in denied:
                        raise KafkaError(denied[name])
                    partition, batch = self._validate(produce, name, data, guard)
                    results.append(self._append(produce, partition, data.index, batch))
                except KafkaError as error:
                    results.append(self._refuse(produce, data.index, error))

    # 1. Authorize

    def _authorize(self, context: RequestContext, request: ProduceRequest) -> dict[str, int]:
        """Return an error code for each topic that the client may not write to."""
        refusal, topics = self.authorizer.refusal, request.topic_data
        denied = {}
        for topic in topics:
            if code := refusal(context, Operation.WRITE, Resource.TOPIC, topic.name):
                denied[topic.name] = code
        name = request.transactional_id
        if not denied and name is None:
            return denied
        # Transactional batches need permission for the transactional id too, or all topics fail.
        batches = (data.records or _NO_RECORDS for topic in topics for data in topic.partition_data)
        if any(map(_transactional_header, batches)) and (
            name is None or refusal(context, Operation.WRITE, Resource.TRANSACTIONAL_ID, name)
        ):
            return {topic.name: Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED for topic in topics}
        return denied

    # 2. Validate

    def _verify_transaction(
        self, produce: DelayedProduce, transactional_id: str, denied: Mapping[str, int]
    ) -> _Guard:
        """Ask the coordinator whether these partitions are in the producer's open transaction.

        A batch outside one would never get a marker, and would hold up read_committed consumers for
        good (KIP-890). Only a transaction's first batch in a partition waits for the answer.
        """
        producer = None
        partitions = []
        for topic in produce.request.topic_data:
            for data in topic.partition_data:
                header = _transactional_header(data.records or _NO_RECORDS)
                if header and header.producer_id >= 0 and topic.name not in denied:
                    producer = producer or (header.producer_id, header.producer_epoch)
                    with suppress(KafkaError):  # `_validate` will report it
                        partitions.append(self.replicas.leader(topic.name, data.index))
        if not producer:
            return None
        is_new = produce.context.version >= 11  # such a client knows TRANSACTION_ABORTABLE
        return self.verifier.start(transactional_id, producer, partitions, knows_abortable=is_new)

    def _validate(
        self, produce: DelayedProduce, topic: str, data: wire.PartitionProduceData, guard: _Guard
    ) -> tuple[Partition, memoryview]:
        """Return the partition and its batch in today's format, or raise KafkaError."""
        request = produce.request
        if topic in INTERNAL_TOPICS or not -1 <= request.acks <= 1:
            # Where several errors apply, Kafka gives the first of these.
            if not self.metadata.has_partition(topic, data.index):
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
            if not -1 <= request.acks <= 1:
                raise KafkaError(Code.INVALID_REQUIRED_ACKS)
            raise KafkaError(Code.INVALID_TOPIC_EXCEPTION, "The topic is internal.")
        partition = self.replicas.leader(topic, data.index)
        batch = data.records or _NO_RECORDS
        if produce.context.version < 7:
            batch = _from_old_client(batch, produce.context.version)
        if len(batch) > _FLAGS_POSITION and batch[_FLAGS_POSITION] & TRANSACTIONAL:
            _check_transaction(request, guard, partition, batch)
        return partition, batch

    # 3. Append

    def _append(
        self, produce: DelayedProduce, partition: Partition, index: int, batch: memoryview
    ) -> PartitionProduceResponse:
        """Append a batch. If it cannot be acknowledged yet, leave its result in the purgatory."""
        request, acks, log = produce.request, produce.request.acks, partition.log
        base_offset, end_offset, timestamp = partition.append_records_to_leader(
            batch, acks, self.max_unpacked_bytes, self.accounts[produce.context.principal]
        )
        result = PartitionProduceResponse(
            index=index, base_offset=base_offset, log_start_offset=log.offsets.log_start_offset
        )
        if log.config.message_timestamp_type != "CreateTime":
            result.log_append_time_ms = timestamp
        if acks == -1 and not partition.is_committed(end_offset):
            partition.when_committed(end_offset, produce.wait_for(result), request.timeout_ms)
        elif acks == 1 and log.flusher.must_flush:  # the topic's flush settings ask for an fsync
            partition.when_flushed(end_offset, produce.wait_for(result), request.timeout_ms)
        return result

    # 4. Answer

    def _answer(self, produce: DelayedProduce) -> _Answer:
        if produce.request.acks == 0:
            _close_connection_on_error(produce)
            return None
        if produce.waiting:
            return produce.respond_later(self._response)
        return self._response(produce)

    def _response(self, produce: DelayedProduce) -> ProduceResponse:
        """Make the response. Where another broker leads, it tells the client which."""
        if not produce.has_errors:
            return ProduceResponse(responses=produce.topics)
        hints = LeaderHints(produce.context, self.metadata, self.replicas)
        for topic in produce.topics:
            for result in topic.partition_responses:
                if result.error_code == Code.NOT_LEADER_OR_FOLLOWER:
                    result.current_leader = hints.leader(topic.name, result.index)
        return ProduceResponse(responses=produce.topics, node_endpoints=hints.endpoints)

    def _refuse(
        self, produce: DelayedProduce, index: int, error: KafkaError
    ) -> PartitionProduceResponse:
        """Return the result for a batch that was not appended."""
        code = error.code
        if code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
            # The gap may be ours, if another leader has taken over and has the missing batches.
            code = self.replicas.error_if_ahead(code)
        elif code == Code.KAFKA_STORAGE_ERROR and produce.context.version < 4:
            code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
        faults = [
            wire.BatchIndexAndErrorMessage(batch_index=n, batch_index_error_message=code_name(code))
            for n in (error.indexes if isinstance(error, RecordsError) else ())
        ]
        result = PartitionProduceResponse(
            index=index, error_message=error.message, base_offset=-1, record_errors=faults
        )
        produce.note_error(result, code)
        return result

    # The two pauses

    async def _handle_once_verified(
        self, produce: DelayedProduce, guard: VerificationGuard
    ) -> _Answer:
        """Wait for the transaction's coordinator, and then start again from the first step."""
        await guard.answer.wait()
        answer = self.handle(produce.context, produce.request, guard)
        return await answer if isinstance(answer, Awaitable) else answer

    async def _continue_in_slices(
        self, produce: DelayedProduce, batches: Iterator[None]
    ) -> _Answer:
        """Append the rest of a request that takes long to check, and serve others in between."""
        time_slice = TimeSlice(self.clock)
        await time_slice.pause()
        for _ in batches:
            await time_slice.pause_if_over()
        return self._answer(produce)


def _transactional_header(batch: memoryview) -> Header | None:
    """Return a batch's header if it is transactional."""
    if len(batch) < HEADER_BYTES:
        return None
    header = read_header(batch)
    return header if header.magic == MAGIC and header.is_transactional else None


def _check_transaction(
    request: ProduceRequest, guard: _Guard, partition: Partition, batch: memoryview
) -> None:
    """Raise KafkaError for a transactional batch that is not part of an open transaction."""
    if not (header := _transactional_header(batch)):
        return  # it is malformed, and the append will say so
    if request.transactional_id is None:
        problem = "A transactional batch needs a request with a transactional id."
        raise KafkaError(Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, problem)
    if guard and header.producer_id >= 0:
        guard.confirm(partition, (header.producer_id, header.producer_epoch), header.base_sequence)


def _from_old_client(records: memoryview, version: int) -> memoryview:
    """Convert the message sets of versions 0 to 2, and refuse a codec that is too new."""
    if version < 3:
        records = memoryview(legacy.to_batch(records))
    if len(records) >= HEADER_BYTES and read_header(records).codec == ZSTD:
        raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7.")
    return records


def _close_connection_on_error(produce: DelayedProduce) -> None:
    """Close the connection if an acks=0 write has failed.

    There is no response to carry the error. A closed connection makes the client ask for metadata
    again, and so find the new leader.
    """
    for topic in produce.topics:
        for result in topic.partition_responses:
            if code := result.error_code:
                name = f"{topic.name!r} partition {result.index}"
                raise CloseConnectionError(f"its acks=0 write to {name} failed: {code_name(code)}")
