"""UpdateMetadata: the controller tells a broker what has changed anywhere in the cluster."""

import asyncio
from dataclasses import dataclass

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.handlers.controller.fence import ControllerFence
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.dynamic_config import DynamicConfigManager
from protocol.errors import KafkaError
from protocol.messages import control_requests as wire


@dataclass(eq=False, repr=False)
class UpdateMetadataHandler:
    """Updates the metadata cache, and drops what was kept for topics and brokers that are gone."""

    fence: ControllerFence
    metadata: MetadataCache
    settings: DynamicConfigManager
    peers: Peers
    authorizer: Authorizer

    def __post_init__(self) -> None:
        self._updating = asyncio.Lock()  # so that requests take effect in order

    async def handle(
        self, context: RequestContext, request: wire.UpdateMetadataRequest
    ) -> wire.UpdateMetadataResponse:
        try:
            self.authorizer.require(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
            async with self._updating:
                self.fence.check(context, request.controller_epoch, request.broker_epoch)
                await self.metadata.update(request, self.settings.forget)
        except KafkaError as error:
            return wire.UpdateMetadataResponse(error_code=error.code)
        self.peers.disconnect_departed()
        return wire.UpdateMetadataResponse()
