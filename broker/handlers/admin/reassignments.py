"""AlterPartitionReassignments and ListPartitionReassignments (KIP-455), for the controller."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation
from controller import reassignment_queue
from controller.metadata.cluster import PartitionState
from protocol.errors import Code, KafkaError
from protocol.messages.admin import leadership as wire
from protocol.names import TopicPartition, by_topic


class ReassignmentsHandler(ControllerOnlyHandler):
    """Lets an operator move partitions between brokers, and watch them move."""

    async def reassign(
        self, context: RequestContext, request: wire.AlterPartitionReassignmentsRequest
    ) -> wire.AlterPartitionReassignmentsResponse:
        """Start a reassignment for each partition, or cancel one where no replicas are given."""
        targets = {
            TopicPartition(topic.name, partition.partition_index): partition.replicas
            for topic in request.topics
            for partition in topic.partitions
        }
        response = wire.AlterPartitionReassignmentsResponse(responses=[])
        try:
            controller = self._controller(context, Operation.ALTER)
            outcomes = await reassignment_queue.reassign(controller, targets, request.timeout_ms)
        except KafkaError as error:
            response.error_code, response.error_message = error.code, error.message
            outcomes = dict.fromkeys(targets, error)
        results = by_topic((topic, _result(index, e)) for (topic, index), e in outcomes.items())
        response.responses = [
            wire.ReassignableTopicResponse(name=name, partitions=items) for name, items in results
        ]
        return response

    async def list_reassignments(
        self, context: RequestContext, request: wire.ListPartitionReassignmentsRequest
    ) -> wire.ListPartitionReassignmentsResponse:
        """List the running and queued reassignments of some partitions, or of all."""
        asked = {(t.name, index) for t in request.topics or () for index in t.partition_indexes}
        response = wire.ListPartitionReassignmentsResponse(topics=[])
        try:
            controller = self._controller(context, Operation.DESCRIBE)
            async with controller.exclusive():
                listed = by_topic(
                    (name.topic, _ongoing(name.partition, state))
                    for name, state in reassignment_queue.as_requested(controller.cluster)
                    if state.is_reassigning and (request.topics is None or name in asked)
                )
        except KafkaError as error:
            response.error_code, response.error_message = error.code, error.message
            listed = [  # beside an error, Kafka repeats what was asked for
                (topic.name, [_ongoing(i, PartitionState(())) for i in topic.partition_indexes])
                for topic in request.topics or ()
            ]
        response.topics = [wire.OngoingTopicReassignment(name=n, partitions=p) for n, p in listed]
        return response


def _result(index: int, error: KafkaError | None) -> wire.ReassignablePartitionResponse:
    code, text = (error.code, error.message) if error else (Code.NONE, None)
    return wire.ReassignablePartitionResponse(
        partition_index=index, error_code=code, error_message=text
    )


def _ongoing(index: int, state: PartitionState) -> wire.OngoingPartitionReassignment:
    return wire.OngoingPartitionReassignment(
        partition_index=index,
        replicas=state.replicas,
        adding_replicas=state.adding,
        removing_replicas=state.removing,
    )
