"""What all actions share: finding their topic, asking for its name, the log, and errors in words.

An action reads its form, checks the user's permission, asks for the name if it destroys data, and
then sends Kafka's own request. The broker that serves the request validates it.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import NamedTuple

from broker.cluster.metadata_cache import CachedTopic
from broker.http.actions.client import TIMEOUT_MS, ActionClient
from broker.http.actions.form import Form
from broker.http.actions.guarded_topics import reason_to_guard
from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import visible_topic
from broker.security.acl.authorizer import Operation, Resource
from client.admin.admin import Admin
from client.network.errors import is_retriable
from common.settings import ConfigError
from controller.metadata.entities import topic_entity
from host.http import HttpError
from protocol.errors import Code, KafkaError, code_name
from protocol.names import uuid_text
from storage.config import LogConfig

log = logging.getLogger(__name__)

NEEDS_NAME = 428  # the status that makes a form ask for the name, and show why

_PASSED_ON = (
    "The broker that must do this refused it, because the brokers' own user lacks the permission. "
    "Make that user a super user, or use the klamm command."
)
_HAS_MEMBERS = "A member has joined the group. Stop its consumers first."
# For codes that come without a message, or with one that would mislead here.
_SENTENCES: dict[int, str] = {
    Code.TOPIC_AUTHORIZATION_FAILED: _PASSED_ON,
    Code.GROUP_AUTHORIZATION_FAILED: _PASSED_ON,
    Code.CLUSTER_AUTHORIZATION_FAILED: _PASSED_ON,
    Code.UNKNOWN_MEMBER_ID: _HAS_MEMBERS,
    Code.NON_EMPTY_GROUP: _HAS_MEMBERS,
    Code.COORDINATOR_NOT_AVAILABLE: "The group has no coordinator at the moment.",
    Code.NOT_ENOUGH_REPLICAS: "Too few replicas are in sync, or the schemas cannot be read.",
    Code.MESSAGE_TOO_LARGE: "The record is larger than the topic's max.message.bytes.",
    Code.RECORD_LIST_TOO_LARGE: "The record is larger than the topic's segment.bytes.",
    Code.UNKNOWN_TOPIC_ID: "The topic has been deleted already.",
}


class FoundTopic(NamedTuple):
    name: str
    cached: CachedTopic
    own: dict[str, str]  # the settings that were given to the topic itself
    config: LogConfig


async def topic_with_settings(request: ConsoleRequest, name: str) -> FoundTopic:
    cached = visible_topic(request, name)
    try:
        own = await request.wiring.settings.read(topic_entity(name))
        return FoundTopic(name, cached, own, with_defaults(request, own))
    except (KafkaError, OSError) as error:
        raise in_words(error) from None
    except ConfigError:  # someone has written to the metadata store directly
        problem = f"A stored setting of {name} is invalid, which the broker's log names."
        raise HttpError(409, f"{problem} Mend it with klamm configs set.") from None


def with_defaults(request: ConsoleRequest, own: Mapping[str, str]) -> LogConfig:
    """Return the settings that are in force for a topic with these of its own."""
    return LogConfig({**request.wiring.settings.defaults.given, **own})


class Action:
    def __init__(self, request: ConsoleRequest) -> None:
        self.request = request
        self.form = Form(request.body)
        self.cluster = ActionClient(request.wiring, request.viewer.context)
        self.admin = Admin(self.cluster, TIMEOUT_MS)

    async def topic(self, operation: Operation) -> FoundTopic:
        """Return the form's topic, if the user may do this to it and it is the one on the page."""
        request, name = self.request, self.form.text("topic")
        found = await topic_with_settings(request, name)
        request.viewer.require(operation, Resource.TOPIC, name)
        if reason := reason_to_guard(name, found.config, request.config):
            raise HttpError(403, reason)
        self.check_same_topic(name, self.form.text("topic_id"))
        return found

    def check_same_topic(self, name: str, topic_id: str) -> None:
        if not topic_id:
            raise HttpError(400, "The form must give the topic's id, as topic_id.")
        if uuid_text(visible_topic(self.request, name).id) != topic_id:
            problem = f"{name} was deleted and created again since this page was loaded."
            raise HttpError(409, f"{problem} Load the page again.")

    def require_name(self, name: str, loss: str) -> None:
        """Go on only if the user has typed the name. `loss` says what would be destroyed."""
        if (typed := self.form.text("confirm")) and name in (typed, typed.strip()):
            return
        raise HttpError(NEEDS_NAME, f"{loss} The name does not match." if typed else loss)

    @contextmanager
    def logged(self, what: str) -> Iterator[None]:
        """Enclose the request that changes something, and log who sent it and how it ended."""
        user, outcome = self.request.viewer.context, "the outcome is not known"
        try:
            yield
            outcome = "done"
        except (KafkaError, OSError) as error:
            refusal = in_words(error)
            if is_retriable(error):
                raise HttpError(503, f"{refusal} It may have taken effect all the same.") from None
            outcome = f"refused, {str(refusal)!r:.300}"
            raise refusal from None
        finally:
            log.info(
                "%r at %s asked the console to %s: %s",
                user.principal,
                user.peer.host,
                what,
                outcome,
            )


def in_words(error: KafkaError | OSError) -> HttpError:
    if isinstance(error, OSError):
        return HttpError(503, f"A broker does not answer: {str(error) or 'it took too long'}.")
    name = code_name(error.code).replace("_", " ").lower()
    sentence = _SENTENCES.get(error.code) or error.message or f"The broker answered: {name}"
    return HttpError(503 if is_retriable(error) else 400, sentence.removesuffix(".") + ".")


def action(
    work: Callable[[Action], Awaitable[Json]],
) -> Callable[[ConsoleRequest], Awaitable[Json]]:
    """Make the function behind a path of one that takes an `Action`."""

    @wraps(work)
    async def serve(request: ConsoleRequest) -> Json:
        try:
            return await work(Action(request))
        except (KafkaError, OSError) as error:
            raise in_words(error) from None

    return serve
