"""The config store: which connectors and tasks should run. Kafka's `ConfigBackingStore`.

It is a view of one table, whose keys are Kafka's:

    connector-N, task-N-I    {"properties": ...}
    commit-N                 {"tasks": how many}
    target-state-N           {"state": ..., "state.v2": ...}
    restart-connector-N      and restart-task-N-I: only the time of writing counts

The `put_` and `remove_` methods write nothing. They return the changes, for the caller to give to
`table.change`, so that several of them can be written together or not at all.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from client.table import Changes, Table, Value

STARTED, PAUSED, STOPPED = "STARTED", "PAUSED", "STOPPED"  # the target states


class WorkUnit(NamedTuple):
    """A connector, or one of its tasks. Units are what the workers share out and run."""

    connector: str
    task: int = -1  # -1 is the connector itself

    @property
    def is_task(self) -> bool:
        return self.task >= 0

    @property
    def key(self) -> str:
        """The key of the row that holds its config."""
        return f"task-{self.connector}-{self.task}" if self.is_task else f"connector-{self[0]}"

    def __str__(self) -> str:
        kind = f"Task {self.task} of connector" if self.is_task else "Connector"
        return f"{kind} {self.connector!r}"


class ConfigStore:
    def __init__(self, table: Table) -> None:
        self.table = table

    def __contains__(self, name: str) -> bool:
        return WorkUnit(name).key in self.table.rows

    def names(self) -> list[str]:
        keys = (key for key in self.table.rows if key.startswith("connector-"))
        return sorted(key.removeprefix("connector-") for key in keys)

    def tasks(self, name: str) -> list[WorkUnit]:
        return [WorkUnit(name, i) for i in range(self.table.get(f"commit-{name}").get("tasks", 0))]

    def units(self) -> list[WorkUnit]:
        return [unit for name in self.names() for unit in (WorkUnit(name), *self.tasks(name))]

    def config(self, unit: WorkUnit) -> dict[str, str]:
        return dict(self.table.get(unit.key).get("properties", {}))

    def target_state(self, name: str) -> str:
        value = self.table.get(f"target-state-{name}")
        return str(value.get("state.v2") or value.get("state") or STARTED)

    def version(self, unit: WorkUnit) -> int:
        """Return a number that grows whenever the unit must be restarted.

        A new target state restarts a connector, but not a task, which is paused in place.
        """
        target = [] if unit.is_task else [f"target-state-{unit.connector}"]
        return max(map(self.table.version, (unit.key, f"restart-{unit.key}", *target)))

    def was_restarted(self, unit: WorkUnit) -> bool:
        """Say whether the unit's version last grew by a restart request."""
        return self.version(unit) == self.table.version(f"restart-{unit.key}")

    def put_connector_config(self, name: str, config: Mapping[str, str]) -> Changes:
        return {WorkUnit(name).key: {"properties": dict(config)}}

    def put_task_configs(self, name: str, configs: Sequence[Mapping[str, str]]) -> Changes:
        """Replace a connector's tasks. Equal configs change nothing, so no task restarts."""
        present = self.tasks(name)
        if list(map(self.config, present)) == list(configs):
            return {}
        changes = _remove(present[len(configs) :])
        for index, config in enumerate(configs):
            changes[WorkUnit(name, index).key] = {"properties": dict(config)}
        return changes | {f"commit-{name}": {"tasks": len(configs)}}

    def put_target_state(self, name: str, target: str) -> Changes:
        """Pause, resume or stop a connector. Stopping also removes its tasks (KIP-875)."""
        if target == self.target_state(name):
            return {}
        state = {"state": PAUSED if target == STOPPED else target, "state.v2": target}
        tasks = self.put_task_configs(name, []) if target == STOPPED else {}
        return {f"target-state-{name}": state, **tasks}

    def put_restart_requests(self, units: Iterable[WorkUnit]) -> Changes:
        return {f"restart-{unit.key}": {"include-tasks": False} for unit in units}

    def remove_connector(self, name: str) -> Changes:
        changes = _remove([WorkUnit(name), *self.tasks(name)])
        return changes | {f"commit-{name}": None, f"target-state-{name}": None}


def _remove(units: Iterable[WorkUnit]) -> dict[str, Value | None]:
    return {key: None for unit in units for key in (unit.key, f"restart-{unit.key}")}
