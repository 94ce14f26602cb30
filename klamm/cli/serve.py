"""`klamm serve`: run one broker until SIGTERM or Ctrl-C."""

import argparse
import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable

from broker.config.broker_config import BrokerConfig
from broker.config.kraft import refuse_another_node
from broker.node import BrokerNode
from common.settings import ConfigError
from controller.store import RefusedError, StoreUnavailableError
from host.real import real_host, system
from host.real.loop import GuardedSelector
from klamm import __version__
from klamm.cli import first_topics, garbage_collection, log_format, properties
from klamm.cli.images import broker_properties
from klamm.cli.images.startup import Startup
from klamm.cli.registered_schemas import open_schemas
from storage.errors import DirectoryError

log = logging.getLogger(__name__)

FAILURES = (ConfigError, DirectoryError, RefusedError, StoreUnavailableError)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    properties.add_arguments(parser)
    first_topics.add_arguments(parser)
    parser.add_argument(
        "--adopt",
        action="store_true",
        help="run standalone on the log directories of Apache Kafka or of a cluster's broker",
    )
    parser.add_argument(
        "--accept-lost-logs",
        action="store_true",
        help="start although records are missing from a partition that has no other replica",
    )


def run(args: argparse.Namespace) -> int:
    system.raise_open_file_limit()
    startup = broker_properties.gather(args.file, os.environ, args.override)
    startup.topics += args.topic
    config = BrokerConfig(startup.properties)
    if args.adopt and not config.standalone:
        raise ConfigError(
            "--adopt is for a standalone broker, but zookeeper.connect is set. Leave out --adopt "
            "to stay on that ZooKeeper, or remove the property to run without it."
        )
    log_format.start(config.logging.level, config.logging.format)
    config.storage.directories = _absolute(config.storage.directories)
    selector = GuardedSelector()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        runner.run(_serve(config, startup, args, selector))
    return 0


def _absolute(directories: tuple[str, ...]) -> tuple[str, ...]:
    """Return the log directories as absolute paths, since Kafka's tools refuse relative ones.

    Two paths to one directory are refused here, because a process is not kept out by its own lock.
    """
    if len(set(map(os.path.realpath, directories))) < len(directories):
        raise ConfigError("log.dirs names one directory twice, by different paths")
    return tuple(map(os.path.abspath, directories))


async def _serve(
    config: BrokerConfig, startup: Startup, args: argparse.Namespace, selector: GuardedSelector
) -> None:
    """Run the broker until a signal comes or it fails, and stop it cleanly in either case."""
    host = real_host(alone=True)
    host.count_long_turns = lambda: selector.long_turns
    host.count_ready_sockets = lambda: selector.ready_sockets
    if config.standalone:
        listeners = (*config.listeners, *config.advertised_listeners)
        await refuse_another_node(config.given, listeners, host.network)
    garbage_collection.GarbageCollector().start()
    node = BrokerNode(host, config, open_schemas=open_schemas)
    registry = None
    if config.registry.port is not None:
        from klamm.cli.registry.embedded import EmbeddedRegistry  # loaded only if it is used

        registry = EmbeddedRegistry(host, config, node)

    def on_ready() -> None:
        if registry:
            registry.start()
            print(f"Its schema registry is at {registry.url}", flush=True)
        selector.start_guard()

    running = asyncio.create_task(_run(node, config, startup, args, on_ready))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    if registry:
        await registry.stop()
    await node.stop()
    if not running.cancelled():
        running.result()
    log.info("Stopped")


async def _run(
    node: BrokerNode,
    config: BrokerConfig,
    startup: Startup,
    args: argparse.Namespace,
    on_ready: Callable[[], None],
) -> None:
    """Start the broker and say that it is ready. Raise when its last log directory fails."""
    topics = startup.topics
    awaited = [topic.name for topic in topics]
    await node.start(
        awaited,
        adopt=args.adopt,
        accept_lost_logs=args.accept_lost_logs,
        scram_users=startup.scram_users,
    )
    async with node.unless_disk_fails():
        postponed = await first_topics.create(node.wiring, topics)
    for warning in startup.warnings + config.warnings():
        log.warning("%s", warning)
    addresses = ", ".join(map(str, node.listeners.addresses.values()))
    print(f"klamm {__version__} is ready on {addresses}", flush=True)
    if node.http:
        print(f"Its console is at {node.http.url}", flush=True)
    gc.freeze()  # what exists by now lasts, so the collector need never look at it
    on_ready()
    async with node.unless_disk_fails():
        await first_topics.create_postponed(node.wiring, postponed)
    await node.disks_failed.wait()
    raise node.wiring.logs.directories.failure("Stopping")
