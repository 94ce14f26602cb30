"""Sends requests to the coordinator of a group or a transactional id, and follows it as it moves.

Any broker says which one is the coordinator, in its answer to FindCoordinator.
"""

from collections.abc import Collection

from client.network.cluster import ClusterClient
from client.network.errors import check_response
from common.backoff import Backoff
from host.network import Address
from protocol.errors import Code, KafkaError
from protocol.wire import M, Request

GROUP, TRANSACTION = 0, 1  # the kinds of key that have a coordinator

_MOVED = (Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE)

# A transaction cannot begin until the markers of the one before it are written. That usually takes
# a few milliseconds, and the usual back-off would slow down a producer that commits often.
_MARKERS_PAUSE_MS = 10
_MARKERS_ATTEMPTS = 20


class CoordinatorClient:
    def __init__(self, cluster: ClusterClient, key: str, key_type: int, timeout_ms: int) -> None:
        self._cluster = cluster
        self._key = key
        self._key_type = key_type
        self._timeout_ms = timeout_ms
        self._address: Address | None = None

    async def call(self, request: Request[M], tolerated: Collection[int] = ()) -> M:
        """Repeat a request until its response has no errors but the `tolerated` ones.

        Raises KafkaError or OSError: at once if a retry is futile, and otherwise after the timeout.
        """

        async def attempt() -> M:
            backoff = Backoff(_MARKERS_PAUSE_MS)
            while backoff.failures < _MARKERS_ATTEMPTS:
                try:
                    return await self.call_once(request, tolerated)
                except KafkaError as error:
                    if error.code != Code.CONCURRENT_TRANSACTIONS:
                        raise
                await backoff.wait()
            raise KafkaError(Code.REQUEST_TIMED_OUT, "The previous transaction has not ended.")

        return await self._cluster.retry(attempt, self._timeout_ms)

    async def call_once(
        self, request: Request[M], tolerated: Collection[int] = (), wait_ms: int = 0
    ) -> M:
        """Make one attempt. If the coordinator is silent or has moved, the next one looks it up."""
        if not self._address:
            self._address = await self._cluster.find_coordinator(self._key, self._key_type)
        try:
            response = await self._cluster.call_at(self._address, request, wait_ms)
            check_response(response, tolerated)
        except BaseException as error:
            if not isinstance(error, KafkaError) or error.code in _MOVED:
                self._address = None
            raise
        return response
