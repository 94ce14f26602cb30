"""AddPartitionsToTxn 0-5: a producer names partitions before its transaction writes to them.

The coordinator stores them, so that it knows where to send the markers at the end. Versions 4 and
5 are for brokers, which ask whether a partition has been added before they append (KIP-890).
"""

from collections.abc import Mapping
from functools import partial

from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.handlers.transactions.handler import TransactionHandler, for_version
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.errors import Code
from protocol.messages import transactions as wire
from protocol.messages.transactions import AddPartitionsToTxnResult
from protocol.names import INTERNAL_TOPICS, TopicPartition, by_topic


class AddPartitionsToTxnHandler(TransactionHandler):
    def handle(
        self, context: RequestContext, request: wire.AddPartitionsToTxnRequest
    ) -> Answer[wire.AddPartitionsToTxnResponse]:
        def response(results: list[AddPartitionsToTxnResult]) -> wire.AddPartitionsToTxnResponse:
            if context.version >= 4:
                return wire.AddPartitionsToTxnResponse(results_by_transaction=results)
            topics = results[0].topic_results
            return wire.AddPartitionsToTxnResponse(results_by_topic_v3_and_below=topics)

        if context.version < 4:
            only = wire.AddPartitionsToTxnTransaction(
                transactional_id=request.v3_and_below_transactional_id,
                producer_id=request.v3_and_below_producer_id,
                producer_epoch=request.v3_and_below_producer_epoch,
                topics=request.v3_and_below_topics,
            )
            return DelayedResponse.gather([self._add(context, only)], response)
        if code := self._authorizer.refusal(context, Operation.CLUSTER_ACTION, Resource.CLUSTER):
            return wire.AddPartitionsToTxnResponse(error_code=code)
        answers = [self._add(context, transaction) for transaction in request.transactions]
        return DelayedResponse.gather(answers, response)

    def _add(
        self, context: RequestContext, request: wire.AddPartitionsToTxnTransaction
    ) -> DelayedResponse[AddPartitionsToTxnResult]:
        txn_id = request.transactional_id
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        names = [TopicPartition(t.name, index) for t in request.topics for index in t.partitions]
        result = partial(_result, context.version, txn_id)

        def for_all(code: int) -> AddPartitionsToTxnResult:
            return result(dict.fromkeys(names, code))

        if context.version < 4 and (code := self._authorize(context, Operation.WRITE, txn_id)):
            return DelayedResponse.of(for_all(code))
        errors = {name: self._partition_error(context, name) for name in names}
        if any(errors.values()):
            errors = {name: code or Code.OPERATION_NOT_ATTEMPTED for name, code in errors.items()}
            return DelayedResponse.of(result(errors))
        if request.verify_only:
            verified = self._coordinator.verify(txn_id, producer, names)
            return DelayedResponse.gather([verified], lambda codes: result(codes[0]))
        return self._coordinator.add_partitions(txn_id, producer, names, context.peer, for_all)

    def _partition_error(self, context: RequestContext, name: TopicPartition) -> int:
        """From version 4 a broker asks, and it has already checked its client's permissions."""
        if context.version < 4 and (
            name.topic in INTERNAL_TOPICS
            or self._authorizer.refusal(context, Operation.WRITE, Resource.TOPIC, name.topic)
        ):
            return Code.TOPIC_AUTHORIZATION_FAILED
        exists = self._coordinator.metadata.has_partition(*name)
        return Code.NONE if exists else Code.UNKNOWN_TOPIC_OR_PARTITION


def _result(
    version: int, txn_id: str, codes: Mapping[TopicPartition, int]
) -> AddPartitionsToTxnResult:
    topics = []
    for name, indexes in by_topic(codes):
        partitions = [
            wire.AddPartitionsToTxnPartitionResult(
                partition_index=index,
                partition_error_code=for_version(codes[TopicPartition(name, index)], version),
            )
            for index in indexes
        ]
        topics.append(
            wire.AddPartitionsToTxnTopicResult(name=name, results_by_partition=partitions)
        )
    return AddPartitionsToTxnResult(transactional_id=txn_id, topic_results=topics)
