"""What brokers ask of the controller. All of it takes ClusterAction."""

from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller import elect_leaders
from controller.controller import Controller
from controller.controller_election import ControllerElection
from controller.metadata.cluster import PartitionState
from protocol.errors import KafkaError
from protocol.messages import controller as wire
from protocol.messages.producer_ids import AllocateProducerIdsRequest, AllocateProducerIdsResponse
from protocol.names import by_topic


class ForBrokers:
    """AlterPartition, ControlledShutdown and AllocateProducerIds."""

    def __init__(self, election: ControllerElection, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._election = election

    async def alter_partition(
        self, context: RequestContext, request: wire.AlterPartitionRequest
    ) -> wire.AlterPartitionResponse:
        changes = {(t.topic_id, p.partition_index): p for t in request.topics for p in t.partitions}
        try:
            outcomes = await elect_leaders.alter_partition(
                self._controller(context), request.broker_id, request.broker_epoch, changes
            )
        except KafkaError as error:
            return wire.AlterPartitionResponse(error_code=error.code, topics=[])
        results = by_topic(
            (topic_id, _isr_result(index, code, state or PartitionState(())))
            for (topic_id, index), (code, state) in outcomes.items()
        )
        topics = [
            wire.AlterPartitionTopicResult(topic_id=t, partitions=items) for t, items in results
        ]
        return wire.AlterPartitionResponse(topics=topics)

    async def controlled_shutdown(
        self, context: RequestContext, request: wire.ControlledShutdownRequest
    ) -> wire.ControlledShutdownResponse:
        try:
            remaining = await elect_leaders.controlled_shutdown(
                self._controller(context), request.broker_id, request.broker_epoch
            )
        except KafkaError as error:
            return wire.ControlledShutdownResponse(error_code=error.code, remaining_partitions=[])
        return wire.ControlledShutdownResponse(
            remaining_partitions=[
                wire.RemainingPartition(topic_name=topic, partition_index=index)
                for topic, index in remaining
            ]
        )

    async def allocate_producer_ids(
        self, context: RequestContext, request: AllocateProducerIdsRequest
    ) -> AllocateProducerIdsResponse:
        try:
            controller = self._controller(context)
            async with controller.exclusive():
                controller.check_broker(request.broker_id, request.broker_epoch)
                ids = await controller.store.allocate_producer_ids(request.broker_id)
        except KafkaError as error:
            return AllocateProducerIdsResponse(
                error_code=error.code, producer_id_start=0, producer_id_len=0
            )
        return AllocateProducerIdsResponse(producer_id_start=ids.start, producer_id_len=len(ids))

    def _controller(self, context: RequestContext) -> Controller:
        self._authorizer.require(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
        return self._election.controller()


def _isr_result(index: int, code: int, state: PartitionState) -> wire.AlterPartitionResult:
    return wire.AlterPartitionResult(
        partition_index=index,
        error_code=code,
        leader_id=state.leader,
        leader_epoch=state.leader_epoch,
        isr=state.isr,
        partition_epoch=state.partition_epoch,
    )
