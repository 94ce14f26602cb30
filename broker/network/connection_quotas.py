"""Counts connections from the moment they are accepted, and closes those that go silent.

A broker and a client look alike until their first request. So on the brokers' listener a
connection that is over a limit may still come in, on probation: it stays if that request shows it
to be a broker's. Brokers count against no limit.

Nothing here runs for a request. A sweep compares each connection's count of bytes with the last.
"""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from broker.quotas.limits import LimitConfig
from host import Host
from host.network import Channel, Receiver

log = logging.getLogger(__name__)

MAX_ON_PROBATION = 64
PROBATION_MS = 10_000
_SWEEPS_IN_A_TIMEOUT = 4
_LOG_PAUSE_MS = 10_000


class Watched(Protocol):
    def moved_bytes(self) -> int:
        """A count that rises whenever bytes pass, in either direction."""

    def patience_ms(self) -> int:
        """How long it may be silent in its present state."""

    def expire(self) -> None: ...


class AcceptedConnection:
    """One accepted connection. It stands in front of its receiver only to see it close."""

    __slots__ = (
        "_gate",
        "_receiver",
        "channel",
        "drained",
        "moved_bytes",
        "receive_buffer",
        "received",
        "since_ms",
        "watched",
    )

    def __init__(
        self, connection_quotas: "ConnectionQuotas", channel: Channel, now_ms: int
    ) -> None:
        self._gate = connection_quotas
        self.channel = channel
        self.watched: Watched | None = None  # once it has logged in
        self.moved_bytes = 0
        self.since_ms = now_ms

    def attach(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self.receive_buffer = receiver.receive_buffer
        self.received = receiver.received
        self.drained = receiver.drained

    def closed(self, error: OSError | None) -> None:
        self._gate.forget(self.channel)
        self._receiver.closed(error)


class _Refused:
    """The receiver of a connection that has been closed already."""

    def receive_buffer(self) -> memoryview:
        return memoryview(bytearray(1))

    def received(self, count: int) -> None: ...

    def drained(self) -> None: ...

    def closed(self, error: OSError | None) -> None: ...


class ConnectionQuotas:
    def __init__(self, host: Host, limits: LimitConfig, brokers_listener: str | None) -> None:
        self.accepted: dict[Channel, AcceptedConnection] = {}
        self._clock = host.clock
        self._note_connections = host.note_connections
        self._brokers_listener = brokers_listener
        self._max_connections = min(limits.max_connections, host.max_connections)
        self._max_per_address = limits.max_connections_per_ip
        self._overrides = dict(limits.overrides)
        self._clients: dict[Channel, None] = {}
        self._by_address: Counter[str] = Counter()
        self._on_probation: dict[Channel, tuple[str, int]] = {}  # why and until when, oldest first
        self._quiet_until_ms = 0
        shortest_ms = min(limits.max_idle_ms, limits.max_stall_ms, 2 * PROBATION_MS)
        self._sweeping = host.tasks.every(
            lambda: shortest_ms // _SWEEPS_IN_A_TIMEOUT + 1, self._sweep, "closing idle connections"
        )

    def accept(
        self, listener: str, attach: Callable[[Channel], Receiver], channel: Channel
    ) -> Receiver:
        now_ms = self._clock.monotonic_ms()
        if not (excess := self._excess(channel)):
            self._count(channel)
        elif listener == self._brokers_listener:
            if len(self._on_probation) == MAX_ON_PROBATION:
                self._end_probation(next(iter(self._on_probation)))
            self._on_probation[channel] = excess, now_ms + PROBATION_MS
        else:
            self._refuse(channel, excess)
            return _Refused()
        guest = self.accepted[channel] = AcceptedConnection(self, channel, now_ms)
        self._note_connections(len(self.accepted))
        try:
            guest.attach(attach(channel))
        except BaseException:
            self.forget(channel)
            raise
        return guest

    def admits(self, channel: Channel, is_broker: bool) -> bool:
        """Judge a connection that has shown whose it is. One that may not stay is closed."""
        if is_broker:
            self._uncount(channel)
        elif channel not in self._clients:
            self._on_probation.pop(channel, None)
            if excess := self._excess(channel):
                self._refuse(channel, excess)
                return False
            self._count(channel)
        return True

    def forget(self, channel: Channel) -> None:
        del self.accepted[channel]
        self._note_connections(len(self.accepted))
        self._uncount(channel)

    def close(self) -> None:
        self._sweeping.cancel()
        for channel in list(self.accepted):
            channel.close()

    def _excess(self, channel: Channel) -> str:
        """The limit that one more client would pass, if any."""
        address = channel.peer.host
        most = self._overrides.get(address, self._max_per_address)
        if self._by_address[address] >= most:
            return f"max.connections.per.ip allows its address {most}"
        if len(self._clients) >= self._max_connections:
            return f"max.connections and the limit of open files allow {self._max_connections}"
        return ""

    def _count(self, channel: Channel) -> None:
        self._clients[channel] = None
        self._by_address[channel.peer.host] += 1

    def _uncount(self, channel: Channel) -> None:
        self._on_probation.pop(channel, None)
        if channel in self._clients:
            del self._clients[channel]
            self._by_address[channel.peer.host] -= 1
            if not self._by_address[channel.peer.host]:
                del self._by_address[channel.peer.host]

    def _end_probation(self, channel: Channel) -> None:
        self._refuse(channel, self._on_probation.pop(channel)[0])

    def _refuse(self, channel: Channel, excess: str) -> None:
        channel.close()
        if (now_ms := self._clock.monotonic_ms()) >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + _LOG_PAUSE_MS
            log.warning("Refusing connections, like that from %s: %s", channel.peer, excess)

    def _sweep(self) -> None:
        now_ms = self._clock.monotonic_ms()
        for channel, (_, until_ms) in list(self._on_probation.items()):
            if now_ms >= until_ms:
                self._end_probation(channel)
        for guest in list(self.accepted.values()):
            if not (watched := guest.watched):
                continue
            if (moved_bytes := watched.moved_bytes()) != guest.moved_bytes:
                guest.moved_bytes, guest.since_ms = moved_bytes, now_ms
            elif now_ms - guest.since_ms >= watched.patience_ms():
                watched.expire()
