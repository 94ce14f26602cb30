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
from common.settings import ConfigError
from connect.catalog import Unit
from connect.running.runner import Shared
from connect.tables import compact
from connect.worker import Worker
from protocol.errors import KafkaError

log = logging.getLogger(__name__)


def deal(units: Sequence[Unit], running: Mapping[str, Sequence[Unit]]) -> dict[str, list[Unit]]:
    """Each member's share. Connectors and tasks are evened out apart, since tasks do the work."""
    shares: dict[str, list[Unit]] = {member: [] for member in running}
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


class Sharing:
    def __init__(self, cluster: ClusterClient, shared: Shared, worker: Worker) -> None:
        config = shared.config
        self.joined = asyncio.Event()
        self._cluster = cluster
        self._shared = shared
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
            timeout=self._shared.config.flush_timeout_ms / 1000,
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
        worker, states, tasks = self._worker, self._shared.states, self._cluster.host.tasks
        self._rounds += 1  # the coordinator does not rebalance for a wish that it knows
        claimed = list(worker.runners)
        wish = {"life": states.life, "round": self._rounds, "units": claimed}
        generation, data = await self._membership.join(compact(wish).encode(), self._share_out)
        answer = json.loads(data)
        beat = tasks.spawn(self._membership.heartbeat(generation))
        beat.add_done_callback(lambda _: self._changed.set())
        try:
            await self._shared.catalog.table.sync()
            share = {Unit(*unit) for unit in answer["units"]}
            leaving = (set(claimed) - share) & set(self._shared.catalog.units())
            states.lives, states.generation = answer["lives"], generation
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
        catalog = self._shared.catalog
        await catalog.table.sync()
        wishes = {member: json.loads(data) for member, data in messages.items()}
        running = {member: [Unit(*u) for u in wish["units"]] for member, wish in wishes.items()}
        common = {"lives": [wish["life"] for wish in wishes.values()], "digest": self._digest()}
        return {
            member: compact(common | {"units": share}).encode()
            for member, share in deal(catalog.units(), running).items()
        }

    def _digest(self) -> str:
        """Stands for the units that there are to share."""
        return hashlib.sha256(compact(self._shared.catalog.units()).encode()).hexdigest()
