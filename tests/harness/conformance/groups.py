"""A group on a cluster, set up and inspected with raw requests."""

from protocol.errors import Code
from protocol.messages.groups.group_offsets import OffsetFetchRequest
from tests.harness.groups.requests import Requests, codes
from tests.harness.servers.cluster import Cluster
from tests.harness.transactions.session import coordinator_of, patiently
from tests.harness.wire import Wire

INSTANCE = "the-instance"


class Group:
    """It has the name of the topic that it reads."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._requests = cluster, Requests(name, name)
        with Wire(cluster[1].address) as wire:
            self.coordinator = coordinator_of(wire, name, 0)
        assert patiently(lambda: self._fetch().error_code) == Code.NONE

    def _call(self, request, version=None):
        return self._cluster.call(self.coordinator, request, version)

    def _fetch(self):
        return self._call(OffsetFetchRequest(group_id=self._requests.group, topics=None), 7)

    def commit(self, offset: int) -> None:
        assert codes(self._call(self._requests.commit(offset))) == [Code.NONE]

    def offsets(self) -> list[int]:
        """The committed offsets, in the order of their partitions."""
        found = [partition for topic in self._fetch().topics for partition in topic.partitions]
        return [p.committed_offset for p in sorted(found, key=lambda p: p.partition_index)]

    def join(self) -> None:
        """Give the group a static member that owns nothing and outlasts the test."""
        joined = self._call(self._requests.join(instance=INSTANCE, session_timeout_ms=300_000))
        self._member = joined.member_id, joined.generation_id
        assert self._call(self._requests.sync(*self._member, {}, INSTANCE)).error_code == Code.NONE

    def has_its_member(self) -> bool:
        return not self._call(self._requests.heartbeat(*self._member, INSTANCE)).error_code
