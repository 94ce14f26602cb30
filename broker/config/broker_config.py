"""All of a broker's properties, under Kafka's names (Kafka's `KafkaConfig`).

Each package declares the properties that it reads, as a section. `BrokerConfig` declares the rest,
gathers the sections, and checks what concerns several properties at once. Without
`zookeeper.connect` the broker is standalone, and some defaults change to suit one broker.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from broker.config.console_registry import ConsoleRegistryConfig
from broker.config.endpoints import (
    EVERYWHERE,
    ListenerEndpoint,
    by_name,
    parse_listener,
    parse_mapping,
    protocol_of,
)
from broker.config.kraft import refuse_several_nodes
from broker.config.not_built import refuse_what_is_not_built
from broker.config.operations import HttpConfig, LoggingConfig, RegistryPortConfig
from broker.config.share import ShareConfig
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.transactions.config import TransactionCoordinatorConfig
from broker.quotas.limits import LimitConfig
from broker.replication.replica_selector import ReplicaSelectorConfig
from broker.security.acl.config import AclConfig
from broker.security.authentication.config import LoginConfig, OAuthConfig, overrides
from client.network.security import TlsConfig
from common.config_providers import is_provider_setting
from common.settings import (
    MAX_LONG,
    ConfigError,
    Settings,
    boolean,
    integer,
    items,
    long,
    string,
    suggestion,
)
from controller.config import ControllerConfig
from controller.store.digest import DigestConfig
from host.network import Address
from protocol.names import OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC
from storage.config import BROKER_NAMES, StorageConfig, check_topic_settings, log_defaults

_STANDALONE_DEFAULTS = {
    "default.replication.factor": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "reserved.broker.max.id": "0",
}
_CLUSTER_DEFAULTS = {"group.initial.rebalance.delay.ms": "3000"}

_SECURITY_OFF = ("", "false", "none", "plaintext")

# An unknown property usually gets a warning, but a misspelling of one of these stops the start.
# The broker would run unprotected or alone, keep its records elsewhere, or lose records.
_VITAL = (
    "zookeeper.connect",
    "zookeeper.set.acl",
    "zookeeper.digest.password",
    "authorizer.class.name",
    "super.users",
    "allow.everyone.if.no.acl.found",
    "security.inter.broker.protocol",
    "listener.security.protocol.map",
    "sasl.enabled.mechanisms",
    "sasl.mechanism.inter.broker.protocol",
    "sasl.jaas.config",
    "ssl.client.auth",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "schema.registry.password",
    "schema.registry.ssl.keystore.location",
    "log.dir",
    "log.dirs",
    "default.replication.factor",
    "offsets.retention.minutes",
    *BROKER_NAMES["retention.ms"],
    *BROKER_NAMES["retention.bytes"],
    *BROKER_NAMES["cleanup.policy"],
    *BROKER_NAMES["min.insync.replicas"],
    *BROKER_NAMES["flush.messages"],
    *BROKER_NAMES["flush.ms"],
)

# Properties of Kafka's that klamm does not use, and that resemble vital ones.
_LOOKALIKES = (
    r"log\.local\.retention\.(bytes|ms)$|sasl\.mechanism\.controller\.protocol$|"
    r"(confluent|kafka\.rest|listener\.name|zookeeper\.ssl)\.|log\.flush\.scheduler\.interval"
)

# Names that show that a cluster was meant: the login to ZooKeeper, and what other programs call
# zookeeper.connect.
_CLUSTER_ONLY = (
    r"zookeeper\.digest\.username|zk\.connect|"
    r"(zk|zookeeper)(\.(address(es)?|connect(ion)?\.string|hosts?|quorum|servers?|url))?"
)

# The internal topics have small segments, because a new coordinator must read the whole active
# segment. While the cleaner runs, it rolls and compacts them sooner still.
_REPLAYED_SEGMENT_BYTES = 8 << 20

THROTTLE_RATES = ("leader.replication.throttled.rate", "follower.replication.throttled.rate")

ADVERTISED = "advertised.listeners"


class InternalTopic(NamedTuple):
    """How a coordinator's topic is created."""

    partitions: int
    replication_factor: int
    replication_property: str  # for the message that there are too few brokers
    settings: dict[str, str]


def _broker_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise ValueError("expected brokers' ids, with commas between them")
    return int(text)


