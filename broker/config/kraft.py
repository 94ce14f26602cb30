"""Refuses the properties of a KRaft node (KIP-500) that expects to be one of several.

klamm ignores KRaft's properties. So without `zookeeper.connect` each such node would run alone, and
clients would spread their records over separate clusters. The properties of a KRaft node that is
its own whole quorum are accepted, since it is meant to run alone.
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
    """Raise ConfigError if the quorum has several nodes, or this node has only one of its roles."""
    for name, nodes in _lists(given, _VOTERS, _SERVERS, _INITIAL):
        if len(nodes) > 1:
            raise ConfigError(f"{name} names several nodes, but {_KRAFT}")
    for name, roles in _lists(given, _ROLES):
        if roles in (["broker"], ["controller"]):
            raise ConfigError(f"{name} makes this node part of a quorum, but {_KRAFT}")


async def refuse_another_node(
    given: Mapping[str, str], listeners: Sequence[ListenerEndpoint], network: Network
) -> None:
    """Raise ConfigError if the quorum's only node is not this one, which has these `listeners`."""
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
    """Yield the name and the items of each of these properties that is set.

    Some container images put `cfg.` before a name, and that counts too. So does a misspelt name of
    a quorum property, since nothing else would reveal the mistake.
    """
    long_names = [name for name in names if name in (_VOTERS, _SERVERS)]
    for name, value in given.items():
        dotted = re.sub("[_-]", ".", name).removeprefix("cfg.")
        if dotted in names or ("quor" in dotted and suggestion(dotted, long_names)):
            items = list(dict.fromkeys(re.findall(r"""[^\s,;"']+""", value.lower())))
            if items:
                yield name, items


async def _is_this_machine(host: str, network: Network) -> bool:
    """Say whether a host is this machine, by binding to it. Only a local address can be bound."""
    try:
        (await network.listen(Address(host, 0))).close()
    except (OSError, UnicodeError):
        return False
    return True
