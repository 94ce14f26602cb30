"""The controller election: how one of the brokers becomes the controller.

Every broker tries to create the ephemeral znode /controller, and the one that succeeds has won. The
same write raises the controller epoch, by which the store and the brokers can refuse an earlier
controller. The znode disappears with its owner's session, and the others then try again. Kafka does
the same in `KafkaController.elect`.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from client.network.link import Caller
from common.backoff import Backoff
from controller import elect_leaders, reassignment_queue
from controller.config import ControllerConfig
from controller.controller import Controller
from controller.metadata import kafka_brokers, takeover
from controller.metadata.cluster import Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.metadata_store import MetadataStore
from controller.store import RefusedError, StoreSession, StoreUnavailableError, znodes
from controller.store.operations import Check, Create, Delete, Put, Znode
from controller.unclean_recovery_manager import run_unclean_recovery
from host import Host
from protocol.errors import Code, KafkaError

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class ControllerElection:
    """One broker's part in the election. While it has won, it runs a `Controller`."""

    _host: Host
    _id: int
    _config: ControllerConfig
    _settings: DynamicConfigManager
    _connect: Callable[[Broker], Caller]

    _controller: Controller | None = None  # for as long as this broker has won

    def controller(self) -> Controller:
        """Return this broker's controller, or raise NOT_CONTROLLER if it has none."""
        if not self._controller:
            raise KafkaError(Code.NOT_CONTROLLER, f"Broker {self._id} is not the controller.")
        return self._controller

    async def run(self, session: StoreSession) -> None:
        """Try to become the controller whenever there is none, until the session ends."""
        stale, backoff = asyncio.Event(), Backoff()
        while not session.ended.is_set():
            try:
                stale.clear()
                paths = znodes.CONTROLLER, znodes.CONTROLLER_EPOCH
                holder, epoch = await session.get(paths, stale)
                backoff.reset()
                other = holder if holder and holder.owner != session.id else None
                if other and not await kafka_brokers.is_controller(session, other):
                    await stale.wait()
                    continue
                with suppress(RefusedError):  # another broker was quicker
                    await self._contend(session, holder, epoch)
            except StoreUnavailableError:
                await backoff.wait()

    async def _contend(
        self, session: StoreSession, holder: Znode | None, epoch: Znode | None
    ) -> None:
        """Take one step towards being elected, and on a win serve the whole term.

        `holder` and `epoch` are the znodes /controller and /controller_epoch. Raises RefusedError.
        """
        if not epoch:
            await session.multi([Create(znodes.CONTROLLER_EPOCH, b"0")])
        elif holder and holder.owner == session.id:
            # Our own znode is left from a term that has ended, or a write whose answer was lost.
            fence = Check(znodes.CONTROLLER_EPOCH, epoch.version)
            await session.multi([fence, Delete(znodes.CONTROLLER)])
        else:
            if holder:
                log.error("A broker of Apache Kafka has become the controller; replacing it")
            number = int(epoch.data) + 1
            claim = znodes.dump_controller(self._id, self._host.clock.now_ms())
            await session.multi(
                [
                    *([Delete(znodes.CONTROLLER)] if holder else []),
                    Create(znodes.CONTROLLER, claim, ephemeral=True),
                    Put(znodes.CONTROLLER_EPOCH, b"%d" % number, epoch.version),
                    *await takeover.succession(session, number),
                ]
            )
            fence = Check(znodes.CONTROLLER_EPOCH, epoch.version + 1)
            await takeover.prepare(session, number, fence, self._host.new_uuid)
            await self._serve(MetadataStore(session, number, fence))

    async def _serve(self, store: MetadataStore) -> None:
        """Run the controller and its background tasks until it resigns."""
        log.info("Broker %d is the controller, with epoch %d", self._id, store.epoch)
        controller = self._controller = Controller(
            self._host, self._id, self._config, store, self._settings, self._connect
        )
        supervise = self._host.tasks.supervise
        tasks = [
            supervise("electing the longest logs", lambda: run_unclean_recovery(controller)),
            supervise("electing preferred leaders", lambda: elect_leaders.rebalance(controller)),
            supervise("starting queued moves", lambda: reassignment_queue.run(controller)),
        ]
        try:
            reason = await controller.serve()
            log.warning("Broker %d resigns as controller: %s", self._id, reason)
        finally:
            self._controller = None
            for task in tasks:
                task.cancel()
