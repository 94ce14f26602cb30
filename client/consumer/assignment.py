"""What the members of a classic consumer group tell each other, and how partitions are assigned.

The coordinator passes subscriptions and assignments on as bytes. Their format is Kafka's
ConsumerProtocol, so members that use other libraries can share a group with ours.
"""

from collections.abc import Mapping, Sequence

from protocol import codec
from protocol.messages.groups import consumer_protocol as wire
from protocol.names import TopicPartition, by_topic


def write_subscription(topics: Sequence[str]) -> bytes:
    return codec.encode(wire.ConsumerProtocolSubscription(topics=topics), 0)


def read_subscription(data: bytes) -> Sequence[str]:
    """The topics that a member subscribes to.

    Any version can be read as version 0, since later ones only add fields at the end.
    """
    return codec.decode(wire.ConsumerProtocolSubscription, 0, data).topics


def write_assignment(names: Sequence[TopicPartition]) -> bytes:
    topics = [wire.ConsumerProtocolTopic(name=t, partitions=held) for t, held in by_topic(names)]
    return codec.encode(wire.ConsumerProtocolAssignment(topics=topics), 0)


def read_assignment(data: bytes) -> list[TopicPartition]:
    topics = codec.decode(wire.ConsumerProtocolAssignment, 0, data).topics if data else ()
    return [TopicPartition(topic.name, index) for topic in topics for index in topic.partitions]


def assign_ranges(
    subscriptions: Mapping[str, Sequence[str]], counts: Mapping[str, int]
) -> dict[str, list[TopicPartition]]:
    """Give each subscriber of a topic a range of its partitions, as Kafka's RangeAssignor does.

    If they do not divide evenly, the first members get one more. `counts` has each topic's
    partitions.
    """
    shares: dict[str, list[TopicPartition]] = {member: [] for member in subscriptions}
    for topic, count in counts.items():
        members = sorted(member for member, topics in subscriptions.items() if topic in topics)
        for rank, member in enumerate(members):
            each, extra = divmod(count, len(members))
            first = rank * each + min(rank, extra)
            run = range(first, first + each + (rank < extra))
            shares[member] += (TopicPartition(topic, index) for index in run)
    return shares
