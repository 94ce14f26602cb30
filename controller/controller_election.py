"""Stands for controller for as long as a session lasts, and serves each term that it wins."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from client.network.link import Caller
from controller import elect_leaders, reassignment_queue, unclean_recovery_manager
from controller.config import ControllerConfig
from controller.controller import Controller
from controller.metadata import kafka_brokers, takeover
from controller.metadata.cluster import Broker
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.metadata_store import MetadataStore
from controller.store import (
    Check,
    Create,
    Delete,
    Put,
    RefusedError,
    StoreSession,
    StoreUnavailableError,
    Znode,
    znodes,
)
from host import Host
from protocol.errors import Code, KafkaError

log = logging.getLogger(__name__)

_RETRY_MS = 200


class ControllerElection:
    def __init__(
        self,
        host: Host,
        broker_id: int,
        config: ControllerConfig,
        settings: DynamicConfigManager,
        connect: Callable[[Broker], Caller],
    ) -> None:
        self._host = host
        self._id = broker_id
        self._config = config
        self._settings = settings
        self._connect = connect
        self._controller: Controller | None = None

    def controller(self) -> Controller:
        """Raises NOT_CONTROLLER unless this broker is in office."""
        if not self._controller:
            raise KafkaError(Code.NOT_CONTROLLER, f"Broker {self._id} is not the controller.")
        return self._controller

    async def run(self, session: StoreSession) -> None:
        stale = asyncio.Event()
        while not session.ended.is_set():
            try:
                stale.clear()
                seat, epoch = await session.get([znodes.CONTROLLER, znodes.CONTROLLER_EPOCH], stale)
                other = seat if seat and seat.owner != session.id else None
                if other and not await kafka_brokers.is_controller(session, other):
                    await stale.wait()
                    continue
                with suppress(RefusedError):  # another was quicker
                    await self._contend(session, seat, epoch)
            except StoreUnavailableError:
                await asyncio.sleep(_RETRY_MS / 1000)

    async def _contend(
        self, session: StoreSession, seat: Znode | None, epoch: Znode | None
    ) -> None:
        if not epoch:
            await session.multi([Create(znodes.CONTROLLER_EPOCH, b"0")])
        elif seat and seat.owner == session.id:
            # Left by a term that has ended, or by an election whose answer was lost.
            fence = Check(znodes.CONTROLLER_EPOCH, epoch.version)
            await session.multi([fence, Delete(znodes.CONTROLLER)])
        else:
            if seat:
                log.error("A broker of Apache Kafka has become the controller; replacing it")
            number = int(epoch.data) + 1
            now = str(self._host.clock.now_ms())
            claim = znodes.dump(
                version=2, brokerid=self._id, timestamp=now, kraftControllerEpoch=-1
            )
            await session.multi(
                [
                    *([Delete(znodes.CONTROLLER)] if seat else []),
                    Create(znodes.CONTROLLER, claim, ephemeral=True),
                    Put(znodes.CONTROLLER_EPOCH, b"%d" % number, epoch.version),
                    *await takeover.succession(session, number),
                ]
            )
            fence = Check(znodes.CONTROLLER_EPOCH, epoch.version + 1)
            await takeover.prepare(session, number, fence, self._host.new_uuid)
            await self._serve(session, MetadataStore(session, number, fence))

    async def _serve(self, session: StoreSession, store: MetadataStore) -> None:
        log.info("Broker %d is the controller, with epoch %d", self._id, store.epoch)
        controller = self._controller = Controller(
            self._host, self._id, self._config, store, self._settings, self._connect
        )
        supervise = self._host.tasks.supervise
        duties = [
            supervise(
                "electing the longest logs", lambda: unclean_recovery_manager.run(controller)
            ),
            supervise("electing preferred leaders", lambda: elect_leaders.rebalance(controller)),
            supervise("starting queued moves", lambda: reassignment_queue.run(controller)),
        ]
        try:
            reason = await controller.serve(session)
            log.warning("Broker %d resigns as controller: %s", self._id, reason)
        finally:
            self._controller = None
            for duty in duties:
                duty.cancel()
