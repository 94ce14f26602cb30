"""TxnOffsetCommit 0-4: a group's offsets, which take effect when their transaction commits.

Version 3 names the member and its generation, so that the group can fence a zombie. Version 4
understands TRANSACTION_ABORTABLE.
"""

from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.offsets.committed import PartitionKey
from broker.coordinators.groups.records import OffsetCommitValue
from broker.coordinators.runtime.runtime import ShardRunner
from broker.coordinators.runtime.shard import Effects
from broker.coordinators.transactions.records import ProducerIdAndEpoch
from broker.coordinators.transactions.verification import TransactionVerifier, VerificationGuard
from broker.handlers.groups.offset_commit import unusable
from broker.handlers.transactions.add_partitions_to_txn import offsets_denial
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_offsets import (
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
    TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
)


class TransactionOffsets:
    def __init__(
        self, groups: GroupCoordinator, verifier: TransactionVerifier, authorizer: Authorizer
    ) -> None:
        self._authorizer = authorizer
        self._groups = groups
        self._verifier = verifier

    def commit(
        self, context: RequestContext, request: TxnOffsetCommitRequest
    ) -> Answer[TxnOffsetCommitResponse]:
        given = [(t.name, p.partition_index) for t in request.topics for p in t.partitions]
        if code := offsets_denial(
            self._authorizer, context, request.transactional_id, request.group_id
        ):
            errors = dict.fromkeys(given, code)
        else:
            errors = unusable(context, given, self._groups, self._authorizer)
        commit = _TxnOffsetCommit(self._groups, request, errors)
        if not request.group_id or not commit.known:
            return commit.response(Code.INVALID_GROUP_ID)
        if not (runner := self._groups.runtime.of(request.group_id)):
            return commit.response(Code.NOT_COORDINATOR)
        check = self._verifier.start(
            request.transactional_id,
            commit.producer,
            [runner.partition],
            knows_abortable=context.version >= 4,
        )
        return commit.write(runner, check) if check.answer.done else commit.wait(runner, check)


class _TxnOffsetCommit:
    """One request."""

    def __init__(
        self,
        groups: GroupCoordinator,
        request: TxnOffsetCommitRequest,
        errors: dict[PartitionKey, int],
    ) -> None:
        self._request = request
        self._metadata_max_bytes = groups.config.metadata_max_bytes
        self.producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        given = {(t.name, p.partition_index): p for t in request.topics for p in t.partitions}
        self._errors = errors
        self.known = {at: partition for at, partition in given.items() if at not in self._errors}

    async def wait(
        self, runner: ShardRunner[GroupMetadataManager], check: VerificationGuard
    ) -> DelayedResponse[TxnOffsetCommitResponse]:
        await check.answer.wait()
        return self.write(runner, check)

    def write(
        self, runner: ShardRunner[GroupMetadataManager], check: VerificationGuard
    ) -> DelayedResponse[TxnOffsetCommitResponse]:
        def decide(manager: GroupMetadataManager, effects: Effects) -> TxnOffsetCommitResponse:
            try:
                check.confirm(runner.partition, self.producer)
            except KafkaError as error:
                if error.code != Code.NOT_ENOUGH_REPLICAS:
                    raise
                return self.response(Code.COORDINATOR_LOAD_IN_PROGRESS)
            request = self._request
            manager.validate_transactional_commit(
                request.group_id,
                request.member_id,
                request.group_instance_id,
                request.generation_id,
                self.known,
            )
            effects.producer = self.producer
            manager.commit(effects, request.group_id, self._values(effects.now_ms))
            return self.response(Code.NONE)

        return runner.ask(decide, self.response)

    def response(self, code: int) -> TxnOffsetCommitResponse:
        topics = [
            OffsetCommitResponseTopic(
                name=topic.name,
                partitions=[
                    OffsetCommitResponsePartition(
                        partition_index=item.partition_index,
                        error_code=self._errors.get((topic.name, item.partition_index), code),
                    )
                    for item in topic.partitions
                ],
            )
            for topic in self._request.topics
        ]
        return TxnOffsetCommitResponse(topics=topics)

    def _values(self, now_ms: int) -> dict[PartitionKey, OffsetCommitValue]:
        values = {}
        for place, partition in self.known.items():
            text = partition.committed_metadata or ""
            if len(text) > self._metadata_max_bytes:
                self._errors[place] = Code.OFFSET_METADATA_TOO_LARGE
                continue
            values[place] = OffsetCommitValue(
                offset=partition.committed_offset,
                leader_epoch=max(partition.committed_leader_epoch, -1),
                metadata=text,
                commit_timestamp=now_ms,
            )
        return values
