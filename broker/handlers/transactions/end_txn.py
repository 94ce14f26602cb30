"""EndTxn 0-4: a producer commits or aborts its transaction.

It is answered once the decision is replicated. The markers are written after that.
"""

from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.handlers.transactions.handler import TransactionHandler, for_version
from broker.network.request_context import Answer, CloseConnectionError, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code
from protocol.messages.transactions import EndTxnRequest, EndTxnResponse


class EndTxnHandler(TransactionHandler):
    def handle(self, context: RequestContext, request: EndTxnRequest) -> Answer[EndTxnResponse]:
        txn_id = request.transactional_id
        producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)

        def response(code: int) -> EndTxnResponse:
            return EndTxnResponse(error_code=for_version(code, context.version))

        def decide(manager: TransactionStateManager, effects: Effects) -> EndTxnResponse:
            # An EndTxn does not name its transaction, so a late copy would end the next one.
            # A client that does still use this connection makes a new one, and is served there.
            if manager.has_left(txn_id, producer, context.peer):
                reason = "it sent an EndTxn after its producer had moved to another"
                raise CloseConnectionError(reason)
            manager.end(effects, txn_id, producer, request.committed)
            return response(Code.NONE)

        if code := self._authorize(context, Operation.WRITE, txn_id):
            return response(code)
        return self._coordinator.ask(txn_id, decide, response)
