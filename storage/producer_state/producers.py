"""What a log remembers of its producers: their sequences, epochs and open transactions.

This is where a partition gets idempotence and fences old producers (KIP-98). Each batch carries a
producer id, an epoch and a sequence number. A sequence that repeats is a retry, one that skips is
refused, and so is an epoch lower than the newest. Kafka has these rules in ProducerAppendInfo.

`check` judges a batch and changes nothing. `apply` takes in a batch that is in the log, and is the
same on a leader, on a follower and in a replay. Nothing here does I/O.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from struct import Struct
from typing import NamedTuple

from protocol.errors import Code, KafkaError
from protocol.records.batch import CONTROL, TRANSACTIONAL, Header, checksum
from protocol.records.record import Marker
from storage.segment.index import AbortedTxn

SNAPSHOT_HEADER = Struct(">hIi")  # version, CRC of the rest, count
SNAPSHOT_ENTRY = Struct(">qhiqiqiq")

UNDATED = -1  # the `seen_ms` of a producer that is known only from a snapshot or a replay

_REMEMBERED_BATCHES = 5  # as many as a producer may have in flight
_SEQUENCE_MASK = (1 << 31) - 1
_NEVER = 1 << 63


class BatchMetadata(NamedTuple):
    """One of a producer's latest batches, kept so that a retry of it can be recognised."""

    first_sequence: int
    last_sequence: int
    base_offset: int
    end_offset: int
    timestamp: int


@dataclass(slots=True)
class ProducerStateEntry:
    """What one partition knows of one producer."""

    epoch: int
    last_timestamp: int = -1
    coordinator_epoch: int = -1  # of its last marker, which fences older coordinators
    transaction_offset: int = -1  # where its open transaction starts, or -1
    marker_offset: int = -1  # of its last marker, or -1 if that is known only from a snapshot
    seen_ms: int = UNDATED  # when it last appended, by the broker's clock and not by its own
    batches: list[BatchMetadata] = field(default_factory=list)

    @property
    def last_sequence(self) -> int:
        return self.batches[-1].last_sequence if self.batches else -1

    @property
    def last_offset(self) -> int:
        """The last offset of its last batch of data in this epoch, or -1."""
        return self.batches[-1].end_offset - 1 if self.batches else -1


