"""Avro records. `binary` reads and writes their bytes, and the other files give them a JSON form.

That form is plain JSON, as a person would write it:

- Bytes are base64. A decimal is a string, so that no reader rounds it.
- Dates, times and timestamps are ISO 8601. NaN and the infinities are strings.
- A union's value stands bare. Only where that could mean two branches is it wrapped, as in
  `{"long": 1}`. Avro's own JSON encoding wraps every branch, and is understood too.
"""

from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property

from common.schema_vocabulary import SchemaVocabulary
from serdes.codecs import json_values
from serdes.codecs.avro import scalars
from serdes.codecs.avro.binary import AvroBinary
from serdes.codecs.avro.json_form import AvroJsonForm
from serdes.formats import AvroSchema
from serdes.prefix import RecordFormatError


class AvroCodec:
    def __init__(self, schema: AvroSchema, dependencies: Mapping[str, str]) -> None:
        self.binary = AvroBinary(schema)
        self._form = AvroJsonForm(self.binary, schema.named)
        self._root = schema.root
        self._named = schema.named

    @cached_property
    def vocabulary(self) -> SchemaVocabulary:
        names, has_bytes, waiting = set[str](), False, [self._root, *self._named.values()]
        while waiting:
            each = waiting.pop()
            names.update([each.name or each.kind], each.symbols, (f.name for f in each.fields))
            has_bytes |= each.kind in ("bytes", "fixed") and not scalars.logical_type(each)
            waiting += [*each.children, *(field.type for field in each.fields)]
        return SchemaVocabulary(frozenset(map(str.lower, names)), has_bytes)

    def to_json(self, data: bytes) -> str:
        try:
            return json_values.dump(self._form.to_json(self._root, self.binary.read(data)))
        except RecursionError:
            raise RecordFormatError(json_values.TOO_DEEP) from None

    def from_json(self, text: str, message: str | None = None) -> bytes:
        try:
            return self.binary.write(
                self._form.from_json(self._root, json_values.load(text, Decimal))
            )
        except RecursionError:
            raise RecordFormatError(json_values.TOO_DEEP) from None


make_codec = AvroCodec
