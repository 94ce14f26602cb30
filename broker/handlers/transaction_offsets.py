"""TxnOffsetCommit 0-4: a group's offsets, which take effect when their transaction commits.

Version 3 names the member and its generation, so that the group can fence a zombie. Version 4
understands TRANSACTION_ABORTABLE.
"""

from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.offsets import Place
from broker.coordinators.groups.records import OffsetValue
from broker.coordinators.groups.registry import Registry
from broker.coordinators.machine import Step
from broker.coordinators.shards import Shard
from broker.coordinators.transactions.records import Identity
from broker.coordinators.transactions.verification import Verification, Verifier
from broker.handlers.group_offsets import unusable
from broker.handlers.transactions import offsets_denial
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
        self, groups: GroupCoordinator, verifier: Verifier, authorizer: Authorizer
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
        commit = _Commit(self._groups, request, errors)
        if not request.group_id or not commit.known:
            return commit.response(Code.INVALID_GROUP_ID)
        if not (shard := self._groups.shards.of(request.group_id)):
            return commit.response(Code.NOT_COORDINATOR)
        check = self._verifier.start(
            request.transactional_id,
            commit.producer,
            [shard.partition],
            knows_abortable=context.version >= 4,
        )
        return commit.write(shard, check) if check.answer.done else commit.wait(shard, check)


class _Commit:
    """One request."""

    def __init__(
        self, groups: GroupCoordinator, request: TxnOffsetCommitRequest, errors: dict[Place, int]
    ) -> None:
        self._request = request
        self._metadata_max_bytes = groups.config.metadata_max_bytes
        self.producer = Identity(request.producer_id, request.producer_epoch)
        given = {(t.name, p.partition_index): p for t in request.topics for p in t.partitions}
        self._errors = errors
        self.known = {at: partition for at, partition in given.items() if at not in self._errors}

    async def wait(
        self, shard: Shard[Registry], check: Verification
    ) -> DelayedResponse[TxnOffsetCommitResponse]:
        await check.answer.wait()
        return self.write(shard, check)

    def write(
        self, shard: Shard[Registry], check: Verification
    ) -> DelayedResponse[TxnOffsetCommitResponse]:
        def decide(registry: Registry, step: Step) -> TxnOffsetCommitResponse:
            try:
                check.confirm(shard.partition, self.producer)
            except KafkaError as error:
                if error.code != Code.NOT_ENOUGH_REPLICAS:
                    raise
                return self.response(Code.COORDINATOR_LOAD_IN_PROGRESS)
            request = self._request
            registry.admit_transactional_commit(
                request.group_id,
                request.member_id,
                request.group_instance_id,
                request.generation_id,
                self.known,
            )
            step.producer = self.producer
            registry.commit(step, request.group_id, self._values(step.now_ms))
            return self.response(Code.NONE)

        return shard.ask(decide, self.response)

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

    def _values(self, now_ms: int) -> dict[Place, OffsetValue]:
        values = {}
        for place, partition in self.known.items():
            text = partition.committed_metadata or ""
            if len(text) > self._metadata_max_bytes:
                self._errors[place] = Code.OFFSET_METADATA_TOO_LARGE
                continue
            values[place] = OffsetValue(
                offset=partition.committed_offset,
                leader_epoch=max(partition.committed_leader_epoch, -1),
                metadata=text,
                commit_timestamp=now_ms,
            )
        return values
