"""What a node needs of a network: ordered byte streams, driven by callbacks."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Tls:
    """One side's part in TLS. Keys and certificates are PEM, and may be empty."""

    serving: bool
    key: str = field(repr=False)
    key_password: str = field(repr=False)
    chain: str  # our certificate, then those of its issuers
    trusted: str  # empty for the system's authorities
    versions: tuple[str, ...]  # of TLSv1.2 and TLSv1.3
    peer_certificate: str  # none, requested or required
    check_host: bool


class TlsError(OSError):
    """TLS itself has failed, as over a certificate. Trying again would give the same."""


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

    def buffered_bytes(self) -> int:
        """The memory that the backlog holds. Regions hold none until they are read."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def close(self) -> None:
        """End the connection now, dropping any backlog."""


class SecureChannel(Channel, Protocol):
    """A channel of a secured network. Its receiver is given no bytes when the handshake ends."""

    def certificate(self) -> bytes | None:
        """The peer's, verified and in DER. Empty if it has none, and None during the handshake."""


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

    def secured(self, tls: Tls) -> "Network":
        """The same network under TLS. Raises TlsError for a bad key or certificate."""

    def host_name(self) -> str:
        """The name by which other machines know this one."""
