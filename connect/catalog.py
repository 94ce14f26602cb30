"""What the config table says should run, and the changes that alter it. The keys are Kafka's:

connector-N, task-N-I    {"properties": ...}
commit-N                 {"tasks": how many}
target-state-N           {"state": ..., "state.v2": ...}
restart-connector-N      and restart-task-N-I: only the time of writing counts
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from connect.tables import Changes, Table, Value

STARTED, PAUSED, STOPPED = "STARTED", "PAUSED", "STOPPED"


class Unit(NamedTuple):
    """A connector or one of its tasks: what a worker runs."""

    connector: str
    task: int = -1

    @property
    def is_task(self) -> bool:
        return self.task >= 0

    @property
    def key(self) -> str:
        return f"task-{self.connector}-{self.task}" if self.is_task else f"connector-{self[0]}"

    def __str__(self) -> str:
        kind = f"Task {self.task} of connector" if self.is_task else "Connector"
        return f"{kind} {self.connector!r}"


class Catalog:
    def __init__(self, table: Table) -> None:
        self.table = table

    def __contains__(self, name: str) -> bool:
        return Unit(name).key in self.table.rows

    def names(self) -> list[str]:
        keys = (key for key in self.table.rows if key.startswith("connector-"))
        return sorted(key.removeprefix("connector-") for key in keys)

    def tasks(self, name: str) -> list[Unit]:
        return [Unit(name, i) for i in range(self.table.get(f"commit-{name}").get("tasks", 0))]

    def units(self) -> list[Unit]:
        return [unit for name in self.names() for unit in (Unit(name), *self.tasks(name))]

    def config(self, unit: Unit) -> dict[str, str]:
        return dict(self.table.get(unit.key).get("properties", {}))

    def target(self, name: str) -> str:
        value = self.table.get(f"target-state-{name}")
        return str(value.get("state.v2") or value.get("state") or STARTED)

    def version(self, unit: Unit) -> int:
        """It grows whenever the unit must start anew. A task is paused without that."""
        target = [] if unit.is_task else [f"target-state-{unit.connector}"]
        return max(map(self.table.version, (unit.key, f"restart-{unit.key}", *target)))

    def was_restarted(self, unit: Unit) -> bool:
        return self.version(unit) == self.table.version(f"restart-{unit.key}")

    def configuring(self, name: str, config: Mapping[str, str]) -> Changes:
        return {Unit(name).key: {"properties": dict(config)}}

    def splitting(self, name: str, configs: Sequence[Mapping[str, str]]) -> Changes:
        """No change if the tasks have these configs already."""
        present = self.tasks(name)
        if list(map(self.config, present)) == list(configs):
            return {}
        changes = _removing(present[len(configs) :])
        for index, config in enumerate(configs):
            changes[Unit(name, index).key] = {"properties": dict(config)}
        return changes | {f"commit-{name}": {"tasks": len(configs)}}

    def aiming(self, name: str, target: str) -> Changes:
        if target == self.target(name):
            return {}
        state = {"state": PAUSED if target == STOPPED else target, "state.v2": target}
        tasks = self.splitting(name, []) if target == STOPPED else {}
        return {f"target-state-{name}": state, **tasks}

    def restarting(self, units: Iterable[Unit]) -> Changes:
        return {f"restart-{unit.key}": {"include-tasks": False} for unit in units}

    def deleting(self, name: str) -> Changes:
        changes = _removing([Unit(name), *self.tasks(name)])
        return changes | {f"commit-{name}": None, f"target-state-{name}": None}


def _removing(units: Iterable[Unit]) -> dict[str, Value | None]:
    return {key: None for unit in units for key in (unit.key, f"restart-{unit.key}")}
