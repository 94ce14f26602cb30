"""The transaction coordinator: a `Ledger` on the shards of `__transaction_state` that we lead."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.producer_ids import ProducerIdManager
from broker.coordinators.machine import Step
from broker.coordinators.shards import Shard, Shards
from broker.coordinators.transactions.config import TransactionConfig
from broker.coordinators.transactions.ledger import Entry, Ledger
from broker.coordinators.transactions.markers import Ending, Markers
from broker.coordinators.transactions.records import Identity, State, Status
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
        config: TransactionConfig,
        replicas: ReplicaManager,
        metadata: MetadataCache,
        markers: Markers,
    ) -> None:
        self.metadata = metadata
        self._config = config
        self._tasks = host.tasks
        self._markers = markers
        self.shards: Shards[Ledger] = Shards(
            host,
            TRANSACTIONS_TOPIC,
            lambda shard: Ledger(config, partial(self._deliver, shard)),
            WRITE_TIMEOUT_MS,
            replicas,
            metadata,
        )

    def ask(
        self,
        transactional_id: str,
        decide: Callable[[Ledger, Step], R],
        refusal: Callable[[int], R],
    ) -> DelayedResponse[R]:
        """Serve a request whose reply is what `decide` returns."""
        if transactional_id and (shard := self.shards.of(transactional_id)):
            return shard.submit(
                lambda ledger, step, waiter: ledger.serve(step, waiter, transactional_id, decide),
                refusal,
            )
        refused: DelayedResponse[R] = DelayedResponse()
        refused.resolve(refusal(Code.NOT_COORDINATOR if transactional_id else Code.INVALID_REQUEST))
        return refused

    async def initialize(
        self,
        transactional_id: str,
        timeout_ms: int,
        claimed: tuple[int, int] | None,
        ids: ProducerIdManager,
    ) -> Identity:
        """The id and epoch of a transactional id's new producer. Raises KafkaError."""
        if transactional_id and not 0 < timeout_ms <= self._config.max_timeout_ms:
            raise KafkaError(Code.INVALID_TRANSACTION_TIMEOUT)
        claim = Identity(*claimed) if claimed else None
        unused_id = None

        def decide(ledger: Ledger, step: Step) -> Identity | KafkaError | None:
            return ledger.initialize(step, transactional_id, timeout_ms, claim, unused_id)

        while (outcome := await self.ask(transactional_id, decide, KafkaError).wait()) is None:
            unused_id = await ids.take()
        if isinstance(outcome, KafkaError):
            raise outcome
        return outcome

    def verify(
        self, transactional_id: str, producer: Identity, partitions: Sequence[TopicPartition]
    ) -> DelayedResponse[dict[TopicPartition, int]]:
        """An error code for each partition, which is NONE if it is in the open transaction."""

        def decide(ledger: Ledger, step: Step) -> dict[TopicPartition, int]:
            added = set(ledger.partitions_of(transactional_id, producer))
            return {p: Code.NONE if p in added else Code.TRANSACTION_ABORTABLE for p in partitions}

        return self.ask(transactional_id, decide, lambda code: dict.fromkeys(partitions, code))

    def _deliver(
        self, shard: Shard[Ledger], ledger: Ledger, entry: Entry, status: Status, code: int
    ) -> None:
        """One round of markers. Both halves are deferred, as they may be called amid an append."""

        def is_current() -> bool:
            return shard.machine is ledger and entry.status == status

        def report(unmarked: list[TopicPartition] | None) -> None:
            if is_current():
                shard.tell(lambda ledger, step: ledger.marked(step, entry, unmarked))

        def send() -> None:
            if code or not self.shards.knows_topics(shard):
                report(None)
            elif is_current():
                commit = status.state is State.PREPARE_COMMIT
                ending = Ending(status.producer, commit, shard.partition.leader_epoch)
                sent = self._markers.send(ending, entry.unmarked)
                sent.then(lambda unmarked: self._tasks.soon(partial(report, unmarked)))

        if is_current():  # or else the log refused the Prepare record
            self._tasks.soon(send)
