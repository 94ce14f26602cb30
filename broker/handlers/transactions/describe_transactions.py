"""DescribeTransactions 0: the state of transactional ids at their coordinator (KIP-664).

While a transaction is ending, only the partitions that still lack its marker are listed.
"""

from functools import partial

from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.handlers.groups.large_requests import ask_each
from broker.handlers.transactions.handler import TransactionHandler
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from host.time_slice import Steps
from protocol.errors import Code, KafkaError
from protocol.messages.admin import transaction_admin as wire
from protocol.names import by_topic


class DescribeTransactionsHandler(TransactionHandler):
    def handle(
        self, context: RequestContext, request: wire.DescribeTransactionsRequest
    ) -> Steps[Answer[wire.DescribeTransactionsResponse]]:
        def response(found: list[wire.DescribedTransaction]) -> wire.DescribeTransactionsResponse:
            return wire.DescribeTransactionsResponse(transaction_states=found)

        describe = partial(self._describe, context)
        return (yield from ask_each(request.transactional_ids, describe, response))

    def _describe(
        self, context: RequestContext, txn_id: str
    ) -> DelayedResponse[wire.DescribedTransaction]:
        def decide(manager: TransactionStateManager, _: Effects) -> wire.DescribedTransaction:
            if not (txn := manager.transactions.get(txn_id)):
                raise KafkaError(Code.TRANSACTIONAL_ID_NOT_FOUND)
            return wire.DescribedTransaction(
                transactional_id=txn_id,
                transaction_state=txn.status.state.label,
                transaction_timeout_ms=txn.status.timeout_ms,
                transaction_start_time_ms=txn.status.started_ms,
                producer_id=txn.status.producer.id,
                producer_epoch=txn.status.producer.epoch,
                topics=[
                    wire.TransactionTopic(topic=topic, partitions=indexes)
                    for topic, indexes in by_topic(txn.unmarked)
                    if self._authorizer.allows(context, Operation.DESCRIBE, Resource.TOPIC, topic)
                ],
            )

        if code := self._authorize(context, Operation.DESCRIBE, txn_id):
            return DelayedResponse.of(_refusal(txn_id, code))
        return self._coordinator.ask(txn_id, decide, partial(_refusal, txn_id))


def _refusal(txn_id: str, code: int) -> wire.DescribedTransaction:
    return wire.DescribedTransaction(error_code=code, transactional_id=txn_id)
