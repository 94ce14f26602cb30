"""Which partition a key belongs to, exactly as in Kafka's BuiltInPartitioner.

All producers of a topic must agree on this, or the records of one key would lose their order.
"""

import struct

_SEED = 0x9747B28C
_FACTOR = 0x5BD1E995
_MASK = 0xFFFFFFFF


def partition_of(key: bytes, partitions: int) -> int:
    return (murmur2(key) & 0x7FFFFFFF) % partitions


def murmur2(data: bytes) -> int:
    """The 32-bit MurmurHash2, unsigned."""
    words, rest = divmod(len(data), 4)
    state = _SEED ^ len(data)
    for word in struct.unpack_from(f"<{words}I", data):
        word = word * _FACTOR & _MASK
        state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _MASK
    if rest:
        state = (state ^ int.from_bytes(data[-rest:], "little")) * _FACTOR & _MASK
    state = (state ^ state >> 13) * _FACTOR & _MASK
    return state ^ state >> 15
