"""What the handlers of the transaction coordinator's APIs have in common."""

from dataclasses import dataclass

from broker.coordinators.transactions.coordinator import TransactionCoordinator
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code


@dataclass(eq=False, repr=False)
class TransactionHandler:
    """The base of those handlers. It holds the coordinator, and checks a caller's permissions."""

    _coordinator: TransactionCoordinator
    _authorizer: Authorizer

    def _authorize(self, context: RequestContext, operation: Operation, txn_id: str) -> int:
        """Return the error code for a caller who may not do this to the id, or else 0."""
        return self._authorizer.refusal(context, operation, Resource.TRANSACTIONAL_ID, txn_id)


def for_version(code: int, version: int, *, fenced_since: int = 2) -> int:
    """Return the error code that a client of this version understands.

    PRODUCER_FENCED came with KIP-588. Older versions say INVALID_PRODUCER_EPOCH instead.
    """
    is_too_new = code == Code.PRODUCER_FENCED and version < fenced_since
    return Code.INVALID_PRODUCER_EPOCH if is_too_new else code
