"""A registry inside a broker's process, as `schema.registry.port` asks for.

It is a client like any other, but calls brokers as this broker does: this one without a socket, and
the others on the inter-broker listener, with this broker's TLS and SASL. So it needs no settings of
its own for that. Its callers are the broker's users, under the broker's ACLs.
"""

import logging
from dataclasses import replace

from broker.config.broker_config import BrokerConfig
from broker.network.request_context import RequestContext
from broker.node import BrokerNode
from broker.security.acl.authorizer import Operation, Resource
from broker.security.authentication.passwords import PasswordChecker
from host import Host
from host.http import HttpError, HttpRequest
from host.network import Address
from host.tasks import Tasks
from klamm.cli.registry.peer_client import THIS_BROKER, PeerClient
from protocol import apis
from registry.config import RegistryConfig
from registry.node import RegistryNode
from registry.rest.access import Right

log = logging.getLogger(__name__)

_OPERATIONS = {
    Right.DESCRIBE: Operation.DESCRIBE,
    Right.WRITE: Operation.WRITE,
    Right.DELETE: Operation.DELETE,
    Right.ALTER_CONFIGS: Operation.ALTER_CONFIGS,
}


class EmbeddedRegistry:
    def __init__(self, host: Host, config: BrokerConfig, broker: BrokerNode) -> None:
        """Open the port, before the broker starts. Raises ConfigError."""
        self._access = BrokerUsersAndAcls(config, broker)
        self._config = _registry_config(config, self._access.has_users)
        self._broker = broker
        self._host = replace(host, tasks=Tasks())  # so that it can stop before the broker does
        self._client = PeerClient(self._host, broker)
        self._node = RegistryNode(self._client, self._config, self._access)
        self._node.listen()
        [self.url] = self._node.urls

    def start(self) -> None:
        """Call this once the broker has started. The topic is read in the background."""
        for warning in self._config.warnings():
            log.warning("%s", warning)
        self._access.open()
        self._broker.wiring.attach_registry(self._answer_console)
        self._host.tasks.supervise("starting the schema registry", self._node.keep_starting)

    async def stop(self) -> None:
        self._node.close()
        await self._host.tasks.close()
        self._client.close()

    async def _answer_console(self, request: HttpRequest, viewer: RequestContext) -> object:
        user = viewer.principal.removeprefix("User:")
        return await self._node.api.answer_locally(request, user, viewer.peer.host)


def _registry_config(config: BrokerConfig, has_users: bool) -> RegistryConfig:
    own = config.registry
    scheme, address = "https" if own.keystore else "http", Address(own.host, own.port or 0)
    names = (*(at.host for at in config.advertised.values()), *config.http.allowed_hosts)
    given = {
        "listeners": f"{scheme}://{address}",
        "http.allowed.hosts": ",".join(filter(None, names)),
        "authentication.method": own.authentication,
        "rest.username": own.user or "",
        "rest.password": own.password,
        "ssl.keystore.location": own.keystore or "",
        "ssl.keystore.password": own.keystore_password,
        "ssl.key.password": own.key_password,
        "kafkastore.topic": own.topic,
        "kafkastore.topic.replication.factor": str(config.offsets_replication_factor),
    }
    return RegistryConfig(given, prefix="schema.registry.", has_users=has_users)


class BrokerUsersAndAcls:
    """The registry's `BrokerAccess`. Its users are those of the SASL listeners for clients."""

    def __init__(self, config: BrokerConfig, broker: BrokerNode) -> None:
        self._listeners = config.user_listeners
        self.has_users = bool(self._listeners)
        self._broker = broker
        self._checkers: list[PasswordChecker] = []

    def open(self) -> None:
        """Call this once the broker has loaded its users."""
        security = self._broker.listeners.security
        self._checkers = [PasswordChecker(security[name]) for name in self._listeners]

    async def accepts(self, user: str, password: str) -> bool:
        if not self._checkers:
            raise HttpError(503, "The broker is starting.")
        for checker in self._checkers:
            if await checker.accepts(user, password):
                return True
        return False

    def allows(self, user: str, host: str, right: Right, topic: str | None) -> bool:
        if not (authorizer := self._broker.wiring.authorizer).enabled:
            return True
        # The authorizer reads only the user and the host.
        peer = Address(host, 0)
        context = RequestContext(apis.METADATA, 0, "", peer, THIS_BROKER, "", f"User:{user}")
        if topic is None:
            return authorizer.allows(context, _OPERATIONS[right], Resource.CLUSTER)
        return authorizer.allows(context, _OPERATIONS[right], Resource.TOPIC, topic)
