"""The transaction coordinator's front, which handlers call: Kafka's TransactionCoordinator.

It takes each request to the `TransactionStateManager` that holds its transactional id, and sends
the markers that a manager asks for.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.producer_ids import ProducerIdManager
from broker.coordinators.runtime.limits import Charges, PrincipalLimit
from broker.coordinators.runtime.runner import CoordinatorSpec, ShardRunner
from broker.coordinators.runtime.runtime import CoordinatorRuntime
from broker.coordinators.runtime.shard import Effects, Waiter
from broker.coordinators.transactions.config import TransactionCoordinatorConfig
from broker.coordinators.transactions.markers import TransactionMarkerChannel, TxnMarker
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch, TransactionState
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.network.request_context import DelayedResponse
from broker.replication.replica_manager import ReplicaManager
from host import Host
from protocol.errors import Code, KafkaError
from protocol.names import TRANSACTIONS_TOPIC, TopicPartition

R = TypeVar("R")
Manager: TypeAlias = TransactionStateManager

WRITE_TIMEOUT_MS = 15_000  # long enough for a dead follower to be removed from the ISR


class TransactionCoordinator:
    def __init__(
        self,
        host: Host,
        config: TransactionCoordinatorConfig,
        replicas: ReplicaManager,
        metadata: MetadataCache,
        markers: TransactionMarkerChannel,
    ) -> None:
        self.metadata = metadata
        self._config = config
        self._markers = markers
        self.limit = PrincipalLimit(
            host.clock,
            "transactional ids",
            "transaction.max.state.bytes.per.principal",
            config.bytes_per_principal,
        )

        def new_shard(_: ShardRunner[Manager]) -> Manager:
            return Manager(config, Charges(self.limit))

        spec = CoordinatorSpec(TRANSACTIONS_TOPIC, WRITE_TIMEOUT_MS, new_shard, self._send_markers)
        self.runtime = CoordinatorRuntime(host, spec, replicas, metadata)

    def ask(
        self, txn_id: str, decide: Callable[[Manager, Effects], R], refusal: Callable[[int], R]
    ) -> DelayedResponse[R]:
        """Serve a request. Its reply is what `decide` returns, or `refusal` of an error code."""

        def serve(manager: Manager, effects: Effects, waiter: Waiter[R]) -> None:
            manager.serve(effects, waiter, txn_id, partial(decide, manager))

        if txn_id and (runner := self.runtime.of(txn_id)):
            return runner.submit(serve, refusal)
        return DelayedResponse.of(refusal(Code.NOT_COORDINATOR if txn_id else Code.INVALID_REQUEST))

    async def init_producer(
        self,
        txn_id: str,
        timeout_ms: int,
        claimed: ProducerIdAndEpoch | None,
        ids: ProducerIdManager,
        principal: str,
    ) -> ProducerIdAndEpoch:
        """Return the id and epoch of a transactional id's new producer. Raises KafkaError."""
        if txn_id and not 0 < timeout_ms <= self._config.max_timeout_ms:
            raise KafkaError(Code.INVALID_TRANSACTION_TIMEOUT)
        unused_id = None

        def decide(manager: Manager, effects: Effects) -> ProducerIdAndEpoch | KafkaError | None:
            return manager.init_producer(effects, txn_id, timeout_ms, claimed, unused_id, principal)

        # A decision cannot wait for the controller. So if it needs a fresh producer id, it says so
        # by returning None, and is run again with one.
        while (outcome := await self.ask(txn_id, decide, KafkaError).wait()) is None:
            unused_id = await ids.take()
        if isinstance(outcome, KafkaError):
            raise outcome
        return outcome

    def add_partitions(
        self,
        txn_id: str,
        producer: ProducerIdAndEpoch,
        names: Sequence[TopicPartition],
        connection: Hashable,
        response: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Add partitions to the producer's transaction. `response` is given the error code."""

        def decide(manager: Manager, effects: Effects) -> R:
            manager.add_partitions(effects, txn_id, producer, names, connection)
            return response(Code.NONE)

        return self.ask(txn_id, decide, response)

    def verify(
        self, txn_id: str, producer: ProducerIdAndEpoch, names: Sequence[TopicPartition]
    ) -> DelayedResponse[dict[TopicPartition, int]]:
        """Give each partition an error code, which is NONE if it is in the open transaction."""

        def decide(manager: Manager, _: Effects) -> dict[TopicPartition, int]:
            added = manager.partitions_of(txn_id, producer)
            return {p: Code.NONE if p in added else Code.TRANSACTION_ABORTABLE for p in names}

        return self.ask(txn_id, decide, lambda code: dict.fromkeys(names, code))

    def _send_markers(
        self, runner: ShardRunner[Manager], manager: Manager, txn_id: str, code: int
    ) -> None:
        """Try once to write a decided transaction's markers, and tell its manager the outcome.

        `code` says whether the decision is committed. Each half goes through the work queue,
        because it is called for in the middle of an append. The shard may be unloaded before any
        step. No marker may follow then, since it could end the producer's next transaction.
        """

        def send() -> Iterator[None]:
            if code or not runner.knows_topics():  # or a new topic would be skipped as deleted
                yield from report(None)
            elif runner.shard is manager:
                txn = manager.transactions[txn_id]
                commit = txn.status.state is TransactionState.PREPARE_COMMIT
                marker = TxnMarker(txn.status.producer, commit, runner.partition.leader_epoch)
                steps = self._markers.send(marker, txn.unmarked)
                try:
                    while runner.shard is manager:
                        next(steps)
                        yield
                except StopIteration as end:
                    end.value.then(lambda unmarked: runner.work.add(report(unmarked)))

        def report(unmarked: list[TopicPartition] | None) -> Iterator[None]:
            if runner.shard is manager:
                runner.tell(lambda _, effects: manager.on_markers_sent(effects, txn_id, unmarked))
            yield

        runner.work.add(send())
