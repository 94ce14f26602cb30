"""DescribeProducers 0, DescribeTransactions 0 and ListTransactions 0-1."""

from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.coordinator import TransactionCoordinator
from broker.coordinators.transactions.records import TransactionState
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.network.request_context import DelayedResponse, RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.admin.transaction_admin import (
    ActiveProducer,
    DescribedTransaction,
    DescribeProducersPartitionResponse,
    DescribeProducersRequest,
    DescribeProducersResponse,
    DescribeProducersTopicResponse,
    DescribeTransactionsRequest,
    DescribeTransactionsResponse,
    ListedTransaction,
    ListTransactionsRequest,
    ListTransactionsResponse,
    TransactionTopic,
)
from protocol.names import by_topic, check_topic_name

# Kafka has two more states, which last only while it writes a record.
_STATE_NAMES = frozenset(
    (*(state.label for state in TransactionState), "Dead", "PrepareEpochFence")
)


class TransactionAdmin:
    def __init__(
        self, coordinator: TransactionCoordinator, replicas: ReplicaManager, authorizer: Authorizer
    ) -> None:
        self._authorizer = authorizer
        self._coordinator = coordinator
        self._replicas = replicas

    def describe_producers(
        self, context: RequestContext, request: DescribeProducersRequest
    ) -> DescribeProducersResponse:
        # Each mention of a partition could cost all of its producers, so the first alone counts.
        wanted = dict.fromkeys((t.name, i) for t in request.topics for i in t.partition_indexes)
        found = by_topic((topic, self._producers(context, topic, index)) for topic, index in wanted)
        return DescribeProducersResponse(
            topics=[
                DescribeProducersTopicResponse(name=name, partitions=held) for name, held in found
            ]
        )

    def describe(
        self, context: RequestContext, request: DescribeTransactionsRequest
    ) -> DelayedResponse[DescribeTransactionsResponse]:
        return DelayedResponse.gather(
            [
                self._describe(context, wanted)
                for wanted in dict.fromkeys(request.transactional_ids)
            ],
            lambda found: DescribeTransactionsResponse(transaction_states=found),
        )

    def list(
        self, context: RequestContext, request: ListTransactionsRequest
    ) -> DelayedResponse[ListTransactionsResponse]:
        states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
        duration_ms = request.duration_filter
        unknown = [
            name for name in dict.fromkeys(request.state_filters) if name not in _STATE_NAMES
        ]

        def decide(manager: TransactionStateManager, effects: Effects) -> ListTransactionsResponse:
            listed = [
                ListedTransaction(
                    transactional_id=txn.id,
                    producer_id=txn.status.producer.id,
                    transaction_state=txn.status.state.label,
                )
                for txn in manager.transactions.values()
                if (not states or txn.status.state.label in states)
                and (not producer_ids or txn.status.producer.id in producer_ids)
                and (duration_ms < 0 or effects.now_ms - txn.status.started_ms > duration_ms)
                and self._authorizer.allows(
                    context, Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, txn.id
                )
            ]
            return ListTransactionsResponse(unknown_state_filters=(), transaction_states=listed)

        def refusal(code: int) -> ListTransactionsResponse:
            # A client does not look for another broker, but it does ask this one again.
            return ListTransactionsResponse(
                error_code=Code.COORDINATOR_LOAD_IN_PROGRESS,
                unknown_state_filters=(),
                transaction_states=(),
            )

        return DelayedResponse.gather(
            [runner.ask(decide, refusal) for runner in self._coordinator.runtime.all()],
            lambda answers: (
                next((answer for answer in answers if answer.error_code), None)
                or ListTransactionsResponse(
                    unknown_state_filters=unknown,
                    transaction_states=[t for a in answers for t in a.transaction_states],
                )
            ),
        )

    def _producers(
        self, context: RequestContext, topic: str, index: int
    ) -> DescribeProducersPartitionResponse:
        try:
            check_topic_name(topic)
            self._authorizer.require(context, Operation.READ, Resource.TOPIC, topic)
            known = self._replicas.replica(topic, index).log.producers
        except KafkaError as error:
            return DescribeProducersPartitionResponse(
                partition_index=index,
                error_code=error.code,
                error_message=str(error),
                active_producers=(),
            )
        producers = [
            ActiveProducer(
                producer_id=producer_id,
                producer_epoch=producer.epoch,
                last_sequence=producer.last_sequence,
                last_timestamp=producer.last_timestamp,
                coordinator_epoch=producer.coordinator_epoch,
                current_txn_start_offset=producer.transaction_offset,
            )
            for producer_id, producer in known.items()
        ]
        return DescribeProducersPartitionResponse(partition_index=index, active_producers=producers)

    def _describe(
        self, context: RequestContext, transactional_id: str
    ) -> DelayedResponse[DescribedTransaction]:
        def refusal(code: int) -> DescribedTransaction:
            return DescribedTransaction(
                error_code=code,
                transactional_id=transactional_id,
                transaction_state="",
                transaction_timeout_ms=0,
                transaction_start_time_ms=0,
                producer_id=0,
                producer_epoch=0,
                topics=(),
            )

        def decide(manager: TransactionStateManager, effects: Effects) -> DescribedTransaction:
            if not (txn := manager.transactions.get(transactional_id)):
                raise KafkaError(Code.TRANSACTIONAL_ID_NOT_FOUND)
            status = txn.status
            return DescribedTransaction(
                transactional_id=transactional_id,
                transaction_state=status.state.label,
                transaction_timeout_ms=status.timeout_ms,
                transaction_start_time_ms=status.started_ms,
                producer_id=status.producer.id,
                producer_epoch=status.producer.epoch,
                topics=[
                    TransactionTopic(topic=topic, partitions=held)
                    for topic, held in by_topic(txn.unmarked)
                    if self._authorizer.allows(context, Operation.DESCRIBE, Resource.TOPIC, topic)
                ],
            )

        needed = Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, transactional_id
        if code := self._authorizer.refusal(context, *needed):
            return DelayedResponse.of(refusal(code))
        return self._coordinator.ask(transactional_id, decide, refusal)
