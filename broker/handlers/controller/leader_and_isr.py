"""What the controller tells a broker. All of it takes ClusterAction."""

from broker.network.request_context import Answer, RequestContext
from broker.replication.roles import Roles
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.messages import control_requests


class FromController:
    """UpdateMetadata, LeaderAndIsr and StopReplica."""

    def __init__(self, own_roles: Roles, authorizer: Authorizer) -> None:
        self._roles = own_roles
        self._authorizer = authorizer

    def update_metadata(
        self, context: RequestContext, request: control_requests.UpdateMetadataRequest
    ) -> control_requests.UpdateMetadataResponse:
        if code := self._refusal(context):
            return control_requests.UpdateMetadataResponse(error_code=code)
        return self._roles.update_metadata(context, request)

    def leader_and_isr(
        self, context: RequestContext, request: control_requests.LeaderAndIsrRequest
    ) -> Answer[control_requests.LeaderAndIsrResponse]:
        if code := self._refusal(context):
            return control_requests.LeaderAndIsrResponse(error_code=code, topics=[])
        return self._roles.leader_and_isr(context, request)

    def stop_replica(
        self, context: RequestContext, request: control_requests.StopReplicaRequest
    ) -> Answer[control_requests.StopReplicaResponse]:
        if code := self._refusal(context):
            return control_requests.StopReplicaResponse(error_code=code, partition_errors=[])
        return self._roles.stop_replica(context, request)

    def _refusal(self, context: RequestContext) -> int:
        return self._authorizer.refusal(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)
