"""ElectLeaders and the two reassignment APIs. Only the controller serves them."""

from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller import elect_leaders, reassignment_queue
from controller.controller_election import ControllerElection
from protocol.errors import Code, KafkaError
from protocol.messages.admin import leadership as wire
from protocol.names import TopicPartition, by_topic

_PREFERRED, _UNCLEAN = 0, 1


class ReassignmentsHandler:
    def __init__(self, election: ControllerElection, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._election = election

    async def elect(
        self, context: RequestContext, request: wire.ElectLeadersRequest
    ) -> wire.ElectLeadersResponse:
        asked = request.topic_partitions
        names = [TopicPartition(t.topic, index) for t in asked or () for index in t.partitions]
        response = wire.ElectLeadersResponse(replica_election_results=[])
        try:
            self._authorizer.require(context, Operation.ALTER, Resource.CLUSTER)
            if request.election_type not in (_PREFERRED, _UNCLEAN):
                raise KafkaError(Code.INVALID_REQUEST, "An election is preferred or unclean.")
            outcomes = await elect_leaders.elect(
                self._election.controller(),
                None if asked is None else names,
                request.election_type == _UNCLEAN,
                request.timeout_ms,
            )
        except KafkaError as error:
            response.error_code = error.code
            outcomes = dict.fromkeys(names, error)
        results = by_topic(
            (
                topic,
                wire.ElectLeadersPartitionResult(
                    partition_id=index, error_code=code, error_message=text
                ),
            )
            for (topic, index), (code, text) in _verdicts(outcomes).items()
            if asked is not None or code != Code.ELECTION_NOT_NEEDED
        )
        response.replica_election_results = [
            wire.ReplicaElectionResult(topic=topic, partition_result=items)
            for topic, items in results
        ]
        return response

    async def reassign(
        self, context: RequestContext, request: wire.AlterPartitionReassignmentsRequest
    ) -> wire.AlterPartitionReassignmentsResponse:
        targets = {
            TopicPartition(topic.name, partition.partition_index): partition.replicas
            for topic in request.topics
            for partition in topic.partitions
        }
        response = wire.AlterPartitionReassignmentsResponse(responses=[])
        try:
            self._authorizer.require(context, Operation.ALTER, Resource.CLUSTER)
            controller = self._election.controller()
            outcomes = await reassignment_queue.reassign(controller, targets, request.timeout_ms)
        except KafkaError as error:
            response.error_code, response.error_message = error.code, error.message
            outcomes = dict.fromkeys(targets, error)
        results = by_topic(
            (
                topic,
                wire.ReassignablePartitionResponse(
                    partition_index=i, error_code=code, error_message=text
                ),
            )
            for (topic, i), (code, text) in _verdicts(outcomes).items()
        )
        response.responses = [
            wire.ReassignableTopicResponse(name=name, partitions=items) for name, items in results
        ]
        return response

    async def list_reassignments(
        self, context: RequestContext, request: wire.ListPartitionReassignmentsRequest
    ) -> wire.ListPartitionReassignmentsResponse:
        asked = {(t.name, index) for t in request.topics or () for index in t.partition_indexes}
        try:
            self._authorizer.require(context, Operation.DESCRIBE, Resource.CLUSTER)
            controller = self._election.controller()
            async with controller.exclusive():
                states = list(reassignment_queue.as_requested(controller.cluster))
        except KafkaError as error:
            return wire.ListPartitionReassignmentsResponse(
                error_code=error.code,
                error_message=error.message,
                topics=[_unmoving(topic) for topic in request.topics or ()],
            )
        moving = by_topic(
            (
                name.topic,
                wire.OngoingPartitionReassignment(
                    partition_index=name.partition,
                    replicas=state.replicas,
                    adding_replicas=state.adding,
                    removing_replicas=state.removing,
                ),
            )
            for name, state in states
            if (state.adding or state.removing) and (request.topics is None or name in asked)
        )
        return wire.ListPartitionReassignmentsResponse(
            topics=[
                wire.OngoingTopicReassignment(name=name, partitions=items) for name, items in moving
            ]
        )


def _unmoving(topic: wire.ListPartitionReassignmentsTopics) -> wire.OngoingTopicReassignment:
    """Beside an error, Kafka repeats what was asked for."""
    partitions = [
        wire.OngoingPartitionReassignment(
            partition_index=index, replicas=(), adding_replicas=(), removing_replicas=()
        )
        for index in topic.partition_indexes
    ]
    return wire.OngoingTopicReassignment(name=topic.name, partitions=partitions)


def _verdicts(outcomes: elect_leaders.Outcomes) -> dict[TopicPartition, tuple[int, str | None]]:
    return {name: (e.code, e.message) if e else (Code.NONE, None) for name, e in outcomes.items()}
