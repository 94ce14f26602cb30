"""What classic consumers tell each other inside JoinGroup and SyncGroup: Kafka's ConsumerProtocol.

Each of the two opens with its own version. A later version only adds fields at the end, so it can
be read as any earlier one.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import Int16, Int32, Message, since

NEWEST_VERSION = 3


class ConsumerProtocolTopic(Message):
    name: str
    partitions: Sequence[Int32]


class ConsumerProtocolSubscription(Message):
    version: Int16 = 0
    topics: Sequence[str]
    user_data: bytes | None = None
    owned: Annotated[Sequence[ConsumerProtocolTopic], since(1)] = ()
    generation: Annotated[Int32, since(2)] = -1
    rack_id: Annotated[str | None, since(3)] = None


class ConsumerProtocolAssignment(Message):
    version: Int16 = 0
    topics: Sequence[ConsumerProtocolTopic] = ()
    user_data: bytes | None = None
