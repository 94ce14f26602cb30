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
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Operation(IntEnum):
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
    DENY = 2
    ALLOW = 3


class PatternType(IntEnum):
    LITERAL = 3
    PREFIXED = 4


class ResourcePattern(NamedTuple):
    resource: Resource
    type: PatternType
    name: str


class AclEntry(NamedTuple):
    principal: str
    host: str
    operation: Operation
    permission: Permission


def label(member: IntEnum) -> str:
    """Kafka's spelling for people and znodes, such as TransactionalId."""
    return member.name.title().replace("_", "")
