"""AddPartitionsToTxn 0-5, AddOffsetsToTxn 0-4, EndTxn 0-4 and WriteTxnMarkers 0-1.

Before version 2 of the first three, a fenced producer is told INVALID_PRODUCER_EPOCH.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from broker.coordinators.runtime.runtime import partition_for
from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.coordinator import TransactionCoordinator
from broker.coordinators.transactions.markers import Ending, TransactionMarkerChannel
from broker.coordinators.transactions.records import ProducerIdAndEpoch
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.network.request_context import CloseConnectionError, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code
from protocol.messages.transactions import (
    AddOffsetsToTxnRequest,
    AddOffsetsToTxnResponse,
    AddPartitionsToTxnPartitionResult,
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopicResult,
    AddPartitionsToTxnTransaction,
    EndTxnRequest,
    EndTxnResponse,
    WritableTxnMarker,
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from protocol.names import INTERNAL_TOPICS, OFFSETS_TOPIC, TopicPartition, by_topic


class Transactions:
    def __init__(
        self, coordinator: TransactionCoordinator, offsets_partitions: int, authorizer: Authorizer
    ) -> None:
        """`offsets_partitions` is how many `__consumer_offsets` will have, if it is yet to come."""
        self._coordinator = coordinator
        self._metadata = coordinator.metadata
        self._authorizer = authorizer
        self._offsets_partitions = offsets_partitions

    def add_partitions(
        self, context: RequestContext, request: AddPartitionsToTxnRequest
    ) -> DelayedResponse[AddPartitionsToTxnResponse]:
        if context.version >= 4:
            if code := self._authorizer.refusal(
                context, Operation.CLUSTER_ACTION, Resource.CLUSTER
            ):
                return DelayedResponse.of(AddPartitionsToTxnResponse(error_code=code))
            return DelayedResponse.gather(
                [self._add(context, transaction) for transaction in request.transactions],
                lambda results: AddPartitionsToTxnResponse(results_by_transaction=results),
            )
        only = AddPartitionsToTxnTransaction(
            transactional_id=request.v3_and_below_transactional_id,
            producer_id=request.v3_and_below_producer_id,
            producer_epoch=request.v3_and_below_producer_epoch,
            topics=request.v3_and_below_topics,
        )
        return DelayedResponse.gather(
            [self._add(context, only)],
            lambda results: AddPartitionsToTxnResponse(
                results_by_topic_v3_and_below=results[0].topic_results
            ),
        )

    def add_offsets(
        self, context: RequestContext, request: AddOffsetsToTxnRequest
    ) -> DelayedResponse[AddOffsetsToTxnResponse]:
        topic = self._metadata.topics.get(OFFSETS_TOPIC)
        count = len(topic.partitions) if topic else self._offsets_partitions
        names = [TopicPartition(OFFSETS_TOPIC, partition_for(request.group_id, count))]
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)

        def response(code: int) -> AddOffsetsToTxnResponse:
            return AddOffsetsToTxnResponse(error_code=_as_known(context, code))

        def decide(manager: TransactionStateManager, effects: Effects) -> AddOffsetsToTxnResponse:
            manager.add(effects, request.transactional_id, producer, names, context.peer)
            return response(Code.NONE)

        if code := offsets_denial(
            self._authorizer, context, request.transactional_id, request.group_id
        ):
            return DelayedResponse.of(response(code))
        return self._coordinator.ask(request.transactional_id, decide, response)

    def end(
        self, context: RequestContext, request: EndTxnRequest
    ) -> DelayedResponse[EndTxnResponse]:
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)

        def response(code: int) -> EndTxnResponse:
            return EndTxnResponse(error_code=_as_known(context, code))

        def decide(manager: TransactionStateManager, effects: Effects) -> EndTxnResponse:
            # An EndTxn does not name its transaction, so a late copy would end the next one.
            # A client that does still use this connection makes a new one, and is served there.
            if manager.has_left(request.transactional_id, producer, context.peer):
                raise CloseConnectionError(
                    "it sent an EndTxn after its producer had moved to another"
                )
            manager.end(effects, request.transactional_id, producer, request.committed)
            return response(Code.NONE)

        if code := _denial(self._authorizer, context, request.transactional_id):
            return DelayedResponse.of(response(code))
        return self._coordinator.ask(request.transactional_id, decide, response)

    def _add(
        self, context: RequestContext, request: AddPartitionsToTxnTransaction
    ) -> DelayedResponse[AddPartitionsToTxnResult]:
        transactional_id = request.transactional_id
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        names = [TopicPartition(t.name, index) for t in request.topics for index in t.partitions]
        result = partial(_added, context, transactional_id)
        if context.version < 4 and (code := _denial(self._authorizer, context, transactional_id)):
            return DelayedResponse.of(result(dict.fromkeys(names, code)))
        errors = {name: self._obstacle(context, name) for name in names}
        if any(errors.values()):
            spared = Code.OPERATION_NOT_ATTEMPTED
            return DelayedResponse.of(
                result({name: code or spared for name, code in errors.items()})
            )
        if request.verify_only:
            verified = self._coordinator.verify(transactional_id, producer, names)
            return DelayedResponse.gather([verified], lambda codes: result(codes[0]))

        def response(code: int) -> AddPartitionsToTxnResult:
            return result(dict.fromkeys(names, code))

        def decide(manager: TransactionStateManager, effects: Effects) -> AddPartitionsToTxnResult:
            manager.add(effects, transactional_id, producer, names, context.peer)
            return response(Code.NONE)

        return self._coordinator.ask(transactional_id, decide, response)

    def _obstacle(self, context: RequestContext, name: TopicPartition) -> int:
        """From version 4 a broker asks, for a client whose permissions it has checked."""
        if context.version < 4 and (
            name.topic in INTERNAL_TOPICS
            or self._authorizer.refusal(context, Operation.WRITE, Resource.TOPIC, name.topic)
        ):
            return Code.TOPIC_AUTHORIZATION_FAILED
        return Code.NONE if self._metadata.has_partition(*name) else Code.UNKNOWN_TOPIC_OR_PARTITION


def offsets_denial(
    authorizer: Authorizer, context: RequestContext, transactional_id: str, group_id: str
) -> int:
    """The error code if the caller may not commit this group's offsets in this transaction."""
    code = _denial(authorizer, context, transactional_id)
    return code or authorizer.refusal(context, Operation.READ, Resource.GROUP, group_id)


