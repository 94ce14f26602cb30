"""The scale benchmark's work for one broker: passes over its partitions, connections or groups.

Each pass touches every one of them in turn, which is the worst order for any cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from benchmarks.frame import Figures
from benchmarks.loads import SMALL
from benchmarks.scale_replay import Line, Turn, replay
from protocol.errors import Code
from protocol.messages import fetch, produce
from protocol.messages.admin.topics import CreatableTopic, CreateTopicsRequest
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_membership, group_offsets
from protocol.names import TopicPartition, by_topic
from protocol.records.batch import batches
from tests.harness.requests import FETCH_BY_NAME, check, connect_to, describe
from tests.harness.servers.server import Server
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

TOPIC_PARTITIONS = 100
IN_FLIGHT = 50


class Load(ABC):
    SMALL: ClassVar[int]  # the count on the small side
    TURNS: ClassVar[int]  # the count times the passes, which is the same on both sides

    def __init__(self, broker: Server, count: int, passes: int) -> None:
        self.count = count
        self._broker = broker
        self._passes = passes
        self._rounds = 0
        self._lines: list[Line] = []

    @abstractmethod
    def one_round(self) -> Figures: ...

    def close(self) -> None:
        for line in self._lines:
            line.wire.close()

    def _connect(self) -> Line:
        self._lines.append(Line(self._broker.address))
        return self._lines[-1]

    def _next_passes(self) -> range:
        self._rounds += 1
        return range((self._rounds - 1) * self._passes, self._rounds * self._passes)


class Partitions(Load):
    """A request writes a batch of ten 100-byte records to each of ten partitions, or reads them."""

    SMALL = 1000
    TURNS = 100_000
    RECORDS = 10
    WIDTH = 10

    def __init__(self, broker: Server, count: int, passes: int) -> None:
        super().__init__(broker, count, passes)
        names = create_partitions(broker.address, count)
        self._slices = [names[at : at + self.WIDTH] for at in range(0, count, self.WIDTH)]
        self._line = self._connect()

    def one_round(self) -> Figures:
        batch, prepare = SMALL.batch(self.RECORDS), self._line.prepare
        writes = [prepare(write_to(names, batch)) for names in self._slices] * self._passes
        reads = [
            prepare(read_from(names, number * self.RECORDS, len(batch)), FETCH_BY_NAME)
            for number in self._next_passes()
            for names in self._slices
        ]
        producing, outcomes = replay(self._broker, "produce", writes, in_flight=8)
        check_writes(outcomes)
        fetching, found = replay(self._broker, "fetch", reads, in_flight=8)
        assert count_records(found) == self.count * self._passes * self.RECORDS
        return producing | fetching


class Connections(Load):
    """A request writes one 100-byte record, to one of ten partitions."""

    SMALL = 500
    TURNS = 40_000
    PARTITIONS = 10

    def __init__(self, broker: Server, count: int, passes: int) -> None:
        super().__init__(broker, count, passes)
        self._names = create_partitions(broker.address, self.PARTITIONS)
        batch = SMALL.batch()
        self._turns = [
            self._connect().prepare(write_to([self._names[number % self.PARTITIONS]], batch))
            for number in range(count)
        ]
        self._read = dict.fromkeys(self._names, 0)

    def one_round(self) -> Figures:
        figures, outcomes = replay(self._broker, "produce", self._turns * self._passes, IN_FLIGHT)
        check_writes(outcomes)
        with Wire(self._broker.address) as wire:
            for name, offset in self._read.items():
                found = wire.call(read_from([name], offset, 16 << 20), FETCH_BY_NAME)
                self._read[name] += count_records([found])
        assert sum(self._read.values()) == self.count * self._next_passes().stop
        return figures


class Groups(Load):
    """Each group has two members, with a connection each. They heartbeat and commit by turns."""

    SMALL = 100
    TURNS = 5000
    MEMBERS = 2

    def __init__(self, broker: Server, count: int, passes: int) -> None:
        super().__init__(broker, count, passes)
        self._names = create_partitions(broker.address, self.MEMBERS)
        self._groups = [f"group-{number}" for number in range(count)]
        with Wire(broker.address) as wire:
            finding = FindCoordinatorRequest(coordinator_keys=self._groups)
            eventually(lambda: not any(c.error_code for c in wire.call(finding).coordinators))
            eventually(lambda: not any(group.error_code for group in self._committed(wire)))
        joining = {group: self._join(group) for group in self._groups}
        self._members = [
            each for group, lines in joining.items() for each in self._sync(group, lines)
        ]

    def one_round(self) -> Figures:
        turns: list[Turn] = []
        for offset in self._next_passes():
            turns += (line.prepare(beat) for line, beat, _ in self._members)
            turns += (
                line.prepare(_commit(beat, name, offset)) for line, beat, name in self._members
            )
        figures, outcomes = replay(self._broker, "heartbeat and commit", turns, IN_FLIGHT)
        for outcome in outcomes:
            beats = isinstance(outcome, group_membership.HeartbeatResponse)
            result = outcome if beats else outcome.topics[0].partitions[0]
            check(result.error_code, type(outcome).__name__)
        with Wire(self._broker.address) as wire:
            topics = [topic for group in self._committed(wire) for topic in group.topics]
        found = [each.committed_offset for topic in topics for each in topic.partitions]
        assert found == [offset] * len(self._members), "A member's last commit is missing."
        return figures

    def _committed(self, wire: Wire) -> Sequence[group_offsets.OffsetFetchResponseGroup]:
        wanted = [group_offsets.OffsetFetchRequestGroup(group_id=group) for group in self._groups]
        return wire.call(group_offsets.OffsetFetchRequest(groups=wanted)).groups

    def _join(self, group: str) -> list[Line]:
        lines = [self._connect() for _ in range(self.MEMBERS)]
        refusals = [line.wire.call(_join(group, "")) for line in lines]
        for line, refusal in zip(lines, refusals, strict=True):
            assert refusal.error_code == Code.MEMBER_ID_REQUIRED
            line.wire.send(_join(group, refusal.member_id))
        return lines

    def _sync(
        self, group: str, lines: Sequence[Line]
    ) -> list[tuple[Line, group_membership.HeartbeatRequest, TopicPartition]]:
        joined = [line.wire.receive() for line in lines]
        for each in joined:
            check(each.error_code, "JoinGroup")
        [generation] = {each.generation_id for each in joined}
        ids = [each.member_id for each in joined]
        shares = [
            group_membership.SyncGroupRequestAssignment(member_id=i, assignment=b"share")
            for i in ids
        ]
        members = []
        for line, member_id, name in zip(lines, ids, self._names, strict=True):
            line.wire.send(
                group_membership.SyncGroupRequest(
                    group_id=group,
                    generation_id=generation,
                    member_id=member_id,
                    protocol_type="bench",
                    protocol_name="range",
                    assignments=shares,
                )
            )
            beat = group_membership.HeartbeatRequest(
                group_id=group, generation_id=generation, member_id=member_id
            )
            members.append((line, beat, name))
        for line in lines:
            check(line.wire.receive().error_code, "SyncGroup")
        return members


def _join(group: str, member_id: str) -> group_membership.JoinGroupRequest:
    return group_membership.JoinGroupRequest(
        group_id=group,
        session_timeout_ms=45_000,
        rebalance_timeout_ms=45_000,
        member_id=member_id,
        protocol_type="bench",
        protocols=[group_membership.JoinGroupRequestProtocol(name="range", metadata=b"")],
    )


def _commit(
    member: group_membership.HeartbeatRequest, name: TopicPartition, offset: int
) -> group_offsets.OffsetCommitRequest:
    position = group_offsets.OffsetCommitRequestPartition(
        partition_index=name.partition, committed_offset=offset
    )
    return group_offsets.OffsetCommitRequest(
        group_id=member.group_id,
        generation_id_or_member_epoch=member.generation_id,
        member_id=member.member_id,
        topics=[group_offsets.OffsetCommitRequestTopic(name=name.topic, partitions=[position])],
    )


def create_partitions(address: str, count: int, replicas: int = 1) -> list[TopicPartition]:
    """So many, in topics of a hundred. The controller answers once its brokers have them."""
    names = [
        TopicPartition(f"scale-{n // TOPIC_PARTITIONS}", n % TOPIC_PARTITIONS) for n in range(count)
    ]
    new = [
        CreatableTopic(
            name=topic,
            num_partitions=len(indexes),
            replication_factor=replicas,
            assignments=[],
            configs=[],
        )
        for topic, indexes in by_topic(names)
    ]
    with Wire(address) as wire, connect_to(wire, describe(wire).controller_id) as controller:
        for outcome in controller.call(CreateTopicsRequest(topics=new, timeout_ms=110_000)).topics:
            check(outcome.error_code, f"Creating {outcome.name} ({outcome.error_message})")
    return names


def write_to(names: Iterable[TopicPartition], batch: bytearray) -> produce.ProduceRequest:
    topics = by_topic(
        (topic, produce.PartitionProduceData(index=index, records=memoryview(batch)))
        for topic, index in names
    )
    data = [produce.TopicProduceData(name=topic, partition_data=items) for topic, items in topics]
    return produce.ProduceRequest(acks=-1, timeout_ms=60_000, topic_data=data)


def check_writes(responses: Iterable[produce.ProduceResponse]) -> None:
    for response in responses:
        for topic in response.responses:
            for outcome in topic.partition_responses:
                check(outcome.error_code, "Produce")


def read_from(names: Iterable[TopicPartition], offset: int, max_bytes: int) -> fetch.FetchRequest:
    topics = by_topic(
        (
            topic,
            fetch.FetchPartition(partition=i, fetch_offset=offset, partition_max_bytes=max_bytes),
        )
        for topic, i in names
    )
    wanted = [fetch.FetchTopic(topic=topic, partitions=items) for topic, items in topics]
    return fetch.FetchRequest(max_wait_ms=0, min_bytes=0, topics=wanted)


def count_records(responses: Iterable[fetch.FetchResponse]) -> int:
    count = 0
    for response in responses:
        for found in (found for topic in response.responses for found in topic.partitions):
            check(found.error_code, "Fetch")
            assert isinstance(found.records, memoryview)
            count += sum(header.last_offset_delta + 1 for header, _ in batches(found.records))
    return count
