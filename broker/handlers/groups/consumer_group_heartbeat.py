"""ConsumerGroupHeartbeat 0-1: the only request of a member of the consumer protocol (KIP-848).

With it a member joins, subscribes, gets its partitions, gives them up and leaves. In version 0
the broker makes up a new member's id. Version 1 lets a member subscribe by a regular expression.
"""

from functools import partial

from broker.coordinators.groups.consumer import heartbeat
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Chain
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.groups import consumer_groups as wire

# A heartbeat's topics and partitions are read, sorted and stored without a pause.
MAX_TOPIC_NAMES = 20_000
MAX_OWNED_PARTITIONS = 131_072  # no record of a member's assignment holds more in a megabyte


class ConsumerGroupHeartbeatHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.ConsumerGroupHeartbeatRequest
    ) -> Answer[wire.ConsumerGroupHeartbeatResponse]:
        try:
            self._authorizer.require(context, Operation.READ, Resource.GROUP, request.group_id)
            if problem := _find_problem(request, context.version):
                raise KafkaError(Code.INVALID_REQUEST, problem)
            for topic in request.subscribed_topic_names or ():
                self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, topic)
            self._check_assignor(request.server_assignor)
        except KafkaError as error:
            return _refusal(error.code, error.message)
        request.member_id = request.member_id or self._coordinator.new_member_id(context.client_id)
        client_host, may_describe = f"/{context.peer.host}", self._may_describe(context)
        sender = heartbeat.HeartbeatSender(
            context.client_id, client_host, context.principal, may_describe
        )
        chain = partial(_serve, request, sender)
        return self._coordinator.run_chain(request.group_id, chain, _refusal)

    def _check_assignor(self, name: str | None) -> None:
        offered = self._coordinator.config.consumer_assignors
        if name is not None and name not in offered:
            problem = f"The assignor {name} is not offered. Choose from: {', '.join(offered)}."
            raise KafkaError(Code.UNSUPPORTED_ASSIGNOR, problem)


def _serve(
    request: wire.ConsumerGroupHeartbeatRequest,
    sender: heartbeat.HeartbeatSender,
    manager: GroupMetadataManager,
) -> Chain[wire.ConsumerGroupHeartbeatResponse]:
    """Find the group, or make it for its first member, and let it serve the heartbeat."""
    effects = yield
    group_id = request.group_id
    try:
        if request.member_epoch < wire.JOIN:
            return heartbeat.leave(manager.require_consumer_group(group_id), effects, request)
        group = manager.consumer_group(group_id)
        heartbeat.check_pattern(request.subscribed_topic_regex, group)
        if not group and request.member_epoch == wire.JOIN:
            manager.upgrade(effects, group_id, sender.principal)
            effects = yield
            manager.require_consumer_group(group_id).on_loaded(effects)
        group = manager.require_consumer_group(group_id)
        return (yield from heartbeat.heartbeat(group, request, sender))
    except KafkaError as error:
        return _refusal(error.code, error.message)


def _refusal(code: int, text: str | None = None) -> wire.ConsumerGroupHeartbeatResponse:
    return wire.ConsumerGroupHeartbeatResponse(error_code=code, error_message=text)


def _find_problem(request: wire.ConsumerGroupHeartbeatRequest, version: int) -> str | None:
    """Say why the request is invalid whatever the state of its group, or return None."""
    epoch, names = request.member_epoch, request.subscribed_topic_names
    joins = epoch == wire.JOIN
    texts = {
        "member id": request.member_id if version >= 1 or not joins else None,
        "group id": request.group_id,
        "instance id": request.instance_id,
        "rack id": request.rack_id,
    }
    for what, text in texts.items():
        if text is not None and not text.strip():
            return f"The {what} must not be empty."
    if joins and request.rebalance_timeout_ms == -1:
        return "A member that joins must give a rebalance timeout."
    if joins and (request.topic_partitions is None or request.topic_partitions):
        return "A member that joins must give an empty list of partitions."
    if joins and names is None and request.subscribed_topic_regex is None:
        return "A member that joins must give topic names or a pattern."
    if epoch == wire.LEAVE_FOR_NOW and request.instance_id is None:
        return "Only a member with an instance id can leave for a while."
    if epoch < wire.JOIN and epoch not in (wire.LEAVE, wire.LEAVE_FOR_NOW):
        return "The member epoch is not valid."
    if len(names or ()) > MAX_TOPIC_NAMES:
        return f"A subscription may name {MAX_TOPIC_NAMES} topics at most."
    owned = request.topic_partitions or ()
    if len(owned) > MAX_TOPIC_NAMES or sum(len(t.partitions) for t in owned) > MAX_OWNED_PARTITIONS:
        return f"A member may own {MAX_OWNED_PARTITIONS} partitions in {MAX_TOPIC_NAMES} topics."
    return None
