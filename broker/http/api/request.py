"""What the function behind one of the console's paths is given, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.config.broker_config import BrokerConfig
from broker.http.access.viewer import Viewer
from broker.http.api.query import Query
from broker.http.survey import ClusterSurvey
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from host import Host

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class ConsoleRequest:
    query: Query
    viewer: Viewer
    survey: ClusterSurvey
    metadata: MetadataCache
    config: BrokerConfig
    host: Host
    wiring: Wiring
    server: SocketServer
    body: Json = field(default_factory=dict)  # what a POST has sent; its shape is unchecked
