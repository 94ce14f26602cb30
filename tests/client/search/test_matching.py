"""What each condition of a filter means. Every case also passes a scan, and so its clues."""

import json
from random import Random

import pytest

from client.search import scan as scanning
from client.search.matcher import RecordMatcher
from client.search.record_filter import FieldFilter, HeaderFilter, RecordFilter
from client.search.scan import FetchedBatches, ScanOrder, scan
from protocol.records.record import BatchRecord, build_batch
from tests.client.search.logs import name


def scanned(wanted, records, decode=None):
    fetched = [FetchedBatches(bytes(build_batch(records)), range(10**6))]
    order = ScanOrder(name(0), fetched, range(10**6), False, wanted, None, False, 10**6, 10**9)
    return [each.record for each in scan(None, order, decode).found]


def finds(wanted, key=None, value=None, headers=(), decode=None):
    record = BatchRecord(0, 0, key, value.encode() if isinstance(value, str) else value, headers)
    matches = RecordMatcher(wanted, decode).matches(record)
    assert bool(scanned(wanted, [record], decode)) == matches
    return matches


def field(text):
    return RecordFilter(fields=(FieldFilter.parse(text),))


@pytest.mark.parametrize(
    ("typed", "key", "expected"),
    [
        *(("b", b"b", True), ("b", b"B", False), ("b", b"ab", False), ("ü", "ü".encode(), True)),
        *(("", b"", True), ("", None, False), ("null", None, False), ("\udcff", b"\xff", True)),
        *(("0x00FF", b"\0\xff", True), ("0x00 ff", b"\0\xff", True), ("0xab", b"0xab", True)),
        ("k" * 200, b"k" * 200, True),
    ],
)
def test_a_key_is_matched_whole(typed, key, expected):
    assert finds(RecordFilter(key=typed), key, b"b") == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *(("trace", True), ("trace=1", True), (" trace = a=b ", True), ("Trace", False)),
        *(("trace=2", False), ("none", True), ("none=", False), ("other=0x0002", True)),
    ],
)
def test_a_header_is_matched_by_name_or_by_both(typed, expected):
    headers = (b"trace", b"1"), (b"trace", b"a=b"), (b"none", None), (b"other", b"\0\2")
    wanted = RecordFilter(headers=(HeaderFilter.parse(typed),))
    assert finds(wanted, b"2", b"Trace", headers) == expected


@pytest.mark.parametrize(
    ("typed", "value", "expected"),
    [
        *(("müller", "Herr MÜLLER", True), ("MÜLLER", r'"M\u00fcller"', True)),
        *(("a/b", r'"a\/b"', True), ("a<b", r'"a\u003Cb"', True), ("ab", r'"\u0041b"', True)),
        *(("😀", r'"\ud83d\ude00"', True), ("日本", r'"\u65e5本"', True), ("ΟΔΟΣ", "οδοσος", True)),
        *((r"\u00fc", r'"\u00fc"', True), ("ü", r'"\\u00fc"', False), ("ok", "o\u212a", True)),
        *(("text", b"\xff\0text\xfe", True), ("texts", "text", False), ("x", None, False)),
    ],
)
def test_text_is_found_in_any_case_and_spelling(typed, value, expected):
    assert finds(RecordFilter(text=typed), None, value) == expected


def test_text_is_found_in_keys_and_headers_too():
    wanted = RecordFilter(text="eed")
    assert finds(wanted, key=b"needle")
    assert finds(wanted, headers=[(b"h", b"needle")])
    assert not finds(wanted, b"ne", b"edle")


