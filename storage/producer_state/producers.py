"""What a log remembers of its producers: their sequences, epochs and open transactions.

This is where a partition gets idempotence and fences old producers (KIP-98). Each batch carries a
producer id, an epoch and a sequence number. A sequence that repeats is a retry, one that skips is
refused, and so is an epoch lower than the newest. Kafka has these rules in ProducerAppendInfo.

`check` judges a batch and changes nothing. `apply` takes in a batch that is in the log, and is the
same on a leader, on a follower and in a replay. Nothing here does I/O.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from protocol.errors import Code, KafkaError
from protocol.extensions import REGISTRY_PRODUCER_ID
from protocol.records.batch import CONTROL, TRANSACTIONAL, Header
from protocol.records.record import Marker
from storage.producer_state import entries
from storage.producer_state.accounts import PrincipalAccount
from storage.producer_state.entries import (
    SEQUENCE_MASK,
    UNDATED,
    BatchMetadata,
    ProducerSnapshot,
    ProducerStateEntry,
)
from storage.producer_state.transactions import UnstableTransactions
from storage.segment.index import AbortedTxn

_REMEMBERED_BATCHES = 5  # as many as a producer may have in flight
_MOST_UNPACKED = 2048  # packing so many for a snapshot takes 5 to 12 ms
_PACKED_AT_ONCE = 128
# Packed entries are spread over so many dictionaries, since one that grows copies all of itself.
_SHARDS = 61
_ITEMS_PER_PART = 4000
_ENTRIES_PER_STEP = 100


class ProducerStatesPart(NamedTuple):
    """A part of a ProducerStates that is small enough to take in within one turn of the loop."""

    end_offset: int
    has_markers: bool
    packed: list[tuple[int, bytes]]  # by producer id
    transactions: UnstableTransactions | None  # in the first part


class ProducerStates(Mapping[int, ProducerStateEntry]):
    """The state of each producer that has written to a log, by producer id.

    An entry that a look-up gives may be a copy. Do not change it, or keep it across a pause.
    """

    __slots__ = (
        *("_accounts", "_charged", "_packed", "_snapshots", "_transactions", "_unpacked"),
        *("end_offset", "has_markers", "unstable"),
    )

    def __init__(self) -> None:
        self.end_offset = 0  # no batch from here on has changed the state
        self.has_markers = False  # whether a transaction is known to have ended in the log
        self.unstable = False  # whether a transaction may hold back the last stable offset
        self._unpacked: dict[int, ProducerStateEntry] = {}  # those that have written lately
        self._packed: defaultdict[int, dict[int, bytes]] = defaultdict(dict)  # the rest, by shard
        self._snapshots: tuple[weakref.ref[ProducerSnapshot], ...] = ()  # which share the shards
        self._transactions = UnstableTransactions()
        self._accounts: dict[int, PrincipalAccount] = {}  # by number
        self._charged: Counter[int] = Counter()  # how many entries count against each of them

    def __getitem__(self, producer_id: int) -> ProducerStateEntry:
        if producer := self._unpacked.get(producer_id):
            return producer
        return entries.unpack(self._packed.get(producer_id % _SHARDS, {})[producer_id])

    def __iter__(self) -> Iterator[int]:
        return chain(*self._packed.values(), self._unpacked)

    def __len__(self) -> int:
        return len(self._unpacked) + sum(map(len, self._packed.values()))

    def ids(self) -> Iterator[int]:
        """Yield each id once, to a caller that pauses. Those added meanwhile may be left out."""
        if not self.is_large:
            yield from list(self)
            return
        for number in range(_SHARDS):
            unpacked = [each for each in self._unpacked if each % _SHARDS == number]
            yield from [*self._packed.get(number, ()), *unpacked]

    # Checking and applying batches

    def check(
        self, header: Header, marker: Marker | None, account: PrincipalAccount | None = None
    ) -> BatchMetadata | None:
        """Raise KafkaError if a batch may not be appended. For a retry, return the original."""
        producer = self._unpacked.get(header.producer_id) or self._unpack(header.producer_id)
        if producer is None:
            if account and header.producer_id != REGISTRY_PRODUCER_ID:
                account.check_room(header.base_sequence)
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
            expected = (batches[-1].last_sequence + 1) & SEQUENCE_MASK if batches else 0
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

    def expects(self, header: Header) -> bool:
        """Whether a plain batch is just the next of a producer that has written here lately.

        `check` has nothing against such a batch.
        """
        producer = self._unpacked.get(header.producer_id)
        if not producer or not producer.batches or producer.transaction_offset >= 0:
            return False
        expected = (producer.batches[-1].last_sequence + 1) & SEQUENCE_MASK
        return header.producer_epoch == producer.epoch and header.base_sequence == expected

    def apply(
        self,
        header: Header,
        base_offset: int,
        marker: Marker | None,
        now_ms: int,
        account: PrincipalAccount | None = None,
    ) -> AbortedTxn | None:
        """Take in a batch that is in the log. Returns the transaction that it aborts, if any."""
        producer = self._unpacked.get(header.producer_id) or self._unpack(header.producer_id)
        if producer is None:
            producer = self._add(header.producer_id, ProducerStateEntry(header.producer_epoch))
        elif header.producer_epoch != producer.epoch:
            producer.epoch = header.producer_epoch
            producer.batches.clear()
        if not producer.account and account and header.producer_id != REGISTRY_PRODUCER_ID:
            producer.account, self._accounts[account.number] = account.number, account
            self._charge(account.number, 1)
        producer.last_timestamp = timestamp = header.max_timestamp
        producer.seen_ms = now_ms
        delta, sequence = header.last_offset_delta, header.base_sequence
        self.end_offset = end_offset = base_offset + delta + 1
        if header.attributes & CONTROL:
            # Compaction may have left the batch without its marker.
            return self._end(header.producer_id, base_offset, marker) if marker else None
        if sequence >= 0:
            batches, last = producer.batches, (sequence + delta) & SEQUENCE_MASK
            batches.append(BatchMetadata(sequence, last, base_offset, end_offset, timestamp))
            if len(batches) > _REMEMBERED_BATCHES:
                del batches[0]
        if header.attributes & TRANSACTIONAL and producer.transaction_offset < 0:
            producer.transaction_offset = base_offset
            self._begin(base_offset)
        return None

    def _begin(self, first_offset: int) -> None:
        self._transactions.begin(first_offset)
        self.unstable = True

    def _end(self, producer_id: int, offset: int, marker: Marker) -> AbortedTxn | None:
        producer = self._unpacked[producer_id]
        producer.coordinator_epoch = marker.coordinator_epoch
        producer.marker_offset = offset
        self.has_markers |= marker.coordinator_epoch >= 0
        first_offset, producer.transaction_offset = producer.transaction_offset, -1
        if first_offset < 0:
            return None
        self._transactions.end(first_offset, offset)
        if marker.commit:
            return None
        stable_offset = self._transactions.first_open_offset(offset + 1)
        return AbortedTxn(producer_id, first_offset, offset, stable_offset)

    def stable_offset(self, high_watermark: int) -> int:
        """The last stable offset: where the first transaction starts that has not safely ended.

        A transaction has safely ended once the high watermark has passed its marker.
        """
        offset = self._transactions.stable_offset(high_watermark)
        self.unstable = bool(self._transactions)
        return offset

    # Packing and unpacking

    def _unpack(self, producer_id: int) -> ProducerStateEntry | None:
        shard = self._packed.get(producer_id % _SHARDS)
        if not shard or producer_id not in shard:
            return None
        packed = self._shard_to_change(producer_id).pop(producer_id)
        return self._add(producer_id, entries.unpack(packed))

    def _add(self, producer_id: int, producer: ProducerStateEntry) -> ProducerStateEntry:
        if len(self._unpacked) >= _MOST_UNPACKED:
            for oldest in list(islice(self._unpacked, _PACKED_AT_ONCE)):
                packed = entries.pack(oldest, self._unpacked.pop(oldest))
                self._shard_to_change(oldest)[oldest] = packed
        self._unpacked[producer_id] = producer
        return producer

    def _shard_to_change(self, producer_id: int) -> dict[int, bytes]:
        """A producer's shard, once the snapshots that share it have noted its entry."""
        number = producer_id % _SHARDS
        for reference in self._snapshots:
            if (snapshot := reference()) and not snapshot.is_encoded:
                snapshot.before_change(number, producer_id)
            else:
                self._snapshots = tuple(each for each in self._snapshots if each is not reference)
        return self._packed[number]

    # Forgetting

    def expire(self, before_ms: int, date: Callable[[ProducerStateEntry], int]) -> Iterator[None]:
        """Forget the producers last seen before then, unless they have a transaction open.

        `date` says when an undated producer was last seen. Batches may be applied at each yield.
        """
        for at, producer_id in enumerate(self.ids(), 1):
            self._expire_one(producer_id, before_ms, date)
            if not at % _ENTRIES_PER_STEP:
                yield

    def _expire_one(
        self, producer_id: int, before_ms: int, date: Callable[[ProducerStateEntry], int]
    ) -> None:
        packed = self._packed.get(producer_id % _SHARDS, {}).get(producer_id)
        if packed and entries.seen_ms_of(packed) >= max(before_ms, 0):
            return
        if not (producer := entries.unpack(packed) if packed else self._unpacked.get(producer_id)):
            return
        if producer.seen_ms == UNDATED:
            producer.seen_ms = date(producer)
            if packed:
                self._shard_to_change(producer_id)[producer_id] = entries.pack(
                    producer_id, producer
                )
        if _has_expired(producer, before_ms) and producer_id != REGISTRY_PRODUCER_ID:
            (self._shard_to_change(producer_id) if packed else self._unpacked).pop(producer_id)
            self._charge(producer.account, -1)

    def release_accounts(self) -> None:
        """Stop counting the entries against any principal, as the state goes out of use."""
        for number, count in list(self._charged.items()):
            self._charge(number, -count)
        self._accounts.clear()

    def _charge(self, number: int, count: int) -> None:
        if account := self._accounts.get(number):
            account.count += count
            self._charged[number] += count

    @property
    def is_large(self) -> bool:
        return len(self) > _MOST_UNPACKED

    def free(self) -> Generator[None, None, None]:
        """Give back the memory of a state that is out of use, a part before each yield."""
        while self._packed:
            self._packed.popitem()
            yield

    # Snapshots, and copies for another process

    def snapshot(self) -> ProducerSnapshot:
        packed = [entries.pack(*item) for item in self._unpacked.items()]
        snapshot = ProducerSnapshot(self._packed, packed)
        if not snapshot.is_encoded:
            self._snapshots = (*(each for each in self._snapshots if each()), weakref.ref(snapshot))
        return snapshot

    @classmethod
    def restore(cls, snapshot: bytes, offset: int) -> "ProducerStates":
        """Parse the snapshot that was taken at `offset`. Raises ValueError if it is damaged."""
        producers, open_offsets = cls(), []
        for producer_id, coordinator_epoch, first, packed in entries.parse_snapshot(snapshot):
            producers._packed[producer_id % _SHARDS][producer_id] = packed
            producers.end_offset = offset
            producers.has_markers |= coordinator_epoch >= 0
            if first >= 0:
                open_offsets.append(first)
        for first in sorted(open_offsets):
            producers._begin(first)
        return producers

    def parts(self) -> Iterator[ProducerStatesPart]:
        """Yield the whole state in parts, which `add_part` takes in the same order."""
        unpacked = ((item[0], entries.pack(*item)) for item in self._unpacked.items())
        packed = chain(*(shard.items() for shard in self._packed.values()), unpacked)
        for at in range(len(self) // _ITEMS_PER_PART + 1):
            some, transactions = list(islice(packed, _ITEMS_PER_PART)), self._transactions
            yield ProducerStatesPart(
                self.end_offset, self.has_markers, some, None if at else transactions
            )

    def add_part(self, part: ProducerStatesPart) -> None:
        self.end_offset, self.has_markers, self.unstable = part.end_offset, part.has_markers, True
        for producer_id, packed in part.packed:
            self._packed[producer_id % _SHARDS][producer_id] = packed
        if part.transactions:
            self._transactions = part.transactions


def _has_expired(producer: ProducerStateEntry, before_ms: int) -> bool:
    return producer.seen_ms < before_ms and producer.transaction_offset < 0


def is_next_batch(earlier: Header, later: Header) -> bool:
    """Whether one of a producer's batches follows another, in the same epoch."""
    expected = (earlier.last_sequence + 1) & SEQUENCE_MASK
    return later.producer_epoch == earlier.producer_epoch and later.base_sequence == expected


def _refusal(code: Code, header: Header, problem: str) -> KafkaError:
    return KafkaError(code, f"Producer {header.producer_id} sent {problem}.")
