"""What a search looks for, as a plain value. A record matches if all given conditions hold.

- **Key.** The whole key equals the text, letter case included. A text such as `0x00ff` also stands
  for those bytes. A null key equals no text.
- **Header.** One of the record's headers has this name and, if a value is given, that value. Both
  are compared as a key is.
- **Text.** The key, the value, or a header's name or value contains it, in any letter case. JSON's
  escapes count both as they are written and as what they stand for.
- **Field.** The value is JSON, and has the wanted value at a path: see `json_fields`.

A key or value that names a schema is matched as the JSON that it decodes to. If it cannot be
decoded, it is matched as it is.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from client.search.json_fields import JsonPath, split_condition


class HeaderFilter(NamedTuple):
    name: str
    value: str | None = None  # None accepts any value

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read NAME or NAME=VALUE. Raises ValueError."""
        name, equals, value = text.partition("=")
        if not name.strip():
            raise ValueError("Give a header as NAME or as NAME=VALUE.")
        return cls(name.strip(), value.strip() if equals else None)


class FieldFilter(NamedTuple):
    path: JsonPath
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read PATH=VALUE. Raises ValueError."""
        return cls(*split_condition(text))


@dataclass(frozen=True)
class RecordFilter:
    """It is false if it has no condition, and then every record matches."""

    key: str | None = None
    headers: tuple[HeaderFilter, ...] = ()
    text: str | None = None
    fields: tuple[FieldFilter, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.key is not None or self.headers or self.text or self.fields)
