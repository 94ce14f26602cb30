"""The header of a request: its API, its version and its client's id.

Kafka's class is RequestHeader. This module also holds the few ways in which a connection treats one
API differently from the others, so that the connection itself need know none by name.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from broker.network.dispatch import ApiRoute, Dispatch
from broker.network.request_context import ConnectionEnd, RequestContext
from broker.quotas.client_quotas import FETCH, PRODUCE
from host.network import Channel
from protocol import apis
from protocol.errors import WireError
from protocol.frames import skip_tags
from protocol.messages.fetch import FetchRequest
from protocol.messages.produce import ProduceRequest
from protocol.wire import Message

Router: TypeAlias = Callable[[int, int], ApiRoute]  # like `Dispatch.route`

_FIXED_FIELDS = struct.Struct(">hhih")  # API key, version, correlation id, length of the client id
_MAX_REMEMBERED_BYTES = 256

# Estimates of what decoded messages cost in memory, beside their bytes.
_PARTITION_BYTES = 600  # for each partition of a Produce or Fetch that waits
_ITEM_BYTES = 300  # for any other list item, with its part of the response


def decoded_bytes(message: Message, size_bytes: int) -> int:
    """Estimate the memory behind a message that takes `size_bytes` on the wire."""
    return 2 * size_bytes + _ITEM_BYTES * _count_items(message)


def _count_items(message: Message) -> int:
    count = 0
    for name in message.__slots__:  # type: ignore[var-annotated]
        if type(items := getattr(message, name)) is list:
            count += len(items)
            if items and isinstance(items[0], Message):
                count += sum(map(_count_items, items))
    return count


def _waiting_produce_bytes(request: ProduceRequest, size_bytes: int) -> int:
    """The records do not count, since they are in the log by the time that a Produce waits."""
    held_bytes = 0
    for topic in request.topic_data:
        held_bytes += len(topic.name) + _PARTITION_BYTES * len(topic.partition_data)
    return held_bytes


def _waiting_fetch_bytes(request: FetchRequest, size_bytes: int) -> int:
    return size_bytes + _PARTITION_BYTES * sum(len(t.partitions) for t in request.topics)


@dataclass(frozen=True, slots=True)
class ApiTraits:
    """How a connection treats the requests of one API."""

    byte_quota: str | None = None  # the quota that its bytes count against
    # Estimates the memory that a request holds while its response is pending.
    waiting_bytes: Callable[[Any, int], int] = decoded_bytes
    item_bytes: int = _ITEM_BYTES  # the same for each list item, for a request that has many
    has_large_responses: bool = True  # whether a response can outweigh that estimate
    waits_for_earlier_responses: bool = False
    completes_delayed_fetch: bool = False
    # Whether its handler holds no lock in its pauses, and so can wait there for its client's quota.
    may_wait_for_quota: bool = False


_USUAL_TRAITS = ApiTraits()
_TRAITS = {
    apis.PRODUCE.key: ApiTraits(
        PRODUCE,
        _waiting_produce_bytes,
        _PARTITION_BYTES,
        has_large_responses=False,
        may_wait_for_quota=True,
    ),
    # A few bytes can ask for all the partitions of a session, so fetches must not pile up.
    apis.FETCH.key: ApiTraits(
        FETCH, _waiting_fetch_bytes, _PARTITION_BYTES, waits_for_earlier_responses=True
    ),
    apis.SHARE_FETCH.key: ApiTraits(FETCH, waits_for_earlier_responses=True),
    # Whoever asks where the log ends has stopped waiting for more records. Followers rely on this:
    # see `wake_fetch_request` in protocol/extensions.py.
    apis.LIST_OFFSETS.key: ApiTraits(completes_delayed_fetch=True, may_wait_for_quota=True),
    apis.DESCRIBE_CONFIGS.key: ApiTraits(may_wait_for_quota=True),
}


@dataclass(slots=True)
class RequestHeader:
    """What follows from a header, apart from its correlation id. Many requests can share one."""

    route: ApiRoute
    traits: ApiTraits
    context: RequestContext
    size_bytes: int  # the request's body begins here


class HeaderReader:
    """Reads the headers of one connection's requests.

    A client sends the same API, version and client id again and again. While they repeat, the
    previous header is used again, which saves 7% of a small request's CPU.
    """

    _previous: RequestHeader

    def __init__(self, dispatch: Dispatch, listener: str, channel: Channel, principal: str) -> None:
        self._dispatch = dispatch
        self._route: Router = dispatch.route
        self.connection_end = ConnectionEnd()
        self._origin = channel.peer, channel.local, listener, principal, self.connection_end
        # The layout cuts a header into its API and version, its correlation id, and the rest.
        self._layout = ">ii0s"
        self._previous_bytes: tuple[int, bytes] | None = None  # the first and last of those

    def route_by(self, route: Router) -> None:
        """Have another function find the routes, even for a request that is like the last."""
        self._route, self._previous_bytes = route, None

    def read(self, frame: memoryview) -> tuple[RequestHeader, int]:
        """Return the header and the correlation id. Raises WireError or CloseConnectionError."""
        try:
            api_and_version, correlation_id, rest = struct.unpack_from(self._layout, frame)
        except struct.error:  # this frame is shorter than the previous header
            return self._parse(frame)
        if (api_and_version, rest) == self._previous_bytes:
            return self._previous, correlation_id
        return self._parse(frame)

    def _parse(self, frame: memoryview) -> tuple[RequestHeader, int]:
        if len(frame) < _FIXED_FIELDS.size:
            raise WireError(f"a frame of {len(frame)} bytes is too short for a request")
        key, version, correlation_id, id_bytes = _FIXED_FIELDS.unpack_from(frame)
        route = self._route(key, version)
        end = _FIXED_FIELDS.size + max(id_bytes, 0)
        client_id = str(frame[_FIXED_FIELDS.size : end], "utf-8", "replace")
        if route.flexible:
            end = skip_tags(frame, end)
        context = RequestContext(route.api, version, client_id, *self._origin)
        header = RequestHeader(route, _TRAITS.get(key, _USUAL_TRAITS), context, end)
        # A route that dispatch does not keep is temporary, as while the broker starts.
        is_lasting = (key, version) in self._dispatch.routes
        if is_lasting and end <= min(len(frame), _MAX_REMEMBERED_BYTES):
            self._layout = f">ii{end - 8}s"
            api_and_version, _, rest = struct.unpack_from(self._layout, frame)
            self._previous, self._previous_bytes = header, (api_and_version, rest)
        return header, correlation_id
