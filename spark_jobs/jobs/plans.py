"""What the plan of a user's logic says about its state and its watermark."""

import hashlib
import json

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from spark_jobs.engine import columns, jvm
from spark_jobs.engine.jvm import PlanNode
from spark_jobs.errors import JobError

_STATEFUL = ("Aggregate", "Deduplicate", "Distinct", "GlobalLimit", "WithState")


def _is_stateful(node: PlanNode) -> bool:
    if node.name == "Join":
        return all(child.is_streaming for child in node.children())
    return any(word in node.name for word in _STATEFUL) and node.is_streaming


def state_digest(results: DataFrame) -> str | None:
    """A hash of the operators that keep state and of all that feeds them, or None without state.

    It leaves out what happens to the results afterwards, and the names that the last of those
    operators gives them.
    """
    stateful = [node for node in jvm.plan_of(results).walk() if _is_stateful(node)]
    steps = []
    for top in stateful:
        for depth, node in enumerate(top.walk()):
            if node.is_streaming and not node.source and node.name != "EventTimeWatermark":
                computed = [(name if depth else None, text) for name, text in node.computed()]
                if computed or _is_stateful(node):
                    steps.append([node.join_type() if node.name == "Join" else node.name, computed])
    return hashlib.sha256(json.dumps(steps).encode()).hexdigest() if stateful else None


def watermark(results: DataFrame, rows: DataFrame, given: str | None) -> tuple[str, int] | None:
    """The event time as SQL over `rows`, and the longest delay, if the logic has a watermark."""
    marks = [node for node in jvm.plan_of(results).walk() if node.name == "EventTimeWatermark"]
    if not marks:
        return None
    delay_ms = max(node.watermark()[1] for node in marks)
    if given:
        return given, delay_ms
    name = marks[0].watermark()[0]
    made = [text for node in marks[0].walk() for alias, text in node.computed() if alias == name]
    made = [text for text in made if text not in (name, columns.quoted(name))]
    field = made[0].replace("records.", "") if made else name
    try:
        if len(made) < 2:
            rows.select(columns.chosen(rows, field))
            return field, delay_ms
    except PySparkException:
        pass
    raise JobError(
        f"to keep late records, the job must know how the watermark's column {name} follows "
        "from a record: give --time-field with that field or SQL expression"
    )
