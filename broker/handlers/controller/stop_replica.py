"""StopReplica: the controller has a broker delete replicas that have moved, or were deleted.

A request without topics is a fence, as `protocol.extensions` describes.
"""

from dataclasses import dataclass

from broker.handlers.controller.fence import ControllerFence
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import sliced
from protocol.errors import KafkaError
from protocol.extensions import is_fence
from protocol.messages import control_requests as wire
from protocol.names import TopicPartition


@dataclass(eq=False, repr=False)
class StopReplicaHandler:
    """Stops each replica that a request names, and answers for each."""

    fence: ControllerFence
    replicas: ReplicaManager
    authorizer: Authorizer

    async def handle(
        self, context: RequestContext, request: wire.StopReplicaRequest
    ) -> wire.StopReplicaResponse:
        topics, epochs = request.topic_states, (request.controller_epoch, request.broker_epoch)
        try:
            self.authorizer.require(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
            async with self.fence.lock:
                self.fence.check(context, *epochs, is_fence(topics))
                orders = sliced((t, order) for t in topics for order in t.partition_states)
                results = [self._stop(topic, order) async for topic, order in orders]
        except KafkaError as error:
            return wire.StopReplicaResponse(error_code=error.code, partition_errors=[])
        return wire.StopReplicaResponse(partition_errors=results)

    def _stop(
        self, topic: wire.StopReplicaTopicState, order: wire.StopReplicaPartitionState
    ) -> wire.StopReplicaPartitionError:
        name = TopicPartition(topic.topic_name, order.partition_index)
        epoch = None if order.leader_epoch == wire.DELETED else order.leader_epoch
        code = self.replicas.stop_replica(name, topic.topic_id, epoch, order.delete_partition)
        return wire.StopReplicaPartitionError(
            topic_name=name.topic, partition_index=name.partition, error_code=code
        )
