"""Reads the fields of an action's form. What will not do is a 400 that names the field."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from broker.http.actions.quantities import whole_number
from host.http import HttpError

T = TypeVar("T", bound=str)

MAX_LINES = 1000


class Form:
    def __init__(self, fields: object) -> None:
        if not isinstance(fields, Mapping):
            raise HttpError(400, "The form must be a JSON object.")
        self._fields = fields

    def raw(self, name: str) -> object:
        return self._fields.get(name)

    def text(self, name: str) -> str:
        """Return a field just as it was typed."""
        if (value := self._fields.get(name)) is None:
            return ""
        if type(value) not in (str, int):
            raise HttpError(400, f"The field {name} must be text.")
        try:
            str(value).encode()
        except UnicodeError:
            raise HttpError(400, f"The field {name} has half of a Unicode character.") from None
        return str(value)

    def flag(self, name: str) -> bool:
        if not isinstance(value := self._fields.get(name, False), bool):
            raise HttpError(400, f"The field {name} must be true or false.")
        return value

    def choice(self, name: str, options: Sequence[T]) -> T:
        """Return the chosen option, which is the first if the field is blank."""
        text = self.text(name) or options[0]
        for option in options:
            if option == text:
                return option
        raise HttpError(400, f"The field {name} must be one of {', '.join(options)}.")

    def optional_number(self, name: str, label: str, least: int, most: int) -> int | None:
        return self.number(name, label, least, most) if self.text(name).strip() else None

    def number(self, name: str, label: str, least: int, most: int) -> int:
        number = whole_number(self.text(name))
        if number is None:
            raise HttpError(400, f"{label} must be a whole number.")
        if not least <= number <= most:
            bound = f"at least {least:,}" if number < least else f"at most {most:,}"
            raise HttpError(400, f"{label} must be {bound}.")
        return number

    def pairs(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield each line's name and value, without the spaces around them."""
        lines = self.text(name).removeprefix("\ufeff").split("\n", MAX_LINES)
        if len(lines) > MAX_LINES:
            raise HttpError(400, f"The {name} may have at most {MAX_LINES:,} lines.")
        for number, line in enumerate(lines, 1):
            key, equals, value = (part.strip() for part in line.partition("="))
            if key and equals:
                yield key, value
            elif line.strip():
                raise HttpError(400, f"Line {number} of the {name} must have the form name=value.")
