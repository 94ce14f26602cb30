"""Serves the plainest kind of Produce, which is one small batch, and many of those together.

They take the four steps of produce.py. A request that would fail the first two, or would have to
pause, is left to `ProduceHandler`. Those that are taken are all checked, then all appended, and
then all answered. There is no pause among those steps.
"""

import struct
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from broker.handlers.records.delayed_produce import DelayedProduce, ProduceAnswer
from broker.handlers.records.produce import BY_ID, ProduceHandler
from broker.network.request_context import DelayedResponse, RequestContext
from broker.replication.append_runs import PendingBatch, append_in_runs
from broker.replication.partition import Partition
from broker.security.acl.authorizer import Operation, Resource
from protocol import codec
from protocol.apis import PRODUCE
from protocol.errors import KafkaError
from protocol.messages.produce import (
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
    TopicProduceResponse,
)
from protocol.names import INTERNAL_TOPICS, TopicPartition
from protocol.records.batch import CODEC_MASK, FLAGS_POSITION, HEADER_BYTES, TRANSACTIONAL
from storage.log.validation import validate_batch

_Answer: TypeAlias = ProduceAnswer | bytes | DelayedResponse[object]

_NO_RECORDS = memoryview(b"")
_OFFSET = struct.Struct(">q")
_NO_OFFSET = -0x0123456789ABCDEF  # marks the place of the base offset in an encoded response
_MAX_ENCODED = 2000  # acknowledgements that are remembered, at about 300 bytes each


@dataclass(eq=False, slots=True)
class TakenProduce(PendingBatch):
    context: RequestContext
    request: ProduceRequest
    partition: Partition


