"""The schemas against which a broker validates records, read from the registry's topic.

So validation needs no address or login, and works on every broker of the cluster, wherever the
registry runs and also while it is down.
"""

import asyncio
from contextlib import suppress

from broker.node import BrokerNode
from klamm.cli.registry.peer_client import PeerClient
from protocol.errors import KafkaError
from registry.storage.reader import SchemaTopicReader
from serdes.prefix import SchemaKey
from serdes.subjects import referenced_subject

CATCH_UP_TIMEOUT_MS = 5000


class TopicSchemas:
    """A broker's `RegisteredSchemas`. It follows the topic from the first time that it exists."""

    def __init__(self, broker: BrokerNode) -> None:
        self._broker = broker
        self._topic = broker.wiring.config.registry.topic
        self._topic_id: bytes | None = None  # of the topic that the reader follows
        self._reader: SchemaTopicReader | None = None
        self._following: asyncio.Task[None] | None = None

    def has(self, subject: str, schema: SchemaKey) -> bool:
        if not (reader := self._current_reader()):
            return False
        state = reader.replay.state
        if alias := state.configs.get(subject, {}).get("alias"):
            subject = referenced_subject(subject, str(alias))
        return state.has_live(subject, schema)

    async def catch_up(self) -> bool:
        with suppress(OSError, KafkaError):  # a timeout is an OSError too
            async with asyncio.timeout(CATCH_UP_TIMEOUT_MS / 1000):
                if reader := self._current_reader():
                    await reader.read_to_end()
                return True
        return False

    def _current_reader(self) -> SchemaTopicReader | None:
        """Return the topic's reader, or None while there is no such topic."""
        wiring = self._broker.wiring
        topic = wiring.metadata.topics.get(self._topic)
        if (topic_id := topic.id if topic else None) != self._topic_id:
            if self._following:
                self._following.cancel()
            self._topic_id, self._reader, self._following = topic_id, None, None
            if topic:
                client = PeerClient(wiring.host, self._broker)
                self._reader = SchemaTopicReader(client, self._topic)
                self._following = wiring.host.tasks.supervise("reading schemas", self._reader.run)
                self._following.add_done_callback(lambda _: client.close())
        return self._reader
