"""InitProducerId. An idempotent producer gets a new id from whichever broker it asks."""

from broker.call import Call
from broker.producer_ids import ProducerIds
from protocol.errors import Code, KafkaError
from protocol.messages.producer_ids import InitProducerIdRequest, InitProducerIdResponse


class InitProducerId:
    def __init__(self, ids: ProducerIds) -> None:
        self._ids = ids

    async def handle(self, call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
        try:
            if request.transactional_id is not None:
                raise KafkaError(Code.UNSUPPORTED_VERSION)
            if (request.producer_id == -1) != (request.producer_epoch == -1):
                raise KafkaError(Code.INVALID_REQUEST)
            return InitProducerIdResponse(producer_id=await self._ids.take(), producer_epoch=0)
        except KafkaError as error:
            return InitProducerIdResponse(error_code=error.code, producer_epoch=-1)
