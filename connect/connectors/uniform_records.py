"""A poll's records that differ only in their values and offsets, as the lines of a file do.

This is for speed. A source task may return it from `poll` in place of a list. If there are no
transforms, the worker then converts the values in one pass, and never makes a record object.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from klamm.connector import Schema, SourceRecord


@dataclass(slots=True)
class UniformRecords:
    topic: str
    values: Sequence[Any]  # at least one
    schema: Schema
    partition: Mapping[str, Any] | None
    offsets: Sequence[Mapping[str, Any] | None]

    def __iter__(self) -> Iterator[SourceRecord]:
        for value, offset in zip(self.values, self.offsets, strict=True):
            yield SourceRecord(
                self.topic,
                value,
                value_schema=self.schema,
                source_partition=self.partition,
                source_offset=offset,
            )
