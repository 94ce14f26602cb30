"""What the helper processes do for the console: scan batches, and put the matches into JSON.

Only the start of each key, value and header comes back, so an answer is small whatever the records
are. A whole value comes back in pieces.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from broker.http.records.schemas import FieldDecoder, KnownSchemas, SchemaUse
from client.search.scan import FoundRecord, ScanOrder, ScanResult, scan
from host.disk import Disk
from protocol.records.record import BatchRecord

VALUE_BYTES = 8 << 10
SHORT_FIELD_BYTES = 512  # a key, or a header's name or value
MAX_HEADERS = 20

_PIECE_BYTES = 1 << 20
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class ShownScan(NamedTuple):
    result: ScanResult
    missing: set[SchemaUse]  # if there are any, the result is void
    problem: str = ""  # why a value could not be decoded, if one could not
    has_part: bool = False  # whether the bytes of a record's part follow


def scan_and_show(disk: Disk, order: ScanOrder, schemas: KnownSchemas | None) -> ShownScan:
    decoder = FieldDecoder(schemas)
    result = scan(disk, order, None if schemas is None else decoder.json, decoder.vocabulary)
    shown = [_emptied(each, json.dumps(_shown(each, decoder))) for each in result.found]
    return ShownScan(result._replace(found=shown), decoder.missing, decoder.problem)


def read_part(
    disk: Disk, order: ScanOrder, schemas: KnownSchemas | None, part: str, decoded: bool
) -> Iterator[ShownScan | bytes]:
    """Yield the outcome of a scan, and then the first match's key, value or headers in pieces."""
    decoder, result, data, problem = FieldDecoder(schemas), scan(disk, order), None, ""
    if result.found:
        record = result.found[0].record
        data = _all_headers(record) if part == "headers" else getattr(record, part)
        if decoded and part != "headers" and (field := decoder.decode(record, part == "key")):
            data, problem = field.json and field.json.encode(errors="replace"), field.problem
    found = [_emptied(each) for each in result.found]
    yield ShownScan(result._replace(found=found), decoder.missing, problem, data is not None)
    if data:
        yield from (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))


def _emptied(found: FoundRecord, shown: str = "") -> FoundRecord:
    return found._replace(record=BatchRecord(*found.record[:2], None, None), shown=shown)


def _shown(found: FoundRecord, decoder: FieldDecoder) -> dict[str, Any]:
    record = found.record
    place = {"partition": found.name.partition, "offset": record.offset}
    if found.unreadable:
        return place | {"unreadable": found.unreadable}
    return place | {
        "timestamp": record.timestamp,
        "aborted": found.aborted,
        "key": _side(record, True, decoder),
        "value": _side(record, False, decoder),
        "header_count": len(record.headers),
        "headers": [
            [_field(part, SHORT_FIELD_BYTES) for part in header]
            for header in record.headers[:MAX_HEADERS]
        ],
    }


def _side(record: BatchRecord, is_key: bool, decoder: FieldDecoder) -> dict[str, Any] | None:
    data, most_bytes = (record.key, SHORT_FIELD_BYTES) if is_key else (record.value, VALUE_BYTES)
    if not (field := _field(data, most_bytes)) or not (decoded := decoder.decode(record, is_key)):
        return field
    if decoded.json is None:
        return field | {"undecoded": decoded.problem}
    text, cut = decoded.json[:most_bytes], len(decoded.json) > most_bytes
    return {"size": field["size"], "cut": cut, "text": text, "schema": decoded.schema}


def _field(data: bytes | None, most_bytes: int) -> dict[str, Any] | None:
    """The start of a key, value or header: as text if it is printable, or else in hexadecimal."""
    if data is None:
        return None
    start, cut = data[:most_bytes], len(data) > most_bytes
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start, final=not cut)
    except UnicodeDecodeError:
        text = "\0"
    content = {"hex": start.hex()} if _UNPRINTABLE.search(text) else {"text": text}
    return {"size": len(data), "cut": cut, **content}


def _all_headers(record: BatchRecord) -> bytes:
    """A line for each header, in the form that a filter takes."""

    def spelled(data: bytes | None) -> str:
        field = _field(data, len(data or b""))
        return "null" if not field else field["text"] if "text" in field else f"0x{field['hex']}"

    return "".join(f"{spelled(n)}={spelled(v)}\n" for n, v in record.headers).encode()