class BrokerConfig(Settings):
    """A broker's static properties, parsed and checked."""

    broker_id = integer("broker.id", -1, "This broker's id; -1 takes or makes one.", least=-1)
    node_id = integer("node.id", -1, "Another name for broker.id.", least=-1)
    reserved_broker_max_id = integer(
        "reserved.broker.max.id", 1000, "Ids that are made lie above this."
    )
    retired_brokers = items(
        "retired.broker.ids", (), "Brokers that are not reported as down.", _broker_id
    )
    cluster_id = string("cluster.id", None, "The id that a new standalone broker takes.")
    rack = string("broker.rack", None, "A partition's replicas go to different racks.")

    listeners = items(
        "listeners",
        (ListenerEndpoint("PLAINTEXT", Address("127.0.0.1", 9092)),),
        "Where to listen. An empty host means all interfaces.",
        parse_listener,
    )
    advertised_listeners = items(
        ADVERTISED, (), "Where clients are told to connect.", parse_listener
    )
    listener_protocols = items(
        "listener.security.protocol.map", (), "The protocol of each listener name.", parse_mapping
    )
    inter_broker_listener_name = string(
        "inter.broker.listener.name", None, "The listener on which brokers reach each other."
    )
    controller_listener_names = items(
        "controller.listener.names", (), "KRaft's listeners, which are left closed.", str.upper
    )
    max_request_bytes = integer(
        "socket.request.max.bytes", 100 << 20, "The largest request accepted.", least=1
    )
    fetch_max_bytes = integer("fetch.max.bytes", 55 << 20, "The most in one fetch.", least=1024)
    fetch_session_slots = integer(
        "max.incremental.fetch.session.cache.slots", 1000, "How many fetch sessions are kept."
    )
    auto_create_topics_enable = boolean(
        "auto.create.topics.enable", True, "Whether asking for a topic creates it."
    )

    zookeeper_connect = string("zookeeper.connect", None, "host:port,.../chroot of ZooKeeper.")
    zookeeper_session_timeout_ms = integer(
        "zookeeper.session.timeout.ms", 6000, "How long a silent broker counts as alive.", least=1
    )
    zookeeper_connection_timeout_ms = integer(
        "zookeeper.connection.timeout.ms", 18_000, "How long a start waits for ZooKeeper.", least=1
    )
    controlled_shutdown_enable = boolean(
        "controlled.shutdown.enable", True, "Whether a stopping broker hands its leads over."
    )
    replica_lag_time_max_ms = long(
        "replica.lag.time.max.ms", 10_000, "How far behind an in-sync replica may be.", least=1
    )
    replica_fetch_wait_max_ms = integer(
        "replica.fetch.wait.max.ms", 500, "How long a follower's fetch waits for records."
    )
    replica_fetch_min_bytes = integer(
        "replica.fetch.min.bytes", 1, "How many bytes a follower waits for."
    )
    replica_fetch_max_bytes = integer(
        "replica.fetch.max.bytes", 1 << 20, "How much a follower fetches of one partition."
    )
    replica_fetch_response_max_bytes = integer(
        "replica.fetch.response.max.bytes", 10 << 20, "How much a follower fetches in all."
    )
    replica_fetch_backoff_ms = integer(
        "replica.fetch.backoff.ms", 1000, "A follower's longest pause after an error."
    )
    leader_throttled_rate = long(
        THROTTLE_RATES[0], MAX_LONG, "Bytes a second that throttled replicas are sent.", least=1
    )
    follower_throttled_rate = long(
        THROTTLE_RATES[1], MAX_LONG, "Bytes a second that throttled replicas fetch.", least=1
    )

    offsets_partitions = integer(
        "offsets.topic.num.partitions", 50, "The partitions of __consumer_offsets.", least=1
    )
    offsets_replication_factor = integer(
        "offsets.topic.replication.factor",
        3,
        "The offsets topic's replicas; -1 is as for any new topic.",
        least=-1,
        most=32_767,
    )
    offsets_segment_bytes = integer(
        "offsets.topic.segment.bytes",
        _REPLAYED_SEGMENT_BYTES,
        "The offsets topic's segment size.",
        least=14,
    )
    transactions_partitions = integer(
        "transaction.state.log.num.partitions",
        50,
        "The partitions of __transaction_state.",
        least=1,
    )
    transactions_replication_factor = integer(
        "transaction.state.log.replication.factor",
        3,
        "The transaction log's replicas; -1 is as for any new topic.",
        least=-1,
        most=32_767,
    )
    transactions_min_isr = integer(
        "transaction.state.log.min.isr", 2, "The transaction log's min.insync.replicas.", least=1
    )
    transactions_segment_bytes = integer(
        "transaction.state.log.segment.bytes",
        _REPLAYED_SEGMENT_BYTES,
        "The transaction log's segment size.",
        least=14,
    )

    def __init__(self, given: Mapping[str, str]) -> None:
        """Parse the properties. Raises ConfigError for one that the broker must not start with."""
        refuse_several_nodes(given)
        self.standalone = not given.get("zookeeper.connect", "").strip()
        values = {**(_STANDALONE_DEFAULTS if self.standalone else _CLUSTER_DEFAULTS), **given}
        super().__init__(values)
        self.given = dict(given)
        for name in "offsets.topic.replication.factor", "transaction.state.log.replication.factor":
            if self.declared[name].parse(values.get(name, "1")) == 0:
                raise ConfigError(f"Invalid value 0 for {name}: expected -1, or at least 1")
        self.storage = StorageConfig(values)
        self.controller = ControllerConfig(values)
        self.groups = GroupCoordinatorConfig(values)
        self.transactions = TransactionCoordinatorConfig(values)
        self.share = ShareConfig(values)
        self.acls = AclConfig(values)
        self.follower_reads = ReplicaSelectorConfig(values)
        self.tls = TlsConfig(values)
        self.login = LoginConfig(values)
        self.oauth = OAuthConfig(values)
        self.digest = DigestConfig(values)
        self.limits = LimitConfig(values, self.max_request_bytes)
        self.http = HttpConfig(values)
        self.registry = RegistryPortConfig(values)
        self.console_registry = ConsoleRegistryConfig(values)
        self.logging = LoggingConfig(values)
        self.sections: list[Settings] = [self, self.follower_reads, self.storage, self.controller]
        self.sections += self.groups, self.transactions, self.share, self.acls, self.limits
        self.sections += self.tls, self.login, self.oauth, self.digest
        self.sections += self.http, self.console_registry, self.registry, self.logging
        self._refuse_misspelt_vital_names()
        _refuse_half_a_cluster(given)
        refuse_what_is_not_built(given)
        check_dynamic(given)
        if not re.fullmatch(r"[\w+/=.-]{0,255}", self.cluster_id or "", re.ASCII):
            raise ConfigError("cluster.id may have only letters, digits and the signs _+/=.-")
        if min(self.broker_id, self.node_id) >= 0 and self.broker_id != self.node_id:
            raise ConfigError("broker.id and node.id differ; set only one of them")
        self.broker_id = max(self.broker_id, self.node_id)
        if self.replica_fetch_wait_max_ms > self.replica_lag_time_max_ms:
            raise ConfigError("replica.fetch.wait.max.ms must not exceed replica.lag.time.max.ms")
        self._resolve_listeners()

    @property
    def internal_topics(self) -> dict[str, InternalTopic]:
        compacted = {"cleanup.policy": "compact", "compression.type": "producer"}
        return {
            OFFSETS_TOPIC: InternalTopic(
                self.offsets_partitions,
                self.offsets_replication_factor,
                "offsets.topic.replication.factor",
                {**compacted, "segment.bytes": str(self.offsets_segment_bytes)},
            ),
            TRANSACTIONS_TOPIC: InternalTopic(
                self.transactions_partitions,
                self.transactions_replication_factor,
                "transaction.state.log.replication.factor",
                {
                    **compacted,
                    "segment.bytes": str(self.transactions_segment_bytes),
                    "min.insync.replicas": str(self.transactions_min_isr),
                    "unclean.leader.election.enable": "false",
                },
            ),
            SHARE_STATE_TOPIC: InternalTopic(
                self.share.state_partitions,
                self.share.state_replication_factor,
                "share.coordinator.state.topic.replication.factor",
                {
                    **compacted,
                    "segment.bytes": str(self.share.state_segment_bytes),
                    "min.insync.replicas": str(self.share.state_min_isr),
                },
            ),
        }

    @property
    def user_listeners(self) -> list[str]:
        """The SASL listeners whose users may log in by HTTP: not one for brokers alone."""
        names = [name for name, protocol in self.protocols.items() if "SASL" in protocol]
        for_clients = [name for name in names if name != self.inter_broker_listener]
        return names if self.standalone else for_clients or names

    def advertised_by(self, live: Mapping[str, str]) -> dict[str, Address]:
        """Return each listener's advertised address, where `live` may override the property.

        `live` has this broker's dynamic settings. Raises ConfigError.
        """
        given = self.advertised_listeners
        if ADVERTISED in live:
            given = self.declared[ADVERTISED].parse(live[ADVERTISED])
        advertised = by_name(ADVERTISED, given, self.controller_listener_names)
        for name, address in advertised.items():
            if name not in self.bound:
                raise ConfigError(f"{ADVERTISED} names {name}, which is not in listeners")
            if address.host and address.host in EVERYWHERE:
                raise ConfigError(f"{ADVERTISED} needs a host to connect to, not {address}")
        return advertised

    def as_reached(self, advertised: Mapping[str, Address]) -> frozenset[str]:
        """Return the listeners that advertise to each client the address which it connected to.

        A standalone broker does that where nothing is advertised, so that it works behind any host
        name.
        """
        return frozenset(self.bound.keys() - advertised.keys() if self.standalone else ())

    def warnings(self) -> list[str]:
        """Return a sentence for each given property that klamm does not use."""
        known = self.known_names()
        reasons = {
            name: f"which klamm does not use.{suggestion(name, known)}"
            for name in self.given
            if name not in known
        }
        reasons |= self._without_effect
        ignored = [f"Ignoring the property {name}, {why}" for name, why in reasons.items()]
        ignored += self.login.oauth_warnings(self.protocols)
        return ignored + self.login.warnings() + self.acls.warnings() + self.digest.warnings()

    def known_names(self) -> set[str]:
        known = {name for section in self.sections for name in section.declared}
        known |= {"metadata.log.dir", *filter(is_provider_setting, self.given)}
        return known.union(overrides(self.given), *BROKER_NAMES.values())

    def _refuse_misspelt_vital_names(self) -> None:
        known = self.known_names()
        for name, value in self.given.items():
            if (
                name in known
                or re.match(_LOOKALIKES, name)
                or value.strip().lower() in _SECURITY_OFF
            ):
                continue
            dotted = re.sub("[_-]", ".", name)
            hint = suggestion(dotted, _VITAL)
            if hint and hint == suggestion(dotted, known.union(_VITAL)):
                raise ConfigError(f"There is no property {name}.{hint}")

    def _resolve_listeners(self) -> None:
        """Work out each listener's address and protocol, and which one the brokers use."""
        ignored = self.controller_listener_names
        self.bound = by_name("listeners", self.listeners, ignored)
        if not self.bound:
            raise ConfigError("listeners names no listener for clients")
        self.protocols = {name: protocol_of(name, self.listener_protocols) for name in self.bound}
        self._without_effect = self.login.check_effect(self.protocols, ignored)
        self.advertised = self.advertised_by({})
        self.advertised_as_reached = self.as_reached(self.advertised)
        default = "PLAINTEXT" if "PLAINTEXT" in self.bound else next(iter(self.bound))
        named, protocol = self.inter_broker_listener_name, self.login.inter_broker_protocol
        chosen = self.inter_broker_listener = (named or protocol or default).upper()
        if chosen not in self.bound:
            setting = "inter.broker.listener.name" if named else "security.inter.broker.protocol"
            raise ConfigError(f"{setting} is {chosen}, which is not in listeners")
        if protocol and protocol != self.protocols[chosen]:
            raise ConfigError(f"{chosen} does not use security.inter.broker.protocol, {protocol}")


def check_dynamic(properties: Mapping[str, str]) -> None:
    """Raise ConfigError if a property that can change at run time has a bad value."""
    check_topic_settings(log_defaults(properties))
    for name in (*THROTTLE_RATES, BrokerConfig.retired_brokers.name):
        if name in properties:
            BrokerConfig.declared[name].parse(properties[name])


def _refuse_half_a_cluster(given: Mapping[str, str]) -> None:
    """Raise ConfigError if the properties suggest a cluster, but name no ZooKeeper.

    Each broker would otherwise run alone, and nothing would say so.
    """
    if given.get("zookeeper.connect", "").strip():
        return
    if "zookeeper.connect" in given:  # as a template leaves it when its variable is unset
        raise ConfigError(
            "zookeeper.connect is empty. Name ZooKeeper's servers, or remove it to run alone."
        )
    for name, value in given.items():
        if re.fullmatch(_CLUSTER_ONLY, name) and value.strip().lower() not in _SECURITY_OFF:
            raise ConfigError(
                f"{name} is set, but zookeeper.connect is not. "
                f"Set that to join a cluster, or remove {name} to run alone."
            )
