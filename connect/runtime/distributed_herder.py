"""Shares connectors and tasks among the workers of a group. Kafka's `DistributedHerder`.

The workers use the brokers' group protocol, and rebalance incrementally, as in KIP-415. Each joins
with the units that it runs. The leader lets it keep them, up to an even share, and assigns those
that nobody runs. A unit that must move takes two rebalances: after the first, its worker stops it
and joins again, and only the second assigns it. So no unit runs twice, and the others never stop.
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
from connect.runtime.herder import Herder
from connect.runtime.services import WorkerServices
from connect.runtime.worker import Worker
from connect.storage.config_store import WorkUnit
from protocol.errors import KafkaError

log = logging.getLogger("connect.sharing")


def assign_units(
    units: Sequence[WorkUnit], running: Mapping[str, Sequence[WorkUnit]]
) -> dict[str, list[WorkUnit]]:
    """Return each member's share, given what each runs. Kafka's `IncrementalCooperativeAssignor`.

    Connectors and tasks are evened out separately, because only tasks do much work. What a member
    runs beyond its share is left out of every share, until that member has stopped it.
    """
    shares: dict[str, list[WorkUnit]] = {member: [] for member in running}
    for tasks in (False, True):
        free = dict.fromkeys(unit for unit in units if unit.is_task == tasks)
        each, extra = divmod(len(free), len(running))
        # A unit leaves `free` when it is first claimed, so a second claim on it does not count.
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


class DistributedHerder(Herder):
    def __init__(self, services: WorkerServices, cluster: ClusterClient) -> None:
        super().__init__(services)
        config = services.config
        self._cluster = cluster
        self._tasks = services.host.tasks
        self._membership = GroupMembership(
            cluster,
            config.group or "",
            "connect",
            "klamm",
            config.session_timeout_ms,
            config.rebalance_timeout_ms,
        )
        self._joins = 0
        self._joined = asyncio.Event()
        self._changed = asyncio.Event()  # there may be a reason to join again
        self._is_stopping = False

    async def start(self) -> None:
        """Join the group, and return once this worker has its first assignment."""
        self._worker = Worker(self.services)
        self._worker.watchers.append(self._changed.set)
        self._staying = self._tasks.spawn(self._stay_in_group())
        await self._joined.wait()

    async def stop(self) -> None:
        """Stop every unit, and only then leave the group, so that no unit runs twice."""
        self._is_stopping = True
        await super().stop()
        self._staying.cancel()
        leaving = self._tasks.spawn(self._membership.leave())
        await asyncio.wait([leaving], timeout=self.services.config.flush_timeout_ms / 1000)

    async def _stay_in_group(self) -> None:
        while True:
            if self._membership.lapsed and self._worker.runners:
                log.warning("Out of touch with the group, so others take over from this worker")
                await self._worker.stop()
            try:
                await self._run_generation()
            except (OSError, KafkaError) as error:
                if not may_rejoin(error):
                    raise ConfigError(f"Cannot join the group of group.id: {error}") from None
                await self._cluster.recover()

    async def _run_generation(self) -> None:
        """Join, run the assignment, and return when it is time to join again.

        That is when the group rebalances, when units were added or removed, or when this worker
        has stopped the units that it has to give up.
        """
        worker, status_store = self._worker, self.services.status_store
        self._joins += 1  # the coordinator starts no rebalance for a request that it has seen
        running = list(worker.runners)
        request = {"life": status_store.incarnation, "round": self._joins, "units": running}
        generation, data = await self._membership.join(compact(request).encode(), self._assign)
        assignment = json.loads(data)
        heartbeat = self._tasks.spawn(self._membership.heartbeat(generation))
        heartbeat.add_done_callback(lambda _: self._changed.set())
        try:
            await self._store.table.sync()
            share = {WorkUnit(*unit) for unit in assignment["units"]}
            revoked = (set(running) - share) & set(self._store.units())
            status_store.set_group(generation, assignment["lives"])
            worker.assign(() if self._is_stopping else share)
            self._joined.set()
            while not heartbeat.done() and assignment["digest"] == self._digest():
                if revoked and not revoked & worker.runners.keys():
                    break
                self._changed.clear()
                await self._changed.wait()
        finally:
            heartbeat.cancel()

    async def _assign(self, messages: Mapping[str, bytes]) -> dict[str, bytes]:
        """Make every member's assignment. Only the group's leader is given any `messages`."""
        if not messages:
            return {}
        await self._store.table.sync()
        joins = {member: json.loads(data) for member, data in messages.items()}
        running = {member: [WorkUnit(*u) for u in join["units"]] for member, join in joins.items()}
        common = {"lives": [join["life"] for join in joins.values()], "digest": self._digest()}
        return {
            member: compact(common | {"units": share}).encode()
            for member, share in assign_units(self._store.units(), running).items()
        }

    def _digest(self) -> str:
        """Return a hash of all units, by which a member sees that its assignment is out of date."""
        return hashlib.sha256(compact(self._store.units()).encode()).hexdigest()
