"""Keeps a group's committed offsets from outlasting the records that they count.

Consumers may read acks=1 records that are only in the page cache. If a power loss took those
records and spared the commit, the group would skip the records that next get their offsets. So
before a commit is stored, this broker flushes those of its partitions with one replica that the
commit reaches into.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any

from broker.network.request_context import Handler, RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.messages.groups.group_offsets import OffsetCommitRequest, TxnOffsetCommitRequest
from storage.log.log import Log


def flush_before(commit: Handler, replicas: ReplicaManager, authorizer: Authorizer) -> Handler:
    """Wrap the handler of OffsetCommit or TxnOffsetCommit."""

    def handle(
        context: RequestContext, request: OffsetCommitRequest | TxnOffsetCommitRequest
    ) -> Any:
        logs = dict.fromkeys(
            partition.log
            for topic in request.topics
            for wanted in topic.partitions
            if (partition := replicas.partitions.get((topic.name, wanted.partition_index)))
            and partition.awaits_flush(
                min(wanted.committed_offset, partition.log.offsets.log_end_offset)
            )
            and authorizer.allows(context, Operation.READ, Resource.TOPIC, topic.name)
        )
        return after_flush(list(logs), context, request) if logs else commit(context, request)

    async def after_flush(logs: list[Log], context: RequestContext, request: object) -> Any:
        await asyncio.gather(*(log.flusher.complete() for log in logs))
        answer = commit(context, request)
        return await answer if isinstance(answer, Awaitable) else answer

    return handle