class JointProduceHandler:
    """The `JointHandler` of Produce."""

    def __init__(self, ordinary: ProduceHandler) -> None:
        self._ordinary = ordinary
        # The bytes before and after the base offset, by all else that an acknowledgement holds.
        self._encoded: dict[tuple[int, TopicPartition, bytes, int], tuple[bytes, bytes]] = {}

    def take(self, context: RequestContext, request: ProduceRequest) -> TakenProduce | None:
        """Authorize and validate a request, if it is one plain batch that wants a response."""
        ordinary, topics, acks = self._ordinary, request.topic_data, request.acks
        if len(topics) != 1 or len(topics[0].partition_data) != 1 or context.version < 3:
            return None
        topic, data = topics[0], topics[0].partition_data[0]
        batch = data.records
        if (
            not batch
            or len(batch) < HEADER_BYTES
            or batch[FLAGS_POSITION] & (CODEC_MASK | TRANSACTIONAL)
        ):
            return None
        if acks not in (-1, 1) or request.transactional_id is not None:
            return None
        is_by_id = context.version >= BY_ID
        name = ordinary.metadata.names.get(topic.topic_id, "") if is_by_id else topic.name
        partition = ordinary.replicas.partitions.get((name, data.index))
        if (
            not (partition and partition.is_leader)
            or name in INTERNAL_TOPICS
            or (is_by_id and partition.log.topic_id != topic.topic_id)
            or partition.log.config.validated_sides
            or partition.name in ordinary.throttle.partitions
        ):
            return None
        authorizer = ordinary.authorizer
        if authorizer.enabled and not authorizer.allows(
            context, Operation.WRITE, Resource.TOPIC, name
        ):
            return None
        account = ordinary.accounts[context.principal]
        return TakenProduce(
            memoryview(bytearray(batch)), acks, account, context, request, partition
        )

    def handle_all(self, taken: list[TakenProduce]) -> list[_Answer]:
        """Check the batches' records, append them, and answer."""
        now_ms = self._ordinary.clock.now_ms()
        sound: defaultdict[Partition, list[PendingBatch]] = defaultdict(list)
        for each in taken:
            try:
                each.partition.check_may_append(each.acks)  # whose errors come before a batch's
                each.data, each.header = validate_batch(
                    each.data, each.partition.log.config, now_ms
                )
                sound[each.partition].append(each)
            except KafkaError as error:
                each.fail(error)
        for partition, batches in sound.items():
            append_in_runs(partition, batches)
        return [self._answer(each) for each in taken]

    def _answer(self, taken: TakenProduce) -> _Answer:
        """Acknowledge a batch, at once or after a wait in its partition's purgatory."""
        partition, outcome, log = taken.partition, taken.outcome, taken.partition.log
        if isinstance(outcome, KafkaError) or log.config.message_timestamp_type != "CreateTime":
            return self._answer_in_full(taken)
        base_offset, end_offset, _ = outcome
        if taken.acks < 0 and not partition.is_committed(end_offset):
            wait = partition.when_committed
        elif taken.acks > 0 and log.flusher.must_flush:
            wait = partition.when_flushed
        else:
            return self._acknowledgement(taken, base_offset)
        delayed: DelayedResponse[object] = DelayedResponse()
        taken.data = _NO_RECORDS  # no memory pool counts the records of a request that waits
        wait(
            end_offset, partial(self._settle, taken, base_offset, delayed), taken.request.timeout_ms
        )
        return delayed

    def _settle(
        self, taken: TakenProduce, base_offset: int, delayed: DelayedResponse[object], code: int
    ) -> None:
        if not code:
            delayed.resolve(self._acknowledgement(taken, base_offset))
            return
        produce, result = _with_result(taken)
        result.base_offset = base_offset
        result.log_start_offset = taken.partition.log.offsets.log_start_offset
        produce.wait_for(taken.partition.name.topic, result)(code)
        delayed.resolve(self._ordinary.answer(produce))

    def _acknowledgement(self, taken: TakenProduce, base_offset: int) -> bytes:
        """Return the encoded response that reports success.

        Only its base offset differs from the last one's. Not building it anew saves 8% of the CPU.
        """
        partition, log = taken.partition, taken.partition.log
        key = taken.context.version, partition.name, log.topic_id, log.offsets.log_start_offset
        if not (around := self._encoded.get(key)):
            if len(self._encoded) >= _MAX_ENCODED:
                self._encoded.clear()
            around = self._encoded[key] = _encode_acknowledgement(*key)
        return _OFFSET.pack(base_offset).join(around)

    def _answer_in_full(self, taken: TakenProduce) -> ProduceAnswer:
        """Answer as `ProduceHandler` does."""
        ordinary, partition, outcome = self._ordinary, taken.partition, taken.outcome
        produce, result = _with_result(taken)
        if isinstance(outcome, KafkaError):
            ordinary.refuse(produce, partition.name.topic, result, outcome)
        else:
            ordinary.note_appended(produce, partition, result, outcome, len(taken.data))
        return ordinary.answer(produce)


def _with_result(taken: TakenProduce) -> tuple[DelayedProduce, PartitionProduceResponse]:
    """Return the request as `ProduceHandler` keeps it, and its result, which is still blank."""
    produce, (name, index) = DelayedProduce(taken.context, taken.request), taken.partition.name
    result = PartitionProduceResponse(index=index, base_offset=-1)
    topic_id = taken.request.topic_data[0].topic_id
    produce.topics.append(
        TopicProduceResponse(name=name, topic_id=topic_id, partition_responses=[result])
    )
    return produce, result


def _encode_acknowledgement(
    version: int, name: TopicPartition, topic_id: bytes, log_start_offset: int
) -> tuple[bytes, bytes]:
    result = PartitionProduceResponse(
        index=name.partition, base_offset=_NO_OFFSET, log_start_offset=log_start_offset
    )
    topic = TopicProduceResponse(name=name.topic, topic_id=topic_id, partition_responses=[result])
    flexible = version >= PRODUCE.first_flexible
    encoded = codec.encode(ProduceResponse(responses=[topic]), version, flexible=flexible)
    before, _, after = encoded.rpartition(_OFFSET.pack(_NO_OFFSET))
    return before, after
