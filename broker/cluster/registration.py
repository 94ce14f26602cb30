"""This broker's registration in the cluster, and the session with the store that keeps it alive.

The controller counts a broker as live for as long as it is registered. When a session ends, the
broker opens another and registers again, under a new broker epoch (KIP-380). Meanwhile it keeps the
roles that it has. Kafka does this in `KafkaZkClient.registerBroker`, and with KRaft in
BrokerLifecycleManager.
"""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial

from broker.cluster.kafka_watch import KafkaWatch
from common.backoff import SLOW_MS, Backoff
from common.settings import ConfigError
from controller.controller_election import ControllerElection
from controller.metadata import brokers, kafka_brokers
from controller.metadata.bootstrap import read_cluster_id
from controller.metadata.cluster import NO_EPOCH, Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.recovery.keeper import CopyKeeper
from controller.store import RefusedError, StoreSession, StoreUnavailableError, ZnodeStore
from host import Host
from host.network import Address

log = logging.getLogger(__name__)


class BrokerRegistration:
    """Keeps one broker registered, and runs the tasks that belong to each session."""

    def __init__(
        self,
        host: Host,
        broker: Broker,
        ready: asyncio.Event,
        copy_keeper: CopyKeeper | None = None,
    ) -> None:
        """`ready` is set once the controller has first sent this broker its roles."""
        self.id = broker.id
        self.epoch = NO_EPOCH  # the broker epoch of the present registration
        # The last broker epoch that was given its roles, since which no data has been lost. The
        # next registration names it, so that the controller can go on trusting this broker's logs.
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
        self._endpoints_changed = asyncio.Event()
        self.disks_respond.set()

    def accepts_broker_epoch(self, broker_epoch: int) -> bool:
        """Whether a request is meant for the present registration, and not for an earlier one.

        A later epoch counts too, since the controller may see a new registration before we do.
        """
        return broker_epoch >= self.epoch != NO_EPOCH

    def is_current(self) -> bool:
        """Whether this broker can be sure of its roles: it is registered, and has been sent them.

        If not, others may have been given its roles without its having heard.
        """
        session = self._registered
        return session is not None and session.connected and self.intact_epoch >= self.epoch

    async def why_unregistered(self) -> str | None:
        """Ask the store whether this broker is registered. Returns None if so, or else why not."""
        assert self.session
        try:
            epoch = await brokers.registered_epoch(self.session, self.id)
        except StoreUnavailableError as error:
            return str(error)
        return "it is not registered" if epoch is None else None

    def mark_admitted(self, broker_epoch: int) -> None:
        """Note that the controller has sent this registration all its roles."""
        self.intact_epoch = broker_epoch
        self._ready.set()

    def report_failed_disk(self) -> None:
        """Have the controller send all roles again, from which it learns what has failed."""
        self._unreported_disk.set()

    def change_endpoints(self, endpoints: dict[str, Address]) -> None:
        """Register anew if the addresses have changed, which is how the others learn of them."""
        if endpoints != self._broker.endpoints:
            self._broker = self._broker._replace(endpoints=endpoints)
            self._endpoints_changed.set()

    async def leave(self) -> None:
        """End the session. `keep_registered` opens another, unless it has been cancelled."""
        if self.session:
            await self.session.close()

    async def leave_until(self, disks_answer: Awaitable[object]) -> None:
        """End the session, and open no other until a hanging disk has answered."""
        self.disks_respond.clear()
        try:
            await self.leave()
            await disks_answer
        finally:
            self.disks_respond.set()

    async def register(self, session: StoreSession, patience_ms: int) -> None:
        """Register in a session, waiting for `patience_ms` if an earlier registration is left.

        Raises ConfigError if another broker has this id, if a broker of Apache Kafka is registered,
        or if the store has gone back to an older state.
        """
        self.session = session
        await kafka_brokers.refuse(session)
        if self._copy_keeper:
            await self._copy_keeper.check(session)
        now_ms = self._host.clock.now_ms()
        self.epoch = await brokers.register(session, self._describe(), now_ms, patience_ms)
        self._registered = session

    async def keep_registered(
        self,
        store: ZnodeStore,
        cluster_id: str,
        settings: DynamicConfigManager,
        election: ControllerElection,
        patience_ms: int,
    ) -> None:
        """Run the session's tasks, and whenever the session ends, register in a new one."""
        while session := self.session:
            supervise = self._host.tasks.supervise
            tasks = [
                supervise("following changes of settings", settings.follow),
                supervise("the controller's work", partial(election.run, session)),
                supervise("reporting failed disks", partial(self._report_disks, session)),
                supervise("watching for Kafka's brokers", partial(self.kafka_watch.run, session)),
                supervise("announcing new addresses", partial(self._report_endpoints, session)),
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
        """Open a new session and register in it, trying until that succeeds."""
        backoff = Backoff(SLOW_MS)
        while await self.disks_respond.wait():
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
                await backoff.wait()
            except Exception:
                await self.leave()  # or a restarted task would take this session for registered
                raise

    def _describe(self) -> Broker:
        """Return what to register now. Later changes of address need another registration."""
        self._endpoints_changed.clear()
        return self._broker._replace(intact_epoch=self.intact_epoch)

    async def _report_endpoints(self, session: StoreSession) -> None:
        try:
            while await self._endpoints_changed.wait():
                now_ms = self._host.clock.now_ms()
                await brokers.replace_registration(session, self._describe(), now_ms)
                self.epoch = await brokers.registered_epoch(session, self.id) or self.epoch
                log.info("Registered under new addresses, with epoch %d", self.epoch)
        except Exception as error:
            self._host.tasks.spawn(session.close())  # the outcome is unknown, so start afresh
            if not isinstance(error, RefusedError | StoreUnavailableError):
                raise

    async def _report_disks(self, session: StoreSession) -> None:
        backoff = Backoff(SLOW_MS)
        while await self._unreported_disk.wait():
            self._unreported_disk.clear()
            try:
                await brokers.report_failed_disk(session, self.id)
                backoff.reset()
            except Exception as error:
                self._unreported_disk.set()
                if not isinstance(error, StoreUnavailableError):
                    raise
                await backoff.wait()