class ProducerStates(dict[int, ProducerStateEntry]):
    """The state of each producer that has written to a log, by producer id."""

    __slots__ = ("_open", "end_offset", "unstable")

    def __init__(self) -> None:
        self.end_offset = 0  # no batch from here on has changed the state
        self._open: OrderedDict[int, None] = OrderedDict()  # open transactions' first offsets
        # The transactions that hold back the last stable offset: the open ones, and those whose
        # markers the high watermark has yet to pass. Each maps its first offset to its marker's.
        self.unstable: OrderedDict[int, int] = OrderedDict()

    def check(self, header: Header, marker: Marker | None) -> BatchMetadata | None:
        """Raise KafkaError if a batch may not be appended. For a retry, return the original."""
        producer = self.get(header.producer_id)
        if producer is None:
            return None  # the log may have forgotten an idle producer, so any sequence will do
        epoch, sequence = header.producer_epoch, header.base_sequence
        if epoch < producer.epoch:
            problem = f"epoch {epoch}, not {producer.epoch}"  # a newer instance has fenced this one
            raise _refusal(Code.INVALID_PRODUCER_EPOCH, header, problem)
        if marker:
            if marker.coordinator_epoch < producer.coordinator_epoch:
                epochs = f"{marker.coordinator_epoch}, not {producer.coordinator_epoch}"
                problem = f"a marker of coordinator epoch {epochs}"
                raise _refusal(Code.TRANSACTION_COORDINATOR_FENCED, header, problem)
            return None
        if sequence >= 0:
            batches = producer.batches if epoch == producer.epoch else []
            expected = (batches[-1].last_sequence + 1) & _SEQUENCE_MASK if batches else 0
            if sequence != expected:
                last_sequence = header.last_sequence
                for sent in batches:
                    if (sent.first_sequence, sent.last_sequence) == (sequence, last_sequence):
                        return sent
                problem = f"sequence number {sequence}, not {expected}"
                raise _refusal(Code.OUT_OF_ORDER_SEQUENCE_NUMBER, header, problem)
        if producer.transaction_offset >= 0 and not header.attributes & TRANSACTIONAL:
            raise _refusal(Code.INVALID_TXN_STATE, header, "a plain batch within a transaction")
        return None

    def apply(
        self, header: Header, base_offset: int, marker: Marker | None, now_ms: int
    ) -> AbortedTxn | None:
        """Take in a batch that is in the log. Returns the transaction that it aborts, if any."""
        producer = self.get(header.producer_id)
        if producer is None:
            producer = self[header.producer_id] = ProducerStateEntry(header.producer_epoch)
        elif header.producer_epoch != producer.epoch:
            producer.epoch = header.producer_epoch
            producer.batches.clear()
        producer.last_timestamp = timestamp = header.max_timestamp
        producer.seen_ms = now_ms
        delta, sequence = header.last_offset_delta, header.base_sequence
        self.end_offset = end_offset = base_offset + delta + 1
        if header.attributes & CONTROL:
            # Compaction may have left the batch without its marker.
            return self._end(header.producer_id, base_offset, marker) if marker else None
        if sequence >= 0:
            batches, last = producer.batches, (sequence + delta) & _SEQUENCE_MASK
            batches.append(BatchMetadata(sequence, last, base_offset, end_offset, timestamp))
            if len(batches) > _REMEMBERED_BATCHES:
                del batches[0]
        if header.attributes & TRANSACTIONAL and producer.transaction_offset < 0:
            producer.transaction_offset = base_offset
            self._begin(base_offset)
        return None

    def _begin(self, first_offset: int) -> None:
        self._open[first_offset] = None
        self.unstable[first_offset] = _NEVER

    def _end(self, producer_id: int, offset: int, marker: Marker) -> AbortedTxn | None:
        producer = self[producer_id]
        producer.coordinator_epoch = marker.coordinator_epoch
        producer.marker_offset = offset
        first_offset, producer.transaction_offset = producer.transaction_offset, -1
        if first_offset < 0:
            return None
        del self._open[first_offset]
        self.unstable[first_offset] = offset
        if marker.commit:
            return None
        return AbortedTxn(producer_id, first_offset, offset, next(iter(self._open), offset + 1))

    def stable_offset(self, high_watermark: int) -> int:
        """The last stable offset: where the first transaction starts that has not safely ended.

        A transaction has safely ended once the high watermark has passed its marker.
        """
        while self.unstable:
            first_offset = next(iter(self.unstable))
            if self.unstable[first_offset] >= high_watermark:
                return min(first_offset, high_watermark)
            del self.unstable[first_offset]
        return high_watermark

    def expire(self, before_ms: int) -> None:
        """Forget the producers last seen before then, unless they have a transaction open."""
        for producer_id, producer in list(self.items()):
            if producer.seen_ms < before_ms and producer.transaction_offset < 0:
                del self[producer_id]

    def snapshot(self) -> bytes:
        """The content of a snapshot file.

        It has Kafka's format, but with an entry for each remembered batch, so that retries are
        still recognised after a restart. Kafka reads it too, and keeps each producer's last entry.
        """
        entries = []
        for producer_id, producer in self.items():
            rows = [
                (sent.last_sequence, sent.end_offset - 1, sent.end_offset - 1 - sent.base_offset)
                for sent in producer.batches
            ] or [(-1, -1, 0)]
            times = [*(sent.timestamp for sent in producer.batches[:-1]), producer.last_timestamp]
            state = (producer.coordinator_epoch, producer.transaction_offset)
            entries += [
                SNAPSHOT_ENTRY.pack(producer_id, producer.epoch, *row, timestamp, *state)
                for row, timestamp in zip(rows, times, strict=True)
            ]
        body = len(entries).to_bytes(4) + b"".join(entries)
        return SNAPSHOT_HEADER.pack(1, checksum(body), len(entries)) + body[4:]

    @classmethod
    def restore(cls, snapshot: bytes, offset: int) -> "ProducerStates":
        """Parse the snapshot that was taken at `offset`. Raises ValueError if it is damaged."""
        if len(snapshot) < SNAPSHOT_HEADER.size:
            raise ValueError("it is too short")
        version, crc, count = SNAPSHOT_HEADER.unpack_from(snapshot)
        body = snapshot[SNAPSHOT_HEADER.size :]
        if (version, crc, len(body)) != (1, checksum(snapshot[6:]), count * SNAPSHOT_ENTRY.size):
            raise ValueError("its version, checksum or size is wrong")
        producers = cls()
        producers.end_offset = offset if count else 0
        for entry in SNAPSHOT_ENTRY.iter_unpack(body):
            producer_id, epoch, sequence, last, delta, timestamp = entry[:6]
            producer = producers.setdefault(producer_id, ProducerStateEntry(epoch))
            producer.coordinator_epoch, producer.transaction_offset = entry[6:]
            producer.last_timestamp = timestamp
            if sequence >= 0:
                first, offsets = (sequence - delta) & _SEQUENCE_MASK, (last - delta, last + 1)
                producer.batches.append(BatchMetadata(first, sequence, *offsets, timestamp))
        for first_offset in sorted(producer.transaction_offset for producer in producers.values()):
            if first_offset >= 0:
                producers._begin(first_offset)
        return producers


def _refusal(code: Code, header: Header, problem: str) -> KafkaError:
    return KafkaError(code, f"Producer {header.producer_id} sent {problem}.")
