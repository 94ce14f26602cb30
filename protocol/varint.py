"""Variable-length integers, with seven bits in each byte. Kafka's class is ByteUtils.

Flexible messages use them unsigned. Records use them signed, in the zigzag encoding, which keeps
small negative numbers short too: 0, -1, 1 and -2 become 0, 1, 2 and 3.
"""

from protocol.errors import WireError

_SHIFTS = tuple(range(0, 70, 7))


def unsigned(value: int) -> bytes:
    """The encoding of a number that is not negative."""
    if 0x80 <= value < 0x4000:
        return bytes((value & 0x7F | 0x80, value >> 7))
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def signed(value: int) -> bytes:
    """The zigzag encoding of a 64-bit number."""
    return unsigned((value << 1) ^ (value >> 63))


def read_unsigned(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it. Raises IndexError at the data's end."""
    value = 0
    for shift in _SHIFTS:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise WireError("a variable-length integer has more than ten bytes")


def read_signed(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """Like `read_unsigned`, for the zigzag encoding."""
    value = data[position]
    if value < 0x80:
        position += 1
    else:
        value, position = read_unsigned(data, position)
    return (value >> 1) ^ -(value & 1), position
