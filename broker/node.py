"""One broker from its start to its stop: the order of the steps (Kafka's `KafkaServer`).

A start binds the listeners, checks whose the directories are, loads the logs, makes the parts
(`broker/wiring.py`), registers in the cluster and waits for the controller's metadata. Each step
pushes its clean-up on a stack, so a stop, or a start that fails halfway, takes back exactly what
was done, in reverse order.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from broker.api_table import api_table
from broker.cluster import identity, lost_logs, standalone
from broker.cluster.advertised_listeners import AdvertisedListeners
from broker.cluster.disk_watch import watch_disks
from broker.cluster.offline_partitions import report_leaderless
from broker.cluster.stores import own_store, refuse_to_start_beside_kafka, store_file
from broker.config.broker_config import BrokerConfig
from broker.config.dynamic import BrokerReconfiguration
from broker.handlers.records.schema_validation import NoSchemas, RegisteredSchemas
from broker.network.dispatch import Interceptor
from broker.network.listeners import Listeners
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from client.network.login import Security
from common.backoff import SLOW_MS, Backoff
from controller.metadata.acl_store import refuse_to_ignore_acls
from controller.metadata.cluster import MIN_ISR_UNSET, NO_EPOCH, Broker
from controller.store import RefusedError, StoreSession, StoreUnavailableError, ZnodeStore
from host import Host
from host.threads import on_thread
from protocol.apis import PRODUCE
from protocol.features import SUPPORTED_FEATURES
from protocol.messages.controller import ControlledShutdownRequest
from protocol.names import TopicPartition
from storage.errors import DirectoryError
from storage.log_manager import LogManager

if TYPE_CHECKING:
    from broker.http.port import OperatorPort

log = logging.getLogger(__name__)

_CONTROLLED_SHUTDOWN_RETRY_MS = 6000  # for how long a stopping broker asks again
_CONTROLLED_SHUTDOWN_TIMEOUT_MS = 15_000  # the most that it takes, even if a request hangs
_GENERATION_TIMEOUT_MS = 2000


class BrokerNode:
    """A broker. Call `start`, and afterwards `stop`, whatever the outcome of the start."""

    wiring: Wiring  # made during the start, once the broker's id is known

    def __init__(
        self,
        host: Host,
        config: BrokerConfig,
        store: ZnodeStore | None = None,
        intercept: Interceptor | None = None,
        *,
        open_schemas: Callable[["BrokerNode"], RegisteredSchemas] = lambda broker: NoSchemas(),
    ) -> None:
        """Tests pass a `store` in place of the one that the properties name, and `intercept`."""
        self.listeners = Listeners(host, config)
        self.http: OperatorPort | None = None
        self.disks_failed = asyncio.Event()  # set when no log directory is left; then call `stop`
        self._host = host
        self._config = config
        self._store = store
        self._intercept = intercept
        self._open_schemas = partial(open_schemas, self)
        self._alone = config.standalone and not store
        self._logs = LogManager(host, config.storage)
        self._undo = AsyncExitStack()
        self._started = False
        self._interruption: asyncio.Timeout | None = None  # set inside `unless_disk_fails`
        self._start_failure: Exception | None = None

    async def start(
        self,
        awaited: Iterable[str] = (),
        *,
        adopt: bool = False,
        accept_lost_logs: bool = False,
        scram_users: Mapping[str, str] | None = None,
    ) -> None:
        """Start the broker, and return once it serves clients.

        `awaited` names topics that the caller will create, which clients are told to wait for.
        With `adopt`, a standalone broker takes over log directories that it did not make.
        With `accept_lost_logs`, it starts although a partition's only replica has lost records.
        `scram_users` are stored, with these passwords, before anyone can log in.
        Raises ConfigError, DirectoryError or StoreUnavailableError, with a sentence for a person.
        """
        host, config, logs, undo = self._host, self._config, self._logs, self._undo
        undo.push_async_callback(host.tasks.close)
        await self._open_ports()
        security = (
            None if self._alone else self.listeners.security.get(config.inter_broker_listener)
        )
        peer_security = security.for_peers() if security else None
        if not self._store:
            await refuse_to_start_beside_kafka(config)

        undo.callback(logs.release)
        owner = await on_thread(host, logs.directories.open)
        if self._alone and not adopt:
            await on_thread(host, lambda: standalone.check_origin(logs, owner))
        store = self._store or self._open_store()
        check = identity.IdentityCheck(host, config, store, logs, owner, accept_lost_logs)
        claiming = check.run_alone(adopt=adopt) if self._alone else check.join_cluster()
        cluster_id, broker_id = await claiming

        self._wire(cluster_id, broker_id, peer_security)
        session = await store.connect()
        undo.push_async_callback(session.close)
        await check.confirm_cluster(session, cluster_id)
        self.wiring.metadata.awaited.extend(awaited)
        async with self.unless_disk_fails():
            await self._load_settings(session)
            if scram_users:
                from broker.security.authentication.users import add_first_users  # loads OpenSSL

                await add_first_users(self.wiring.settings, scram_users, self._alone, host.random)
            await self._register(store, session)
            self._start_background_work()
            self._accept_connections()
            await self.wiring.ready.wait()
        self._started = True

    async def stop(self, *, hand_over: bool = True) -> None:
        """Hand over the partitions that it leads, leave the cluster and close the logs cleanly."""
        if self.http:
            self.http.report_stopping()
        if self._started and hand_over and self._config.controlled_shutdown_enable:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CONTROLLED_SHUTDOWN_TIMEOUT_MS / 1000):
                    await self._controlled_shutdown()
        if self._started:
            await self._end_generation()
        self._started = False
        await self._undo.aclose()

    # The steps of a start, in order

    async def _open_ports(self) -> None:
        self._undo.callback(self.listeners.close)
        await self.listeners.bind()
        if (port := self._config.http.port) is not None:
            from broker.http.port import OperatorPort  # HTTP is loaded only if it is used

            self.http = OperatorPort(
                self._host, self._config, port, self._logs.directories.progress
            )
            self._undo.callback(self.http.close)

    def _open_store(self) -> ZnodeStore:
        host, config = self._host, self._config
        if config.standalone and self._logs.directories.failed_paths:
            directory, _, name = store_file(host, config).rpartition("/")
            if not host.disk.exists(f"{directory}/{name}"):  # do not begin a second, empty store
                raise DirectoryError(f"{name} may be in a log directory that cannot be read.")
        store = own_store(host, config, self._interrupt_start)
        self._undo.push_async_callback(store.close)
        return store

    def _wire(self, cluster_id: str, broker_id: int, peer_security: Security | None) -> None:
        """Describe this broker for its registration, and make its parts and its handlers."""
        host, config, logs = self._host, self._config, self._logs
        advertising = AdvertisedListeners(host, config, self.listeners.addresses)
        damaged = any(each.damaged for each in logs.all())
        broker = Broker(
            broker_id,
            advertising.endpoints(config.advertised),
            config.rack,
            protocols=config.protocols,
            intact_epoch=NO_EPOCH if damaged else logs.directories.previous_broker_epoch,
            min_isr=int(config.given.get("min.insync.replicas", MIN_ISR_UNSET)),
            features=SUPPORTED_FEATURES,
        )
        wiring = self.wiring = Wiring(
            host, config, logs, cluster_id, broker, peer_security, self._open_schemas
        )
        self._undo.push_async_callback(lambda: logs.close(wiring.registration.intact_epoch))
        if not logs.directories.any_online:
            raise logs.directories.failure("Cannot start")
        logs.watch_failures(self._disk_failed)
        parts = wiring.settings, wiring.metadata, wiring.registration
        wiring.settings.on_change.append(lambda _: advertising.apply(*parts))
        reconfiguration = BrokerReconfiguration(config, wiring.settings)
        wiring.settings.on_change.append(lambda _: reconfiguration.apply())
        wiring.dispatch.serve(api_table(wiring), self._intercept)
        if not self._intercept:  # which must see each request by itself
            wiring.dispatch.serve_jointly(PRODUCE, wiring.joint_produce)
            wiring.dispatch.begin_early(PRODUCE, wiring.early_checks.begin)

    async def _load_settings(self, session: StoreSession) -> None:
        """Read the dynamic settings, the ACLs and the users, before anyone can be served."""
        wiring = self.wiring
        await wiring.settings.attach(session)
        if wiring.authorizer.enabled:
            await wiring.acls.refresh()
            self._supervise("following changes of ACLs", wiring.acls.follow)
        elif "authorizer.class.name" not in self._config.given:
            await refuse_to_ignore_acls(session)
        await self.listeners.load_users(wiring.settings)

    async def _register(self, store: ZnodeStore, session: StoreSession) -> None:
        """Register in the store, from which the controller learns that this broker is alive."""
        wiring, registration = self.wiring, self.wiring.registration
        # After a crash the old registration stays until its session times out, and a tick longer.
        timeout_ms = max(self._config.zookeeper_session_timeout_ms, session.granted_timeout_ms)
        patience_ms = 2 * timeout_ms + 4000
        self._undo.push_async_callback(registration.leave)
        await registration.register(session, patience_ms)
        await lost_logs.record_generation(session, self._logs, registration.id)
        self._logs.start()
        self._supervise(
            "keeping its place in the cluster",
            lambda: registration.keep_registered(
                store, wiring.metadata.cluster_id, wiring.settings, wiring.election, patience_ms
            ),
        )

    def _start_background_work(self) -> None:
        host, wiring, metadata = self._host, self.wiring, self.wiring.metadata
        self._supervise("proposing changes of ISRs", wiring.alter_partition_manager.run)
        watch = partial(watch_disks, host, self._config, metadata, wiring.registration)
        self._supervise("watching the disks", watch)
        lag_ms = self._config.replica_lag_time_max_ms
        isr_expiration = host.tasks.every(
            lambda: lag_ms // 2 + 1,
            lambda: wiring.replicas.maybe_shrink_isrs(host.clock.monotonic_ms(), lag_ms),
            "checking the followers' lag",
        )
        self._undo.callback(isr_expiration.cancel)
        updated = asyncio.Event()
        updated.set()
        metadata.on_update.append(updated.set)
        self._supervise("explaining missing leaders", partial(report_leaderless, metadata, updated))
        if keeper := wiring.copy_keeper:
            metadata.on_update.append(keeper.stale.set)
            copy = partial(keeper.follow, lambda: wiring.settings.session)
            self._supervise("copying the cluster's metadata", copy)
            self._undo.push_async_callback(keeper.close)

    def _accept_connections(self) -> None:
        wiring, config = self.wiring, self._config
        server = SocketServer(
            self._host,
            config.limits,
            None if self._alone else config.inter_broker_listener,
            wiring.dispatch,
            wiring.settings,
            wiring.authorizer,
            self.http.request_metrics if self.http else None,
        )
        if self.http:
            self.http.attach(wiring, server, self.listeners)
        self._undo.callback(wiring.peers.close)
        self._undo.push_async_callback(wiring.replicas.close)
        self._undo.callback(server.connection_quotas.close)
        self._undo.callback(self.listeners.close)  # now they are also the first thing to close
        self.listeners.start(server)

    def _supervise(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run work in the background, until a stop undoes this step."""
        self._undo.callback(self._host.tasks.supervise(name, work).cancel)

    # The steps of a stop

    async def _controlled_shutdown(self) -> None:
        """Ask the controller to move this broker's leaderships, so that clients see no outage."""
        registration, now_ms = self.wiring.registration, self._host.clock.monotonic_ms
        backoff, give_up_ms = Backoff(SLOW_MS), now_ms() + _CONTROLLED_SHUTDOWN_RETRY_MS
        while now_ms() < give_up_ms:
            request = ControlledShutdownRequest(
                broker_id=registration.id, broker_epoch=registration.epoch
            )
            with suppress(OSError):
                response = await self.wiring.peers.call_controller(request)
                if not response.error_code and not response.remaining_partitions:
                    return
            await backoff.wait()
        log.warning("Stopping although some partitions have no other leader yet")

    async def _end_generation(self) -> None:
        """Raise the log directories' generation, a counter that is kept on disk and in the store.

        A backup that was taken while this broker ran then has a lower one, and so is known to be
        out of date. See broker/cluster/lost_logs.py.
        """
        logs, registration = self._logs, self.wiring.registration
        with suppress(TimeoutError, RefusedError, StoreUnavailableError):
            async with asyncio.timeout(_GENERATION_TIMEOUT_MS / 1000):
                await logs.directories.inventory.advance()
                if registration.session and registration.is_current():
                    await lost_logs.record_generation(registration.session, logs, registration.id)

    # Failing disks

    @asynccontextmanager
    async def unless_disk_fails(self) -> AsyncIterator[None]:
        """Run a part of the start, but raise the disk's error as soon as the disk fails.

        Such a part retries until it succeeds, so on a full disk it would never end.
        """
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

    def _disk_failed(self, partitions: list[TopicPartition]) -> None:
        self.wiring.replicas.disk_failed(partitions)
        if not self._logs.directories.any_online:
            self.disks_failed.set()
            self._interrupt_start(self._logs.directories.failure("Cannot start"))
