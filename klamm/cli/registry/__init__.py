"""`klamm registry`: run a schema registry until SIGTERM or Ctrl-C.

`embedded.py` runs one inside `klamm serve` instead.
"""

import argparse
import asyncio
import gc
import logging
import os
import signal

from client.network.config import open_cluster
from common.settings import ConfigError
from host.real import real_host, system
from klamm import __version__
from klamm.cli import log_format, properties
from registry.config import RegistryConfig
from registry.node import RegistryNode

log = logging.getLogger(__name__)

FAILURES = (ConfigError,)

_PREFIX = "SCHEMA_REGISTRY_"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a file of Confluent's properties")
    properties.add_override(parser, f"a property, which wins over FILE and {_PREFIX}* variables")


def run(args: argparse.Namespace) -> int:
    log_format.start()
    system.raise_open_file_limit()
    own = {name: value for name, value in os.environ.items() if name.startswith(_PREFIX)}
    config = RegistryConfig(properties.gather(args.file, own, args.override, _PREFIX))
    for warning in config.warnings():
        log.warning("%s", warning)
    asyncio.run(_serve(config))
    return 0


async def _serve(config: RegistryConfig) -> None:
    host, given = real_host(), config.client_properties()
    try:
        cluster = open_cluster(host, given, "schema-registry")
    except ConfigError as error:
        raise ConfigError(f"Among the kafkastore.* properties: {error}") from None
    node = RegistryNode(cluster, config)
    running = asyncio.create_task(_run(node))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    node.close()
    await host.tasks.close()
    if not running.cancelled():
        running.result()
    log.info("Stopped")


async def _run(node: RegistryNode) -> None:
    node.listen()
    await node.start()
    print(f"klamm registry {__version__} is ready on {', '.join(node.urls)}", flush=True)
    gc.freeze()  # nearly all that has been loaded lasts, so the collector need never look at it
    await asyncio.Event().wait()
