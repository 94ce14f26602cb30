"""InitProducerId 0-5: gives a producer the id and epoch that it puts on its batches (KIP-98).

An idempotent producer gets a new id from whichever broker it asks. A transactional one asks its
coordinator, which fences the earlier producers of its transactional id. From version 3 a producer
may name its current id and epoch, to get the next epoch after an error (KIP-360).
"""

from dataclasses import dataclass
from functools import partial

from broker.cluster.producer_ids import ProducerIdManager
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.handlers.transactions.handler import TransactionHandler, for_version
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.producer_ids import InitProducerIdRequest, InitProducerIdResponse


@dataclass(eq=False, repr=False)
class InitProducerIdHandler(TransactionHandler):
    _ids: ProducerIdManager

    async def handle(
        self, context: RequestContext, request: InitProducerIdRequest
    ) -> InitProducerIdResponse:
        txn_id, timeout_ms = request.transactional_id, request.transaction_timeout_ms
        given = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        require = partial(self._authorizer.require, context)
        try:
            if txn_id is not None:
                require(Operation.WRITE, Resource.TRANSACTIONAL_ID, txn_id)
            elif not self._authorizer.allows_some_topic(context, Operation.WRITE):
                require(Operation.IDEMPOTENT_WRITE, Resource.CLUSTER)
            if given.count(-1) == 1:
                raise KafkaError(Code.INVALID_REQUEST)
            if txn_id is None:
                return InitProducerIdResponse(producer_id=await self._ids.take(), producer_epoch=0)
            claimed = None if -1 in given else given
            producer = await self._coordinator.init_producer(
                txn_id, timeout_ms, claimed, context.principal
            )
        except KafkaError as error:
            code = for_version(error.code, context.version, fenced_since=4)
            return InitProducerIdResponse(error_code=code, producer_epoch=-1)
        return InitProducerIdResponse(producer_id=producer.id, producer_epoch=producer.epoch)
