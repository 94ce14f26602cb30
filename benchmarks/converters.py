"""Rows of ten fields go into a topic and out again, through each of Connect's converters.

The connectors themselves do next to nothing. The source's time runs until the topic holds the last
row, and the sink's until it has committed that row's offset.
"""

import pickle
import time
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal

from benchmarks.brokers import klamm, passing_topic
from benchmarks.frame import Figures, Run, Table, cpu_s
from klamm.connector import Schema, SourceRecord, Struct
from tests.harness.connect.worker import Worker
from tests.harness.requests import end_offset
from tests.harness.servers.registry import Registry
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ROUNDS = 1

_ROWS = 100_000
_FIELDS = {
    "id": (Schema("int64"), 1_234_567),
    "count": (Schema("int32"), 3),
    "paid": (Schema("boolean"), True),
    "weight": (Schema("float64"), 2.5),
    "customer": (Schema("string"), "Ada Lovelace"),
    "street": (Schema("string"), "12 St James's Square, London"),
    "note": (Schema("string", optional=True), None),
    "tags": (Schema("array", items=Schema("string")), ["new", "gift"]),
    "price": (Schema.decimal(2), Decimal("19.99")),
    "at": (Schema.TIMESTAMP, datetime(2025, 1, 1, tzinfo=UTC)),
}


def measure(run: Run) -> Table:
    rows, file = run.scaled(_ROWS), run.directory / "rows"
    schema = Schema("struct", name="shop.Order", fields={n: f[0] for n, f in _FIELDS.items()})
    row = Struct(schema, {name: field[1] for name, field in _FIELDS.items()})

    def timed(
        name: str, plugin: str, config: dict[str, object], is_done: Callable[[], bool]
    ) -> Figures:
        spent_s, started = cpu_s([worker]), time.perf_counter()
        worker.create(name, plugin, config)
        eventually(is_done, 120, 0.05)
        kind = name.rpartition("-")[2]
        figures = {
            f"{kind}, records/s": rows / (time.perf_counter() - started),
            f"{kind}, worker's CPU, µs a record": (cpu_s([worker]) - spent_s) / rows * 1e6,
        }
        worker.call("DELETE", f"/connectors/{name}")
        return figures

    def load(converter: str) -> Figures:
        config: dict[str, object] = {"value.converter": converter}
        if converter != "JsonConverter":
            config["value.converter.schema.registry.url"] = registry.url
        with passing_topic([broker]) as topic, Wire(broker.address) as wire:
            file.write_bytes(pickle.dumps([SourceRecord(topic, row)] * rows))
            source, sink = f"{topic}-source", f"{topic}-sink"
            return timed(
                source, "Unpickle", config | {"file": file}, lambda: end_offset(wire, topic) == rows
            ) | timed(
                sink,
                "Discard",
                config | {"topics": topic},
                lambda: worker.offsets(sink) == [{"kafka_offset": rows}],
            )

    names = [f"{kind}Converter" for kind in ("Avro", "JsonSchema", "Protobuf", "Json")]
    with (
        klamm(run.directory / "broker", {}) as broker,
        Registry(run.directory / "registry", broker.address) as registry,
        Worker(run.directory / "worker", broker) as worker,
    ):
        table = Table(*names)
        run.alternate(table, {name: name for name in names}, load)
    return table
