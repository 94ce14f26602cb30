"""DescribeProducers 0: the producers that a partition's log knows, on any replica (KIP-664).

Operators use it to find a hanging transaction, which is one that no coordinator will ever end.
"""

from dataclasses import dataclass
from functools import partial

from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import KafkaError
from protocol.messages.admin import transaction_admin as wire
from protocol.names import by_topic, check_topic_name


@dataclass(eq=False, repr=False)
class DescribeProducersHandler:
    _replicas: ReplicaManager
    _authorizer: Authorizer

    def handle(
        self, context: RequestContext, request: wire.DescribeProducersRequest
    ) -> wire.DescribeProducersResponse:
        # Each mention of a partition could cost all of its producers, so only the first counts.
        wanted = dict.fromkeys((t.name, i) for t in request.topics for i in t.partition_indexes)
        found = by_topic((topic, self._describe(context, topic, index)) for topic, index in wanted)
        topics = [wire.DescribeProducersTopicResponse(name=t, partitions=held) for t, held in found]
        return wire.DescribeProducersResponse(topics=topics)

    def _describe(
        self, context: RequestContext, topic: str, index: int
    ) -> wire.DescribeProducersPartitionResponse:
        result = partial(wire.DescribeProducersPartitionResponse, partition_index=index)
        try:
            check_topic_name(topic)
            self._authorizer.require(context, Operation.READ, Resource.TOPIC, topic)
            known = self._replicas.replica(topic, index).log.producers
        except KafkaError as error:
            return result(error_code=error.code, error_message=str(error), active_producers=())
        producers = [
            wire.ActiveProducer(
                producer_id=producer_id,
                producer_epoch=producer.epoch,
                last_sequence=producer.last_sequence,
                last_timestamp=producer.last_timestamp,
                coordinator_epoch=producer.coordinator_epoch,
                current_txn_start_offset=producer.transaction_offset,
            )
            for producer_id, producer in known.items()
        ]
        return result(active_producers=producers)
