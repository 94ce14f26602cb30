"""The text format that all checkpoint files share. Kafka's class is CheckpointFile.

The first line is the version, 0. The second is the number of entries, and each further line is one
entry, with spaces between its fields.
"""

import re

from protocol.records.batch import checksum
from storage.errors import DirectoryError

CHECKSUM = "#crc32c"  # stands where an entry has its topic, and no topic can have this name


def parse(path: str, data: bytes) -> list[list[str]]:
    """The fields of each entry. Raises ValueError if the file is damaged."""
    version, count, *lines = data.decode("ascii").splitlines()
    if int(count) != len(lines) or not data.endswith(b"\n"):
        raise ValueError("it is incomplete")
    if re.fullmatch(r"[1-9][0-9]*", version):
        raise DirectoryError(f"{path} has format version {version}, and klamm reads only 0.")
    if version != "0":
        raise ValueError("it has no version")
    return [line.split() for line in lines]


def number(text: str, bits: int) -> int:
    """Parse an offset or epoch of so many bits, or raise ValueError. Kafka's -1 gives 0."""
    if not -1 <= (value := int(text)) < 1 << bits:
        raise ValueError(f"{value} is out of range")
    return max(value, 0)


def render(lines: list[str]) -> bytes:
    return "\n".join(["0", str(len(lines)), *lines, ""]).encode()


def checksum_line(lines: list[str]) -> str:
    """An entry that holds the checksum of the other entries."""
    data = "".join(f"{line}\n" for line in lines).encode()
    return f"{CHECKSUM} 0 {checksum(data)}"
