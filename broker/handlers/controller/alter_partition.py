"""AlterPartition (KIP-497): a leader asks the controller to change its partitions' ISRs."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation
from controller.alter_partition import alter_partition
from controller.metadata.cluster import PartitionState
from host.time_slice import sliced
from protocol.errors import KafkaError
from protocol.messages import controller as wire


class AlterPartitionHandler(ControllerOnlyHandler):
    """Has the controller judge each proposal, and answers with each partition's state."""

    async def handle(
        self, context: RequestContext, request: wire.AlterPartitionRequest
    ) -> wire.AlterPartitionResponse:
        try:
            controller = self._controller(context, Operation.CLUSTER_ACTION)
            each = sliced((t.topic_id, p) for t in request.topics for p in t.partitions)
            changes = {(topic_id, p.partition_index): p async for topic_id, p in each}
            sender = request.broker_id, request.broker_epoch
            outcomes = await alter_partition(controller, *sender, changes)
        except KafkaError as error:
            return wire.AlterPartitionResponse(error_code=error.code, topics=[])
        results: dict[bytes, list[wire.AlterPartitionResult]] = {}
        async for (topic_id, index), (code, state) in sliced(outcomes.items()):
            result = _isr_result(index, code, state or PartitionState(()))
            results.setdefault(topic_id, []).append(result)
        topics = [
            wire.AlterPartitionTopicResult(topic_id=t, partitions=p)
            async for t, p in sliced(results.items())
        ]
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
