"""Creates the topics that clients use without having created them.

These are the internal topics, and with `auto.create.topics.enable` any that a Metadata request
names. Kafka's class is AutoTopicCreationManager.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

from broker.cluster.peers import Peers
from broker.config.broker_config import BrokerConfig
from controller.decisions.topic_planner import MAX_PARTITIONS_IN_A_REQUEST
from host import Clock
from host.time_slice import sliced
from protocol.errors import Code
from protocol.messages.admin.topics import CreatableTopic, CreatableTopicConfig, CreateTopicsRequest

log = logging.getLogger(__name__)

_TIMEOUT_MS = 5000
_WARNING_INTERVAL_MS = 10_000


class AutoTopicCreationManager:
    """Sends CreateTopics to the controller, on behalf of a client."""

    def __init__(self, config: BrokerConfig, peers: Peers, clock: Clock) -> None:
        self.enabled = config.auto_create_topics_enable
        self._internal = config.internal_topics
        self._peers = peers
        self._clock = clock
        self._quiet_until_ms = 0

    async def create(self, names: Sequence[str]) -> dict[str, int]:
        """Ask for topics to be created. Returns the error code of each that was refused.

        If the controller cannot be reached, nothing counts as refused, since the client asks again.
        """

        wanted = sliced(names[:MAX_PARTITIONS_IN_A_REQUEST])
        topics = [self._describe(name) async for name in wanted]
        request = CreateTopicsRequest(topics=topics, timeout_ms=_TIMEOUT_MS)
        refused = {}
        with suppress(OSError):
            for result in (await self._peers.call_controller(request, 2 * _TIMEOUT_MS)).topics:
                if result.error_code not in (0, Code.TOPIC_ALREADY_EXISTS, Code.NOT_CONTROLLER):
                    refused[result.name] = result.error_code
                    self._warn(result.name, result.error_code, result.error_message)
        return refused

    def _describe(self, name: str) -> CreatableTopic:
        """Return the request for one topic. Only internal topics differ from the defaults."""
        if not (internal := self._internal.get(name)):
            return CreatableTopic(name=name, num_partitions=-1, replication_factor=-1)
        configs = [CreatableTopicConfig(name=n, value=v) for n, v in internal.settings.items()]
        return CreatableTopic(
            name=name,
            num_partitions=internal.partitions,
            replication_factor=internal.replication_factor,
            configs=configs,
        )

    def _warn(self, name: str, code: int, message: str | None) -> None:
        """Log why a topic was refused, but only now and then, since clients keep asking."""
        if (now_ms := self._clock.monotonic_ms()) < self._quiet_until_ms:
            return
        self._quiet_until_ms = now_ms + _WARNING_INTERVAL_MS
        if code == Code.INVALID_REPLICATION_FACTOR and (internal := self._internal.get(name)):
            message = (
                f"it needs {internal.replication_factor} replicas, and fewer brokers have joined. "
                f"Start more brokers, or lower {internal.replication_property}."
            )
        log.warning("Cannot create topic %s: %s", name, message)
