"""WriteTxnMarkers 0-1: appends a commit or abort marker to partitions that this broker leads.

It comes from a transaction coordinator, or from an operator who aborts a hanging transaction.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from broker.coordinators.transactions.markers import TransactionMarkerChannel, TxnMarker
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.messages import transactions as wire
from protocol.names import TopicPartition, by_topic


@dataclass(eq=False, repr=False)
class WriteTxnMarkersHandler:
    _markers: TransactionMarkerChannel
    _authorizer: Authorizer

    def handle(
        self, context: RequestContext, request: wire.WriteTxnMarkersRequest
    ) -> Answer[wire.WriteTxnMarkersResponse]:
        code = 0
        if not self._authorizer.allows(context, Operation.ALTER, Resource.CLUSTER):
            code = self._authorizer.refusal(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)

        def write(given: wire.WritableTxnMarker) -> DelayedResponse[wire.WritableTxnMarkerResult]:
            producer = ProducerIdAndEpoch(given.producer_id, given.producer_epoch)
            marker = TxnMarker(producer, given.transaction_result, given.coordinator_epoch)
            names = dict.fromkeys(
                TopicPartition(t.name, index) for t in given.topics for index in t.partition_indexes
            )
            append = partial(self._markers.append, marker)
            codes = [DelayedResponse.of(code) if code else append(name) for name in names]
            return DelayedResponse.gather(codes, partial(_result, producer.id, names))

        done = [write(marker) for marker in request.markers]
        return DelayedResponse.gather(done, lambda all_: wire.WriteTxnMarkersResponse(markers=all_))


def _result(
    producer_id: int, names: Iterable[TopicPartition], codes: list[int]
) -> wire.WritableTxnMarkerResult:
    results = by_topic(
        (topic, wire.WritableTxnMarkerPartitionResult(partition_index=index, error_code=code))
        for (topic, index), code in zip(names, codes, strict=True)
    )
    topics = [wire.WritableTxnMarkerTopicResult(name=t, partitions=held) for t, held in results]
    return wire.WritableTxnMarkerResult(producer_id=producer_id, topics=topics)
