"""Values of every type with their schemas, and plug-ins made as a worker makes them."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

from connect.plugins.finder import PluginFinder
from klamm.connector import Plugin, Schema, Struct
from tests.harness.servers.server import as_properties

_PLUGINS = PluginFinder()

TEXT = Schema("string")
POINT = Schema(
    "struct",
    name="point",
    version=2,
    doc="A place.",
    parameters={"unit": "m"},
    fields={
        "x": Schema("int32"),
        "label": Schema("string", optional=True),
        "weight": Schema("float64", default=1.5),
    },
)
SPOT = Struct(POINT, x=1, weight=2.0)

VALUES = [
    ("foo", TEXT),
    ('"\\u001f \x1f\x7f\n\t/ é 語 🎉', TEXT),
    (None, Schema("string", optional=True)),
    (True, Schema("boolean")),
    (-128, Schema("int8")),
    (32_767, Schema("int16")),
    ((1 << 63) - 1, Schema("int64")),
    *((number, Schema("float32")) for number in (0.1, 3.4e38, -1.5e-5)),
    *((number, Schema("float64")) for number in (0.0, 0.001, 0.0001, 9999999.0, 1e7, -1.25e300)),
    (b"\0\xff?", Schema("bytes")),
    ([[1], []], Schema("array", items=Schema("array", items=Schema("int32")))),
    ({"a": SPOT}, Schema("map", keys=TEXT, values=POINT)),
    ({1: "a"}, Schema("map", keys=Schema("int32"), values=TEXT)),
    (SPOT, POINT),
    *((Decimal(text), Schema.decimal(2)) for text in ("0.00", "1.28", "-1.28", f"{'9' * 40}.01")),
    (date(1969, 12, 30), Schema.DATE),
    (time(23, 59, 1, 5000), Schema.TIME),
    (datetime(2024, 2, 29, 1, 2, 3, 4000, UTC), Schema.TIMESTAMP),
    ({"a": [1, 2.5, None, "x", False, {}]}, None),
]


def started(name, given=None):
    plugin, given = _PLUGINS.find(name, Plugin), as_properties(given)
    made = plugin({option.name: option.parse(given.get(option.name)) for option in plugin.options})
    made.check()
    made.start()
    return made
