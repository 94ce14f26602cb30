"""InitProducerId 0-5.

An idempotent producer gets a new id from whichever broker it asks. A transactional one asks its
coordinator, which fences the earlier producers of its transactional id.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from broker.cluster.producer_ids import ProducerIdManager
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.producer_ids import InitProducerIdRequest, InitProducerIdResponse

if TYPE_CHECKING:
    from broker.coordinators.transactions.coordinator import TransactionCoordinator


class InitProducerId:
    def __init__(
        self,
        ids: ProducerIdManager,
        coordinator: Callable[[], "TransactionCoordinator"],
        authorizer: Authorizer,
    ) -> None:
        self._authorizer = authorizer
        self._ids = ids
        self._coordinator = coordinator

    async def handle(
        self, context: RequestContext, request: InitProducerIdRequest
    ) -> InitProducerIdResponse:
        claimed = request.producer_id, request.producer_epoch
        try:
            self._authorize(context, request.transactional_id)
            if claimed.count(-1) == 1:
                raise KafkaError(Code.INVALID_REQUEST)
            if request.transactional_id is None:
                producer_id, epoch = await self._ids.take(), 0
            else:
                producer_id, epoch = await self._coordinator().initialize(
                    request.transactional_id,
                    request.transaction_timeout_ms,
                    None if -1 in claimed else claimed,
                    self._ids,
                )
        except KafkaError as error:
            too_new = error.code == Code.PRODUCER_FENCED and context.version < 4
            code = Code.INVALID_PRODUCER_EPOCH if too_new else error.code
            return InitProducerIdResponse(error_code=code, producer_epoch=-1)
        return InitProducerIdResponse(producer_id=producer_id, producer_epoch=epoch)

    def _authorize(self, context: RequestContext, transactional_id: str | None) -> None:
        authorizer = self._authorizer
        if transactional_id is not None:
            authorizer.require(
                context, Operation.WRITE, Resource.TRANSACTIONAL_ID, transactional_id
            )
        elif not authorizer.writes_some_topic(context):
            authorizer.require(context, Operation.IDEMPOTENT_WRITE, Resource.CLUSTER)
