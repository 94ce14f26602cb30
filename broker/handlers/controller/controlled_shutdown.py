"""ControlledShutdown: a broker that is about to stop asks the controller to move its leaders."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation
from controller.controlled_shutdown import controlled_shutdown
from protocol.errors import KafkaError
from protocol.messages import controller as wire


class ControlledShutdownHandler(ControllerOnlyHandler):
    """Answers with the partitions that the broker still leads, for which it will ask again."""

    async def handle(
        self, context: RequestContext, request: wire.ControlledShutdownRequest
    ) -> wire.ControlledShutdownResponse:
        try:
            controller = self._controller(context, Operation.CLUSTER_ACTION)
            led = await controlled_shutdown(controller, request.broker_id, request.broker_epoch)
        except KafkaError as error:
            return wire.ControlledShutdownResponse(error_code=error.code, remaining_partitions=[])
        remaining = [wire.RemainingPartition(topic_name=t, partition_index=i) for t, i in led]
        return wire.ControlledShutdownResponse(remaining_partitions=remaining)
