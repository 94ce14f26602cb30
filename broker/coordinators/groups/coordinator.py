"""The group coordinator: a `Registry` on the shards of `__consumer_offsets` that we lead."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.config import GroupConfig
from broker.coordinators.groups.offsets import Commit
from broker.coordinators.groups.registry import Registry, topic_id
from broker.coordinators.groups.script import Script, perform
from broker.coordinators.machine import Step, Waiter
from broker.coordinators.shards import Shard, Shards
from broker.network.request_context import DelayedResponse
from broker.replication.replica_manager import ReplicaManager
from host import Host
from protocol.errors import Code, KafkaError
from protocol.names import OFFSETS_TOPIC

if TYPE_CHECKING:
    from broker.coordinators.groups.consumer.group import ConsumerGroup

R = TypeVar("R")

MAX_PREFIX_LENGTH = 1000  # the longest client id and a UUID would not fit in one string


class GroupCoordinator:
    def __init__(
        self, host: Host, config: GroupConfig, replicas: ReplicaManager, cluster_view: MetadataCache
    ) -> None:
        self.config = config
        self.has_partition = cluster_view.has_partition
        self._host = host
        self._metadata = cluster_view
        self.shards: Shards[Registry] = Shards(
            host,
            OFFSETS_TOPIC,
            self._new_registry,
            config.commit_timeout_ms,
            replicas,
            cluster_view,
        )
        cluster_view.on_topics_deleted.append(self._forget_topics)

    def ask(
        self,
        group_id: str,
        decide: Callable[[Registry, Step], R],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request whose reply is what `decide` returns."""
        return self.submit(
            group_id,
            lambda registry, step, waiter: step.reply(waiter, decide(registry, step)),
            refusal,
        )

    def submit(
        self,
        group_id: str,
        decide: Callable[[Registry, Step, Waiter[R]], None],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request that its group may hold."""
        if shard := self.shards.of(group_id):
            return shard.submit(decide, refusal)
        return DelayedResponse.of(refusal(Code.NOT_COORDINATOR))

    def perform(
        self,
        group_id: str,
        script: Callable[[Registry], Script[R]],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request that takes several decisions."""
        shard = self.shards.of(group_id)
        return (
            perform(shard, script, refusal)
            if shard
            else DelayedResponse.of(refusal(Code.NOT_COORDINATOR))
        )

    def consumer_group(self, group_id: str) -> "ConsumerGroup | None":
        """For choosing how to serve a request. Only a decision may change the group."""
        shard = self.shards.of(group_id)
        return shard.machine.consumer_group(group_id) if shard and shard.machine else None

    def new_member_id(self, prefix: str) -> str:
        """The prefix and a UUID. Assignors sort by member id, so the prefix groups a client's."""
        digits = self._host.new_uuid().hex()
        parts = digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]
        return "-".join((prefix[:MAX_PREFIX_LENGTH], *parts))

    def is_stale(self, group_id: str, topic: str, commit: Commit) -> bool:
        """Whether the commit was for a topic that has been deleted. Raises KafkaError.

        Such a commit is left if a crash or a change of coordinator came before its tombstone.
        """
        if commit.topic_id in (None, topic_id(self._metadata, topic)):
            return False
        if (shard := self.shards.of(group_id)) and self.shards.knows_topics(shard):
            return True
        raise KafkaError(Code.COORDINATOR_LOAD_IN_PROGRESS)

    def _new_registry(self, shard: Shard[Registry]) -> Registry:
        return Registry(self.config, self._metadata, lambda: self.shards.knows_topics(shard))

    def _forget_topics(self, topics: list[str]) -> None:
        for shard in self.shards.all():
            shard.tell(lambda registry, step: registry.delete_topics(step, topics))
