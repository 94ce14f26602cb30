"""What an ACL is, as values. Kafka has these in `org.apache.kafka.common.acl`.

A pattern names resources and holds entries. An entry allows or denies one operation to a principal
at a host. The enums' numbers are those of the wire. A broker's authorizer decides by these values.
"""

from enum import IntEnum
from typing import NamedTuple

WILDCARD = "*"  # as a literal name, or as a host
EVERYONE = "User:*"
CLUSTER_NAME = "kafka-cluster"


class Resource(IntEnum):
    """The types of resource that an ACL can cover."""

    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Operation(IntEnum):
    """What a client can do to a resource."""

    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14


class Permission(IntEnum):
    """Whether an entry allows or denies. A denial wins."""

    DENY = 2
    ALLOW = 3


class PatternType(IntEnum):
    """Whether a pattern's name is a whole name or a prefix (KIP-290)."""

    LITERAL = 3
    PREFIXED = 4


class ResourcePattern(NamedTuple):
    """The resources that some entries apply to."""

    resource: Resource
    type: PatternType
    name: str


class AclEntry(NamedTuple):
    """Allows or denies one operation to a principal at a host. Kafka's is AccessControlEntry."""

    principal: str
    host: str
    operation: Operation
    permission: Permission


def label(member: IntEnum) -> str:
    """Return Kafka's spelling of a member for people and for znodes, such as TransactionalId."""
    return member.name.title().replace("_", "")
