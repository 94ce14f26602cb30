"""How the workers of a group share its connectors and tasks.

Each joins with the units that it runs. The leader lets it keep them up to an even share, and deals
out those that nobody runs. A unit that must move takes two rounds: its worker stops it and joins
again, and only then is it dealt out. So no unit runs twice, and the others never stop.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence

from client.consumer.membership import GroupMembership, may_rejoin
from client.network.cluster import ClusterClient
from client.table import compact
from common.settings import ConfigError
from connect.runtime.runner import WorkerServices
from connect.runtime.worker import Worker
from connect.storage.config_store import WorkUnit
from protocol.errors import KafkaError

log = logging.getLogger("connect.sharing")


def assign_units(
    units: Sequence[WorkUnit], running: Mapping[str, Sequence[WorkUnit]]
) -> dict[str, list[WorkUnit]]:
    """Each member's share. Connectors and tasks are evened out apart, since tasks do the work."""
    shares: dict[str, list[WorkUnit]] = {member: [] for member in running}
    for tasks in (False, True):
        free = dict.fromkeys(unit for unit in units if unit.is_task == tasks)
        each, extra = divmod(len(free), len(running))
        held = {m: [u for u in running[m] if free.pop(u, False) is None] for m in sorted(running)}
        members = sorted(held, key=lambda member: (-len(held[member]), len(shares[member])))
        quotas = {member: each + (rank < extra) for rank, member in enumerate(members)}
        kept = {member: held[member][: quotas[member]] for member in members}
        for unit in free:
            wanting = (member for member in members if len(kept[member]) < quotas[member])
            kept[min(wanting, key=lambda member: len(kept[member]))].append(unit)
        for member in members:
            shares[member] += kept[member]
    return shares


class DistributedHerder:
    def __init__(self, cluster: ClusterClient, services: WorkerServices, worker: Worker) -> None:
        config = services.config
        self.joined = asyncio.Event()
        self._cluster = cluster
        self._services = services
        self._worker = worker
        self._membership = GroupMembership(
            cluster,
            config.group or "",
            "connect",
            "klamm",
            config.session_timeout_ms,
            config.rebalance_timeout_ms,
        )
        self._rounds = 0
        self._changed = asyncio.Event()
        self._leaving = False
        worker.watchers.append(self._changed.set)
        self._running = cluster.host.tasks.spawn(self._run())

    async def stop(self) -> None:
        """Stop every unit, and only then let the others have them."""
        self._leaving = True
        await self._worker.stop()
        self._running.cancel()
        await asyncio.wait(
            [self._cluster.host.tasks.spawn(self._membership.leave())],
            timeout=self._services.config.flush_timeout_ms / 1000,
        )

    async def _run(self) -> None:
        while True:
            if self._membership.lapsed and self._worker.runners:
                log.warning("Out of touch with the group, so others take over from this worker")
                await self._worker.stop()
            try:
                await self._round()
            except (OSError, KafkaError) as error:
                if not may_rejoin(error):
                    raise ConfigError(f"Cannot join the group of group.id: {error}") from None
                await self._cluster.recover()

    async def _round(self) -> None:
        worker, status_store, tasks = (
            self._worker,
            self._services.status_store,
            self._cluster.host.tasks,
        )
        self._rounds += 1  # the coordinator does not rebalance for a wish that it knows
        claimed = list(worker.runners)
        wish = {"life": status_store.incarnation, "round": self._rounds, "units": claimed}
        generation, data = await self._membership.join(compact(wish).encode(), self._share_out)
        answer = json.loads(data)
        beat = tasks.spawn(self._membership.heartbeat(generation))
        beat.add_done_callback(lambda _: self._changed.set())
        try:
            await self._services.config_store.table.sync()
            share = {WorkUnit(*unit) for unit in answer["units"]}
            leaving = (set(claimed) - share) & set(self._services.config_store.units())
            status_store.live_incarnations, status_store.generation = answer["lives"], generation
            worker.assign(() if self._leaving else share)
            self.joined.set()
            while not beat.done() and answer["digest"] == self._digest():
                if leaving and not leaving & worker.runners.keys():
                    break
                self._changed.clear()
                await self._changed.wait()
        finally:
            beat.cancel()

    async def _share_out(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        if not messages:
            return {}
        config_store = self._services.config_store
        await config_store.table.sync()
        wishes = {member: json.loads(data) for member, data in messages.items()}
        running = {member: [WorkUnit(*u) for u in wish["units"]] for member, wish in wishes.items()}
        common = {"lives": [wish["life"] for wish in wishes.values()], "digest": self._digest()}
        return {
            member: compact(common | {"units": share}).encode()
            for member, share in assign_units(config_store.units(), running).items()
        }

    def _digest(self) -> str:
        """Stands for the units that there are to share."""
        return hashlib.sha256(compact(self._services.config_store.units()).encode()).hexdigest()
