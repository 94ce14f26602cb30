"""What ACLs are, and what they decide. No I/O, and no clock.

A pattern names resources, and holds entries. An entry allows or denies one operation to a
principal at a host. A decision is the bit set of all that one client may do to one resource, and
costs a few look-ups for each length of prefix in use, however many ACLs there are.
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
    return sum(1 << operation for operation in operations)


EVERYTHING = bits(*Operation)

# Whoever is allowed one of the first is allowed the second. A denial implies nothing.
_IMPLIED = (
    (bits(Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER), Operation.DESCRIBE),
    (bits(Operation.ALTER_CONFIGS), Operation.DESCRIBE_CONFIGS),
)


def canonical_host(host: str) -> str:
    """One spelling for each address: Java writes 0:0:0:0:0:0:0:1 for ::1."""
    if ":" not in host:
        return host
    from ipaddress import IPv6Address

    try:
        address = IPv6Address(host.strip("[]").partition("%")[0])
    except ValueError:
        return host
    return str(address.ipv4_mapped or address)


class AclIndex:
    """All ACLs, indexed for decisions."""

    def __init__(self) -> None:
        self.entries: dict[ResourcePattern, Sequence[AclEntry]] = {}
        # By principal and host, then pattern: the operations allowed, and those denied.
        self._grants: dict[tuple[str, str], dict[ResourcePattern, tuple[int, int]]] = {}
        self._prefix_lengths: Counter[int] = Counter()

    def put(self, pattern: ResourcePattern, entries: Sequence[AclEntry]) -> None:
        """Replace a pattern's entries. Without any, the pattern is gone."""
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
        """The patterns that a resource falls under."""
        literals = (
            ResourcePattern(resource, PatternType.LITERAL, text) for text in (name, WILDCARD)
        )
        candidates = dict.fromkeys((*literals, *self._prefixes(resource, name)))
        return [pattern for pattern in candidates if pattern in self.entries]

    def decide(self, principal: str, host: str, resource: Resource, name: str) -> int | None:
        """The operations that a client may do, or None if no ACL of anyone's covers the name."""
        if not (patterns := self.covering(resource, name)):
            return None
        allowed, denied = _sum(self._grants_of(principal, host), patterns)
        for stronger, implied in _IMPLIED:
            if allowed & stronger:
                allowed |= bits(implied)
        return allowed & ~denied

    def writes_some_topic(self, principal: str, host: str, open_by_default: bool) -> bool:
        """Whether there could be a topic that a client may write to."""
        grants, write = self._grants_of(principal, host), bits(Operation.WRITE)
        if (
            _sum(grants, [ResourcePattern(Resource.TOPIC, PatternType.LITERAL, WILDCARD)])[1]
            & write
        ):
            return False
        return open_by_default or any(
            not _sum(grants, [pattern, *self._prefixes(Resource.TOPIC, pattern.name)])[1] & write
            for own in grants
            for pattern, (allowed, _) in own.items()
            if pattern.resource is Resource.TOPIC and allowed & write
        )

    def _prefixes(self, resource: Resource, name: str) -> Iterator[ResourcePattern]:
        for length in self._prefix_lengths:
            if length <= len(name):
                yield ResourcePattern(resource, PatternType.PREFIXED, name[:length])

    def _grants_of(self, principal: str, host: str) -> list[dict[ResourcePattern, tuple[int, int]]]:
        hosts = canonical_host(host), WILDCARD
        keys = ((who, where) for who in (principal, EVERYONE) for where in hosts)
        return [self._grants[key] for key in keys if key in self._grants]


def _who(entry: AclEntry) -> tuple[str, str]:
    return entry.principal, canonical_host(entry.host)


def _sum(
    grants: Iterable[dict[ResourcePattern, tuple[int, int]]], patterns: Sequence[ResourcePattern]
) -> tuple[int, int]:
    allowed = denied = 0
    for own in grants:
        for pattern in patterns:
            allows, denies = own.get(pattern, (0, 0))
            allowed, denied = allowed | allows, denied | denies
    return allowed, denied
