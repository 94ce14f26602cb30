"""Refuses the properties of a node that expects to be one of several.

klamm ignores KRaft's properties, so without `zookeeper.connect` each such node would run alone,
and clients would spread their records over as many separate clusters. The file of a KRaft node
that is its own whole quorum works.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from broker.config.endpoints import ListenerEndpoint
from common.settings import ConfigError, suggestion
from host.network import Address, Network

_VOTERS = "controller.quorum.voters"
_SERVERS = "controller.quorum.bootstrap.servers"
_INITIAL = "initial.controllers"  # some images take it in place of the voters
_ROLES = "process.roles"
_KRAFT = "klamm clusters use zookeeper.connect, not KRaft"


def refuse_several_nodes(given: Mapping[str, str]) -> None:
    """Raises ConfigError."""
    for name, nodes in _lists(given, _VOTERS, _SERVERS, _INITIAL):
        if len(nodes) > 1:
            raise ConfigError(f"{name} names several nodes, but {_KRAFT}")
    for name, roles in _lists(given, _ROLES):
        if roles in (["broker"], ["controller"]):
            raise ConfigError(f"{name} makes this node part of a quorum, but {_KRAFT}")


async def refuse_another_node(
    given: Mapping[str, str], listeners: Sequence[ListenerEndpoint], network: Network
) -> None:
    """Raises ConfigError if the quorum's one node is not this one, which has these `listeners`."""
    own_ids = {i for _, ids in _lists(given, "node.id", "broker.id") for i in ids} - {"-1"}
    controllers = {n.upper() for _, ns in _lists(given, "controller.listener.names") for n in ns}
    ports = {str(each.address.port) for each in listeners if each.name in controllers}
    hosts = {each.address.host.lower() for each in listeners}
    for name, [node] in _lists(given, _VOTERS, _SERVERS, _INITIAL):
        node_id, _, address = node.rpartition("://")[2].rpartition("@")
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        if node_id:
            is_own = not own_ids or node_id in own_ids
        else:
            is_own = (port in ports or not ports) and (
                host in hosts or await _is_this_machine(host, network)
            )
        if not is_own:
            raise ConfigError(
                f"{name} names another node, {node}, but {_KRAFT}. "
                "If this broker is meant to run alone, remove that property."
            )


def _lists(given: Mapping[str, str], *names: str) -> Iterator[tuple[str, list[str]]]:
    """The items of these properties, also where an image has put `cfg.` before their names.

    The quorum's own count in any near spelling, since nothing else would reveal the slip.
    """
    long_names = [name for name in names if name in (_VOTERS, _SERVERS)]
    for name, value in given.items():
        dotted = re.sub("[_-]", ".", name).removeprefix("cfg.")
        if dotted in names or ("quor" in dotted and suggestion(dotted, long_names)):
            items = list(dict.fromkeys(re.findall(r"""[^\s,;"']+""", value.lower())))
            if items:
                yield name, items


async def _is_this_machine(host: str, network: Network) -> bool:
    """Only an address of its own can be bound. The listener is never started."""
    try:
        (await network.listen(Address(host, 0))).close()
    except (OSError, UnicodeError):
        return False
    return True
