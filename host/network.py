"""What a node needs of a network: ordered byte streams, driven by callbacks."""

from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple, Protocol


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Receiver(Protocol):
    """The owner of one end of a connection. No call comes from inside a call to its Channel."""

    def receive_buffer(self) -> memoryview:
        """Where the next bytes go. Never empty."""

    def received(self, count: int) -> None:
        """`count` bytes, possibly none, have been put at the start of that buffer."""

    def drained(self) -> None:
        """A backlog has gone out."""

    def closed(self, error: OSError | None) -> None:
        """The connection has ended, at either side's wish or by `error`. Called once."""


class Channel(Protocol):
    """One end of a connection."""

    local: Address
    peer: Address
    backlog_bytes: int  # given to `send`, and not yet taken by the network

    def send(self, parts: Sequence[Sized]) -> None:
        """Queue buffers and the disk's regions. The caller must not change them afterwards."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def close(self) -> None:
        """End the connection now, dropping any backlog."""


class Listener(Protocol):
    address: Address

    def start(self, accept: Callable[[Channel], Receiver]) -> None:
        """Begin to accept. Connections that came earlier have been waiting."""

    def close(self) -> None: ...


class Network(Protocol):
    async def listen(self, address: Address) -> Listener:
        """Take an address. An empty host means all interfaces, and port 0 any free one."""

    async def connect(self, address: Address, attach: Callable[[Channel], Receiver]) -> None:
        """Open a connection and hand it to `attach`. Raises OSError."""

    def host_name(self) -> str:
        """The name by which other machines know this one."""
