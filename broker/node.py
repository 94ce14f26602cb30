"""One broker's life: the order in which it starts and stops."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from broker import api_table
from broker.cluster import identity, lost_logs, standalone
from broker.cluster.advertised_listeners import AdvertisedListeners
from broker.cluster.disk_watch import watch_disks
from broker.cluster.kafka_watch import refuse_to_start_beside_kafka
from broker.cluster.offline_partitions import report_leaderless
from broker.cluster.stores import own_store, store_file
from broker.config.broker_config import BrokerConfig
from broker.network.connection import Connection
from broker.network.request_context import Handler
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from common.settings import ConfigError
from controller.metadata.acl_store import refuse_to_ignore_acls
from controller.metadata.cluster import MIN_ISR_UNSET, NO_EPOCH, Broker
from controller.store import RefusedError, StoreSession, StoreUnavailableError, ZnodeStore
from host import Host
from host.network import Address, Channel, Listener, Receiver
from protocol.names import TopicPartition
from storage.errors import DirectoryError
from storage.log_manager import LogManager

if TYPE_CHECKING:
    from broker.http.port import OperatorPort
    from broker.security.authentication.listener_security import ListenerSecurity

log = logging.getLogger(__name__)

_HANDOVER_ATTEMPTS = 12
_HANDOVER_PAUSE_MS = 500
_HANDOVER_TIMEOUT_MS = 15_000
_GENERATION_TIMEOUT_MS = 2000


class BrokerNode:
    wiring: Wiring

    def __init__(
        self,
        host: Host,
        config: BrokerConfig,
        store: ZnodeStore | None = None,
        intercept: Callable[[Handler], Handler] | None = None,
    ) -> None:
        """A `store` replaces the one that the properties name. `intercept` wraps each handler."""
        self._intercept = intercept
        self.addresses: dict[str, Address] = {}  # where it listens, by listener name
        self.doomed = asyncio.Event()  # set when it has no disk left, and should be stopped
        self.http: OperatorPort | None = None
        self._host = host
        self._config = config
        self._store = store
        self._logs = LogManager(host, config.storage)
        self._doors: dict[str, ListenerSecurity] = {}  # of the listeners that are not PLAINTEXT
        self._undo = AsyncExitStack()
        self._ready = False
        self._interruption: asyncio.Timeout | None = None  # of the start, while that waits
        self._start_failure: Exception | None = None

    async def start(
        self, awaited: Iterable[str] = (), *, adopt: bool = False, accept_lost_logs: bool = False
    ) -> None:
        """Returns once clients are served. Call `stop` afterwards, whatever the outcome.

        `awaited` names topics that the caller will create, which clients are told to wait for.
        With `adopt`, a standalone broker takes over log directories that it did not make.
        With `accept_lost_logs`, it starts although a partition's only replica has lost records.
        Raises ConfigError, DirectoryError or StoreUnavailableError, with a sentence for a person.
        """
        host, config, logs, undo = self._host, self._config, self._logs, self._undo
        undo.push_async_callback(host.tasks.close)
        listeners = {name: await self._listen(name, at) for name, at in config.bound.items()}
        if config.http.port is not None:
            from broker.http.port import OperatorPort

            self.http = OperatorPort(host, config, config.http.port)
            undo.callback(self.http.close)
        alone = config.standalone and not self._store
        door = self._doors.get(config.inter_broker_listener)
        security = door.for_peers() if door and not alone else None
        if not self._store:
            await refuse_to_start_beside_kafka(config)
        undo.callback(logs.release)
        owner = logs.directories.open()
        if alone and not adopt:
            standalone.check_origin(logs, owner)
        store = self._store or self._own_store()
        session = await store.connect()
        undo.push_async_callback(session.close)
        settle = partial(identity.run_alone, adopt=adopt) if alone else identity.join_cluster
        cluster_id, broker_id = await settle(host, config, session, logs, owner, accept_lost_logs)
        damaged = any(held.damaged for held in logs.all())
        intact_epoch = NO_EPOCH if damaged else logs.directories.previous_broker_epoch
        advertising = AdvertisedListeners(host, config, self.addresses)
        endpoints = advertising.endpoints(config.advertised)
        broker = Broker(broker_id, endpoints, config.rack, protocols=config.protocols)
        min_isr = int(config.given.get("min.insync.replicas", MIN_ISR_UNSET))
        broker = broker._replace(intact_epoch=intact_epoch, min_isr=min_isr)
        wiring = self.wiring = Wiring(host, config, logs, cluster_id, broker, security)
        undo.push_async_callback(lambda: logs.close(wiring.registration.intact_epoch))
        if not logs.directories.any_online:
            raise logs.directories.failure("Cannot start")
        logs.watch_failures(self._disk_failed)
        wiring.metadata.awaited = list(awaited)
        wiring.dispatch.intercept = self._intercept
        wiring.settings.on_change.append(partial(advertising.follow, wiring))
        api_table.route(wiring)
        async with self.unless_disk_fails():
            await self._join(store, session, listeners)
            await wiring.ready.wait()
        self._ready = True

    @asynccontextmanager
    async def unless_disk_fails(self) -> AsyncIterator[None]:
        """For a part of the start that retries: end it with the error of a disk that is full."""
        try:
            async with asyncio.timeout(None) as self._interruption:
                yield
        except TimeoutError as error:
            raise self._start_failure or error from None
        finally:
            self._interruption = None

    def _interrupt_start(self, failure: Exception) -> None:
        if interruption := self._interruption:
            self._interruption, self._start_failure = None, failure
            interruption.reschedule(0)

    async def stop(self) -> None:
        """Hand over what it leads, leave the cluster, and mark the logs as cleanly closed."""
        if self.http:
            self.http.stopping = True
        if self._ready and self._config.controlled_shutdown_enable:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HANDOVER_TIMEOUT_MS / 1000):
                    await self._hand_over()
        if self._ready:
            await self._end_generation()
        self._ready = False
        await self._undo.aclose()

    async def _end_generation(self) -> None:
        """So that a copy of a directory, taken while this broker ran, counts as an older one."""
        registration = self.wiring.registration
        with suppress(TimeoutError, RefusedError, StoreUnavailableError):
            async with asyncio.timeout(_GENERATION_TIMEOUT_MS / 1000):
                await self._logs.directories.inventory.advance()
                if registration.session and registration.is_current():
                    await lost_logs.record_generation(
                        registration.session, self._logs, registration.id
                    )

    async def _listen(self, name: str, address: Address) -> Listener:
        network = self._host.network
        if self._config.protocols[name] != "PLAINTEXT":
            from broker.security.authentication.listener_security import ListenerSecurity

            self._doors[name] = ListenerSecurity(self._host, self._config, name)
            network = self._doors[name].network
        try:
            listener = await network.listen(address)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (while")[0]
            raise ConfigError(f"Cannot listen on {address}: {reason}; see `listeners`") from None
        self._undo.callback(listener.close)
        self.addresses[name] = listener.address
        return listener

    def _own_store(self) -> ZnodeStore:
        host, config = self._host, self._config
        if config.standalone and any(report.error_code for report in self._logs.describe()):
            directory, _, name = store_file(host, config).rpartition("/")
            if not host.disk.exists(f"{directory}/{name}"):
                raise DirectoryError(f"{name} may be in a log directory that cannot be read.")
        store = own_store(host, config, self._interrupt_start)
        self._undo.push_async_callback(store.close)
        return store

    async def _join(
        self, store: ZnodeStore, session: StoreSession, listeners: dict[str, Listener]
    ) -> None:
        wiring, config, tasks, undo = self.wiring, self._config, self._host.tasks, self._undo
        registration = wiring.registration
        # A crashed predecessor's session ends one tick of ZooKeeper after its timeout.
        patience_ms = (
            2 * max(config.zookeeper_session_timeout_ms, session.granted_timeout_ms) + 4000
        )
        await wiring.settings.attach(session)
        if wiring.authorizer.enabled:
            await wiring.acls.refresh()
            undo.callback(tasks.supervise("following changes of ACLs", wiring.acls.follow).cancel)
        elif "authorizer.class.name" not in config.given:
            await refuse_to_ignore_acls(session)
        for door in self._doors.values():
            await door.attach(wiring.settings)
        undo.push_async_callback(registration.leave)
        await registration.register(session, patience_ms)
        await lost_logs.record_generation(session, self._logs, registration.id)
        self._logs.start()
        keep_registered = partial(
            registration.keep_registered,
            store,
            wiring.metadata.cluster_id,
            wiring.settings,
            wiring.election,
            patience_ms,
        )
        lag_ms = config.replica_lag_time_max_ms
        for duty in (
            tasks.supervise("keeping its place in the cluster", keep_registered),
            tasks.supervise("proposing changes of ISRs", wiring.alter_partition_manager.run),
            tasks.supervise(
                "watching the disks",
                partial(watch_disks, self._host, config, wiring.metadata, registration),
            ),
            tasks.every(
                lambda: lag_ms // 2 + 1,
                lambda: wiring.roles.inspect(self._host.clock.monotonic_ms(), lag_ms),
                "checking the followers' lag",
            ),
        ):
            undo.callback(duty.cancel)
        self._follow_metadata()
        connections = SocketServer(
            self._host,
            config.limits,
            None if config.standalone and not self._store else config.inter_broker_listener,
            wiring.dispatch,
            wiring.settings,
            wiring.authorizer,
        )
        if self.http:
            self.http.attach(wiring, connections)
        undo.callback(wiring.peers.close)
        undo.callback(wiring.roles.close)
        undo.callback(connections.connection_quotas.close)
        for name, listener in listeners.items():
            attach = self._reception(connections, name)
            listener.start(partial(connections.connection_quotas.accept, name, attach))
            undo.callback(listener.close)

    def _follow_metadata(self) -> None:
        """Start the work that each piece of news from the controller sets off."""
        wiring, supervise = self.wiring, self._host.tasks.supervise
        updated = asyncio.Event()
        updated.set()
        wiring.metadata.on_update.append(updated.set)
        explaining = partial(report_leaderless, wiring.metadata, updated)
        self._undo.callback(supervise("explaining missing leaders", explaining).cancel)
        if keeper := wiring.copy_keeper:
            wiring.metadata.on_update.append(keeper.stale.set)
            copying = partial(keeper.follow, lambda: wiring.settings.session)
            self._undo.callback(supervise("copying the cluster's metadata", copying).cancel)
            self._undo.push_async_callback(keeper.close)

    def _reception(self, connections: SocketServer, listener: str) -> Callable[[Channel], Receiver]:
        admit = partial(Connection, connections, listener)
        if not (door := self._doors.get(listener)):
            return admit
        from broker.security.authentication.authenticator import Authenticator

        return partial(Authenticator, door, self.wiring.dispatch, admit)

    def _disk_failed(self, partitions: list[TopicPartition]) -> None:
        self.wiring.roles.disk_failed(partitions)
        if not self._logs.directories.any_online:
            self.doomed.set()
            self._interrupt_start(self._logs.directories.failure("Cannot start"))

    async def _hand_over(self) -> None:
        from protocol.messages.controller import ControlledShutdownRequest

        registration = self.wiring.registration
        for _ in range(_HANDOVER_ATTEMPTS):
            request = ControlledShutdownRequest(
                broker_id=registration.id, broker_epoch=registration.epoch
            )
            with suppress(OSError):
                response = await self.wiring.peers.call_controller(request)
                if not response.error_code and not response.remaining_partitions:
                    return
            await asyncio.sleep(_HANDOVER_PAUSE_MS / 1000)
        log.warning("Stopping although some partitions have no other leader yet")
