"""DescribeProducers 0: the producers that a partition's log knows, on any replica (KIP-664).

Operators use it to find a hanging transaction, which is one that no coordinator will ever end.
"""

from dataclasses import dataclass
from functools import partial

from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import Steps
from protocol.errors import KafkaError
from protocol.messages.admin import transaction_admin as wire
from protocol.names import check_topic_name


@dataclass(eq=False, repr=False)
class DescribeProducersHandler:
    _replicas: ReplicaManager
    _authorizer: Authorizer

    def handle(
        self, context: RequestContext, request: wire.DescribeProducersRequest
    ) -> Steps[wire.DescribeProducersResponse]:
        # Each mention of a partition could cost all of its producers, so only the first counts.
        found: dict[str, dict[int, wire.DescribeProducersPartitionResponse]] = {}
        for topic in request.topics:
            for index in topic.partition_indexes:
                if index not in (described := found.setdefault(topic.name, {})):
                    described[index] = yield from self._describe(context, topic.name, index)
                yield
        topics = []
        for name, described in found.items():
            partitions = list(described.values())
            topics.append(wire.DescribeProducersTopicResponse(name=name, partitions=partitions))
            yield
        return wire.DescribeProducersResponse(topics=topics)

    def _describe(
        self, context: RequestContext, topic: str, index: int
    ) -> Steps[wire.DescribeProducersPartitionResponse]:
        result = partial(wire.DescribeProducersPartitionResponse, partition_index=index)
        try:
            check_topic_name(topic)
            self._authorizer.require(context, Operation.READ, Resource.TOPIC, topic)
            known = self._replicas.replica(topic, index).log.producers
        except KafkaError as error:
            return result(error_code=error.code, error_message=str(error), active_producers=())
        producers = []
        for producer_id in known.ids():
            if producer := known.get(producer_id):
                producers.append(
                    wire.ActiveProducer(
                        producer_id=producer_id,
                        producer_epoch=producer.epoch,
                        last_sequence=producer.last_sequence,
                        last_timestamp=producer.last_timestamp,
                        coordinator_epoch=producer.coordinator_epoch,
                        current_txn_start_offset=producer.transaction_offset,
                    )
                )
            yield
        return result(active_producers=producers)
