"""What a broker's connections share."""

from typing import TYPE_CHECKING, NamedTuple

from broker.network.connection_quotas import ConnectionQuotas
from broker.network.dispatch import Dispatch
from broker.network.memory_pool import MemoryPool
from broker.network.request_context import RequestContext
from broker.quotas.client_quotas import ClientQuotaManager
from broker.quotas.limits import LimitConfig
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Host
from host.tasks import Tasks
from protocol.extensions import BROKER_CLIENT_ID
from protocol.frames import BufferPool

if TYPE_CHECKING:
    from broker.network.request_metrics import RequestMetrics


class MemoryPools(NamedTuple):
    requests: MemoryPool
    responses: MemoryPool

    @staticmethod
    def of(tasks: Tasks, limits: LimitConfig) -> "MemoryPools":
        return MemoryPools(
            MemoryPool(tasks, limits.queued_request_bytes, "queued.max.request.bytes"),
            MemoryPool(tasks, limits.queued_response_bytes, "queued.max.response.bytes"),
        )


class SocketServer:
    def __init__(
        self,
        host: Host,
        limits: LimitConfig,
        brokers_listener: str | None,  # None for a broker that has no peers
        dispatch: Dispatch,
        settings: DynamicConfigManager,
        authorizer: Authorizer,
    ) -> None:
        self.clock = host.clock
        self.tasks = host.tasks
        self.limits = limits
        self.dispatch = dispatch
        self.pool = BufferPool(8, 1280 << 10)
        self.connection_quotas = ConnectionQuotas(host, limits, brokers_listener)
        self.quotas = ClientQuotaManager(host, settings, limits.quota_window_s)
        self.for_clients = MemoryPools.of(host.tasks, limits)
        self.for_brokers = MemoryPools.of(host.tasks, limits)  # so that no client displaces them
        self.running_bytes = 0  # behind handlers that have yet to return; no eviction frees them
        self.traffic: RequestMetrics | None = (
            None  # requests are counted only for an operators' port
        )
        self._brokers_listener = brokers_listener
        self._authorizer = authorizer

    def is_broker(self, context: RequestContext) -> bool:
        """Anyone can take a broker's client id, so with ACLs it must have a broker's permission."""
        return (
            context.client_id.startswith(BROKER_CLIENT_ID)
            and context.listener == self._brokers_listener
            and self._authorizer.allows(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
        )
