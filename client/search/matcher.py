"""Tries a `RecordFilter` on records. The filter's module says what each condition means."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from enum import IntFlag
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from client.search import clues, json_fields, schema_clues
from client.search.clues import Clue
from client.search.json_fields import WantedValue
from client.search.record_filter import RecordFilter
from common.schema_vocabulary import SchemaVocabulary
from protocol.records.record import BatchRecord

# Gives the JSON of a record's key (if the flag is true) or value. It gives None for one that names
# no schema or cannot be decoded.
Decode: TypeAlias = Callable[[BatchRecord, bool], str | None]

_HEXADECIMAL = re.compile("0[xX]((?: ?[0-9a-fA-F]{2})+)")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class RecordSide(IntFlag):
    """The parts of a record that can name a schema."""

    NEITHER = 0
    KEY = 1
    VALUE = 2


class _Clues(NamedTuple):
    """One condition's clue for plain records, and its clues for the sides that have a schema."""

    plain: Clue
    sides: RecordSide = RecordSide.NEITHER
    for_schema: Callable[[SchemaVocabulary], Clue] = lambda _: clues.always


class RecordMatcher:
    def __init__(self, wanted: RecordFilter, decode: Decode | None = None) -> None:
        self._decode = decode
        self._key = None if wanted.key is None else WantedValue(wanted.key)
        self._key_bytes = () if wanted.key is None else _spellings(wanted.key)
        self._headers = [
            (_spellings(name), None if value is None else _spellings(value))
            for name, value in wanted.headers
        ]
        self._text = _lowered(wanted.text or "")
        self._fields = [(path, WantedValue(value)) for path, value in wanted.fields]
        self._clues = list(self._make_clues())

    def matches(self, record: BatchRecord) -> bool:
        return (
            all(_has_header(record, *header) for header in self._headers)
            and (not self._key or self._has_key(record, self._key))
            and (not self._text or self._has_text(record))
            and (not self._fields or self._has_fields(record))
        )

    def may_match(
        self, data: bytes, vocabularies: Callable[[RecordSide], Iterable[SchemaVocabulary]]
    ) -> bool:
        """Whether these encoded records may hold a match.

        What names a schema does not look as it will when decoded. So before it says no, this asks
        which schemas the records name on the sides that matter, and tries a clue for each.
        """
        for clue, sides, for_schema in self._clues:
            if clue(data):
                continue
            for vocabulary in vocabularies(sides) if sides and self._decode else ():
                if for_schema(vocabulary)(data):
                    break
            else:
                return False
        return True

    def _make_clues(self) -> Iterator[_Clues]:
        def for_value(wanted: WantedValue) -> Callable[[SchemaVocabulary], Clue]:
            return cache(partial(schema_clues.value_clue, wanted))

        if self._key:
            yield _Clues(clues.field_clue(self._key_bytes), RecordSide.KEY, for_value(self._key))
        for names, values in self._headers:
            yield _Clues(clues.field_clue(values or names))
        if self._text:
            for_text = cache(partial(schema_clues.text_clue, self._text))
            yield _Clues(clues.text_clue(self._text), RecordSide.KEY | RecordSide.VALUE, for_text)
        for path, wanted in self._fields:
            yield _Clues(clues.value_clue(wanted), RecordSide.VALUE, for_value(wanted))
            if members := [step for step in path if isinstance(step, str)]:
                for_member = for_value(WantedValue(members[-1]))
                yield _Clues(clues.string_clue(members[-1]), RecordSide.VALUE, for_member)

    def _has_key(self, record: BatchRecord, wanted: WantedValue) -> bool:
        if record.key in self._key_bytes:
            return True
        decoded = self._decode(record, True) if self._decode else None
        return decoded is not None and wanted.equals(json_fields.load(decoded))

    def _has_text(self, record: BatchRecord) -> bool:
        return any(
            self._text in _lowered(text)
            or ("\\" in text and self._text in _lowered(_ESCAPES.sub(_unescaped, text)))
            for text in self._texts(record)
        )

    def _texts(self, record: BatchRecord) -> Iterator[str]:
        yield self._side(record, is_key=False)
        yield self._side(record, is_key=True)
        yield from (_as_text(part) for header in record.headers for part in header)

    def _has_fields(self, record: BatchRecord) -> bool:
        document = json_fields.load(self._side(record, is_key=False))
        return all(wanted.is_at(path, document) for path, wanted in self._fields)

    def _side(self, record: BatchRecord, is_key: bool) -> str:
        decoded = self._decode(record, is_key) if self._decode else None
        return _as_text(record.key if is_key else record.value) if decoded is None else decoded


def _spellings(text: str) -> tuple[bytes, ...]:
    """The bytes that a typed key, or a header's name or value, stands for."""
    plain = text.encode(errors="surrogateescape")
    found = _HEXADECIMAL.fullmatch(text)
    return (plain, bytes.fromhex(found[1])) if found else (plain,)


def _has_header(
    record: BatchRecord, names: tuple[bytes, ...], values: tuple[bytes, ...] | None
) -> bool:
    return any(n in names and (values is None or v in values) for n, v in record.headers)


def _as_text(data: bytes | None) -> str:
    return data.decode(errors="surrogateescape") if data else ""


def _lowered(text: str) -> str:
    """The lower case of a sigma depends on where a word ends, so both forms count as one."""
    return text.lower().replace("\u03c2", "\u03c3")


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))
