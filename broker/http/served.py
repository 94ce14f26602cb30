"""The parts of a running broker that the operators' port uses."""

from typing import NamedTuple

from broker.http.health import Health
from broker.network.listeners import Listeners
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring


class ServedBroker(NamedTuple):
    wiring: Wiring
    server: SocketServer
    listeners: Listeners
    health: Health
