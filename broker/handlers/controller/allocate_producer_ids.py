"""AllocateProducerIds (KIP-730): a broker asks the controller for a block of producer ids."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import KafkaError
from protocol.messages.producer_ids import AllocateProducerIdsRequest, AllocateProducerIdsResponse


class AllocateProducerIdsHandler(ControllerOnlyHandler):
    """Answers with the next block, once the store has recorded that it is given out."""

    async def handle(
        self, context: RequestContext, request: AllocateProducerIdsRequest
    ) -> AllocateProducerIdsResponse:
        try:
            controller = self._controller(context, Operation.CLUSTER_ACTION)
            async with controller.exclusive():
                controller.check_broker(request.broker_id, request.broker_epoch)
                ids = await controller.store.allocate_producer_ids(request.broker_id)
        except KafkaError as error:
            return AllocateProducerIdsResponse(
                error_code=error.code, producer_id_start=0, producer_id_len=0
            )
        return AllocateProducerIdsResponse(producer_id_start=ids.start, producer_id_len=len(ids))
