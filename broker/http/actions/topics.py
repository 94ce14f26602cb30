"""The actions that create, grow and delete a topic."""

from broker.http.actions.action import Action, action
from broker.http.actions.guarded_topics import reason_to_guard
from broker.http.actions.settings import typed_value
from broker.http.api.request import Json
from broker.security.acl.authorizer import Operation, Resource
from common.settings import MAX_INT
from host.http import HttpError
from protocol.errors import Code, KafkaError
from protocol.messages.admin.topics import DeleteTopicsRequest, DeleteTopicState
from protocol.names import check_topic_name

_MAX_SHORT = (1 << 15) - 1


@action
async def create(action: Action) -> Json:
    form, viewer = action.form, action.request.viewer
    if not (name := form.text("topic").strip()):
        raise HttpError(400, "Give the topic a name.")
    check_topic_name(name)
    if not viewer.may(Operation.CREATE, Resource.CLUSTER):
        viewer.require(Operation.CREATE, Resource.TOPIC, name)
    if reason := reason_to_guard(name, None, action.request.config):
        raise HttpError(403, reason)
    partitions = form.optional_number("partitions", "The number of partitions", 1, MAX_INT)
    replicas = form.optional_number("replicas", "The number of replicas", 1, _MAX_SHORT)
    settings: dict[str, str] = {}
    for key, typed in form.pairs("settings"):
        if key in settings:
            raise HttpError(400, f"The settings name {key} twice.")
        settings[key] = typed_value(key, typed)
    with action.logged(f"create topic {name} with settings {settings!r:.1000}"):
        if not await action.admin.create_topic(name, partitions or -1, replicas or -1, settings):
            raise KafkaError(Code.TOPIC_ALREADY_EXISTS, f"Topic {name} exists already.")
    return {"topic": name}


@action
async def grow(action: Action) -> Json:
    """The form gives the new total, so a request that is repeated adds nothing more."""
    topic = await action.topic(Operation.ALTER)
    count = action.form.number("partitions", "The number of partitions", 1, MAX_INT)
    with action.logged(f"grow topic {topic.name} to {count} partitions"):
        await action.admin.grow_topic(topic.name, count)
    return {"partitions": count}


@action
async def delete(action: Action) -> Json:
    """The request names the topic by its id, so it cannot hit a later one of the same name."""
    topic = await action.topic(Operation.DELETE)
    action.require_name(topic.name, f"This deletes {topic.name} with all of its records.")
    request = DeleteTopicsRequest(
        topics=[DeleteTopicState(name=None, topic_id=topic.cached.id)],
        timeout_ms=action.cluster.request_timeout_ms,
    )
    with action.logged(f"delete topic {topic.name}"):
        await action.admin.call_controller(request, [Code.UNKNOWN_TOPIC_ID])  # it is gone, too
    return {}
