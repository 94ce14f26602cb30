"""The faults that a test has ordered. Each API has a queue of them, which all brokers share.

They strike only the test's own clients: not brokers, and not the requests made for its commands.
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

from broker.network.request_context import (
    CloseConnectionError,
    DelayedResponse,
    Handler,
    RequestContext,
)
from klamm._testbed.brokers import MistakeError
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
    left: int
    strike: Callable[[Handler, RequestContext, Any], Any]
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
        return partial(self._serve, handle)

    def _add(self, api: str, fault: _Fault) -> None:
        self._queues[_find("client API", api, _APIS, "Produce")].append(fault)

    def _serve(self, handle: Handler, call: RequestContext, request: Any) -> Any:
        queue = self._queues.get(call.api)
        if not queue or call.client_id.startswith((BROKER_CLIENT_ID, OWN_CLIENT_ID)):
            return handle(call, request)
        fault = queue[0]
        # An error needs a place in the response, so it waits for a request that names something.
        if fault.is_error and call.api is apis.FETCH and request.session_epoch > 0:
            return _refusal(call, request, Code.FETCH_SESSION_ID_NOT_FOUND)
        if fault.is_error and _names_nothing(call, request):
            return handle(call, request)
        fault.left -= 1
        if not fault.left:
            queue.popleft()
        return fault.strike(handle, call, request)


def _find(kind: str, name: str, known: Mapping[str, T], example: str) -> T:
    if name in known:
        return known[name]
    plain = {each.replace("_", "").lower(): each for each in known}
    near = get_close_matches(name[:200].replace("_", "").lower(), plain, 1, 0.8)
    hint = f"Did you mean {plain[near[0]]}?" if near else f"Use Kafka's name, like {example}."
    raise MistakeError(f"There is no {kind} {name!r}. {hint}")


def _names_nothing(call: RequestContext, request: Any) -> bool:
    if call.api is apis.METADATA:
        return request.topics is not None and not request.topics and call.version > 0
    return call.api is apis.FETCH and not request.topics


def _refusal(call: RequestContext, request: Any, code: Code) -> Any:
    from klamm._testbed.refusals import refusal

    return refusal(call.api, call.version, request, code)


async def _answer(handle: Handler, call: RequestContext, request: Any) -> Any:
    answer = handle(call, request)
    return await answer if isinstance(answer, CoroutineType) else answer


async def _response(handle: Handler, call: RequestContext, request: Any) -> Any:
    answer = await _answer(handle, call, request)
    return await answer.wait() if isinstance(answer, DelayedResponse) else answer


async def _fail(code: Code, handle: Handler, call: RequestContext, request: Any) -> Any:
    log.info(
        "Failing %s from %r with %s, as the test asked", call.api.name, call.client_id, code.name
    )
    if call.api is apis.PRODUCE and not request.acks:
        raise CloseConnectionError("a producer with acks=0 can be told of an error in no other way")
    if call.api is not apis.METADATA:
        return _refusal(call, request, code)
    # A client still needs the brokers, and may have asked for all topics.
    real = await _response(handle, call, replace(request, allow_auto_topic_creation=False))
    return replace(real, topics=[replace(t, error_code=code, partitions=()) for t in real.topics])


async def _drop(handled: bool, handle: Handler, call: RequestContext, request: Any) -> None:
    if handled:
        await _response(handle, call, request)
    raise CloseConnectionError(f"the test asked to drop {call.api.name} from {call.client_id!r}")


async def _delay(delay_s: float, handle: Handler, call: RequestContext, request: Any) -> Any:
    log.info(
        "Delaying %s from %r by %g s, as the test asked", call.api.name, call.client_id, delay_s
    )
    await asyncio.sleep(delay_s)
    return await _answer(handle, call, request)
