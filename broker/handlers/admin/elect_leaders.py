"""ElectLeaders: an operator asks the controller for preferred or unclean leader elections."""

from broker.handlers.controller.base import ControllerOnlyHandler
from broker.handlers.slices import free_later, listed
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation, Resource
from controller.elect_leaders import elect
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin import leadership as wire
from protocol.names import TopicPartition

_PREFERRED, _UNCLEAN = 0, 1


class ElectLeadersHandler(ControllerOnlyHandler):
    """Answers for each partition. A request for all leaves out those that need no election."""

    async def handle(
        self, context: RequestContext, request: wire.ElectLeadersRequest
    ) -> wire.ElectLeadersResponse:
        asked, code = request.topic_partitions, 0
        names = await listed(TopicPartition(t.topic, n) for t in asked or () for n in t.partitions)
        try:
            self._authorizer.require(context, Operation.ALTER, Resource.CLUSTER)
            if request.election_type not in (_PREFERRED, _UNCLEAN):
                raise KafkaError(Code.INVALID_REQUEST, "An election is preferred or unclean.")
            wanted, unclean = None if asked is None else names, request.election_type == _UNCLEAN
            outcomes = await elect(self._election.controller(), wanted, unclean, request.timeout_ms)
        except KafkaError as error:
            code, outcomes = error.code, {name: error async for name in sliced(names)}
        free_later(outcomes.values())
        results: dict[str, list[wire.ElectLeadersPartitionResult]] = {}
        async for name, outcome in sliced(outcomes.items()):
            if asked is not None or not outcome or outcome.code != Code.ELECTION_NOT_NEEDED:
                results.setdefault(name.topic, []).append(_result(name.partition, outcome))
        topics = await listed(
            wire.ReplicaElectionResult(topic=t, partition_result=p) for t, p in results.items()
        )
        return wire.ElectLeadersResponse(error_code=code, replica_election_results=topics)


def _result(index: int, error: KafkaError | None) -> wire.ElectLeadersPartitionResult:
    code, text = (error.code, error.message) if error else (Code.NONE, None)
    return wire.ElectLeadersPartitionResult(partition_id=index, error_code=code, error_message=text)
