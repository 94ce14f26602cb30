"""Write connectors, transforms, predicates and converters for `klamm connect`.

    class CountTask(SourceTask):
        def start(self):
            self.count = (self.context.offset({}) or {"count": 0})["count"]

        def poll(self):
            time.sleep(self.config["pause.s"])
            self.count += 1
            return [SourceRecord("counts", self.count, source_offset={"count": self.count})]

    class Count(SourceConnector):
        options = [Option("pause.s", float, 1.0, "The time between two records.")]
        task = CountTask

Every task has a thread of its own, so plug-ins are plain code, and may block.
"""

from klamm._options import ConfigError, Option
from klamm.connector.data import DataError, Record, Schema, SinkRecord, SourceRecord, Struct
from klamm.connector.plugins import (
    Connector,
    Context,
    Converter,
    Plugin,
    Predicate,
    RawHeader,
    RetriableError,
    SinkConnector,
    SinkTask,
    SourceConnector,
    SourceTask,
    Task,
    Transform,
    UnavailableError,
)

__all__ = [
    "ConfigError",
    "Connector",
    "Context",
    "Converter",
    "DataError",
    "Option",
    "Plugin",
    "Predicate",
    "RawHeader",
    "Record",
    "RetriableError",
    "Schema",
    "SinkConnector",
    "SinkRecord",
    "SinkTask",
    "SourceConnector",
    "SourceRecord",
    "SourceTask",
    "Struct",
    "Task",
    "Transform",
    "UnavailableError",
]
