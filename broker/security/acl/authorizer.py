"""The authorizer, which every handler asks before it acts (Kafka's `AclAuthorizer`, KIP-11).

    if code := authorizer.refusal(context, Operation.READ, Resource.GROUP, group_id): ...
    authorizer.require(context, Operation.ALTER, Resource.CLUSTER)  # raises KafkaError

Those two log a denial. `allows` does not, so use it to filter a list, or to try a permission that
another can stand in for. Without `authorizer.class.name`, everything is allowed.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from broker.network.request_context import ITSELF, RequestContext
from broker.security.acl.config import AclConfig
from broker.security.acl.rules import EVERYTHING, AclIndex, bits
from controller.metadata.acls import (
    CLUSTER_NAME,
    AclEntry,
    Operation,
    Resource,
    ResourcePattern,
    label,
)
from host import Clock
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.extensions import BROKER_CLIENT_ID

__all__ = ["Authorizer", "Operation", "Resource"]

log = logging.getLogger(__name__)

MAX_CACHED = 20_000
MAX_CHANGED_IN_PLACE = 500  # patterns
MAX_NAME_LENGTH = 255  # longer names, which can have 32 KB, are not cached or logged whole
LOG_WINDOW_MS = 10_000
LINES_FOR_A_CLIENT = 10  # in one window
LINES_FOR_ALL = 200

_CODES = {
    Resource.TOPIC: Code.TOPIC_AUTHORIZATION_FAILED,
    Resource.GROUP: Code.GROUP_AUTHORIZATION_FAILED,
    Resource.CLUSTER: Code.CLUSTER_AUTHORIZATION_FAILED,
    Resource.TRANSACTIONAL_ID: Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}

_ADMINISTER = bits(
    Operation.CREATE,
    Operation.ALTER,
    Operation.DESCRIBE,
    Operation.DESCRIBE_CONFIGS,
    Operation.ALTER_CONFIGS,
)
# The operations that exist for each type of resource.
_MEANINGFUL = {
    Resource.TOPIC: _ADMINISTER | bits(Operation.READ, Operation.WRITE, Operation.DELETE),
    Resource.GROUP: bits(Operation.READ, Operation.DELETE, Operation.DESCRIBE)
    | bits(Operation.DESCRIBE_CONFIGS, Operation.ALTER_CONFIGS),
    Resource.CLUSTER: _ADMINISTER | bits(Operation.CLUSTER_ACTION, Operation.IDEMPOTENT_WRITE),
}


class Authorizer:
    """Decides requests by the ACLs in memory, and caches its decisions until the ACLs change."""

    def __init__(self, config: AclConfig, clock: Clock) -> None:
        self.enabled = config.authorizer is not None  # hot paths check this to save a call
        self.rules = AclIndex()
        self.on_change: list[Callable[[], None]] = []
        self._super_users = frozenset((ITSELF, *(config.super_users or ITSELF).split(";")))
        self._open_by_default = config.allow_everyone
        self._decisions: dict[tuple[str, str, Resource, str], int] = {}
        self._denials = _DenialLog(clock)

    def allows(
        self,
        context: RequestContext,
        operation: Operation,
        resource: Resource,
        name: str = CLUSTER_NAME,
    ) -> bool:
        """Say whether the client may do this, and log nothing."""
        return not self.enabled or bool(self._decision(context, resource, name) >> operation & 1)

    def refusal(
        self,
        context: RequestContext,
        operation: Operation,
        resource: Resource,
        name: str = CLUSTER_NAME,
    ) -> int:
        """Return 0 if the client may do this, or else log the denial and return its code."""
        if not self.enabled or self._decision(context, resource, name) >> operation & 1:
            return 0
        self._denials.add(context, operation, resource, name)
        return _CODES[resource]

    def require(
        self,
        context: RequestContext,
        operation: Operation,
        resource: Resource,
        name: str = CLUSTER_NAME,
    ) -> None:
        """Like `refusal`, but raise a KafkaError for a denial."""
        if code := self.refusal(context, operation, resource, name):
            what = "the cluster" if resource is Resource.CLUSTER else f"this {label(resource)}"
            raise KafkaError(code, f"Authorization failed: it takes {label(operation)} on {what}.")

    def operations(
        self, context: RequestContext, resource: Resource, name: str = CLUSTER_NAME
    ) -> int:
        """Return the bit set for a response's `authorized_operations` field (KIP-430)."""
        decision = self._decision(context, resource, name) if self.enabled else EVERYTHING
        return decision & _MEANINGFUL[resource]

    def is_broker(self, context: RequestContext) -> bool:
        """Say whether a broker asks, which has checked the permissions of its own client."""
        is_named_so = context.client_id.startswith(BROKER_CLIENT_ID)
        return is_named_so and self.allows(context, Operation.CLUSTER_ACTION, Resource.CLUSTER)

    def allows_some_topic(self, context: RequestContext, operation: Operation) -> bool:
        """Say whether the client may do this to at least one topic name, in use or not."""
        if not self.enabled or context.principal in self._super_users:
            return True
        return self.rules.allows_some_topic(
            context.principal, context.peer.host, operation, self._open_by_default
        )

    def update(self, changed: Mapping[ResourcePattern, Sequence[AclEntry]]) -> None:
        """Replace the entries of these patterns. No request sees only a part of the change."""
        for pattern, entries in changed.items():
            self.rules.put(pattern, entries)
        self._decisions.clear()
        for listener in self.on_change:
            listener()

    async def update_in_slices(self, changed: Mapping[ResourcePattern, Sequence[AclEntry]]) -> None:
        """Like `update`. For a large change it builds a new index, and then switches to that."""
        if len(changed) <= MAX_CHANGED_IN_PLACE:
            self.update(changed)
            return
        rules = AclIndex()
        async for pattern, entries in sliced({**self.rules.entries, **changed}.items()):
            rules.put(pattern, entries)
        self.rules = rules
        self.update({})

    def _decision(self, context: RequestContext, resource: Resource, name: str) -> int:
        """Return the bit set of all that the client may do on a resource."""
        key = context.principal, context.peer.host, resource, name
        if (decision := self._decisions.get(key)) is not None:
            return decision
        if context.principal in self._super_users:
            return EVERYTHING
        if (decision := self.rules.decide(*key)) is None:
            decision = EVERYTHING if self._open_by_default else 0
        if len(self._decisions) >= MAX_CACHED:
            self._decisions.clear()
        if len(name) <= MAX_NAME_LENGTH:
            self._decisions[key] = decision
        return decision


