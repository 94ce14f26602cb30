"""Turns a client's certificate into a user's name (Kafka's `SslPrincipalMapper`, KIP-371).

The certificate's subject is written exactly as Java writes it (RFC 2253), because ACLs that were
made for Kafka contain that text. `ssl.principal.mapping.rules` may then shorten it.
"""

import logging
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from common.regex import Groups, Regex
from common.regex.tree import PatternError
from common.settings import ConfigError

_KEYWORDS = {
    "2.5.4.3": "CN",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "STREET",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "0.9.2342.19200300.100.1.25": "DC",
    "0.9.2342.19200300.100.1.1": "UID",
}
# The encodings of ASN.1's string types, by tag.
_ENCODINGS = {12: "utf-8", 19: "ascii", 20: "latin-1", 22: "ascii", 27: "ascii", 30: "utf-16-be"}
_VERSION_TAG = 0xA0

_PART = r"((?:\\.|[^\\/])*+)"
_RULE = re.compile(rf"\s*(?:DEFAULT|RULE:{_PART}/{_PART}/([LU]?))\s*(?:,|\Z)")
_REFERENCE = re.compile(r"\\(.)|\$([0-9]+)|\$\{(\w+)\}")

log = logging.getLogger(__name__)


class _DerElement(NamedTuple):
    tag: int
    content: bytes
    whole: bytes


def subject(certificate: bytes) -> str:
    """Return the subject of a certificate in DER, like `CN=ann,O=Acme`.

    The certificate must have been verified, since the parser trusts that it is well formed.
    """
    [signed] = _elements(certificate)
    body = next(_elements(signed.content))
    fields = [field for field in _elements(body.content) if field.tag != _VERSION_TAG]
    names = [_elements(name.content) for name in _elements(fields[4].content)]
    return ",".join("+".join(map(_attribute, name)) for name in reversed(names))


def _elements(data: bytes) -> Iterator[_DerElement]:
    """Yield the elements of a stretch of DER, each of which is a tag, a length and a content."""
    position = 0
    while position < len(data):
        start, length = position + 2, data[position + 1]
        if length > 0x7F:
            start += length & 0x7F
            length = int.from_bytes(data[position + 2 : start])
        yield _DerElement(
            data[position], data[start : start + length], data[position : start + length]
        )
        position = start + length


def _attribute(pair: _DerElement) -> str:
    """Write one part of a subject. A type that has no keyword is written in hexadecimal."""
    kind, value = _elements(pair.content)
    dotted = _dotted_oid(kind.content)
    if dotted not in _KEYWORDS or value.tag not in _ENCODINGS:
        return f"{_KEYWORDS.get(dotted, dotted)}=#{value.whole.hex()}"
    text = value.content.decode(_ENCODINGS[value.tag], "replace")
    text = re.sub(r'[,=+<>#;"\\]', r"\\\g<0>", text).replace("\0", r"\00")
    text = re.sub(r"\A[ \r]+|[ \r]+\Z", lambda run: "".join(f"\\{c}" for c in run[0]), text)
    return f"{_KEYWORDS[dotted]}={text}"


def _dotted_oid(identifier: bytes) -> str:
    numbers, number = [], 0
    for byte in identifier:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(number)
            number = 0
    arc = min(numbers[0] // 40, 2)
    return ".".join(map(str, (arc, numbers[0] - 40 * arc, *numbers[1:])))


class _MappingRule(NamedTuple):
    pattern: Regex
    replacement: str
    case: str


class PrincipalMapper:
    """Applies a list of `DEFAULT` and `RULE:pattern/replacement/[L|U]`. The first match wins."""

    def __init__(self, text: str) -> None:
        """Parse the rules, which have commas between them. Raises ConfigError."""
        self._rules: list[_MappingRule] = []
        position, text = 0, text or "DEFAULT"
        while position < len(text):
            if not (match := _RULE.match(text, position)):
                raise _invalid(
                    text[position:], "expected DEFAULT or RULE:pattern/replacement/[L|U]"
                )
            default = match[1] is None
            self._rules.append(_compile(*(("(?s).+", "$0", "") if default else match.groups())))
            position = match.end()

    def user(self, name: str) -> str | None:
        """Return the user's name for a subject, or None if no rule gives it one."""
        try:
            for pattern, replacement, case in self._rules:
                if pattern.matches(name):
                    user = pattern.replace_all(name, partial(_expand, replacement))
                    return {"L": user.lower(), "U": user.upper()}.get(case, user)
        except PatternError as error:  # give up, or a later rule might name the wrong user
            log.warning("Cannot apply ssl.principal.mapping.rules: %s", error)
        return None


def _compile(pattern: str, replacement: str, case: str) -> _MappingRule:
    try:
        regex = Regex(pattern, ascii_only=True)
        _expand(replacement, dict.fromkeys(regex.group_numbers))  # checks the references
    except PatternError as error:
        raise _invalid(f"RULE:{pattern}/{replacement}/", str(error)) from None
    return _MappingRule(regex, replacement, case)


def _expand(replacement: str, groups: Groups) -> str:
    """Fill in `$1` and `${name}`. As in Kafka, a number that no group has stays as it is."""

    def value(reference: re.Match[str]) -> str:
        escaped, number, name = reference.groups()
        key = number or name or ""
        if (group := int(key) if key.isdecimal() else key) in groups:
            return groups[group] or ""
        if name:
            raise PatternError(f"unknown group name {name!r}")
        return escaped or reference[0]

    return _REFERENCE.sub(value, replacement)


def _invalid(rule: str, problem: str) -> ConfigError:
    return ConfigError(f"Invalid rule {rule!r} in ssl.principal.mapping.rules: {problem}")
