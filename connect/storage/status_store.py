"""The status store: the state of each connector and task. Kafka's `StatusBackingStore`.

Each worker writes the rows of the units that it runs. A row is believed only while its writer is in
the group and the unit has not been told to restart since. So nobody has to correct the rows of a
worker that dies. The store also lists the topics that each connector has used (KIP-558).

An incarnation, stored as "life", is a random name for one run of a worker's process. A worker's id
would not do, because workers that listen on loopback on different machines all have the same id.
"""

from collections.abc import Collection, Mapping

from client.table import Changes, Table, Value
from connect.storage.config_store import ConfigStore, WorkUnit

RUNNING, PAUSED, STOPPED, FAILED = "RUNNING", "PAUSED", "STOPPED", "FAILED"
UNASSIGNED, RESTARTING = "UNASSIGNED", "RESTARTING"

_TOPIC = "status-topic-"


class StatusStore:
    def __init__(
        self, table: Table, config_store: ConfigStore, worker_id: str, incarnation: str
    ) -> None:
        self.table = table
        self.incarnation = incarnation
        self._config_store = config_store
        self._worker_id = worker_id
        self.set_group(0, (incarnation,))

    def set_group(self, generation: int, incarnations: Collection[str]) -> None:
        """Note which workers are in the group after a rebalance."""
        self._generation, self._members = generation, incarnations

    def status(self, unit: WorkUnit) -> Value:
        """Return a unit's state, worker and trace, as the REST API shows them."""
        row = self.table.get(f"status-{unit.key}")
        if self._is_live(row) and row["version"] >= self._config_store.version(unit):
            return {key: row[key] for key in ("state", "worker_id", "trace") if row[key]}
        restarted = self._config_store.was_restarted(unit) and self._is_live(row)
        state = RESTARTING if restarted else UNASSIGNED
        return {"state": state, "worker_id": row.get("worker_id", self._worker_id)}

    def has_running_tasks(self, name: str) -> bool:
        """Say whether any task of a connector has yet to end, even one that has been removed."""
        return any(
            key.rpartition("-")[0] == f"status-task-{name}" and self._is_live(row.value)
            for key, row in self.table.rows.items()
        )

    def corrections(self, own: Mapping[WorkUnit, Value]) -> Changes:
        """Return the changes that make the table show `own` as all that this worker runs.

        They also remove what departed workers have left about units that no longer exist.
        """
        generation = {"generation": self._generation}
        stamp = {"worker_id": self._worker_id, "life": self.incarnation} | generation
        existing = {f"status-{unit.key}" for unit in self._config_store.units()}
        changes: dict[str, Value | None] = {}
        for key, (row, _) in self.table.rows.items():
            abandoned = not self._is_live(row) and key not in existing
            if not key.startswith(_TOPIC) and (abandoned or row.get("life") == self.incarnation):
                changes[key] = None
        for unit, status in own.items():
            row = self.table.get(key := f"status-{unit.key}")
            changes[key] = status | stamp
            if row | generation == changes[key] or self._has_moved(row):
                del changes[key]
        return changes

    def topics(self, name: str) -> dict[str, str]:
        """Return the topics that a connector has used, by the keys of their rows."""
        rows = (key for key in self.table.rows if key.startswith(_TOPIC))
        parts = {key: key.removeprefix(_TOPIC).partition(":connector-") for key in rows}
        return {key: topic for key, (topic, _, owner) in parts.items() if owner == name}

    async def note_topic(self, unit: WorkUnit, topic: str, now_ms: int) -> None:
        if (key := f"{_TOPIC}{topic}:connector-{unit.connector}") not in self.table.rows:
            used = {"name": topic, "connector": unit.connector, "task": unit.task}
            await self.table.put({key: {"topic": used | {"discoverTimestamp": now_ms}}})

    async def forget_topics(self, name: str) -> None:
        await self.table.sync()
        await self.table.put(dict.fromkeys(self.topics(name)))

    def _is_live(self, row: Value) -> bool:
        return row.get("life") in self._members

    def _has_moved(self, row: Value) -> bool:
        """Say whether another worker has taken the unit, though this one has yet to hear of it."""
        is_anothers = self._is_live(row) and row["life"] != self.incarnation
        return is_anothers and row["generation"] >= self._generation
