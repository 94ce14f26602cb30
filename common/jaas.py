"""Parses the value of `sasl.jaas.config`, which is `module flag name="value" ... ;`.

It is read as Kafka's `JaasConfig` reads it, with Java's comments, quotes and escapes. An error
says where the problem is, but never quotes the text, which holds passwords.
"""

import re

from common.settings import ConfigError

_MODULES = ("PlainLoginModule", "ScramLoginModule")
_FLAGS = ("required", "requisite", "sufficient", "optional")

_GAP = r"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_WORD = r"""(?:"((?:[^"\\\n]++|\\.)*+)"|'((?:[^'\\\n]++|\\.)*+)'|([\w$.-]++))"""
_HEAD = re.compile(rf"{_GAP}([\w$.]++)(?=\s|/){_GAP}(\w++)", re.DOTALL)
_OPTION = re.compile(rf"{_GAP}{_WORD}{_GAP}={_GAP}{_WORD}", re.DOTALL)
_END = re.compile(rf"{_GAP};{_GAP}", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.DOTALL)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def parse(setting: str, text: str) -> dict[str, str]:
    """Return the options of the one login module, or raise a ConfigError that names `setting`."""
    head = _HEAD.match(text)
    if not head or head[2].lower() not in _FLAGS:
        raise _malformed(setting, "it does not begin with a login module and `required`")
    if head[1].rpartition(".")[2] not in _MODULES:
        raise _malformed(setting, f"klamm has only {' and '.join(_MODULES)}")
    options, position = {}, head.end()
    while option := _OPTION.match(text, position):
        options[_word(*option.group(1, 2, 3))] = _word(*option.group(4, 5, 6))
        position = option.end()
    if not _END.fullmatch(text, position):
        problem = f'after {len(options)} option(s) there is neither a name="value" nor a last `;`'
        raise _malformed(setting, problem)
    return options


def _word(double_quoted: str | None, single_quoted: str | None, bare: str | None) -> str:
    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        return chr(int(escape, 8)) if escape[0] in "01234567" else _CONTROLS.get(escape, escape)

    return bare or _ESCAPE.sub(unescape, double_quoted or single_quoted or "")


def _malformed(setting: str, problem: str) -> ConfigError:
    return ConfigError(
        f"Invalid value for {setting}: {problem}; expected something like org.apache.kafka.common."
        'security.plain.PlainLoginModule required username="alice" password="...";'
    )