class _DenialLog:
    """Logs denials at a limited rate, so that a client which retries cannot flood the log.

    In each window of time a denial is logged once, and there is a limit for each client and one for
    all.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._window_end_ms = 0
        self._logged: set[tuple[object, ...]] = set()
        self._lines: Counter[tuple[str, str]] = Counter()  # by client
        self._left_out = 0

    def add(
        self, context: RequestContext, operation: Operation, resource: Resource, name: str
    ) -> None:
        if (now_ms := self._clock.monotonic_ms()) >= self._window_end_ms:
            if self._left_out:
                log.warning("Left %d repeated or excess denials out of the log", self._left_out)
            self._window_end_ms, self._left_out = now_ms + LOG_WINDOW_MS, 0
            self._logged.clear()
            self._lines.clear()
        client, name = (context.principal, context.peer.host), name[:MAX_NAME_LENGTH]
        denial = client, operation, resource, name
        if (
            denial in self._logged
            or self._lines[client] >= LINES_FOR_A_CLIENT
            or len(self._logged) >= LINES_FOR_ALL
        ):
            self._left_out += 1
            return
        self._logged.add(denial)
        self._lines[client] += 1
        log.warning(
            "Denied %s on %s %r to %r at %s, in %s",
            *(label(operation), label(resource), name),
            *(context.principal[:MAX_NAME_LENGTH], context.peer, context.api.name),
        )
