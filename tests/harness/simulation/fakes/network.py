"""A network that behaves as TCP does, between named machines.

Order holds within a connection only. A cut is one-way and holds bytes back until it heals, even
those of a sender that has closed or died since. A machine without power says nothing, and
resets its old connections once it is back and hears of them. What a congested machine sends
comes in pieces, and counts as its backlog until the other end has read it.
"""

import asyncio
import errno
import zlib
from collections import deque
from functools import partial

from host.network import Address
from tests.harness.simulation.fakes.disk import MemoryRegion

_END = object()
_CONGESTED_WEIGHT = 2000  # bytes of backlog for each one sent, since a run's records are tiny


class Wires:
    def __init__(self, loop, random):
        self.loop = loop
        self.random = random
        self.listeners = {}
        self.channels = {}
        self.cuts = {}  # pairs of machines, from and to
        self.slow = {}  # by such a pair, the longest delay in seconds
        self.dark = set()  # machines without power
        self.congested = {}  # by machine
        self.drains = 0
        self.digest = 0  # of every byte sent, and when
        self._stalled = {}
        self._ports = 1024

    def delay_s(self, source, target):
        longest = self.slow.get((source, target)) or (
            0.05 if self.random.random() < 0.02 else 0.002
        )
        return 0.0001 + self.random.random() * longest

    def passes(self, source, target):
        return (source, target) not in self.cuts and target not in self.dark

    def stall(self, retry):
        self._stalled[retry] = None

    def retry_stalled(self):
        """Call this when a cut heals. Each sender's retransmission comes in its own time."""
        stalled, self._stalled = self._stalled, {}
        for retry in stalled:
            self.later(self.random.random() ** 3 * 3, retry)

    def later(self, delay_s, callback, *arguments):
        self.loop.call_later(delay_s, callback, *arguments, context=self.loop.outside)

    def new_address(self, machine):
        self._ports += 1
        return Address(machine, self._ports)

    def reset(self, machine):
        """Break a machine's connections, as a firewall that forgets them would."""
        for channel in list(self.channels):
            if machine in (channel.local.host, channel.peer.host):
                channel.end(ConnectionResetError(errno.ECONNRESET, "Connection reset"))

    def drop(self, process, silently):
        self.listeners = {a: s for a, s in self.listeners.items() if s.process is not process}
        for channel in [channel for channel in self.channels if channel.process is process]:
            channel.end(None, silently)


class Network:
    """One process's `host.Network`."""

    def __init__(self, wires, process):
        self._wires = wires
        self._process = process

    async def listen(self, address):
        listener = self._wires.listeners[address] = Listener(self._wires, self._process, address)
        return listener

    async def connect(self, address, attach):
        wires, here, there = self._wires, self._process.machine, address.host
        while not (wires.passes(here, there) and wires.passes(there, here)):
            await asyncio.sleep(1)
        await asyncio.sleep(wires.delay_s(here, there))
        if not (listener := wires.listeners.get(address)):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        local = wires.new_address(here)
        near = Channel(wires, self._process, local, address)
        far = Channel(wires, listener.process, address, local)
        near.other, far.other = far, near
        near.attach(attach)
        listener.process.later(0, listener.offer, far)

    def host_name(self):
        return self._process.machine


class Listener:
    def __init__(self, wires, process, address):
        self.address = address
        self.process = process
        self._wires = wires
        self._accept = None
        self._waiting = []

    def offer(self, channel):
        if self._wires.listeners.get(self.address) is not self:
            channel.close()
        elif self._accept:
            channel.attach(self._accept)
        else:
            self._waiting.append(channel)

    def start(self, accept):
        self._accept = accept
        while self._waiting:
            self.process.later(0, self.offer, self._waiting.pop(0))

    def close(self):
        if self._wires.listeners.get(self.address) is self:
            del self._wires.listeners[self.address]
        while self._waiting:
            self._waiting.pop().close()


class Channel:
    backlog_bytes = 0
    waits_for_turn = False

    def __init__(self, wires, process, local, peer):
        self.process = process
        self.local = local
        self.peer = peer
        self.other = None
        self._wires = wires
        self._receiver = None
        self._outbound = deque()
        self._inbound = deque()
        self._reading = True
        self._closed = self._said_so = False
        wires.channels[self] = None

    def attach(self, attach):
        if not self._closed:
            self._receiver = attach(self)
            self.resume_reading()

    def send(self, parts):
        if self._closed:
            return
        try:
            data = b"".join(p.read() if isinstance(p, MemoryRegion) else p for p in parts)
        except OSError as error:
            self.end(error)
            return
        wires = self._wires
        wires.digest = zlib.crc32(b"%f" % wires.loop.now + data, wires.digest)
        if self.local.host in wires.congested and len(data) > 1:
            self.backlog_bytes += len(data) * _CONGESTED_WEIGHT
            split = wires.random.randrange(1, len(data))
            self._transmit(data[:split])
            data = data[split:]
        self._transmit(data)

    def buffered_bytes(self):
        return 0

    def pause_reading(self):
        self._reading = False

    def resume_reading(self):
        self._reading = True
        if self._inbound:
            self.process.later(0, self._read)

    def close(self):
        self.end(None)

    def end(self, error, silently=False):
        if self._closed:
            return
        self._closed = True
        del self._wires.channels[self]
        if self._receiver:
            self.process.later(0, self._receiver.closed, error)
        if silently:
            self._outbound.clear()
        else:
            self._say_closed()

    def _say_closed(self):
        if not self._said_so:
            self._said_so = True
            self._transmit(_END)

    def _transmit(self, data):
        self._outbound.append(data)
        if len(self._outbound) == 1:
            self._wires.later(self._wires.delay_s(self.local.host, self.peer.host), self._arrive)

    def _arrive(self):
        other = self.other
        if not self._wires.passes(self.local.host, self.peer.host):
            self._wires.stall(self._arrive)
            return
        arrived, self._outbound = self._outbound, deque()
        if other._closed:
            other._say_closed()
        else:
            other._inbound += arrived
            self._wires.loop.call_soon(other._read, context=other.process.context)

    def _read(self):
        while self._inbound and self._reading and self._receiver and not self._closed:
            if (data := self._inbound.popleft()) is _END:
                self.end(None)
                return
            buffer = self._receiver.receive_buffer()
            count = min(len(buffer), len(data))
            buffer[:count] = data[:count]
            if count < len(data):
                self._inbound.appendleft(data[count:])
            self.process.tasks.serve(partial(self._receiver.received, count))
        if self.other.backlog_bytes and not self._inbound:
            self.other.process.later(0, self.other._drain)

    def _drain(self):
        if self.backlog_bytes and not (self._closed or self._outbound or self.other._inbound):
            self.backlog_bytes = 0
            self._wires.drains += 1
            self._receiver.drained()
