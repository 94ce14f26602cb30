"""A line for each batch, and the job's position as a consumer group's committed offsets.

The group is for people and monitors. A job resumes from its checkpoint alone, so a commit that
fails is a warning, and is tried again.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from pyspark.sql.streaming.query import StreamingQuery

from spark_jobs.arguments import Offsets, offsets_from_nested
from spark_jobs.errors import JobError
from spark_jobs.kafka import Kafka
from spark_jobs.parsing import UNPARSED


class Progress:
    def __init__(self, kafka: Kafka, group: str, fate_of_unparsed: str) -> None:
        self._kafka = kafka
        self._group = group
        self._fate_of_unparsed = fate_of_unparsed
        self._uncommitted: Offsets = {}
        self._warning = ""
        self.last_batch = -1

    def show(
        self, batch: int, rows: int, seconds: float, lag: int | None, notes: Sequence[str] = ()
    ) -> None:
        self.last_batch = batch
        figures = [f"{rows:,} rows", f"{rows / max(seconds, 0.001):,.0f} rows/s"]
        figures.append("lag unknown" if lag is None else f"lag {lag:,}")
        print(f"batch {batch}: {', '.join([*figures, *notes])}", flush=True)

    def commit(self, offsets: Offsets) -> None:
        self._uncommitted |= offsets
        if not self._uncommitted:
            return
        try:
            self._kafka.commit(self._group, self._uncommitted)
            self._uncommitted, self._warning = {}, ""
        except JobError as error:
            if str(error) != self._warning:
                self._warning = str(error)
                print(f"klamm spark: {error}", file=sys.stderr, flush=True)

    def follow(self, query: StreamingQuery) -> None:
        """Report the batches that have ended since the last call."""
        reached: Offsets = {}
        for report in self._new_reports(query):
            ends: Offsets = {}
            latest: Offsets = {}
            for source in report["sources"]:
                ends |= offsets_from_nested(source["endOffset"] or {})
                latest |= offsets_from_nested(source["latestOffset"] or {})
            reached |= ends
            lag = self._lag(ends, latest)
            rows = sum(source["numInputRows"] for source in report["sources"])
            seconds = report["durationMs"]["triggerExecution"] / 1000
            self.show(report["batchId"], rows, seconds, lag, self._notes(report))
        self.commit(reached)

    def _lag(self, ends: Offsets, latest: Offsets) -> int | None:
        if not latest:  # Spark does not look while it redoes an interrupted batch
            try:
                latest = self._kafka.offsets(sorted({p.topic for p in ends}), "latest", "latest")
            except JobError:
                return None
        return sum(max(0, latest.get(each, 0) - end) for each, end in ends.items())

    def _new_reports(self, query: StreamingQuery) -> list[dict[str, Any]]:
        # pyspark's recentProgress would convert all hundred, with a call to the JVM for each field.
        reports = []
        for recent in reversed(query._jsq.recentProgress()):
            if recent.batchId() <= self.last_batch:
                break
            report = json.loads(recent.json())
            if "addBatch" in report["durationMs"]:  # an idle query reports too
                reports.append(report)
        return reports[::-1]

    def _notes(self, report: dict[str, Any]) -> list[str]:
        observed = report.get("observedMetrics", {}).values()
        unparsed = sum(metrics.get(UNPARSED, 0) for metrics in observed)
        late = sum(state["numRowsDroppedByWatermark"] for state in report["stateOperators"])
        counts = {f"unparsed ({self._fate_of_unparsed})": unparsed, "late (dropped)": late}
        return [f"{count:,} {what}" for what, count in counts.items() if count]
