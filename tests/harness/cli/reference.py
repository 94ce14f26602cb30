"""The tables of the configuration page. `python -m tests.harness.cli.reference` rewrites them."""

from broker.config.broker_config import BrokerConfig
from broker.config.dynamic import DYNAMIC
from broker.coordinators.groups.group_config import GroupConfig
from common.settings import MAX_INT, MAX_LONG, as_text
from storage.config import BROKER_NAMES, WITHOUT_EFFECT, LogConfig
from tests.harness.checkout import CHECKOUT

PAGE = CHECKOUT / "docs/reference/configuration.md"
FIRST_HEADING = "## Broker properties\n"

_TITLES = {
    "BrokerConfig": "Identity, network, replication and internal topics",
    "ReplicaSelectorConfig": "Reading from followers",
    "StorageConfig": "Storage",
    "ControllerConfig": "Topics and leadership",
    "GroupCoordinatorConfig": "Groups",
    "TlsConfig": "TLS",
    "LoginConfig": "Logins",
    "OAuthConfig": "Tokens",
    "DigestConfig": "Access to ZooKeeper",
    "TransactionCoordinatorConfig": "Transactions",
    "ShareConfig": "Share partitions",
    "AclConfig": "ACLs",
    "HttpConfig": "The operators' port",
    "ConsoleRegistryConfig": "A schema registry that the console reaches by its URL",
    "RegistryPortConfig": "The schema registry",
    "LoggingConfig": "The broker's own log",
    "LimitConfig": "Limits and quotas",
}


def _default(text):
    if text in (str(MAX_INT), str(MAX_LONG)):
        return "no limit"
    return f"`{text}`" if text else "unset"


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(*rows):
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|" + " --- |" * len(rows[0]), *body]) + "\n"


def _broker_rows(alone, clustered):
    for name, setting in alone.declared.items():
        default = _default(alone.text(name))
        if name != "zookeeper.connect" and clustered.text(name) != alone.text(name):
            default += f"; {_default(clustered.text(name))} on ZooKeeper"
        yield f"`{name}`", default, setting.doc + " Changes live." * (name in DYNAMIC)


def _group_settings(broker):
    unused = [name for name in GroupConfig.declared if name.startswith("streams.")]
    rows = [
        (
            f"`{name}`",
            f"`group.{name}`" * (f"group.{name}" in broker.declared),
            _default(as_text(s.default)),
            s.doc,
        )
        for name, s in GroupConfig.declared.items()
        if name not in unused
    ]
    return [
        _table(("Setting", "Broker property", "Default", "Meaning"), *rows),
        f"Stored, but without effect, since klamm has no streams groups: {_names(unused)}.\n",
    ]


def tables():
    parts = [FIRST_HEADING]
    modes = BrokerConfig({}), BrokerConfig({"zookeeper.connect": "127.0.0.1:2181"})
    for alone, clustered in zip(*(config.sections for config in modes), strict=True):
        parts.append(f"### {_TITLES[type(alone).__name__]}\n")
        parts.append(_table(("Property", "Default", "Meaning"), *_broker_rows(alone, clustered)))
    rows = [
        (f"`{name}`", _names(BROKER_NAMES.get(name, ())), _default(as_text(s.default)), s.doc)
        for name, s in LogConfig.declared.items()
        if name not in WITHOUT_EFFECT
    ]
    parts.append("## Topic settings\n")
    parts.append(_table(("Setting", "Broker property", "Default", "Meaning"), *rows))
    parts.append(
        f"Accepted with a warning, and without effect: {_names(sorted(WITHOUT_EFFECT))}.\n"
    )
    parts.append("## Group settings\n")
    parts += _group_settings(modes[0].groups)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(FIRST_HEADING)[0] + tables())
