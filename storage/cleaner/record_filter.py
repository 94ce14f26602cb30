"""Decides what compaction keeps of each batch. Kafka's counterpart is RecordFilter in Cleaner.

A record stays unless a later one has its key. A tombstone, which is a record without a value, has
to stay long enough for consumers to see it. So a pass gives its batch a delete horizon, a time
delete.retention.ms ahead, and a pass after that time removes it (KIP-534). The same holds for a
marker once its transaction has no batch left. Aborted records supersede nothing and go at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from protocol.records import compression
from protocol.records.batch import DELETE_HORIZON, Buffer, Header, assemble
from protocol.records.record import empty_batch, read_records, rebuild_batch, wrap
from protocol.varint import read_signed, read_unsigned, signed
from storage.cleaner.offset_map import LATEST_TOMBSTONE, SUPERSEDED
from storage.cleaner.record_keys import body_of, select_records


@dataclass(eq=False, repr=False)
class CleanerFilter:
    """Sees all batches of a pass, in order."""

    _now_ms: int
    _horizon_ms: int
    _must_stay: Callable[[Header], bool]  # whether a batch has to stay, if only as a bare header

    def __post_init__(self) -> None:
        self.last_horizon_ms: int | None = None  # the latest delete horizon of what has stayed
        self._awaiting_marker: set[int] = set()  # producers whose transaction has kept a batch

    def filter(self, header: Header, batch: memoryview, verdicts: bytes) -> Buffer | None:
        """What stays of a batch: `batch` itself if all does, a new batch, or None.

        `verdicts` has the offset map's for each record. It is empty if they were aborted.
        """
        if header.is_control:
            return self._filter_marker(header, batch)
        kept = self._filter_records(header, batch, verdicts)
        if kept is None and self._must_stay(header):
            kept = empty_batch(header) if header.count_ else batch
        if kept is not None and header.is_transactional:
            self._awaiting_marker.add(header.producer_id)
        return kept

    def _filter_marker(self, header: Header, batch: memoryview) -> Buffer | None:
        if header.producer_id in self._awaiting_marker:
            self._awaiting_marker.remove(header.producer_id)
            return batch
        if not header.count_ or self._has_expired(header):
            return batch if self._must_stay(header) else None
        self._note_horizon(header)
        if header.delete_horizon_ms is not None:
            return batch
        return rebuild_batch(header, read_records(batch), delete_horizon_ms=self._horizon_ms)

    def _filter_records(self, header: Header, batch: memoryview, verdicts: bytes) -> Buffer | None:
        if LATEST_TOMBSTONE in verdicts:
            if self._has_expired(header):
                verdicts = verdicts.replace(bytes([LATEST_TOMBSTONE]), bytes([SUPERSEDED]))
            else:
                self._note_horizon(header)
                if header.delete_horizon_ms is None:
                    return _rewrite(header, batch, verdicts, self._horizon_ms)
        superseded = verdicts.count(SUPERSEDED)
        if superseded == len(verdicts):
            return None
        return _rewrite(header, batch, verdicts) if superseded else batch

    def _has_expired(self, header: Header) -> bool:
        return header.delete_horizon_ms is not None and header.delete_horizon_ms <= self._now_ms

    def _note_horizon(self, header: Header) -> None:
        """Note that this batch stays until its delete horizon, or the one that it gets now."""
        due_ms = self._horizon_ms if header.delete_horizon_ms is None else header.delete_horizon_ms
        if self.last_horizon_ms is None or due_ms > self.last_horizon_ms:
            self.last_horizon_ms = due_ms


def _rewrite(
    header: Header, batch: memoryview, verdicts: bytes, horizon_ms: int | None = None
) -> bytearray:
    """Build a batch of the records that stay.

    They are copied as they are, unless the batch gets a delete horizon. That is stored in place of
    the base timestamp, so each record's timestamp then has to be encoded anew.
    """
    body, maxima = bytearray(), []
    for records in filter(None, select_records(body_of(header, batch), verdicts)):
        is_one_time = header.has_log_append_time
        maxima.append(header.max_timestamp if is_one_time else _max_timestamp(header, records))
        if horizon_ms is not None:
            records = _shifted(records, header.base_timestamp - horizon_ms)
        body += b"".join(records)
    if horizon_ms is not None:
        attributes = header.attributes | DELETE_HORIZON
        header = header._replace(attributes=attributes, base_timestamp=horizon_ms)
    header = header._replace(
        max_timestamp=max(maxima),
        count_=len(verdicts) - verdicts.count(SUPERSEDED),
    )
    return assemble(header, compression.compress(header.codec, body))


def _max_timestamp(header: Header, records: list[bytes]) -> int:
    """The largest timestamp of some encoded records. None can have more than their batch."""
    largest = -1 << 63
    for record in reversed(records):
        delta = read_signed(record, _timestamp_at(record))[0]
        largest = max(largest, wrap(header.base_timestamp + delta))
        if largest == header.max_timestamp:
            break
    return largest


def _shifted(records: list[bytes], shift_ms: int) -> list[bytes]:
    """Encoded records, with `shift_ms` added to each one's distance from its batch's timestamp."""
    parts: list[bytes] = []
    last_delta, opening = None, b""
    for record in records:
        delta, rest_at = read_signed(record, _timestamp_at(record))
        if delta != last_delta:
            last_delta, opening = delta, b"\0" + signed(wrap(delta + shift_ms))
        parts += (_encoded_length(len(opening) + len(record) - rest_at), opening, record[rest_at:])
    return parts


def _timestamp_at(record: bytes) -> int:
    """The position after a record's length and its unused byte."""
    return 2 if record[0] < 128 else 3 if record[1] < 128 else read_unsigned(record, 0)[1] + 1


_encoded_length = lru_cache(1024)(signed)