@pytest.mark.parametrize(
    ("typed", "value", "expected"),
    [
        *(("a=42", f'{{"a": {n}}}', True) for n in ("42", "42.0", "4.2e1", '"42"', "[1, [42]]")),
        *(("a=42", f'{{"a": {n}}}', False) for n in ("420", '"42.0"', '{"a": 42}', "42,")),
        *(("a == 42", '{"a": 42}', True), ('a="=b"', '{"a": "=b"}', True)),
        *(('a="42"', '{"a": 42}', False), ('a="42"', '{"a": "42"}', True)),
        *(("a=0", '{"a": -0.0}', True), ("a=1", '{"a": true}', False)),
        ("a=9007199254740993", '{"a": 9007199254740992}', False),
        *(("a=null", '{"a": null}', True), ("a=null", '{"b": null}', False)),
        *(("a=Paid", '{"a": "paid"}', False), ("a=", '{"a": ""}', True)),
        ("städte=Köln", r'{"st\u00e4dte": ["Bonn", "K\u00F6ln"]}', True),
        ("$.a.b = x y", '\ufeff{"a": [{"b": 1}, {"b": "x y"}]}', True),
        *(("a[1]=2", '{"a": [1, 2]}', True), ("a[0]=2", '{"a": [1, 2]}', False)),
        *(('["a.b=c"]=1', '{"a.b=c": 1}', True), ("[0].a=1", '[{"a": 1}]', True)),
        *(('a={"b":[1]}', '{"a": {"b": [1.0]}}', True), ("a=[1]", '{"a": [true]}', False)),
        *(("a=x", "a x", False), ("a=1", '{"a": 1e99999999999999999999}', False)),
        pytest.param("a=1", '{"a":' * 100_000 + "1", False, id="deep"),
    ],
)
def test_a_field_is_compared_as_json(typed, value, expected):
    assert finds(field(typed), value=value) == expected


@pytest.mark.parametrize("typed", ["a", "=1", "a..b=1", "a[x]=1", '["a=1', r'["\x"]=1'])
def test_a_field_without_a_path_and_a_value_is_refused(typed):
    with pytest.raises(ValueError, match="PATH=VALUE"):
        FieldFilter.parse(typed)


def test_all_conditions_must_hold():
    wanted = RecordFilter("k", (HeaderFilter("h"),), "x", field("a=1").fields)
    whole = {"key": b"k", "value": '{"a": 1, "x": 2}', "headers": [(b"h", b"")]}
    assert finds(wanted, **whole)
    for change in {"key": b"l"}, {"headers": ()}, {"value": '{"a": 1}'}, {"value": '{"x": 1}'}:
        assert not finds(wanted, **whole | change)


@pytest.mark.parametrize("by_header", [False, True])
def test_what_names_a_schema_is_matched_as_decoded(by_header):
    def decode(record, is_key):
        return '"ann"' if is_key else '{"city": "Köln"}'

    mark = b"" if by_header else b"\0\0\0\0\1"
    headers = [(b"__key_schema_id", b"\1" * 17), (b"__value_schema_id", b"\1" * 17)] * by_header
    record = mark + b"\2" * 100, mark + b"raw", headers
    for wanted in RecordFilter(key="ann"), RecordFilter(text="köln"), field("city=Köln"):
        assert finds(wanted, *record, decode)
        assert not finds(wanted, *record)
    assert not finds(RecordFilter(text="raw"), *record, decode)


def test_no_spelling_gets_past_the_clues():
    random, letters = Random(1), 'aiK\u212a\u0130ßẞΣςü日😀/"\\\n.1 '

    def spelled(char):
        units = char.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join(f"\\u{random.choice([unit, unit.upper()])}" for unit in units)
        return random.choice([json.dumps(char, ensure_ascii=False)[1:-1]] * 3 + [escaped])

    for _ in range(1500):
        text = "".join(random.choices(letters, k=random.randint(1, 4)))
        value = f'{{"{spelled("a")}": "{"".join(map(spelled, text))}"}}'
        assert finds(RecordFilter(text=text.lower()), value=value)
        assert finds(RecordFilter(fields=(FieldFilter(("a",), text),)), value=value)


def test_only_records_that_may_match_are_decoded(monkeypatch):
    decoded, decode_record = [], scanning.decode_record
    monkeypatch.setattr(
        scanning, "decode_record", lambda *given: decoded.append(1) or decode_record(*given)
    )
    records = [BatchRecord(n, 0, b"k%d" % n, b'{"id": "v%d."}' % n) for n in range(500)]
    for wanted in RecordFilter(key="k77"), RecordFilter(text="V77."), field("id=v77."):
        assert scanned(wanted, records, lambda record, is_key: None) == [records[77]]
    assert len(decoded) == 3
