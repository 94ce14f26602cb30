"""An operator's mistakes with directories and with the store, and the repairs for them."""

import asyncio
import copy
import logging
import pickle
from contextlib import suppress

from broker.config.broker_config import BrokerConfig
from broker.node import BrokerNode
from controller.recovery import rebuild
from controller.recovery.survey import survey
from controller.store import RefusedError, StoreUnavailableError
from protocol.errors import KafkaError
from protocol.records.record import BatchRecord, build_batch
from storage.config import StorageConfig
from storage.errors import DirectoryError
from storage.log_manager import LogManager
from tests.harness.simulation.fakes import store
from tests.harness.simulation.fakes.loop import Process
from tests.harness.simulation.workload import PLAIN

log = logging.getLogger(__name__)


class SavedOnDrive:
    """Stands in for a standalone broker's SQLite file."""

    def __init__(self, path, blocking, on_failure):
        self._path, self._disk = path, blocking.disk
        self._content = 0, {}

    async def load(self):
        if self._disk.exists(self._path):
            self._content = pickle.loads(self._disk.read(self._path))
        else:
            await self.save(0, {})
        return self._content

    async def save(self, transaction, changes):
        nodes = self._content[1] | changes
        content = transaction, {p: node for p, node in nodes.items() if node and not node.owner}
        try:
            self._disk.replace(self._path, pickle.dumps(content))
        except OSError as error:
            raise StoreUnavailableError(str(error)) from error
        self._content = content

    async def close(self):
        """Nothing is left to write."""


async def run_alone(world, host, properties, adopt):
    """Start without zookeeper.connect. If that works, write a record wherever it is taken."""
    kept = {name: properties[name] for name in ("broker.id", "log.dirs")}
    port = properties["listeners"].replace(":9092", ":9093")  # the cluster's clients stay away
    node = BrokerNode(host, BrokerConfig(kept | {"listeners": port}))
    try:
        async with asyncio.timeout(5):
            await node.start(adopt=adopt)
        world.counts["standalone runs"] += 1
        for partition in node.wiring.replicas.partitions.values():
            if partition.name.topic == PLAIN:
                record = BatchRecord(0, host.clock.now_ms(), b"stray", b"stray")
                partition.append_records_to_leader(memoryview(build_batch([record])), acks=1)
    except (DirectoryError, KafkaError, OSError, StoreUnavailableError) as error:
        world.counts["standalone starts refused"] += "--adopt" in str(error)
        log.warning("Cannot run alone: %s", error)
    await node.stop()


def backup_of(machine):
    """All its files as they are now, as a snapshot of the volume would have them."""
    return copy.deepcopy(machine.drive.root)


def restore(machine, backup, directories):
    """Put some directories of a backup in the place of a stopped broker's own."""
    root = machine.drive.root
    for name in (directory.strip("/") for directory in directories):
        root.names[name] = root.durable[name] = copy.deepcopy(backup.names[name])


def delete(machine, path):
    directory, _, name = path.rpartition("/")
    folder = machine.drive.find(directory)
    folder.change({name: None})
    folder.sync(folder.pending)


async def recover(world):
    """Do what `klamm recover` does on each machine, until the cluster has been rebuilt."""
    operator = store.Store(world.store, Process(world.loop, "operator"))
    while not world.has_cluster():
        for machine in world.brokers.values():
            with suppress(DirectoryError, KafkaError, OSError, RefusedError, StoreUnavailableError):
                await _contribute(world, machine, operator)
            if world.has_cluster():
                break
        await asyncio.sleep(0.1)
    world.counts["recoveries"] += 1


async def _contribute(world, machine, operator):
    process = Process(world.loop, "operator")
    host = world.host(process, world.random(f"recover {world.loop.now}"), machine.drive, lambda: 0)
    logs = LogManager(host, StorageConfig({"log.dirs": world.properties["log.dirs"]}))
    try:
        owner = logs.directories.open()
        found = await survey(host, owner, logs)
    finally:
        logs.release()
        await host.tasks.close()
    session = await operator.connect()
    try:
        await rebuild.contribute(session, owner.cluster_id, [found], list(world.brokers))
    finally:
        await session.close()
