"""What a set of ACLs allows: the rules of Kafka's `AclAuthorizer`, without I/O or a clock.

A pattern names resources, by a whole name or by a prefix (KIP-290), and has entries. An entry
allows or denies one operation to a principal at a host, and a denial beats an allowance. A decision
is the bit set of all operations that one client may do on one resource. It costs a few look-ups for
each length of prefix in use, however many ACLs there are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from controller.metadata.acls import (
    EVERYONE,
    WILDCARD,
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)


def bits(*operations: Operation) -> int:
    """Return the bit set of these operations."""
    return sum(1 << operation for operation in operations)


EVERYTHING = bits(*Operation)

# Being allowed any operation on the left implies the one on the right. A denial implies nothing.
_IMPLIED = (
    (bits(Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER), Operation.DESCRIBE),
    (bits(Operation.ALTER_CONFIGS), Operation.DESCRIBE_CONFIGS),
)


def canonical_host(host: str) -> str:
    """Return one spelling for each IP address, since Java writes 0:0:0:0:0:0:0:1 for ::1."""
    if ":" not in host:
        return host
    from ipaddress import IPv6Address

    try:
        address = IPv6Address(host.strip("[]").partition("%")[0])
    except ValueError:
        return host
    return str(address.ipv4_mapped or address)


class AclIndex:
    """All ACLs, indexed so that a decision need not look through them."""

    def __init__(self) -> None:
        self.entries: dict[ResourcePattern, Sequence[AclEntry]] = {}
        # By (principal, host) and then by pattern: the bit sets of (allowed, denied) operations.
        self._grants: dict[tuple[str, str], dict[ResourcePattern, tuple[int, int]]] = {}
        self._prefix_lengths: Counter[int] = Counter()

    def put(self, pattern: ResourcePattern, entries: Sequence[AclEntry]) -> None:
        """Replace a pattern's entries. A pattern that is given none is removed."""
        old = self.entries.pop(pattern, ())
        for who in dict.fromkeys(map(_who, old)):
            del self._grants[who][pattern]
            if not self._grants[who]:
                del self._grants[who]
        if entries:
            self.entries[pattern] = entries
        for entry in entries:
            grants = self._grants.setdefault(_who(entry), {})
            allowed, denied = grants.get(pattern, (0, 0))
            named = EVERYTHING if entry.operation is Operation.ALL else bits(entry.operation)
            allows = entry.permission is Permission.ALLOW
            grants[pattern] = (allowed | named, denied) if allows else (allowed, denied | named)
        if pattern.type is PatternType.PREFIXED:
            length = len(pattern.name)
            self._prefix_lengths[length] += bool(entries) - bool(old)
            if not self._prefix_lengths[length]:
                del self._prefix_lengths[length]

    def covering(self, resource: Resource, name: str) -> list[ResourcePattern]:
        """Return the patterns with entries that match a resource's name."""
        literals = (ResourcePattern(resource, PatternType.LITERAL, n) for n in (name, WILDCARD))
        candidates = dict.fromkeys((*literals, *self._prefixes(resource, name)))
        return [pattern for pattern in candidates if pattern in self.entries]

    def decide(self, principal: str, host: str, resource: Resource, name: str) -> int | None:
        """Return the operations that a client may do, or None if the resource has no ACLs."""
        if not (patterns := self.covering(resource, name)):
            return None
        allowed, denied = _sum(self._grants_of(principal, host), patterns)
        for stronger, implied in _IMPLIED:
            if allowed & stronger:
                allowed |= bits(implied)
        return allowed & ~denied

    def allows_some_topic(
        self, principal: str, host: str, operation: Operation, open_by_default: bool
    ) -> bool:
        """Say whether a client may do this to at least one topic name, be it in use or not."""
        grants, wanted = self._grants_of(principal, host), bits(operation)

        def is_denied(*patterns: ResourcePattern) -> bool:
            _, denied = _sum(grants, patterns)
            return bool(denied & wanted)

        if is_denied(ResourcePattern(Resource.TOPIC, PatternType.LITERAL, WILDCARD)):
            return False
        return open_by_default or any(
            not is_denied(pattern, *self._prefixes(Resource.TOPIC, pattern.name))
            for own in grants
            for pattern, (allowed, _) in own.items()
            if pattern.resource is Resource.TOPIC and allowed & wanted
        )

    def _prefixes(self, resource: Resource, name: str) -> Iterator[ResourcePattern]:
        for length in self._prefix_lengths:
            if length <= len(name):
                yield ResourcePattern(resource, PatternType.PREFIXED, name[:length])

    def _grants_of(self, principal: str, host: str) -> list[dict[ResourcePattern, tuple[int, int]]]:
        """Return the entries for this client, including those with a wildcard user or host."""
        hosts = canonical_host(host), WILDCARD
        keys = ((who, where) for who in (principal, EVERYONE) for where in hosts)
        return [self._grants[key] for key in keys if key in self._grants]


def _who(entry: AclEntry) -> tuple[str, str]:
    return entry.principal, canonical_host(entry.host)


def _sum(
    grants: Iterable[dict[ResourcePattern, tuple[int, int]]], patterns: Sequence[ResourcePattern]
) -> tuple[int, int]:
    """Return the operations that any of the patterns allows, and those that any denies."""
    allowed = denied = 0
    for own in grants:
        for pattern in patterns:
            allows, denies = own.get(pattern, (0, 0))
            allowed, denied = allowed | allows, denied | denies
    return allowed, denied
