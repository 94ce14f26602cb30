"""ListTransactions 0-1: the transactional ids that this broker coordinates (KIP-664).

A request may filter them by state and by producer id, and from version 1 by age.
"""

from functools import partial
from typing import TypeAlias

from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.metadata import TransactionState
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.handlers.transactions.handler import TransactionHandler
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.errors import Code
from protocol.messages.admin import transaction_admin as wire

# A filter may also name Kafka's two further states, which last only while it writes a record.
_STATE_NAMES = {*(state.label for state in TransactionState), "Dead", "PrepareEpochFence"}

# What one shard lists, or None if it cannot answer now.
_Listed: TypeAlias = list[wire.ListedTransaction] | None


class ListTransactionsHandler(TransactionHandler):
    def handle(
        self, context: RequestContext, request: wire.ListTransactionsRequest
    ) -> Answer[wire.ListTransactionsResponse]:
        states, producer_ids = (
            dict.fromkeys(request.state_filters),
            set(request.producer_id_filters),
        )
        duration_ms = request.duration_filter
        may_describe = partial(self._authorizer.allows, context, Operation.DESCRIBE)

        def decide(manager: TransactionStateManager, effects: Effects) -> _Listed:
            return [
                wire.ListedTransaction(
                    transactional_id=txn.id,
                    producer_id=txn.status.producer.id,
                    transaction_state=txn.status.state.label,
                )
                for txn in manager.transactions.values()
                if (not states or txn.status.state.label in states)
                and (not producer_ids or txn.status.producer.id in producer_ids)
                and (duration_ms < 0 or effects.now_ms - txn.status.started_ms > duration_ms)
                and may_describe(Resource.TRANSACTIONAL_ID, txn.id)
            ]

        def merge(parts: list[_Listed]) -> wire.ListTransactionsResponse:
            if None in parts:
                # Whatever the cause, this is the code after which a client asks this broker again.
                return wire.ListTransactionsResponse(error_code=Code.COORDINATOR_LOAD_IN_PROGRESS)
            return wire.ListTransactionsResponse(
                unknown_state_filters=[name for name in states if name not in _STATE_NAMES],
                transaction_states=[listed for part in parts for listed in part or ()],
            )

        answers = [runner.ask(decide, lambda _: None) for runner in self._coordinator.runtime.all()]
        return DelayedResponse.gather(answers, merge)
