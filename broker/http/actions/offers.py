"""Tells a page which actions to offer, so that it shows no button that would be refused."""

from broker.http.actions.action import FoundTopic, topic_with_settings
from broker.http.actions.guarded_topics import reason_to_guard
from broker.http.api.request import ConsoleRequest, Json
from broker.security.acl.authorizer import Operation, Resource
from protocol.names import uuid_text

_ON_A_TOPIC = {
    "write": Operation.WRITE,
    "grow": Operation.ALTER,
    "change": Operation.ALTER_CONFIGS,
    "delete": Operation.DELETE,
}


def _offer(request: ConsoleRequest, allowed: list[str], **more: object) -> Json:
    is_on = not request.viewer.read_only
    return {"enabled": is_on, "allowed": allowed if is_on else [], **more}


def _may_on_some_topic(request: ConsoleRequest, operation: Operation) -> bool:
    return request.wiring.authorizer.allows_some_topic(request.viewer.context, operation)


async def for_topics(request: ConsoleRequest) -> Json:
    creates_any = request.viewer.may(Operation.CREATE, Resource.CLUSTER)
    creates = creates_any or _may_on_some_topic(request, Operation.CREATE)
    return _offer(request, ["create"] if creates else [])


async def for_topic(request: ConsoleRequest) -> Json:
    return topic_offer(request, await topic_with_settings(request, request.query.text("name")))


def topic_offer(request: ConsoleRequest, topic: FoundTopic) -> Json:
    """The page keeps the topic's id, and each action is for the topic that has that id."""
    may = request.viewer.may
    guarded = reason_to_guard(topic.name, topic.config, request.config)
    allowed = [
        verb for verb, needed in _ON_A_TOPIC.items() if may(needed, Resource.TOPIC, topic.name)
    ]
    return _offer(
        request,
        [] if guarded else allowed,
        guarded=guarded,
        topic_id=uuid_text(topic.cached.id),
        partitions=len(topic.cached.partitions),
    )


async def for_group(request: ConsoleRequest) -> Json:
    commits = request.viewer.may(Operation.READ, Resource.GROUP, request.query.text("name"))
    return _offer(
        request, ["reset"] if commits and _may_on_some_topic(request, Operation.READ) else []
    )
