"""This broker's place in the cluster: its session with the store, and its registration there.

When a session ends the broker opens another and registers again, under a new epoch. Meanwhile
it keeps the roles that it has.
"""

import asyncio
import logging
from functools import partial

from broker.cluster.kafka_watch import KafkaWatch
from common.settings import ConfigError
from controller.controller_election import ControllerElection
from controller.metadata import kafka_brokers
from controller.metadata.bootstrap import read_cluster_id
from controller.metadata.cluster import NO_EPOCH, Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.recovery.keeper import CopyKeeper
from controller.store import (
    Create,
    Delete,
    RefusedError,
    StoreSession,
    StoreUnavailableError,
    ZnodeStore,
    znodes,
)
from host import Host
from host.network import Address

log = logging.getLogger(__name__)

_RETRY_MS = 500


class BrokerRegistration:
    def __init__(
        self,
        host: Host,
        broker: Broker,
        ready: asyncio.Event,
        copy_keeper: CopyKeeper | None = None,
    ) -> None:
        self.id = broker.id
        self.epoch = NO_EPOCH
        self.intact_epoch = broker.intact_epoch
        self.session: StoreSession | None = None
        self.disks_respond = asyncio.Event()  # cleared while a disk hangs
        self.kafka_watch = KafkaWatch()
        self._registered: StoreSession | None = None  # the session that `epoch` belongs to
        self._host = host
        self._broker = broker
        self._ready = ready
        self._copy_keeper = copy_keeper
        self._unreported_disk = asyncio.Event()
        self._moved = asyncio.Event()
        self.disks_respond.set()

    def accepts_broker_epoch(self, broker_epoch: int) -> bool:
        """Whether a request was made for the present registration, or for one just made."""
        return broker_epoch >= self.epoch != NO_EPOCH

    def is_current(self) -> bool:
        """If not, others may have been given its roles, and it would not have heard."""
        session = self._registered
        return session is not None and session.connected and self.intact_epoch >= self.epoch

    async def why_unregistered(self) -> str | None:
        """Ask the store whether this broker is registered. Returns None if so, or else why not."""
        assert self.session
        try:
            [node] = await self.session.get([f"{znodes.BROKERS}/{self.id}"])
        except StoreUnavailableError as error:
            return str(error)
        return None if node and node.owner == self.session.id else "it is not registered"

    def admitted(self, broker_epoch: int) -> None:
        """The controller has given this registration its roles, knowing what the disks hold."""
        self.intact_epoch = broker_epoch
        self._ready.set()

    def report_failed_disk(self) -> None:
        self._unreported_disk.set()

    def move(self, endpoints: dict[str, Address]) -> None:
        """Others learn of new addresses as after a restart, from a new registration."""
        if endpoints != self._broker.endpoints:
            self._broker = self._broker._replace(endpoints=endpoints)
            self._moved.set()

    async def leave(self) -> None:
        """End the session. `keep_registered` opens another, unless it has been cancelled."""
        if self.session:
            await self.session.close()

    async def register(self, session: StoreSession, patience_ms: int) -> None:
        """Wait out an earlier registration, which a crash leaves until its session ends.

        Raises ConfigError if it lasts longer, since then another broker has this id, and also
        if a broker of Apache Kafka is registered or the store has gone back to an older state.
        """
        self.session = session
        await kafka_brokers.refuse(session)
        if self._copy_keeper:
            await self._copy_keeper.check(session)
        create = self._registration_write()
        stale = asyncio.Event()
        problem = f"Cannot register broker {self.id}: the metadata store does not answer"
        try:
            async with asyncio.timeout(patience_ms / 1000):
                while True:
                    stale.clear()
                    [node] = await session.get([create.path], stale)
                    if not node:
                        try:
                            await session.multi([create])
                        except (RefusedError, StoreUnavailableError) as error:
                            problem = f"Cannot register broker {self.id}: {error}"  # reading tells
                    elif node.owner == session.id:
                        self.epoch, self._registered = node.created, session
                        return
                    else:
                        problem = f"Another running broker has the broker.id {self.id}"
                        log.info(
                            "Waiting for the earlier registration of broker %d to end", self.id
                        )
                        await stale.wait()
        except TimeoutError:
            raise ConfigError(problem) from None

    async def keep_registered(
        self,
        store: ZnodeStore,
        cluster_id: str,
        settings: DynamicConfigManager,
        election: ControllerElection,
        patience_ms: int,
    ) -> None:
        """Do a member's duties in the registered session, and in a new one whenever it ends."""
        while session := self.session:
            supervise = self._host.tasks.supervise
            tasks = [
                supervise("following changes of settings", settings.follow),
                supervise("the controller's work", partial(election.run, session)),
                supervise("reporting failed disks", partial(self._report_disks, session)),
                supervise("watching for Kafka's brokers", partial(self.kafka_watch.run, session)),
                supervise("announcing new addresses", partial(self._report_moves, session)),
            ]
            try:
                await session.ended.wait()
            finally:
                for task in tasks:
                    task.cancel()
            log.warning("The session with the metadata store has ended; joining again")
            await self._rejoin(store, cluster_id, settings, patience_ms)

    async def _rejoin(
        self, store: ZnodeStore, cluster_id: str, settings: DynamicConfigManager, patience_ms: int
    ) -> None:
        while True:
            await self.disks_respond.wait()
            try:
                session = self.session = await store.connect()
                if await read_cluster_id(session) != cluster_id:
                    raise ConfigError(
                        f"ZooKeeper no longer holds the cluster {cluster_id}. If it has lost its "
                        "data, stop every broker and run `klamm recover`."
                    )
                await settings.attach(session)
                await self.register(session, patience_ms)
                log.info("Registered again, with epoch %d", self.epoch)
                return
            except (StoreUnavailableError, ConfigError) as error:
                log.warning("Cannot join the cluster yet: %s", error)
                await self.leave()
                await asyncio.sleep(_RETRY_MS / 1000)
            except Exception:
                await (
                    self.leave()
                )  # or the next `keep_registered` would take this session for registered
                raise

    def _registration_write(self) -> Create:
        self._moved.clear()
        broker = self._broker._replace(intact_epoch=self.intact_epoch)
        data = znodes.dump_broker(broker, self._host.clock.now_ms())
        return Create(f"{znodes.BROKERS}/{self.id}", data, ephemeral=True)

    async def _report_moves(self, session: StoreSession) -> None:
        try:
            while await self._moved.wait():
                create = self._registration_write()
                await session.multi([Delete(create.path), create])
                [node] = await session.get([create.path])
                self.epoch = node.created if node else self.epoch
                log.info("Registered under new addresses, with epoch %d", self.epoch)
        except Exception as error:
            self._host.tasks.spawn(session.close())  # the next session leaves no doubt
            if not isinstance(error, RefusedError | StoreUnavailableError):
                raise

    async def _report_disks(self, session: StoreSession) -> None:
        event = znodes.dump(version=1, broker=self.id, event=1)
        while await self._unreported_disk.wait():
            self._unreported_disk.clear()
            try:
                await session.multi(
                    [Create(f"{znodes.DISK_EVENTS}/log_dir_event_", event, sequential=True)]
                )
            except Exception as error:
                self._unreported_disk.set()
                if not isinstance(error, StoreUnavailableError):
                    raise
                await asyncio.sleep(_RETRY_MS / 1000)
