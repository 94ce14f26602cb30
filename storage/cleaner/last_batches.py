"""Tells a pass which batch is each producer's last, in 40 bytes of memory for each producer.

That batch stays, at least as a header, since a new replica learns the producer's epoch and sequence
from it. Kafka passes a map for this, from UnifiedLog.lastRecordsOfActiveProducers.
"""

from array import array

from protocol.records.batch import Header

_FIELDS = 4  # a producer's id, its epoch, its last offset and its last marker's offset
_EMPTY = -1


class LastBatches:
    """A hash table of the places in an array, which takes a third of the memory of a dict."""

    def __init__(self, producers: "array[int]") -> None:
        self._producers = producers
        self._places = array("i", [_EMPTY]) * (2 * len(producers) // _FIELDS + 1)
        for at in range(0, len(producers), _FIELDS):
            self._places[self._slot(producers[at])] = at

    @property
    def size_bytes(self) -> int:
        return memoryview(self._producers).nbytes + memoryview(self._places).nbytes

    def includes(self, header: Header) -> bool:
        if header.producer_id < 0 or (at := self._places[self._slot(header.producer_id)]) == _EMPTY:
            return False
        epoch, last_offset, marker_offset = self._producers[at + 1 : at + _FIELDS]
        if epoch != header.producer_epoch:
            return False
        if not header.is_control:
            return header.last_offset == last_offset
        if marker_offset < 0:  # a snapshot does not say which marker was the last
            return last_offset < 0
        return header.base_offset == marker_offset

    def _slot(self, producer_id: int) -> int:
        """The slot that has this producer, or else the one that it would get."""
        places = self._places
        # Clients choose their ids. Unlike a number's hash, that of bytes cannot be foreseen.
        slot = hash(producer_id.to_bytes(8)) % len(places)
        while places[slot] != _EMPTY and self._producers[places[slot]] != producer_id:
            slot = (slot + 1) % len(places)
        return slot
