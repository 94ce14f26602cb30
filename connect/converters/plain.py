"""The converters that write no schema: for text, for bytes, and for headers, which may be both."""

from typing import Any

from connect.converters.java_text import text_of
from klamm import __version__
from klamm.connector import Converter, DataError, Option, Schema

_STRING = Schema("string", optional=True)
_BYTES = Schema("bytes", optional=True)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("there is no such text encoding") from None
    return name


class StringConverter(Converter):
    version = __version__
    options = (Option("converter.encoding", _encoding, "UTF-8", "The encoding of the text."),)

    def start(self) -> None:
        self._encoding: str = self.config["converter.encoding"]

    def encode(self, topic: str, value: Any, schema: Schema | None) -> bytes | None:
        return None if value is None else text_of(value).encode(self._encoding)

    def decode(self, topic: str, data: bytes | None) -> tuple[Any, Schema | None]:
        return None if data is None else data.decode(self._encoding), _STRING


class ByteArrayConverter(Converter):
    version = __version__

    def encode(self, topic: str, value: Any, schema: Schema | None) -> bytes | None:
        if value is not None and not isinstance(value, bytes | bytearray | memoryview):
            raise DataError(f"expected bytes, not {type(value).__name__}")
        return None if value is None else bytes(value)

    def decode(self, topic: str, data: bytes | None) -> tuple[Any, Schema | None]:
        return data, _BYTES


class SimpleHeaderConverter(Converter):
    """Writes bytes as they are and all else as text. Reads UTF-8 as text and all else as bytes."""

    version = __version__

    def encode(self, topic: str, value: Any, schema: Schema | None) -> bytes | None:
        return value if value is None or isinstance(value, bytes) else text_of(value).encode()

    def decode(self, topic: str, data: bytes | None) -> tuple[Any, Schema | None]:
        try:
            return None if data is None else data.decode(), _STRING
        except UnicodeDecodeError:
            return data, _BYTES
