"""The faults that a test has ordered: errors, dropped connections and delays.

Each API has one queue of them, which all brokers share. A fault may be limited to one topic or one
client id, and a request meets the first that applies to it. If that is for one topic, the request's
other topics can meet faults of their own. Only the test's own clients get here.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import CoroutineType
from typing import Any

from broker.network.dispatch import final_response
from broker.network.request_context import (
    CloseConnectionError,
    ConnectionEnd,
    Handler,
    RequestContext,
)
from klamm._testbed.errors import MistakeError, look_up
from klamm._testbed.refusals import has_results_by_topic, merge, refusal
from klamm._testbed.request_topics import TOPIC_LISTS, split, topics_of
from protocol import apis
from protocol.errors import Code

log = logging.getLogger(__name__)

_APIS = {api.name: api for api in apis.ALL if not api.between_brokers}
_ERRORS = {code.name: code for code in Code if code}
_OF_A_LOGIN = (apis.API_VERSIONS, apis.SASL_HANDSHAKE, apis.SASL_AUTHENTICATE)


@dataclass(slots=True, eq=False)
class _Fault:
    """A fault for the next `left` requests of one API. `inject` runs in place of the handler."""

    inject: Callable[[Handler, RequestContext, Any], Any]
    left: int
    topic: str | None
    client_id: str | None
    error: Code = Code.NONE
    is_drop: bool = False

    def spares_other_topics(self, api: apis.ApiSpec) -> bool:
        if self.topic is None or self.is_drop:
            return False
        return not self.error or api is apis.METADATA or has_results_by_topic(api, self.error)


class Faults:
    def __init__(self, topic_names: Callable[[], Mapping[bytes, str]], has_sasl: bool) -> None:
        """`topic_names` gives the topics by their ids."""
        self.delayed: set[ConnectionEnd] = set()  # the connections that a delay is holding
        self._has_sasl = has_sasl
        self._topic_names = topic_names
        self._queues: defaultdict[apis.ApiSpec, list[_Fault]] = defaultdict(list)
        # The topics of each share session, by group and member. Only its first request names them.
        self._share_sessions: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    async def fail(
        self, api: str, error: str, count: int, topic: str | None, client_id: str | None
    ) -> None:
        code = look_up("error", error, _ERRORS, "Use Kafka's name, like NOT_LEADER_OR_FOLLOWER.")
        inject = partial(self._fail, code, topic)
        self._add(api, _Fault(inject, count, topic, client_id, error=code))

    async def drop(
        self, api: str, handled: bool, count: int, topic: str | None, client_id: str | None
    ) -> None:
        self._add(api, _Fault(partial(_drop, handled), count, topic, client_id, is_drop=True))

    async def delay(
        self, api: str, delay_s: float, count: int, topic: str | None, client_id: str | None
    ) -> None:
        self._add(api, _Fault(partial(self._delay, delay_s), count, topic, client_id))

    async def clear(self) -> int:
        left = sum(fault.left for queue in self._queues.values() for fault in queue)
        self._queues.clear()
        return left

    def intercept(self, handle: Handler) -> Handler:
        """Wrap a broker's handler, so that it meets the faults that are queued for its API."""
        return partial(self._serve, handle)

    def _add(self, name: str, fault: _Fault) -> None:
        api = look_up("client API", name, _APIS, "Use Kafka's name, like Produce.")
        if fault.topic is not None and api not in TOPIC_LISTS:
            raise MistakeError(f"{name} is not about a topic. Limit its fault by client_id.")
        if self._has_sasl and api in _OF_A_LOGIN:
            raise MistakeError(f"{name} is part of a login. To fail that, give a wrong password.")
        self._queues[api].append(fault)

    def _serve(self, handle: Handler, context: RequestContext, request: Any) -> Any:
        if context.api is apis.SHARE_FETCH:
            self._note_share_session(request)
        queue = self._queues.get(context.api)
        faults = queue and [each for each in queue if each.client_id in (None, context.client_id)]
        if not queue or not faults:
            return handle(context, request)
        needs_topics = faults[0].error or faults[0].topic is not None
        if context.api is apis.FETCH and needs_topics:
            # A client with a fetch session names no topics. It is made to send full fetches, and
            # gets no new session while a fault waits for its topic.
            if request.session_epoch > 0:
                return refusal(context, request, Code.FETCH_SESSION_ID_NOT_FOUND)
            request = replace(request, session_epoch=-1)
        for fault in reversed(self._striking(faults, context, request)):
            fault.left -= 1
            if not fault.left:
                queue.remove(fault)
            handle = partial(fault.inject, handle)
        return handle(context, request)

    def _striking(
        self, faults: list[_Fault], context: RequestContext, request: Any
    ) -> list[_Fault]:
        """Return the first fault that applies to a request, and then those for its other topics."""
        by_topic: dict[str | None, _Fault] = {}
        for fault in faults:
            is_for_later = fault.topic in by_topic or (by_topic and fault.topic is None)
            if is_for_later or not self._is_about(fault.topic, context, request):
                continue
            if fault.error and _names_nothing(context, request):
                break  # an error is reported for a topic or a partition, so it waits for one
            by_topic[fault.topic] = fault
            if not fault.spares_other_topics(context.api):
                break
        return list(by_topic.values())

    def _note_share_session(self, request: Any) -> None:
        topics = self._share_sessions[request.group_id, request.member_id]
        if not request.share_session_epoch:
            topics.clear()
        topics |= topics_of(apis.SHARE_FETCH, request, self._topic_names())

    def _is_about(self, topic: str | None, context: RequestContext, request: Any) -> bool:
        if topic is None:
            return True
        if context.api is apis.SHARE_FETCH:
            return topic in self._share_sessions[request.group_id, request.member_id]
        names = self._topic_names()
        if context.api is apis.METADATA and not request.topics:
            return not _names_nothing(context, request) and topic in names.values()
        return topic in topics_of(context.api, request, names)

    async def _delay(
        self, delay_s: float, handle: Handler, context: RequestContext, request: Any
    ) -> Any:
        name = context.api.name
        log.info("Delaying %s from %r by %g s, as the test asked", name, context.client_id, delay_s)
        self.delayed.add(context.connection)
        try:
            await asyncio.sleep(delay_s)
        finally:
            self.delayed.discard(context.connection)
        answer = handle(context, request)
        return await answer if isinstance(answer, CoroutineType) else answer

    async def _fail(
        self, code: Code, topic: str | None, handle: Handler, context: RequestContext, request: Any
    ) -> Any:
        api, rest = context.api, None
        log.info(
            "Failing %s from %r with %s, as the test asked", api.name, context.client_id, code.name
        )
        if api is apis.METADATA:
            return await _fail_metadata(code, topic, handle, context, request)
        if topic is not None and has_results_by_topic(api, code):
            request, rest = split(api, request, topic, self._topic_names())
        if rest and api is apis.FETCH:
            rest = replace(rest, max_wait_ms=0)  # an error ends a fetch's wait
        served = rest and await final_response(handle(context, rest))
        if api is apis.PRODUCE and not request.acks:
            raise CloseConnectionError("a producer with acks=0 learns of an error in no other way")
        refused = refusal(context, request, code)
        return merge(api, served, refused) if served else refused


def _names_nothing(context: RequestContext, request: Any) -> bool:
    if context.api is apis.METADATA:
        return request.topics is not None and not request.topics and context.version > 0
    return context.api is apis.FETCH and not request.topics


async def _fail_metadata(
    code: Code, topic: str | None, handle: Handler, context: RequestContext, request: Any
) -> Any:
    """A client still needs the brokers, and may have asked for all topics."""
    if topic is not None and request.topics and request.allow_auto_topic_creation:
        others = [each for each in request.topics if each.name != topic]
        await final_response(handle(context, replace(request, topics=others)))
    real = await final_response(handle(context, replace(request, allow_auto_topic_creation=False)))
    topics = [
        replace(each, error_code=code, partitions=()) if topic in (None, each.name) else each
        for each in real.topics
    ]
    return replace(real, topics=topics)


async def _drop(handled: bool, handle: Handler, context: RequestContext, request: Any) -> None:
    if handled:
        await final_response(handle(context, request))
    raise CloseConnectionError(
        f"the test asked to drop {context.api.name} from {context.client_id!r}"
    )
