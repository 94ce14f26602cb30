"""AlterPartition (KIP-497): a leader asks the controller to change its partitions' ISRs."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation
from controller.alter_partition import alter_partition
from controller.metadata.cluster import PartitionState
from protocol.errors import KafkaError
from protocol.messages import controller as wire
from protocol.names import by_topic


class AlterPartitionHandler(ControllerOnlyHandler):
    """Has the controller judge each proposal, and answers with each partition's state."""

    async def handle(
        self, context: RequestContext, request: wire.AlterPartitionRequest
    ) -> wire.AlterPartitionResponse:
        changes = {(t.topic_id, p.partition_index): p for t in request.topics for p in t.partitions}
        try:
            controller = self._controller(context, Operation.CLUSTER_ACTION)
            sender = request.broker_id, request.broker_epoch
            outcomes = await alter_partition(controller, *sender, changes)
        except KafkaError as error:
            return wire.AlterPartitionResponse(error_code=error.code, topics=[])
        results = by_topic(
            (topic_id, _isr_result(index, code, state or PartitionState(())))
            for (topic_id, index), (code, state) in outcomes.items()
        )
        topics = [wire.AlterPartitionTopicResult(topic_id=t, partitions=p) for t, p in results]
        return wire.AlterPartitionResponse(topics=topics)


def _isr_result(index: int, code: int, state: PartitionState) -> wire.AlterPartitionResult:
    return wire.AlterPartitionResult(
        partition_index=index,
        error_code=code,
        leader_id=state.leader,
        leader_epoch=state.leader_epoch,
        isr=state.isr,
        partition_epoch=state.partition_epoch,
    )