def _denial(authorizer: Authorizer, context: RequestContext, transactional_id: str) -> int:
    return authorizer.refusal(context, Operation.WRITE, Resource.TRANSACTIONAL_ID, transactional_id)


def write_markers(
    markers: TransactionMarkerChannel,
    authorizer: Authorizer,
    context: RequestContext,
    request: WriteTxnMarkersRequest,
) -> DelayedResponse[WriteTxnMarkersResponse]:
    """From a coordinator, or from an operator who aborts a hanging transaction."""
    code = 0
    if not authorizer.allows(context, Operation.ALTER, Resource.CLUSTER):
        code = authorizer.refusal(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)

    def write(marker: WritableTxnMarker) -> DelayedResponse[WritableTxnMarkerResult]:
        producer = ProducerIdAndEpoch(marker.producer_id, marker.producer_epoch)
        ending = Ending(producer, marker.transaction_result, marker.coordinator_epoch)
        names = dict.fromkeys(
            TopicPartition(t.name, index) for t in marker.topics for index in t.partition_indexes
        )
        appended = [
            DelayedResponse.of(code) if code else markers.append(ending, name) for name in names
        ]
        return DelayedResponse.gather(appended, partial(_marked, producer.id, list(names)))

    results = [write(marker) for marker in request.markers]
    return DelayedResponse.gather(results, lambda done: WriteTxnMarkersResponse(markers=done))


def _as_known(context: RequestContext, code: int) -> int:
    too_new = code == Code.PRODUCER_FENCED and context.version < 2
    return Code.INVALID_PRODUCER_EPOCH if too_new else code


def _added(
    context: RequestContext, transactional_id: str, codes: Mapping[TopicPartition, int]
) -> AddPartitionsToTxnResult:
    results = by_topic(
        (
            topic,
            AddPartitionsToTxnPartitionResult(
                partition_index=index, partition_error_code=_as_known(context, code)
            ),
        )
        for (topic, index), code in codes.items()
    )
    topics = [
        AddPartitionsToTxnTopicResult(name=name, results_by_partition=held)
        for name, held in results
    ]
    return AddPartitionsToTxnResult(transactional_id=transactional_id, topic_results=topics)


def _marked(
    producer_id: int, names: Sequence[TopicPartition], codes: list[int]
) -> WritableTxnMarkerResult:
    results = by_topic(
        (topic, WritableTxnMarkerPartitionResult(partition_index=index, error_code=code))
        for (topic, index), code in zip(names, codes, strict=True)
    )
    topics = [WritableTxnMarkerTopicResult(name=name, partitions=held) for name, held in results]
    return WritableTxnMarkerResult(producer_id=producer_id, topics=topics)
