"""The group coordinator, on the partitions of `__consumer_offsets` that we lead."""

from collections.abc import Callable
from typing import TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.chain import Chain, run_chain
from broker.coordinators.runtime.runtime import CoordinatorRuntime, ShardRunner
from broker.coordinators.runtime.shard import Effects, Waiter
from broker.network.request_context import DelayedResponse
from broker.replication.replica_manager import ReplicaManager
from host import Host
from protocol.errors import Code
from protocol.names import OFFSETS_TOPIC

R = TypeVar("R")

MAX_PREFIX_LENGTH = 1000  # the longest client id and a UUID would not fit in one string


class GroupCoordinator:
    def __init__(
        self,
        host: Host,
        config: GroupCoordinatorConfig,
        replicas: ReplicaManager,
        cluster_view: MetadataCache,
    ) -> None:
        self.config = config
        self.has_partition = cluster_view.has_partition
        self._host = host
        self._metadata = cluster_view
        self.runtime: CoordinatorRuntime[GroupMetadataManager] = CoordinatorRuntime(
            host,
            OFFSETS_TOPIC,
            self._new_manager,
            config.commit_timeout_ms,
            replicas,
            cluster_view,
        )
        cluster_view.on_topics_deleted.append(self._forget_topics)

    def ask(
        self,
        group_id: str,
        decide: Callable[[GroupMetadataManager, Effects], R],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request whose reply is what `decide` returns."""
        return self.submit(
            group_id,
            lambda manager, effects, waiter: effects.reply(waiter, decide(manager, effects)),
            refusal,
        )

    def submit(
        self,
        group_id: str,
        decide: Callable[[GroupMetadataManager, Effects, Waiter[R]], None],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request that its group may hold."""
        if runner := self.runtime.of(group_id):
            return runner.submit(decide, refusal)
        return DelayedResponse.of(refusal(Code.NOT_COORDINATOR))

    def run_chain(
        self,
        group_id: str,
        chain: Callable[[GroupMetadataManager], Chain[R]],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request that takes several decisions."""
        runner = self.runtime.of(group_id)
        return (
            run_chain(runner, chain, refusal)
            if runner
            else DelayedResponse.of(refusal(Code.NOT_COORDINATOR))
        )

    def consumer_group(self, group_id: str) -> ConsumerGroup | None:
        """For choosing how to serve a request. Only a decision may change the group."""
        runner = self.runtime.of(group_id)
        return runner.shard.consumer_group(group_id) if runner and runner.shard else None

    def new_member_id(self, prefix: str) -> str:
        """The prefix and a UUID. Assignors sort by member id, so the prefix groups a client's."""
        digits = self._host.new_uuid().hex()
        parts = digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]
        return "-".join((prefix[:MAX_PREFIX_LENGTH], *parts))

    def _new_manager(self, runner: ShardRunner[GroupMetadataManager]) -> GroupMetadataManager:
        return GroupMetadataManager(
            self.config, self._metadata, lambda: self.runtime.knows_topics(runner)
        )

    def _forget_topics(self, topics: list[str]) -> None:
        for runner in self.runtime.all():
            runner.tell(lambda manager, effects: manager.delete_topics(effects, topics))
