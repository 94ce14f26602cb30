"""The members of a classic group. Kafka's class for one of them is ClassicGroupMember.

A member names the protocols that it supports, each with metadata that is meant for the group's
leader. For a consumer, a protocol is an assignor, and the metadata is its subscription.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple, Self

from broker.coordinators.groups.records import GroupMetadataMember
from protocol.codec import decode
from protocol.errors import Code, KafkaError, WireError
from protocol.wire import Int16, Message


class _SubscribedTopics(Message):
    """The fields with which every version of a consumer's metadata begins."""

    version: Int16
    topics: Sequence[str]


class ClassicMember(GroupMetadataMember):
    """A member's stored fields, and what its coordinator knows beyond those."""

    protocols: Mapping[str, bytes]  # name and metadata, the most preferred first
    deadline_ms: int = 0  # when its session ends
    is_new: bool = False  # it has not been part of a generation yet

    @classmethod
    def restored(cls, value: GroupMetadataMember, protocol: str) -> Self:
        member = cls(**asdict(value), protocols={protocol: value.subscription})
        if member.rebalance_timeout_ms < 0:  # the oldest records have none
            member.rebalance_timeout_ms = member.session_timeout_ms
        return member

    def stored(self, protocol: str) -> GroupMetadataMember:
        return replace(self, subscription=self.protocols[protocol])


class JoinRequest(NamedTuple):
    """What a JoinGroup asks for, once its handler has checked it."""

    member: ClassicMember
    has_id: bool  # if the request had none, `member` has been given a new one
    protocol_type: str
    version: int


class ClassicMembers:
    """A group's members, in the order of their arrival.

    They always share at least one protocol. A count of each protocol's supporters lets a join check
    that without looking at every member.
    """

    __slots__ = ("_by_id", "_by_instance", "_supporters")

    def __init__(self) -> None:
        self._by_id: dict[str, ClassicMember] = {}
        self._by_instance: dict[str, ClassicMember] = {}
        self._supporters: Counter[str] = Counter()  # how many members support each protocol

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[ClassicMember]:
        return iter(self._by_id.values())

    def get(self, member_id: str) -> ClassicMember | None:
        return self._by_id.get(member_id)

    def static(self, instance_id: str | None) -> ClassicMember | None:
        """Return the static member that has this instance id, if there is one."""
        return None if instance_id is None else self._by_instance.get(instance_id)

    def identify(self, member_id: str, instance_id: str | None) -> ClassicMember:
        """Return the member that a request comes from. Raises KafkaError.

        A static member is fenced if its instance has joined again under another member id.
        """
        member = self.get(member_id) if instance_id is None else self.static(instance_id)
        if member is None:
            raise KafkaError(Code.UNKNOWN_MEMBER_ID)
        if member.id != member_id:
            raise KafkaError(Code.FENCED_INSTANCE_ID)
        return member

    def add(self, member: ClassicMember) -> None:
        self._by_id[member.id] = member
        if member.instance_id is not None:
            self._by_instance[member.instance_id] = member
        self._supporters.update(member.protocols.keys())

    def remove(self, member: ClassicMember) -> None:
        del self._by_id[member.id]
        if member.instance_id is not None:
            del self._by_instance[member.instance_id]
        self._uncount_protocols(member)

    def update(self, member: ClassicMember, asked: ClassicMember) -> None:
        """Take over the protocols and timeouts of a member's new JoinGroup."""
        self._uncount_protocols(member)
        self._supporters.update(asked.protocols.keys())
        member.protocols = asked.protocols
        member.session_timeout_ms = asked.session_timeout_ms
        member.rebalance_timeout_ms = asked.rebalance_timeout_ms

    def common(self, protocols: Mapping[str, bytes]) -> str | None:
        """Return the first of these protocols that every member supports."""
        return next((name for name in protocols if self._supporters[name] == len(self)), None)

    def elect_protocol(self, incumbent: str | None) -> str | None:
        """Let each member vote for its favourite common protocol. The incumbent wins a tie."""
        votes = Counter(self.common(member.protocols) for member in self)
        return max(votes, key=lambda name: (votes[name], name == incumbent), default=None)

    def rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self), default=0)

    def subscribed_topics(self) -> set[str] | None:
        """Return the topics of members that are consumers, or None if those cannot be read."""
        try:
            return {
                topic
                for member in self
                for metadata in member.protocols.values()
                for topic in decode(_SubscribedTopics, 0, metadata).topics
            }
        except WireError:
            return None

    def _uncount_protocols(self, member: ClassicMember) -> None:
        for name in member.protocols:
            self._supporters[name] -= 1
            if not self._supporters[name]:
                del self._supporters[name]
