"""A committed offset as it is kept in memory: one bytes object, which is decoded when it is read.

So a load need not decode a million offsets, they take half the memory, and the garbage collector
has no need to look at them. A commit holds the offset of its record in `__consumer_offsets`, then a
label with its topic's id and the principal that is charged for it, and then the record's value.
"""

from struct import Struct
from typing import TypeAlias

from broker.coordinators.groups import records
from broker.coordinators.groups.charges import FREE_VALUE_BYTES, OFFSET_BYTES
from broker.coordinators.runtime.limits import RecordHeaders, read_principal
from broker.network.request_context import ANONYMOUS

StoredCommit: TypeAlias = bytes  # of two, the one that is later in the log is the greater

LOG_OFFSET_BYTES = 8
_LENGTHS = Struct(">BI")  # of the topic id and the principal, which follow
_TOPIC_ID_POSITION = LOG_OFFSET_BYTES + _LENGTHS.size


def label(headers: RecordHeaders) -> bytes:
    topic_id, principal = (records.read_topic_id(headers) or b"")[:16], read_principal(headers)
    name = b"" if principal == ANONYMOUS else principal.encode()
    return _LENGTHS.pack(len(topic_id), len(name)) + topic_id + name


def make(log_offset: int, headers: RecordHeaders, encoded_value: bytes) -> StoredCommit:
    return log_offset.to_bytes(LOG_OFFSET_BYTES) + label(headers) + encoded_value


def topic_id(commit: StoredCommit) -> bytes | None:
    """Return the id of the offset's topic, or None if Kafka wrote the record."""
    return commit[_TOPIC_ID_POSITION : _TOPIC_ID_POSITION + commit[LOG_OFFSET_BYTES]] or None


def value(commit: StoredCommit) -> records.OffsetCommitValue:
    id_bytes, name_bytes = _LENGTHS.unpack_from(commit, LOG_OFFSET_BYTES)
    start = _TOPIC_ID_POSITION + id_bytes + name_bytes
    return records.read_value(records.OffsetCommitValue, commit[start:])


def charge(commit: StoredCommit) -> tuple[str, int]:
    """Return the principal that is charged for a commit, and the amount."""
    id_bytes, name_bytes = _LENGTHS.unpack_from(commit, LOG_OFFSET_BYTES)
    end = _TOPIC_ID_POSITION + id_bytes + name_bytes
    principal = commit[end - name_bytes : end].decode() if name_bytes else ANONYMOUS
    return principal, size_bytes(len(commit) - end)


def size_bytes(value_bytes: int) -> int:
    """Return what is charged for a commit whose record has a value of this length."""
    if value_bytes <= FREE_VALUE_BYTES:
        return OFFSET_BYTES
    return OFFSET_BYTES + value_bytes - FREE_VALUE_BYTES
