"""Finds which user of this machine is at the other end of a TCP connection over loopback.

Linux lists every socket with its owner in /proc. Other systems tell a program nothing of the kind.
"""

import ipaddress
import socket
import struct
import sys
from contextlib import suppress

CAN_TELL = sys.platform == "linux"

_TABLES = {4: "/proc/net/tcp", 6: "/proc/net/tcp6"}


def peer_user(connection: socket.socket) -> int | None:
    """Return the user id of the other end, or None if that is no open socket of this machine."""
    ends = connection.getpeername()[:2], connection.getsockname()[:2]
    for version, table in _TABLES.items():
        wanted = [_listed(host, port, version) for host, port in ends]
        with suppress(FileNotFoundError), open(table) as rows:
            for row in map(str.split, rows):
                # A socket that has been closed has no inode, and is listed as root's.
                if row[1:3] == wanted and row[9] != "0":
                    return int(row[7])
    return None


def _listed(host: str, port: int, version: int) -> str:
    """Spell an address as the table for an IP version does.

    An IPv4 address may be in the IPv6 table, since Java connects through IPv6 sockets.
    """
    packed = ipaddress.ip_address(host).packed
    if version == 6 and len(packed) == 4:
        packed = ipaddress.ip_address(f"::ffff:{host}").packed
    words = "".join(f"{word:08X}" for [word] in struct.iter_unpack("=I", packed))
    return f"{words}:{port:04X}"
