"""The topics in which the cluster and its services keep their own state. Actions leave them alone.

A worker of Connect may give its three topics any names, and tells no broker. They are known here
by being compacted and named as is usual, like `connect-offsets` or `my_connect_configs`.
"""

import re

from broker.config.broker_config import BrokerConfig
from protocol.names import INTERNAL_TOPICS
from storage.config import LogConfig

_OF_CONNECT = re.compile(r".*connect.*[-_.](configs?|offsets?|status(es)?)", re.IGNORECASE)
_OF_THE_MIRROR = re.compile(r"mm2-.*\.internal|.*\.checkpoints\.internal")


def reason_to_guard(name: str, log: LogConfig | None, config: BrokerConfig) -> str | None:
    """Say why a topic is guarded. `log` is None for one that is yet to be created."""
    if name in INTERNAL_TOPICS:
        owner = "the brokers"
    elif name in (config.registry.topic, "_schemas"):
        owner = "the schema registry"
    elif log and log.compacts and _OF_CONNECT.fullmatch(name):
        owner = "Connect"
    elif log and _OF_THE_MIRROR.fullmatch(name):
        owner = "the mirror"
    else:
        return None
    return f"{name} holds the state of {owner}, so the console does not change it."
