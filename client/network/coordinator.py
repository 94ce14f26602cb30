"""The broker in charge of a group or of a transactional id, followed as it moves."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from client.network.cluster import RETRY_MS, ClusterClient
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_offsets import OffsetCommitResponse, TxnOffsetCommitResponse
from protocol.wire import M, Request

GROUP, TRANSACTION = 0, 1

MOVED = (Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE)


class CoordinatorClient:
    def __init__(self, cluster: ClusterClient, key: str, key_type: int, timeout_ms: int) -> None:
        self._cluster = cluster
        self._key = key
        self._key_type = key_type
        self._timeout_ms = timeout_ms
        self._address: Address | None = None

    async def call(self, request: Request[M], codes: Callable[[M], Iterable[int]]) -> M:
        """Repeat a request until none of its response's `codes` is an error.

        Raises KafkaError or OSError, at once if the error will not pass and else after the timeout.
        """
        return await self._cluster.retry(lambda: self._attempt(request, codes), self._timeout_ms)

    async def _attempt(self, request: Request[M], codes: Callable[[M], Iterable[int]]) -> M:
        address = self._address or await self._cluster.find_coordinator(self._key, self._key_type)
        self._address = None
        for pause_ms in (*range(1, 15), RETRY_MS):
            response = await self._cluster.call_at(address, request)
            # A partition that was not attempted only points at another that has the cause.
            errors = [c for c in codes(response) if c and c != Code.OPERATION_NOT_ATTEMPTED]
            if Code.CONCURRENT_TRANSACTIONS not in errors:
                break
            await asyncio.sleep(pause_ms / 1000)  # the last transaction's markers are on their way
        else:
            raise KafkaError(Code.REQUEST_TIMED_OUT, "The previous transaction has not ended.")
        if not any(code in MOVED for code in errors):
            self._address = address
        if errors:
            raise KafkaError(errors[0])
        return response


def commit_codes(response: OffsetCommitResponse | TxnOffsetCommitResponse) -> Iterator[int]:
    return (result.error_code for topic in response.topics for result in topic.partitions)
