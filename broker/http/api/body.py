"""Parses the JSON body of a POST, unless that would hold the loop for long.

The time goes with the number of values, and hardly with the length of their strings.
"""

from typing import Any

from common.rest import json_object
from host.http import HttpError

MAX_VALUES = 150_000


def read_body(data: bytes) -> dict[str, Any]:
    """Return a JSON object, or raise a 400 or a 413."""
    if b"\0" in data:  # json would take it for UTF-16, in which the count below goes wrong
        raise HttpError(400, "The body must be JSON in UTF-8.")
    if len(data) > MAX_VALUES:
        unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        between_strings = unescaped.split(b'"', 2 * MAX_VALUES)[::2]
        if sum(map(b"".join(between_strings).count, b",:[{")) > MAX_VALUES:
            raise HttpError(413, f"A request's body may have {MAX_VALUES:,} values at most.")
    return json_object(data)
