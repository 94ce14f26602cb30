"""The user behind a request to the console, and what the ACLs let that user see and do.

The console asks the cluster with the broker's own rights. So every page must ask its `Viewer`
before it shows a name, a figure or a record, for the permission that a Kafka client would need.
"""

from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.acls import CLUSTER_NAME
from host.http import HttpError
from protocol.errors import KafkaError


class Viewer:
    def __init__(
        self,
        authorizer: Authorizer,
        context: RequestContext,
        user: str | None = None,
        records_hidden: str | None = None,
        read_only: str | None = None,
    ) -> None:
        self._authorizer = authorizer
        self.context = context
        self.user = user  # None where the console has no login
        self.records_hidden = records_hidden  # why no record is shown, whatever the ACLs allow
        self.read_only = read_only  # why no action is taken, whatever they allow

    def may(self, operation: Operation, resource: Resource, name: str = CLUSTER_NAME) -> bool:
        """Say whether the user may do this, and log nothing. Use it to filter a list."""
        return self._authorizer.allows(self.context, operation, resource, name)

    def require(self, operation: Operation, resource: Resource, name: str = CLUSTER_NAME) -> None:
        """Log a denial and raise a 403, unless the user may do this."""
        try:
            self._authorizer.require(self.context, operation, resource, name)
        except KafkaError as error:
            raise HttpError(403, str(error)) from None

    def require_records(self, topic: str) -> None:
        """Raise a 403, unless the user may be shown this topic's records."""
        if self.records_hidden:
            raise HttpError(403, self.records_hidden)
        self.require(Operation.READ, Resource.TOPIC, topic)
