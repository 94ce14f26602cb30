"""Decides whether this broker obeys a request from a controller.

A controller that has been replaced may not know it yet, and any request may arrive late. So
LeaderAndIsr, StopReplica and UpdateMetadata are obeyed only if they come from the newest controller
that this broker has heard from, and are meant for its present registration (KIP-380). After a fence
(see `protocol.extensions`), they must also come on the connection that brought it.
"""

import asyncio

from broker.cluster.registration import BrokerRegistration
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from host.network import Address
from protocol.errors import Code, KafkaError


class ControllerFence:
    """Remembers the newest controller, for the handlers of its three requests."""

    def __init__(self, registration: BrokerRegistration, replicas: ReplicaManager) -> None:
        self.lock = asyncio.Lock()  # held while roles change, so that requests take effect in order
        self._registration = registration
        self._replicas = replicas
        self._controller_epoch = 0
        # The connection that brought the last fence, by its controller epoch and broker epoch.
        self._connections: dict[tuple[int, int], Address] = {}

    def check(
        self, context: RequestContext, epoch: int, broker_epoch: int, is_fence: bool = False
    ) -> None:
        """Raise KafkaError unless a request from the controller of `epoch` is to be obeyed."""
        if self._replicas.closed:
            raise KafkaError(Code.BROKER_NOT_AVAILABLE)
        if epoch < self._controller_epoch:
            raise KafkaError(Code.STALE_CONTROLLER_EPOCH)
        if not self._registration.accepts_broker_epoch(broker_epoch):
            raise KafkaError(Code.STALE_BROKER_EPOCH)
        self._controller_epoch = epoch
        if is_fence:
            self._connections = {(epoch, broker_epoch): context.peer}
        if self._connections.get((epoch, broker_epoch), context.peer) != context.peer:
            raise KafkaError(Code.BROKER_NOT_AVAILABLE)
