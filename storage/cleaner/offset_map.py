"""The cleaner's offset map: the latest offset of each key, in memory of a fixed size.

Kafka's class is SkimpyOffsetMap. This is a hash table with open addressing, which holds 96 bits of
each key's hash instead of the key. So keys of any length take 16 bytes. The hash is salted, so that
no producer can choose keys that collide or crowd one place.
"""

import mmap
import struct
from hashlib import blake2s

_SLOT_BYTES = 16
_MAX_LOAD = 0.8
_MAX_DISTANCE = (1 << 32) - 1
_HASH = struct.Struct("<QII")  # the two parts that are stored, and one that picks the slot


class OffsetMap:
    """A map for offsets from `base_offset` on.

    It takes `max_bytes` of memory, or less if that is enough for `most_keys`.
    """

    def __init__(self, base_offset: int, most_keys: int, max_bytes: int, salt: bytes) -> None:
        slots = max(2, min(2 * most_keys, max_bytes // _SLOT_BYTES))
        # Unlike a bytearray, mapped memory is zeroed a page at a time, on use, so this is quick.
        self._memory = mmap.mmap(-1, slots * _SLOT_BYTES, access=mmap.ACCESS_COPY)
        # A slot is 64 bits of the hash, 32 more, and the offset's distance from `_origin` in 32
        # bits. A distance of 0 marks a free slot.
        with memoryview(self._memory) as view:
            self._longs, self._words = view.cast("Q"), view.cast("I")
        self._slots = slots
        self._room = int(slots * _MAX_LOAD)
        self.base_offset = base_offset
        self._origin = base_offset - 1
        self._salt = salt

    def put(self, key: bytes, offset: int) -> bool:
        """Note a key's offset. Returns False if the map is full, or the offset is too high."""
        distance = offset - self._origin
        if distance > _MAX_DISTANCE:
            return False
        first, second, slot = _HASH.unpack_from(blake2s(self._salt + key).digest())
        slot = self._find(first, second, slot)
        words = self._words
        if not words[4 * slot + 3]:
            if not self._room:
                return False
            self._room -= 1
            self._longs[2 * slot] = first
            words[4 * slot + 2] = second
        words[4 * slot + 3] = distance
        return True

    def get(self, key: bytes) -> int:
        """The latest offset of a key, or -1 if it was never put."""
        first, second, slot = _HASH.unpack_from(blake2s(self._salt + key).digest())
        distance = self._words[4 * self._find(first, second, slot) + 3]
        return self._origin + distance if distance else -1

    def close(self) -> None:
        """Give the memory back. That takes milliseconds for a large map, but releases the GIL."""
        self._longs.release()
        self._words.release()
        self._memory.close()

    def _find(self, first: int, second: int, slot: int) -> int:
        """The slot that holds this hash, or else the free one where it belongs."""
        longs, words, slots = self._longs, self._words, self._slots
        slot %= slots
        while words[4 * slot + 3] and (longs[2 * slot] != first or words[4 * slot + 2] != second):
            slot = (slot + 1) % slots
        return slot
