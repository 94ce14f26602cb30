"""Gathers a command's properties from its file, the environment and `--override`.

Each of those wins over the ones before it. Below them all lie the defaults of a container image,
which are its KLAMM_DEFAULT_* variables.
"""

import argparse
import os
import re
from collections.abc import Mapping, Sequence

from common import properties
from common.settings import ConfigError, split

MAX_FILE_BYTES = 1 << 20

# After a prefix such as KAFKA_, these belong to start scripts or to Kubernetes' service links.
_NOT_PROPERTIES = (
    r"(HOME|VERSION|DEBUG|(.*_)?OPTS|JMX_.*|LOG4J_.*|TOOLS_LOG4J_.*|"
    r"(.*_)?SERVICE_(HOST|PORT.*)|(.*_)?PORT(_[0-9]+_TCP.*)?)"
)
# These look like Kubernetes' links too, but the value of a link is a URL.
_OUR_PORTS = ("KAFKA_HTTP_PORT", "KAFKA_SCHEMA_REGISTRY_PORT")
_SECRET = "(?i)password|jaas|keystore.key"
_DEFAULT = "KLAMM_DEFAULT_"
_SEPARATORS = {"_": ".", "__": "_", "___": "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a file of Kafka's properties")
    add_override(parser, "a property, which wins over FILE and over KAFKA_* environment variables")


def add_override(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--override", action="extend", nargs="+", default=[], metavar="name=value", help=help
    )


def gather(
    path: str | None,
    environment: Mapping[str, str],
    overrides: Sequence[str],
    prefix: str = "KAFKA_",
) -> dict[str, str]:
    """Return the properties from all sources, with names in lower case. Raises ConfigError."""
    variables = _from_environment(environment, prefix)
    layers = from_file(path) if path else {}, variables, _given(overrides)
    given = {name.lower(): value for layer in layers for name, value in layer.items()}
    return _image_defaults(environment, given) | given


def from_file(path: str) -> dict[str, str]:
    """Return a file's properties, with names in their own letter case. Raises ConfigError."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"it has more than {MAX_FILE_BYTES} bytes")
        return properties.parse(data)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None


def _from_environment(environment: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Read KAFKA_LOG_DIRS as log.dirs. As in Kafka's image, __ stands for _ and ___ for -."""
    return {
        re.sub("_{1,3}", lambda match: _SEPARATORS[match[0]], name.removeprefix(prefix)): value
        for name, value in sorted(environment.items())
        if name.startswith(prefix)
        and (
            not re.fullmatch(prefix + _NOT_PROPERTIES, name)
            or (name in _OUR_PORTS and "://" not in value)
        )
    }


def _image_defaults(environment: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the image's defaults, without those that do not suit what the user has given."""
    defaults = {
        name.removeprefix(_DEFAULT).lower().replace("_", "."): value
        for name, value in sorted(environment.items())
        if name.startswith(_DEFAULT)
    }
    # The advertised address belongs to the image's listener, on a broker that runs alone.
    if "listeners" in given or "zookeeper.connect" in given:
        defaults.pop("advertised.listeners", None)
    chosen = split(given.get("log.dirs", "")) or split(given.get("log.dir", ""))
    if chosen and (unused := defaults.pop("log.dir", None)):
        _refuse_to_leave_behind(unused, chosen)
    return defaults


def _refuse_to_leave_behind(default: str, chosen: Sequence[str]) -> None:
    """Refuse an empty log directory while the image's holds data: every topic would seem lost."""
    had, *have = (os.path.exists(f"{path}/meta.properties") for path in (default, *chosen))
    if had and not any(have):
        raise ConfigError(
            f"The image's log directory {default} holds a broker's data, but the properties name "
            f"{','.join(chosen)}, which holds none. Set log.dirs={default}, or move that directory."
        )


def _given(overrides: Sequence[str]) -> dict[str, str]:
    """Parse `--override`. A bad word is not quoted if it may be a piece of a password."""
    given = {}
    for override in overrides:
        name, equals, value = override.partition("=")
        if not equals or not name.strip():
            if any(re.search(_SECRET, each.partition("=")[0]) for each in overrides):
                raise ConfigError("--override takes name=value; quote a value that holds spaces")
            raise ConfigError(f"--override takes name=value, not {override!r}")
        given[name.strip()] = value.strip()
    return given
