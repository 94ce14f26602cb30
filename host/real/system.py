"""The system calls and limits that differ between Linux and macOS."""

import errno
import fcntl
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)
_PR_SET_PDEATHSIG = 1


def sync(descriptor: int) -> None:
    """Push a file's data through to the device."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync there stops at the drive's cache
    else:
        os.fdatasync(descriptor)


def write_back(descriptor: int) -> None:
    """Write out a whole file system in one go. Only Linux can, and only through its C library."""
    if sys.platform == "linux":
        with suppress(ImportError):  # Python can be built without it
            import ctypes

            ctypes.CDLL(None).syncfs(descriptor)


def end_with_parent() -> None:
    """Have this process killed when its parent ends, even if it is stopped. Only Linux can."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def read_cached_into(descriptor: int, buffer: bytearray | memoryview, position: int) -> int:
    """Read as much as the page cache holds from `position` on, and return the count.

    Where the system cannot tell (macOS, tmpfs, some network file systems), or Python was built
    without preadv2 (conda's is), this is a plain read.
    """
    try:
        return os.preadv(descriptor, [buffer], position, _NO_WAIT)
    except BlockingIOError:
        return 0
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return os.preadv(descriptor, [buffer], position)


def keep_freed_memory() -> None:
    """Make glibc keep freed buffers, instead of returning them to the system after each batch.

    Faulting them in again doubles the CPU time of compressed batches. glibc keeps up to twice the
    largest block that it has ever unmapped, so this allocates and frees one of 4 MB, without
    touching it.
    """
    bytes(4 << 20)


def stop_pacing_on_loopback(sock: socket.socket, host: str) -> None:
    """Choose TCP's Reno for a socket that listens on loopback, or is about to connect there.

    Where Linux uses BBR, it spaces out the packets of a large response with timers, to spare a
    network that loopback does not have. Reno does not, and any user may choose it. A bulk read then
    takes three quarters of the time, and half of the broker's CPU.
    """
    # The host is numeric. Importing ipaddress to judge it would add to every broker's start.
    if sys.platform == "linux" and (host.startswith("127.") or host == "::1"):
        with suppress(OSError):  # the administrator has forbidden the choice
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def open_file_limit() -> int:
    """Return how many descriptors the process may hold."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_open_file_limit() -> None:
    """Take all the descriptors that the hard limit allows, as the JVM does."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # macOS's OPEN_MAX
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
