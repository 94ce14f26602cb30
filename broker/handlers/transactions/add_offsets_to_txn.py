"""AddOffsetsToTxn 0-4: a producer announces that its transaction will commit a group's offsets.

This adds the group's partition of `__consumer_offsets` to the transaction, so that it gets a marker
too. The offsets themselves follow in a TxnOffsetCommit to the group's coordinator.
"""

from dataclasses import dataclass

from broker.coordinators.runtime.runtime import partition_for
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.handlers.transactions.handler import TransactionHandler, for_version
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.messages.transactions import AddOffsetsToTxnRequest, AddOffsetsToTxnResponse
from protocol.names import OFFSETS_TOPIC, TopicPartition


@dataclass(eq=False, repr=False)
class AddOffsetsToTxnHandler(TransactionHandler):
    _offsets_partitions: int  # how many `__consumer_offsets` will have once it is created

    def handle(
        self, context: RequestContext, request: AddOffsetsToTxnRequest
    ) -> Answer[AddOffsetsToTxnResponse]:
        def response(code: int) -> AddOffsetsToTxnResponse:
            return AddOffsetsToTxnResponse(error_code=for_version(code, context.version))

        txn_id, group_id = request.transactional_id, request.group_id
        code = self._authorize(context, Operation.WRITE, txn_id)
        code = code or self._authorizer.refusal(context, Operation.READ, Resource.GROUP, group_id)
        if code:
            return response(code)
        topic = self._coordinator.metadata.topics.get(OFFSETS_TOPIC)
        count = len(topic.partitions) if topic else self._offsets_partitions
        names = [TopicPartition(OFFSETS_TOPIC, partition_for(group_id, count))]
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        return self._coordinator.add_partitions(txn_id, producer, names, context.peer, response)
