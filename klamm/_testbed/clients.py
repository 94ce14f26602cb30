"""What the brokers have seen of a test's own clients: their connections, and their group members.

A jump of the clock needs to know which members are still alive, and a reset which clients an
earlier test has left running. Both are told by the connections that are open.
"""

from collections.abc import Container
from functools import partial
from typing import Any, NamedTuple

from broker.network.request_context import ConnectionEnd, Handler, RequestContext
from host.network import Address
from protocol import apis
from protocol.extensions import BROKER_CLIENT_ID

OWN_CLIENT_ID = "klamm-testing"

_WITHOUT_SASL = ("PLAINTEXT", "SSL")
_OF_MEMBERS = {
    *(apis.JOIN_GROUP, apis.SYNC_GROUP, apis.HEARTBEAT),
    *(apis.CONSUMER_GROUP_HEARTBEAT, apis.SHARE_GROUP_HEARTBEAT),
}


def for_clients(handle: Handler, intercepted: Handler) -> Handler:
    """Return a handler that spares the requests of brokers and of the test's commands.

    It also spares ApiVersions ahead of a SASL login, which has no client id and cannot wait.
    """

    def serve(context: RequestContext, request: Any) -> Any:
        is_ours = context.client_id.startswith((BROKER_CLIENT_ID, OWN_CLIENT_ID))
        is_login = context.api is apis.API_VERSIONS and context.listener not in _WITHOUT_SASL
        return (handle if is_ours or is_login else intercepted)(context, request)

    return serve


class _SeenConnection(NamedTuple):
    end: ConnectionEnd
    client_id: str
    broker: Address


class SeenClients:
    def __init__(self) -> None:
        self._open: dict[ConnectionEnd, _SeenConnection] = {}
        self._cut_off: set[ConnectionEnd] = set()  # those that were open when their broker ended
        # The last connection of each member, by group and member id. A member that has yet to
        # learn its id is under the empty one.
        self._members: dict[tuple[str, str], _SeenConnection] = {}

    def connected(self, unread: Container[ConnectionEnd]) -> set[str]:
        """Return the client ids that have a connection. An `unread` one may have closed unseen."""
        return {each.client_id for each in self._open.values() if each.end not in unread}

    def client_id(self, group_id: str, member_id: str) -> str | None:
        seen = self._of_member(group_id, member_id)
        return seen.client_id if seen else None

    def is_alive(self, group_id: str, member_id: str) -> bool:
        """Say whether a member has kept its connection, or has lost it only with its broker."""
        seen = self._of_member(group_id, member_id)
        return seen is not None and (seen.end in self._open or seen.end in self._cut_off)

    def note_broker_end(self, address: Address) -> None:
        for each in [each for each in self._open.values() if each.broker == address]:
            self._cut_off.add(self._open.pop(each.end).end)

    def reset(self) -> None:
        self._open.clear()
        self._cut_off.clear()
        self._members.clear()

    def intercept(self, handle: Handler) -> Handler:
        return partial(self._serve, handle)

    def _of_member(self, group_id: str, member_id: str) -> _SeenConnection | None:
        return self._members.get((group_id, member_id)) or self._members.get((group_id, ""))

    def _serve(self, handle: Handler, context: RequestContext, request: Any) -> Any:
        end = context.connection
        if not (seen := self._open.get(end)):
            seen = self._open[end] = _SeenConnection(end, context.client_id, context.local)
            end.watch(self, partial(self._forget, end))
        if context.api in _OF_MEMBERS:
            self._members[request.group_id, request.member_id] = seen
        return handle(context, request)

    def _forget(self, end: ConnectionEnd) -> None:
        self._open.pop(end, None)
