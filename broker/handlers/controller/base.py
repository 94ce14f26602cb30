"""What the handlers share whose requests only the controller can serve."""

from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.controller import Controller
from controller.controller_election import ControllerElection


class ControllerOnlyHandler:
    """A handler that every broker has, and that answers NOT_CONTROLLER on all but one."""

    def __init__(self, election: ControllerElection, authorizer: Authorizer) -> None:
        self._election = election
        self._authorizer = authorizer

    def _controller(self, context: RequestContext, operation: Operation) -> Controller:
        """Authorize an operation on the cluster, and return the controller. Raises KafkaError."""
        self._authorizer.require(context, operation, Resource.CLUSTER)
        return self._election.controller()
