"""Tables that say how many bytes a record's field takes, together with its length.

For a length of one byte that is SPAN of the byte. For one of two bytes it is LOW_SPAN of the first
plus HIGH_SPAN of the second. A negative length gives a span so large that the next read fails.
"""

_FAR = 1 << 40  # beyond the end of any buffer

SPAN = tuple(_FAR if byte & 1 else 1 + byte // 2 for byte in range(128))
NULLABLE_SPAN = (1, 1, *SPAN[2:])  # for a field that may be null, which is the length -1
LOW_SPAN = tuple(_FAR if byte & 1 else 2 + byte % 128 // 2 for byte in range(256))
HIGH_SPAN = tuple(64 * byte for byte in range(128))
