"""What a codec tells a search about its schema, so that most records need not be decoded."""

from typing import NamedTuple


class SchemaVocabulary(NamedTuple):
    """What the JSON of a schema's data can hold beyond the data's strings, numbers and times."""

    names: frozenset[str] = frozenset()  # of fields, symbols and types, in lower case
    has_bytes: bool = False  # they are shown in base64
    is_json: bool = False  # the data is its own JSON, but for line breaks
    is_open: bool = False  # any other text may be in it too
