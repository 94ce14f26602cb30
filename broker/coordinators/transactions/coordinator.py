"""The transaction coordinator, on the partitions of `__transaction_state` that we lead."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.producer_ids import ProducerIdManager
from broker.coordinators.runtime.runtime import CoordinatorRuntime, ShardRunner
from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.config import TransactionCoordinatorConfig
from broker.coordinators.transactions.markers import TransactionMarkerChannel, TxnMarker
from broker.coordinators.transactions.records import ProducerIdAndEpoch, TransactionState, TxnStatus
from broker.coordinators.transactions.state_manager import (
    TransactionMetadata,
    TransactionStateManager,
)
from broker.network.request_context import DelayedResponse
from broker.replication.replica_manager import ReplicaManager
from host import Host
from protocol.errors import Code, KafkaError
from protocol.names import TRANSACTIONS_TOPIC, TopicPartition

R = TypeVar("R")

WRITE_TIMEOUT_MS = 15_000  # outlasts the removal of a dead follower from the ISR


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
        self._tasks = host.tasks
        self._markers = markers
        self.runtime: CoordinatorRuntime[TransactionStateManager] = CoordinatorRuntime(
            host,
            TRANSACTIONS_TOPIC,
            lambda runner: TransactionStateManager(config, partial(self._deliver, runner)),
            WRITE_TIMEOUT_MS,
            replicas,
            metadata,
        )

    def ask(
        self,
        transactional_id: str,
        decide: Callable[[TransactionStateManager, Effects], R],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request whose reply is what `decide` returns."""
        if transactional_id and (runner := self.runtime.of(transactional_id)):
            return runner.submit(
                lambda manager, effects, waiter: manager.serve(
                    effects, waiter, transactional_id, decide
                ),
                refusal,
            )
        refused: DelayedResponse[R] = DelayedResponse()
        refused.resolve(refusal(Code.NOT_COORDINATOR if transactional_id else Code.INVALID_REQUEST))
        return refused

    async def init_producer(
        self,
        transactional_id: str,
        timeout_ms: int,
        claimed: ProducerIdAndEpoch | None,
        ids: ProducerIdManager,
    ) -> ProducerIdAndEpoch:
        """The id and epoch of a transactional id's new producer. Raises KafkaError."""
        if transactional_id and not 0 < timeout_ms <= self._config.max_timeout_ms:
            raise KafkaError(Code.INVALID_TRANSACTION_TIMEOUT)
        unused_id = None

        def decide(
            manager: TransactionStateManager, effects: Effects
        ) -> ProducerIdAndEpoch | KafkaError | None:
            return manager.initialize(effects, transactional_id, timeout_ms, claimed, unused_id)

        while (outcome := await self.ask(transactional_id, decide, KafkaError).wait()) is None:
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

        def decide(manager: TransactionStateManager, effects: Effects) -> R:
            manager.add(effects, txn_id, producer, names, connection)
            return response(Code.NONE)

        return self.ask(txn_id, decide, response)

    def verify(
        self,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        partitions: Sequence[TopicPartition],
    ) -> DelayedResponse[dict[TopicPartition, int]]:
        """An error code for each partition, which is NONE if it is in the open transaction."""

        def decide(manager: TransactionStateManager, effects: Effects) -> dict[TopicPartition, int]:
            added = set(manager.partitions_of(transactional_id, producer))
            return {p: Code.NONE if p in added else Code.TRANSACTION_ABORTABLE for p in partitions}

        return self.ask(transactional_id, decide, lambda code: dict.fromkeys(partitions, code))

    def _deliver(
        self,
        runner: ShardRunner[TransactionStateManager],
        manager: TransactionStateManager,
        txn: TransactionMetadata,
        status: TxnStatus,
        code: int,
    ) -> None:
        """One round of markers. Both halves are deferred, as they may be called amid an append."""

        def is_current() -> bool:
            return runner.shard is manager and txn.status == status

        def report(unmarked: list[TopicPartition] | None) -> None:
            if is_current():
                runner.tell(lambda manager, effects: manager.marked(effects, txn, unmarked))

        def send() -> None:
            if code or not self.runtime.knows_topics(runner):
                report(None)
            elif is_current():
                commit = status.state is TransactionState.PREPARE_COMMIT
                marker = TxnMarker(status.producer, commit, runner.partition.leader_epoch)
                sent = self._markers.send(marker, txn.unmarked)
                sent.then(lambda unmarked: self._tasks.soon(partial(report, unmarked)))

        if is_current():  # or else the log refused the Prepare record
            self._tasks.soon(send)
