"""What all the connections of a broker share: buffers, memory pools, quotas and metrics.

Kafka's SocketServer holds the same, along with its network threads.
"""

from dataclasses import dataclass, field

from broker.network.connection_quotas import ConnectionQuotas
from broker.network.dispatch import Dispatch
from broker.network.large_requests import LargeRequests
from broker.network.memory_pool import MemoryHolder, MemoryPool
from broker.network.request_channel import RequestChannel
from broker.network.request_context import RequestContext
from broker.network.request_metrics import Meters, RequestMetrics
from broker.quotas.client_quotas import ClientQuotaManager, Tenant
from broker.quotas.limits import LimitConfig
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Host
from host.time_slice import finish_steps
from protocol import codec
from protocol.extensions import BROKER_CLIENT_ID
from protocol.frames import BufferPool

MAX_BROKER_ELEMENTS = 3_000_000  # in all the arrays of one request from a broker
_BULKY_BYTES = 1 << 20  # a handler that holds less is never refused


class MemoryPools:
    def __init__(self, host: Host, limits: LimitConfig) -> None:
        tasks = host.tasks
        request_bytes, response_bytes = limits.queued_request_bytes, limits.queued_response_bytes
        self.requests = MemoryPool(tasks, request_bytes, "queued.max.request.bytes")
        self.responses = MemoryPool(tasks, response_bytes, "queued.max.response.bytes")
        self.large_requests = LargeRequests(host.clock, response_bytes // 2)

    def release(self, holder: MemoryHolder) -> None:
        self.responses.release(holder)
        self.requests.release(holder)


@dataclass(slots=True)
class Requester:
    """Whoever sends a connection's requests, and the limits that apply to them."""

    pools: MemoryPools
    is_broker: bool = False
    max_elements: int = 0  # in all the arrays of one request
    tenant: Tenant | None = None  # None if no quota applies
    metrics: Meters | None = None  # None if requests are not counted
    # The client id and the version of the quotas for which this holds. With None, it holds for one
    # request only.
    valid_for: tuple[str, int] | None = None
    at_once_elements: int = field(init=False)  # a request with more is decoded in time slices

    def __post_init__(self) -> None:
        self.at_once_elements = min(self.max_elements, codec.AT_ONCE_ELEMENTS)


@dataclass(eq=False, repr=False)
class SocketServer:
    host: Host
    limits: LimitConfig
    brokers_listener: str | None  # None for a broker that has no peers
    dispatch: Dispatch
    settings: DynamicConfigManager
    authorizer: Authorizer
    metrics: RequestMetrics | None  # None for a broker without an HTTP port to show them

    def __post_init__(self) -> None:
        self.clock = self.host.clock
        self.tasks = self.host.tasks
        self.buffers = BufferPool(8, 1280 << 10)
        self.connection_quotas = ConnectionQuotas(self.host, self.limits, self.brokers_listener)
        self.quotas = ClientQuotaManager(self.host, self.settings, self.limits.quota_window_s)
        self._for_clients = MemoryPools(self.host, self.limits)
        self._for_brokers = MemoryPools(self.host, self.limits)  # which no client can use up
        self.unidentified = Requester(self._for_clients)  # a connection before its first request
        self.request_channel = RequestChannel(self.host)
        self.last_sender = 0  # the id of the connection that has had the latest response
        self._handler_bytes = 0  # behind the async handlers that are running

    def identify(self, context: RequestContext) -> Requester:
        """Find out whether a request comes from a broker or a client, and which limits apply."""
        metrics, valid_for = self.metrics, (context.client_id, self.quotas.version)
        # Anyone can take a broker's client id, so with ACLs it must have a broker's permission too.
        claims_to_be_broker = context.client_id.startswith(BROKER_CLIENT_ID)
        if (
            claims_to_be_broker
            and context.listener == self.brokers_listener
            and self.authorizer.allows(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
        ):
            meters = metrics.brokers if metrics else None
            return Requester(self._for_brokers, True, MAX_BROKER_ELEMENTS, None, meters, valid_for)
        return Requester(
            self._for_clients,
            max_elements=self.limits.max_request_partitions,
            tenant=self.quotas.tenant(context.principal, context.client_id),
            metrics=metrics.clients if metrics else None,
            valid_for=None if claims_to_be_broker else valid_for,  # its permission may yet come
        )

    def reserve_for_handler(self, size_bytes: int, requester: Requester) -> bool:
        """Count the memory of an async handler, unless there is no room for it.

        Closing a connection does not stop its handler, so no memory pool could take this memory
        back. A bulky request must therefore find room before it starts.
        """
        others_bytes = self._handler_bytes
        is_over = others_bytes + size_bytes > self.limits.queued_response_bytes
        if is_over and min(others_bytes, size_bytes) > _BULKY_BYTES and not requester.is_broker:
            return False
        self._handler_bytes += size_bytes
        return True

    def release_from_handler(self, size_bytes: int) -> None:
        self._handler_bytes -= size_bytes

    def free_in_slices(self, messages: list[object]) -> None:
        """Take over the last references to long messages, which would be slow to free at once."""
        self.tasks.spawn(finish_steps(self.clock, codec.free_in_steps(messages)))
