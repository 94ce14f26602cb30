"""Produce: a client appends one batch of records to each of some partitions.

A request takes four steps, and the methods of `ProduceHandler` follow in that order:

1. Authorize. The client needs permission to write to each topic.
2. Validate. This broker must lead the partition, and a transactional batch must be part of an open
   transaction.
3. Append. The partition checks the batch's records, gives it offsets and writes it to the log.
4. Answer. With acks=0 there is no response, and with acks=1 it goes out at once. With acks=all,
   which is -1 on the wire, it waits in the purgatory until the batch is committed. That is when the
   high watermark passes it. If the topic's flush settings ask for an fsync, acks=1 waits for that.

A request with many batches, and a batch that takes long to check, go in time slices. The connection
starts no other request meanwhile, so a producer's batches keep their order. A request with just one
small batch takes the same steps by a shorter way, and together with others, in joint_produce.py.

From version 13 topics go by id. Each gets its name before the first step, or "" if its id is
unknown. The partition must still have that id at the append, since a name can be reused.

Each partition succeeds or fails by itself. Kafka does this in KafkaApis.handleProduceRequest and
ReplicaManager.appendRecords.
"""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.transactions.verification import TransactionVerifier, VerificationGuard
from broker.handlers.records.delayed_produce import DelayedProduce, ProduceAnswer
from broker.handlers.records.leader_hints import LeaderHints
from broker.handlers.records.schema_validation import SchemaValidator
from broker.handlers.records.transactional_batches import check_transaction, transactional_batches
from broker.handlers.records.unpacking_slots import UnpackingSlots
from broker.network.request_context import CloseConnectionError, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host import Clock
from host.time_slice import BEFORE_A_LONG_STEP, Steps, TimeSlice
from protocol.errors import Code, KafkaError, RecordsError, code_name
from protocol.messages import produce as wire
from protocol.messages.produce import PartitionProduceResponse, ProduceRequest, ProduceResponse
from protocol.names import INTERNAL_TOPICS
from protocol.records import legacy
from protocol.records.batch import (
    CODEC_MASK,
    FLAGS_POSITION,
    HEADER_BYTES,
    TRANSACTIONAL,
    read_header,
)
from protocol.records.compression import ZSTD, TooLargeError
from storage.cleaner.throttle import CleanerThrottle
from storage.config import LogConfig
from storage.log.log import Appended
from storage.log.validation import validate_in_steps
from storage.producer_state.accounts import PrincipalAccounts

_Guard: TypeAlias = VerificationGuard | None  # see `_verify_transaction`
_Result: TypeAlias = PartitionProduceResponse

BY_ID = 13  # the first version that names topics by their ids
_NO_RECORDS = memoryview(b"")

# A batch is checked without a pause if its records take no more than this. For a compressed one
# only trying tells, which is worth it if the batch itself is small.
_AT_ONCE_BYTES = 32 << 10
_AT_ONCE_COMPRESSED_BYTES = 2 << 10
_LONG_STEP_BYTES = 64 << 10
_LOOKUPS_IN_A_STEP = 64


