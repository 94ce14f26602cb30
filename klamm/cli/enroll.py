"""`klamm enroll`: write a SCRAM user straight into the metadata store, with no broker's help.

This is how a cluster that admits nobody without a login gets its first users, the brokers' own
among them, and how a lost administrator's password is replaced.
"""

import argparse
import asyncio
import getpass
import os
import sys
from contextlib import AsyncExitStack

from broker.config import BrokerConfig
from broker.security.users import new_credential
from controller import founding
from controller.entities import user_entity
from controller.settings import LiveSettings
from controller.store import RefusedError, Store, StoreUnavailableError
from controller.store.embedded import EmbeddedStore
from controller.store.sqlite import FILE_NAME, SqliteFile
from host import Host
from host.real import real_host
from klamm.cli import properties
from protocol.errors import KafkaError
from protocol.properties import ConfigError
from protocol.scram import HASHES, MAX_ITERATIONS, MIN_ITERATIONS

MAX_PASSWORD_BYTES = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The password is asked for, or is the first line of standard input."
    parser.add_argument("user", metavar="USER", help="the name, without User:")
    properties.add_arguments(parser)
    parser.add_argument(
        "--mechanism",
        action="append",
        type=str.upper,
        choices=list(HASHES),
        help="the mechanism to enroll for (default: both)",
    )
    parser.add_argument(
        "--iterations",
        type=int,
        default=MIN_ITERATIONS,
        metavar="N",
        help=f"how often the password is hashed: {MIN_ITERATIONS} (default) to {MAX_ITERATIONS}",
    )


def run(args: argparse.Namespace) -> int:
    mechanisms = list(dict.fromkeys(args.mechanism or HASHES))
    try:
        if not MIN_ITERATIONS <= args.iterations <= MAX_ITERATIONS:
            raise ConfigError(f"--iterations takes {MIN_ITERATIONS} to {MAX_ITERATIONS}")
        if not args.user or not args.user.isprintable() or args.user.startswith("User:"):
            raise ConfigError(f"{args.user!r} is not a user's name, like alice")
        config = BrokerConfig(properties.gather(args.file, os.environ, args.override))
        asyncio.run(_enroll(config, args.user, _password(args.user), mechanisms, args.iterations))
    except (ConfigError, KafkaError, OSError, RefusedError, StoreUnavailableError) as error:
        print(f"klamm enroll: {error}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, EOFError):
        return 130
    print(f"Enrolled User:{args.user} for {' and '.join(mechanisms)}")
    return 0


def _password(user: str) -> str:
    if sys.stdin.isatty():
        password = getpass.getpass(f"Password for {user}: ")
        if password != getpass.getpass("Again: "):
            raise ConfigError("the two passwords differ")
    else:
        line = sys.stdin.buffer.readline(MAX_PASSWORD_BYTES + 1).rstrip(b"\r\n")
        if len(line) > MAX_PASSWORD_BYTES:
            raise ConfigError(f"the password has more than {MAX_PASSWORD_BYTES} bytes")
        try:
            password = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError("the password is not UTF-8") from None
    if not password:
        raise ConfigError("the password is empty; type it, or give it on standard input")
    return password


async def _enroll(
    config: BrokerConfig, user: str, password: str, mechanisms: list[str], iterations: int
) -> None:
    host = real_host()
    new = {m: new_credential(m, password, iterations, host.random).dump() for m in mechanisms}
    async with AsyncExitStack() as held:
        store = _standalone_store(host, config, held) if config.standalone else _zookeeper(config)
        held.push_async_callback(store.close)
        session = await store.connect()
        await founding.read_cluster_id(session)  # refuses the half of a migration
        await founding.lay_out(session)
        settings = LiveSettings(config.broker_id, config.given)
        await settings.attach(session)
        await settings.alter(user_entity(user), lambda old: old | new)


def _zookeeper(config: BrokerConfig) -> Store:
    from controller.store.zookeeper import ZooKeeperStore

    timeouts = config.zookeeper_session_timeout_ms, config.zookeeper_connection_timeout_ms
    return ZooKeeperStore(config.zookeeper_connect or "", *timeouts, config.digest)


def _standalone_store(host: Host, config: BrokerConfig, held: AsyncExitStack) -> Store:
    disk = host.disk
    paths = [os.path.join(directory, FILE_NAME) for directory in config.storage.directories]
    if any(disk.exists(f"{path}.migrated") for path in paths):
        raise ConfigError("this broker has been migrated to ZooKeeper: set zookeeper.connect")
    path = next(filter(disk.exists, paths), paths[0])
    directory = os.path.dirname(path)
    disk.make_directory(directory)
    try:
        held.callback(disk.lock(os.path.join(directory, ".lock")))
    except BlockingIOError:
        raise ConfigError(
            f"{directory} is in use: stop its broker, or add the user through the admin API"
        ) from None
    return EmbeddedStore(SqliteFile(path, host.blocking))
