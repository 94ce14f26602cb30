"""FindCoordinator: a key's coordinator is the leader of its partition of an internal topic."""

from broker.cluster.auto_topic_creation import AutoTopicCreationManager
from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.runtime.runtime import partition_for
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code
from protocol.messages.find_coordinator import (
    FindCoordinatorRequest,
    FindCoordinatorResponse,
    FindCoordinatorResult,
)
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC

_TOPICS = {0: OFFSETS_TOPIC, 1: TRANSACTIONS_TOPIC}  # by key type
_KEYS = {OFFSETS_TOPIC: Resource.GROUP, TRANSACTIONS_TOPIC: Resource.TRANSACTIONAL_ID}


class FindCoordinator:
    def __init__(
        self, metadata: MetadataCache, auto_create: AutoTopicCreationManager, authorizer: Authorizer
    ) -> None:
        self._authorizer = authorizer
        self._metadata = metadata
        self._auto_create = auto_create

    def handle(
        self, context: RequestContext, request: FindCoordinatorRequest
    ) -> Answer[FindCoordinatorResponse]:
        topic = _TOPICS.get(request.key_type)
        if topic and topic not in self._metadata.topics:
            keys = request.coordinator_keys if context.version >= 4 else [request.key]
            if not all(self._denial(context, topic, key) for key in keys):
                return self._create_first(context, request, topic)
        return self._answer(context, request, topic)

    async def _create_first(
        self, context: RequestContext, request: FindCoordinatorRequest, topic: str
    ) -> FindCoordinatorResponse:
        await self._auto_create.create([topic])
        return self._answer(context, request, topic)

    def _answer(
        self, context: RequestContext, request: FindCoordinatorRequest, topic: str | None
    ) -> FindCoordinatorResponse:
        if context.version >= 4:
            found = [self._find(context, topic, key) for key in request.coordinator_keys]
            return FindCoordinatorResponse(coordinators=found)
        only = self._find(context, topic, request.key)
        return FindCoordinatorResponse(
            error_code=only.error_code,
            error_message=only.error_message,
            node_id=only.node_id,
            host=only.host,
            port=only.port,
        )

    def _denial(self, context: RequestContext, topic: str, key: str) -> int:
        return self._authorizer.refusal(context, Operation.DESCRIBE, _KEYS[topic], key)

    def _find(self, context: RequestContext, topic: str | None, key: str) -> FindCoordinatorResult:
        if topic and (code := self._denial(context, topic, key)):
            return _nobody(key, code, "The ACLs do not allow describing this key.")
        if topic and (view := self._metadata.topics.get(topic)):
            leader = view.partitions[partition_for(key, len(view.partitions))].leader
            if address := self._metadata.address(leader, context):
                return FindCoordinatorResult(
                    key=key, node_id=leader, host=address.host, port=address.port
                )
        if topic:
            return _nobody(key, Code.COORDINATOR_NOT_AVAILABLE, f"{topic} has no leader for it.")
        return _nobody(key, Code.INVALID_REQUEST, "Only groups and transactions have coordinators.")


def _nobody(key: str, code: int, why: str) -> FindCoordinatorResult:
    return FindCoordinatorResult(
        key=key, node_id=-1, host="", port=-1, error_code=code, error_message=why
    )
