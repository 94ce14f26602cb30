"""How the console's searches reach a topic's leaders: over the broker's own links."""

import asyncio

from broker.http.api.request import ConsoleRequest
from broker.http.survey import TIMEOUT_MS
from client.network.errors import DeletedError
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.wire import M, Request

_PAUSE_MS = 100


class PeerLogs:
    """The `LogAccess` for one request, and for the one topic that has this id."""

    patience_ms = 1000  # enough for a change of leader

    def __init__(self, request: ConsoleRequest, topic_id: bytes) -> None:
        self.host = request.host
        self._request = request
        self._topic_id = topic_id
        self._silent: set[int] = set()  # brokers that are not waited for again

    def leader(self, name: TopicPartition) -> int:
        topic = self._request.metadata.topics.get(name.topic)
        if not topic or topic.id != self._topic_id:
            raise DeletedError(name._replace(partition=0))
        if (leader := self._request.survey.leader(name)) is None or leader < 0:
            raise KafkaError(Code.LEADER_NOT_AVAILABLE)
        return leader

    def topic_id(self, topic: str) -> bytes:
        return self._topic_id

    async def call(self, broker_id: int, request: Request[M], wait_ms: int = 0) -> M:
        if broker_id not in self._silent:
            try:
                peers = self._request.wiring.peers
                return await peers.call(broker_id, request, TIMEOUT_MS + wait_ms)
            except OSError:
                self._silent.add(broker_id)
        raise ConnectionError(f"Broker {broker_id} does not answer.")

    async def recover(self) -> None:
        """The controller tells a broker of new leaders unasked."""
        await asyncio.sleep(_PAUSE_MS / 1000)