@dataclass(eq=False, repr=False)
class ProduceHandler:
    replicas: ReplicaManager
    metadata: MetadataCache
    verifier: TransactionVerifier
    authorizer: Authorizer
    accounts: PrincipalAccounts
    clock: Clock
    max_unpacked_bytes: int
    throttle: CleanerThrottle
    schemas: SchemaValidator

    def __post_init__(self) -> None:
        self._at_once_bytes = min(self.max_unpacked_bytes, _AT_ONCE_BYTES)
        self._unpacking = UnpackingSlots()

    def handle(
        self,
        context: RequestContext,
        request: ProduceRequest,
        guard: _Guard = None,
        passed: LogConfig | None = None,
    ) -> ProduceAnswer | Awaitable[ProduceAnswer]:
        """Serve a request. The result is a coroutine only if it has to pause before an append.

        It pauses to ask a transaction's coordinator, and is then called again with the `guard` that
        holds the answer. It also pauses if its batches take so long that other clients would wait,
        and while it writes to a partition that the cleaner throttles.

        `passed` is the topic's settings with which its one batch has passed an early check.
        """
        produce = DelayedProduce(context, request)
        produce.passed = passed
        steps = self._serve(produce, guard)
        for _ in steps:  # a request with one small batch has one step, and needs no time slice
            return produce.go_on(self.clock, steps)
        return produce.answer

    def _serve(self, produce: DelayedProduce, guard: _Guard) -> Steps[None]:
        """Take the four steps, and leave the outcome in `produce.answer`."""
        context, request = produce.context, produce.request
        if context.version >= BY_ID:
            count, names = 0, self.metadata.names
            for topic in request.topic_data:
                topic.name = names.get(topic.topic_id, "")
                if not (count := count + 1) % _LOOKUPS_IN_A_STEP:
                    yield
        may_wait = self.throttle.partitions and not guard and not produce.has_waited
        if may_wait and (wait_ms := (yield from self._throttle_wait_ms(request))):
            produce.answer = self._serve_after(wait_ms, context, request)
            return
        denied = (yield from self._authorize(context, request)) if self.authorizer.enabled else {}
        if request.transactional_id is not None and not guard:
            guard = yield from self._verify_transaction(produce, request.transactional_id, denied)
            if guard and not guard.answer.done:
                produce.answer = self._handle_once_verified(produce, guard)
                return
        is_first = True
        for topic in request.topic_data:
            name = topic.name
            results: list[PartitionProduceResponse] = []
            produce.topics.append(
                wire.TopicProduceResponse(
                    name=name, topic_id=topic.topic_id, partition_responses=results
                )
            )
            if not topic.partition_data:
                yield
            for data in topic.partition_data:
                if not is_first:
                    yield
                is_first = False
                results.append(result := PartitionProduceResponse(index=data.index, base_offset=-1))
                batch = data.records or _NO_RECORDS
                try:
                    if name in denied:
                        raise KafkaError(denied[name])
                    if not self._append_if_small(produce, name, batch, result, guard):
                        yield from self._append_in_steps(produce, name, batch, result, guard)
                except KafkaError as error:
                    self.refuse(produce, name, result, error)
        produce.answer = self.answer(produce)

    def _throttle_wait_ms(self, request: ProduceRequest) -> Steps[int]:
        """What is left of the throttle times of the request's partitions."""
        wait_ms, topics = 0, request.topic_data
        names = ((topic.name, data.index) for topic in topics for data in topic.partition_data)
        for count, name in enumerate(names, 1):
            wait_ms = max(wait_ms, self.throttle.wait_ms(name))
            if not count % _LOOKUPS_IN_A_STEP:
                yield
        return wait_ms

    async def _serve_after(
        self, wait_ms: int, context: RequestContext, request: ProduceRequest
    ) -> ProduceAnswer:
        """Hold up a request, and so its connection, for the cleaner's throttle."""
        await asyncio.sleep(wait_ms / 1000)
        produce = DelayedProduce(context, request)
        produce.has_waited = True
        return await produce.finish(TimeSlice(self.clock), self._serve(produce, None))

    # 1. Authorize

    def _authorize(self, context: RequestContext, request: ProduceRequest) -> Steps[dict[str, int]]:
        """Return an error code for each topic that the client may not write to."""
        refusal, name = self.authorizer.refusal, request.transactional_id
        denied: dict[str, int] = {}
        if self.authorizer.is_broker(context) and self._has_dead_letters(request):
            return denied
        for count, topic in enumerate(request.topic_data, 1):
            if not topic.name and context.version >= BY_ID:
                denied[""] = Code.UNKNOWN_TOPIC_ID
            elif code := refusal(context, Operation.WRITE, Resource.TOPIC, topic.name):
                denied[topic.name] = code
            if not count % _LOOKUPS_IN_A_STEP:
                yield
        if name is None and not denied:
            return denied
        # Transactional batches need permission for the transactional id too, or all topics fail.
        if (yield from transactional_batches(request)) and (
            name is None or refusal(context, Operation.WRITE, Resource.TRANSACTIONAL_ID, name)
        ):
            for topic in request.topic_data:
                denied[topic.name] = Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
                yield
        return denied

    def _has_dead_letters(self, request: ProduceRequest) -> bool:
        """Whether the request is just one batch, for a topic that takes dead letters."""
        match request.topic_data:
            case [wire.TopicProduceData(name=name, partition_data=[data])]:
                found = self.replicas.partitions.get((name, data.index))
                is_plain = request.transactional_id is None
                return is_plain and found is not None and found.log.config.takes_dead_letters
        return False

    # 2. Validate

    def _verify_transaction(
        self, produce: DelayedProduce, transactional_id: str, denied: Mapping[str, int]
    ) -> Steps[_Guard]:
        """Ask the coordinator whether these partitions are in the producer's open transaction.

        A batch outside one would never get a marker, and would hold up read_committed consumers for
        good (KIP-890). Only a transaction's first batch in a partition waits for the answer. From
        version 12 the partitions are added to the transaction, so those that will be refused for
        other reasons are left out.
        """
        producer = None
        partitions: dict[Partition, None] = {}
        batches = yield from transactional_batches(produce.request)
        for count, (topic, index, header) in enumerate(batches, 1):
            if header.producer_id >= 0 and topic not in denied and topic not in INTERNAL_TOPICS:
                producer = producer or (header.producer_id, header.producer_epoch)
                with suppress(KafkaError):  # `_validate` will report it
                    partitions[self.replicas.leader(topic, index)] = None
            if not count % _LOOKUPS_IN_A_STEP:
                yield
        if not producer or not -1 <= produce.request.acks <= 1:
            return None
        version = produce.context.version
        return self.verifier.start(
            transactional_id,
            producer,
            [*partitions],
            knows_abortable=version >= 11,
            adds=version >= 12,
        )

    def _validate(
        self, produce: DelayedProduce, topic: str, index: int, batch: memoryview, guard: _Guard
    ) -> Partition:
        """Return the partition if it may take a batch with this header, or raise KafkaError."""
        request = produce.request
        if topic in INTERNAL_TOPICS or not -1 <= request.acks <= 1:
            # Where several errors apply, Kafka gives the first of these.
            if not self.metadata.has_partition(topic, index):
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
            if not -1 <= request.acks <= 1:
                raise KafkaError(Code.INVALID_REQUIRED_ACKS)
            raise KafkaError(Code.INVALID_TOPIC_EXCEPTION, "The topic is internal.")
        partition = self.replicas.leader(topic, index)
        version = produce.context.version
        if version >= BY_ID and partition.log.topic_id != produce.topics[-1].topic_id:
            raise KafkaError(Code.UNKNOWN_TOPIC_ID)
        if version < 7 and _is_zstd(batch):
            raise KafkaError(Code.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7.")
        if len(batch) > FLAGS_POSITION and batch[FLAGS_POSITION] & TRANSACTIONAL:
            check_transaction(request, guard, partition, batch)
        return partition

    # 3. Append

    def _append_if_small(
        self, produce: DelayedProduce, topic: str, batch: memoryview, result: _Result, guard: _Guard
    ) -> bool:
        """Check and append a batch in one step, or return False if it is not small enough."""
        size_bytes = len(batch)
        if size_bytes > _AT_ONCE_BYTES or produce.context.version < 3:
            return False
        if size_bytes > _AT_ONCE_COMPRESSED_BYTES and batch[FLAGS_POSITION] & CODEC_MASK:
            return False
        partition = self._validate(produce, topic, result.index, batch, guard)
        if partition.log.config.validated_sides:
            return False
        account = self.accounts[produce.context.principal]
        try:
            appended = partition.append_records_to_leader(
                batch, produce.request.acks, self._at_once_bytes, account
            )
        except TooLargeError:
            return False
        self.note_appended(produce, partition, result, appended, size_bytes)
        return True

    def _append_in_steps(
        self, produce: DelayedProduce, topic: str, batch: memoryview, result: _Result, guard: _Guard
    ) -> Steps[None]:
        """Check a batch in steps, converting it if it is a message set, and then append it."""
        index, is_old = result.index, produce.context.version < 3
        partition = self._validate(produce, topic, index, _NO_RECORDS if is_old else batch, guard)
        if produce.passed is partition.log.config:
            return self._append_checked(produce, partition, batch, result)
        if len(batch) > _LONG_STEP_BYTES:
            yield from BEFORE_A_LONG_STEP
        if partition.log.config.validated_sides:
            yield from self.schemas.check(produce, topic, partition.log.config, batch)

        def check() -> "Steps[memoryview]":  # unquoted, the type would be built for each batch
            nonlocal batch
            if is_old:
                batch = memoryview((yield from legacy.to_batch_in_steps(batch)))
                self._validate(produce, topic, index, batch, guard)
            config, now_ms = partition.log.config, self.clock.now_ms
            return (yield from validate_in_steps(batch, config, now_ms, self.max_unpacked_bytes))

        is_packed = is_old or batch[FLAGS_POSITION] & CODEC_MASK
        checked = yield from self._unpacking.holding(produce, check()) if is_packed else check()
        # The leader may have changed during a pause, and the producer's transaction may have ended.
        if self._validate(produce, topic, index, batch, guard) is not partition:
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
        return self._append_checked(produce, partition, checked, result)

    def _append_checked(
        self, produce: DelayedProduce, partition: Partition, checked: memoryview, result: _Result
    ) -> None:
        acks, account = produce.request.acks, self.accounts[produce.context.principal]
        appended = partition.append_records_to_leader(
            checked, acks, account=account, from_client=False
        )
        self.note_appended(produce, partition, result, appended, len(checked))

    def note_appended(
        self,
        produce: DelayedProduce,
        partition: Partition,
        result: _Result,
        appended: Appended,
        size_bytes: int,
    ) -> None:
        """Fill in a result, and leave it in the purgatory if it cannot be acknowledged yet."""
        request, acks, log = produce.request, produce.request.acks, partition.log
        result.base_offset, end_offset, timestamp = appended
        result.log_start_offset = log.offsets.log_start_offset
        if self.throttle.partitions and log.partition in self.throttle.partitions:
            throttle_ms = self.throttle.charge(log.partition, size_bytes)
            produce.throttle_ms = max(produce.throttle_ms, throttle_ms)
        if log.config.message_timestamp_type != "CreateTime":
            result.log_append_time_ms = timestamp
        if acks == -1 and not partition.is_committed(end_offset):
            settle = produce.wait_for(partition.name.topic, result)
            partition.when_committed(end_offset, settle, request.timeout_ms)
        elif acks == 1 and log.flusher.must_flush:  # the topic's flush settings ask for an fsync
            settle = produce.wait_for(partition.name.topic, result)
            partition.when_flushed(end_offset, settle, request.timeout_ms)

    # 4. Answer

    def answer(self, produce: DelayedProduce) -> ProduceAnswer:
        if produce.request.acks == 0:
            _close_connection_on_error(produce)
            return None
        if produce.waiting:
            return produce.respond_later(self._response)
        return self._response(produce)

    def _response(self, produce: DelayedProduce) -> ProduceResponse:
        """Make the response. Where another broker leads, it tells the client which."""
        for topic, result in produce.moved:
            self._name_leader(produce, topic, result)
        response = ProduceResponse(responses=produce.topics, throttle_time_ms=produce.throttle_ms)
        if produce.hints:
            response.node_endpoints = produce.hints.endpoints
        return response

    def _name_leader(
        self, produce: DelayedProduce, topic: str, result: PartitionProduceResponse
    ) -> None:
        produce.hints = produce.hints or LeaderHints(produce.context, self.metadata, self.replicas)
        result.current_leader = produce.hints.leader(topic, result.index)

    def refuse(
        self, produce: DelayedProduce, topic: str, result: _Result, error: KafkaError
    ) -> None:
        """Fill in the result of a batch that was not appended."""
        if (
            error.code == Code.UNKNOWN_TOPIC_OR_PARTITION
            and not topic
            and produce.context.version >= BY_ID
        ):
            error = KafkaError(Code.UNKNOWN_TOPIC_ID)
        code = error.code
        if code == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
            # The gap may be ours, if another leader has taken over and has the missing batches.
            code = self.replicas.error_if_ahead(code)
        elif code == Code.KAFKA_STORAGE_ERROR and produce.context.version < 4:
            code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
        if isinstance(error, RecordsError):
            fault = partial(wire.BatchIndexAndErrorMessage, batch_index_error_message=error.reason)
            result.record_errors = [fault(batch_index=n) for n in error.indexes]
        result.error_code, result.error_message = code, error.message
        produce.first_error = produce.first_error or (topic, result)
        if code == Code.NOT_LEADER_OR_FOLLOWER:
            self._name_leader(produce, topic, result)

    async def _handle_once_verified(
        self, produce: DelayedProduce, guard: VerificationGuard
    ) -> ProduceAnswer:
        """Wait for the transaction's coordinator, and then start again from the first step."""
        await guard.answer.wait()
        answer = self.handle(produce.context, produce.request, guard)
        return await answer if isinstance(answer, Awaitable) else answer


def _is_zstd(batch: memoryview) -> bool:
    return len(batch) >= HEADER_BYTES and read_header(batch).codec == ZSTD


def _close_connection_on_error(produce: DelayedProduce) -> None:
    """Close the connection if an acks=0 write has failed.

    There is no response to carry the error. A closed connection makes the client ask for metadata
    again, and so find the new leader.
    """
    if produce.first_error:
        topic, result = produce.first_error
        name, error = f"{topic!r} partition {result.index}", code_name(result.error_code)
        raise CloseConnectionError(f"its acks=0 write to {name} failed: {error}")
