import pytest

from common.properties import parse, render
from common.settings import ConfigError

FILES = {
    "empty": ("", {}),
    "byte order mark": ("\ufeffa=1", {"a": "1"}),
    "every line ending": ("a=1\r\nb=2\rc=3\n", {"a": "1", "b": "2", "c": "3"}),
    "every separator": ("a=1\nb:2\nc 3\nd\t= 4", {"a": "1", "b": "2", "c": "3", "d": "4"}),
    "stray spaces": ("  a  =  one two \t\n \n", {"a": "one two"}),
    "no value": ("a\nb=", {"a": "", "b": ""}),
    "separators in a value": ("a==x://h:1 # y", {"a": "=x://h:1 # y"}),
    "comments": ("# a=1\n  ! b=2\nc=3", {"c": "3"}),
    "a comment does not continue": ("# a\\\nb=2", {"b": "2"}),
    "the last entry wins": ("a=1\na=2", {"a": "2"}),
    "continuation": ("a=1,\\\r\n    2, \\\n\t3\nb=4", {"a": "1,2, 3", "b": "4"}),
    "continuation that looks like a comment": ("a=1\\\n#2", {"a": "1#2"}),
    "continuation into a blank line": ("a=1\\\n\nb=2", {"a": "1", "b": "2"}),
    "continuation at the end": ("a=1\\", {"a": "1"}),
    "continuation of nothing": ("\\\n\na=1", {"a": "1"}),
    "an escaped backslash does not continue": ("a=1\\\\\nb=2", {"a": "1\\", "b": "2"}),
    "an escaped space does not continue": ("a=1\\ \nb=2", {"a": "1", "b": "2"}),
    "escapes in a name": (r"a\=b\:c\ d=1", {"a=b:c d": "1"}),
    "escapes in a value": (r"a=x\ty\nz\q\\u", {"a": "x\ty\nzq\\u"}),
    "unicode escapes": (r"a=\u00e9\uD83D\uDE00", {"a": "é😀"}),
    "text beyond ASCII": ("a=/données/日\u2028本", {"a": "/données/日\u2028本"}),
}


@pytest.mark.parametrize(("text", "entries"), FILES.values(), ids=FILES)
def test_a_file_is_read_as_kafka_reads_it(text, entries):
    assert parse(text.encode()) == entries


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"a=1\nb=\xe9", "line 2 is not UTF-8"),
        (b"\xef\xbb\xbfa=1\n\xe9", "line 2 is not UTF-8"),
        ("a=1".encode("utf-16"), "line 1 is not UTF-8"),
        (b"\n\na=C:\\users", "line 3 .* four hex digits"),
        (b"a=\\\n  \\u12", "line 1 .* four hex digits"),
        (b"a=\\ud83d", "line 1 .* surrogate"),
        (b"k=-----BEGIN KEY-----\nc2VjcmV0\n-----END KEY-----", "line 3 is torn"),
        (b"k=-----BEGIN KEY-----\\ \nc2VjcmV0==\\\n-----END KEY-----", "line 2 is torn"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(data, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse(data)


def test_rendered_entries_read_back():
    assert parse(render({"version": 0, "id": "a-b_c"})) == {"version": "0", "id": "a-b_c"}
