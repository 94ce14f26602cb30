"""The faults that a test has ordered: errors, dropped connections and delays.

Each API has one queue of them, which all brokers share. They affect only the test's own clients,
and neither the requests between brokers nor those that the test's commands make.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from types import CoroutineType
from typing import Any, TypeVar

from broker.network.dispatch import final_response
from broker.network.request_context import (
    CloseConnectionError,
    Handler,
    RequestContext,
)
from klamm._testbed.brokers import MistakeError
from klamm._testbed.refusals import refusal
from protocol import apis
from protocol.errors import Code
from protocol.extensions import BROKER_CLIENT_ID

T = TypeVar("T")

log = logging.getLogger(__name__)

OWN_CLIENT_ID = "klamm-testing"

_APIS = {api.name: api for api in apis.ALL if not api.between_brokers}
_ERRORS = {code.name: code for code in Code if code}


@dataclass(slots=True)
class _Fault:
    """A fault for the next `left` requests of one API. `inject` runs in place of the handler."""

    left: int
    inject: Callable[[Handler, RequestContext, Any], Any]
    is_error: bool = False


class Faults:
    def __init__(self) -> None:
        self._queues: defaultdict[apis.ApiSpec, deque[_Fault]] = defaultdict(deque)

    async def fail(self, api: str, count: int, error: str) -> None:
        code = _find("error", error, _ERRORS, "NOT_LEADER_OR_FOLLOWER")
        self._add(api, _Fault(count, partial(_fail, code), is_error=True))

    async def drop(self, api: str, count: int, handled: bool) -> None:
        self._add(api, _Fault(count, partial(_drop, handled)))

    async def delay(self, api: str, count: int, delay_s: float) -> None:
        self._add(api, _Fault(count, partial(_delay, delay_s)))

    async def clear(self) -> int:
        left = sum(fault.left for queue in self._queues.values() for fault in queue)
        self._queues.clear()
        return left

    def intercept(self, handle: Handler) -> Handler:
        """Wrap a broker's handler, so that it meets the faults that are queued for its API."""
        return partial(self._serve, handle)

    def _add(self, api: str, fault: _Fault) -> None:
        self._queues[_find("client API", api, _APIS, "Produce")].append(fault)

    def _serve(self, handle: Handler, context: RequestContext, request: Any) -> Any:
        queue = self._queues.get(context.api)
        if not queue or context.client_id.startswith((BROKER_CLIENT_ID, OWN_CLIENT_ID)):
            return handle(context, request)
        fault = queue[0]
        # An error is reported for a topic or a partition, so it waits for a request that names one.
        # A client with a fetch session names none, and is first made to send a full fetch.
        if fault.is_error and context.api is apis.FETCH and request.session_epoch > 0:
            return refusal(context, request, Code.FETCH_SESSION_ID_NOT_FOUND)
        if fault.is_error and _names_nothing(context, request):
            return handle(context, request)
        fault.left -= 1
        if not fault.left:
            queue.popleft()
        return fault.inject(handle, context, request)


def _find(kind: str, name: str, known: Mapping[str, T], example: str) -> T:
    """Look a name up. Raises MistakeError, with the nearest name if there is one."""
    if name in known:
        return known[name]
    plain = {each.replace("_", "").lower(): each for each in known}
    near = get_close_matches(name[:200].replace("_", "").lower(), plain, 1, 0.8)
    hint = f"Did you mean {plain[near[0]]}?" if near else f"Use Kafka's name, like {example}."
    raise MistakeError(f"There is no {kind} {name!r}. {hint}")


def _names_nothing(context: RequestContext, request: Any) -> bool:
    if context.api is apis.METADATA:
        return request.topics is not None and not request.topics and context.version > 0
    return context.api is apis.FETCH and not request.topics


async def _fail(code: Code, handle: Handler, context: RequestContext, request: Any) -> Any:
    name = context.api.name
    log.info("Failing %s from %r with %s, as the test asked", name, context.client_id, code.name)
    if context.api is apis.PRODUCE and not request.acks:
        raise CloseConnectionError("a producer with acks=0 can be told of an error in no other way")
    if context.api is not apis.METADATA:
        return refusal(context, request, code)
    # A client still needs the brokers, and may have asked for all topics.
    request = replace(request, allow_auto_topic_creation=False)
    real = await final_response(handle(context, request))
    return replace(real, topics=[replace(t, error_code=code, partitions=()) for t in real.topics])


async def _drop(handled: bool, handle: Handler, context: RequestContext, request: Any) -> None:
    if handled:
        await final_response(handle(context, request))
    raise CloseConnectionError(
        f"the test asked to drop {context.api.name} from {context.client_id!r}"
    )


async def _delay(delay_s: float, handle: Handler, context: RequestContext, request: Any) -> Any:
    name = context.api.name
    log.info("Delaying %s from %r by %g s, as the test asked", name, context.client_id, delay_s)
    await asyncio.sleep(delay_s)
    answer = handle(context, request)
    return await answer if isinstance(answer, CoroutineType) else answer
