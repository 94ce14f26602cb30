"""The status table: the state of each connector and task, and the topics that each one has used.

A worker writes the rows of what it runs. A row counts while that worker is in the group and the
unit has not been told to start anew, so nobody need tidy up after a worker that dies.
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
        """`incarnation` names this run of the worker. Ids cannot: all on loopback have the same one."""
        self.table = table
        self.incarnation = incarnation
        self.live_incarnations: Collection[str] = (incarnation,)  # those in the group
        self.generation = 0
        self._config_store = config_store
        self._worker_id = worker_id

    def of(self, unit: WorkUnit) -> Value:
        """As REST shows it."""
        row = self.table.get(f"status-{unit.key}")
        if row.get("life") in self.live_incarnations and row[
            "version"
        ] >= self._config_store.version(unit):
            return {key: row[key] for key in ("state", "worker_id", "trace") if row[key]}
        restarted = (
            self._config_store.was_restarted(unit) and row.get("life") in self.live_incarnations
        )
        state = RESTARTING if restarted else UNASSIGNED
        return {"state": state, "worker_id": row.get("worker_id", self._worker_id)}

    def has_running_tasks(self, name: str) -> bool:
        """Tasks that the catalog no longer has count too, until they have ended."""
        return any(
            key.rpartition("-")[0] == f"status-task-{name}"
            and row.value.get("life") in self.live_incarnations
            for key, row in self.table.rows.items()
        )

    def corrections(self, own: Mapping[WorkUnit, Value]) -> Changes:
        """What makes the table tell the truth about this worker's units, and about no others."""
        stamp = {
            "worker_id": self._worker_id,
            "life": self.incarnation,
            "generation": self.generation,
        }
        wanted = {f"status-{unit.key}": state | stamp for unit, state in own.items()}
        existing = {f"status-{unit.key}" for unit in self._config_store.units()}
        changes: dict[str, Value | None] = {}
        for key, (row, _) in self.table.rows.items():
            abandoned = row.get("life") not in self.live_incarnations and key not in existing
            if not key.startswith(_TOPIC) and (abandoned or row.get("life") == self.incarnation):
                changes[key] = None
        for key, value in wanted.items():
            row = self.table.get(key)
            changes[key] = value
            # A row from a later generation means that the unit has moved, and we have yet to hear.
            if row | {"generation": self.generation} == value or (
                row.get("life") != self.incarnation and self._is_newer(row)
            ):
                del changes[key]
        return changes

    def _is_newer(self, row: Value) -> bool:
        return row.get("life") in self.live_incarnations and row["generation"] >= self.generation

    def topics(self, name: str) -> dict[str, str]:
        """The topics that a connector has used, by their rows' keys."""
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
