"""A client that replays ready-made requests, for work in which a real one would be the limit.

A request is encoded once. A reply to Produce has a fixed layout, so its error is read in place, and
a reply to Fetch is counted by its batches' headers. The cost does not grow with the records.
"""

import math
import select
import struct
import time
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle, islice
from typing import NamedTuple

from protocol import apis, codec
from protocol.messages import fetch, produce
from tests.harness.protocol.versions import usual_version
from tests.harness.requests import FETCH_BY_NAME, check, produce_request
from tests.harness.wire import Wire

WINDOW = 16  # requests in flight
FETCH_BYTES = 1 << 20  # a partition's share in librdkafka and the Java client alike

_LONG = struct.Struct(">q")
_MARK = 0x0102030405060708  # stands in for an offset, to find its place in the encoded bytes
_BATCH = struct.Struct(">qi45xi")  # base offset, length of what follows that field, record count
_BEFORE_LENGTH_COUNTS = 12
_REPLY_HEADER_BYTES = 9  # length, correlation id, no tags


class Write(NamedTuple):
    partition: int
    batch: bytes | bytearray


def spread(batches: Sequence[bytes | bytearray], partitions: Sequence[int] = (0,)) -> list[Write]:
    """Deal batches out to partitions, until both come round together."""
    count = math.lcm(len(batches), len(partitions))
    return list(islice(map(Write, cycle(partitions), cycle(batches)), count))


class Appender:
    """Makes the same writes again and again, each in a request of its own with acks=all."""

    def __init__(self, wire: Wire, topic: str, writes: Sequence[Write]) -> None:
        self.socket = wire.socket
        self.sent = self.answered = 0
        self._period = len(writes)
        frames = [
            wire.frame(produce_request(topic, w.batch, partition=w.partition)) for w in writes
        ]
        # With this many, any WINDOW frames in a row are one slice.
        frames = list(islice(cycle(frames), len(frames) + WINDOW))
        self._ring = memoryview(b"".join(frames))
        self._starts = [0, *accumulate(map(len, frames))]
        self._reply = _reply_layout(topic)
        self._unread = b""

    def send(self, count: int = 1) -> None:
        first = self.sent % self._period
        self.socket.sendall(self._ring[self._starts[first] : self._starts[first + count]])
        self.sent += count

    def receive(self) -> None:
        """Wait for bytes, and check the replies that they complete."""
        data = self.socket.recv(4096)
        if not data:
            raise ConnectionError("The broker closed the connection.")
        data = self._unread + data
        whole = len(data) - len(data) % self._reply.size
        for length, error in self._reply.iter_unpack(data[:whole]):
            check(error, "Produce")
            assert length == self._reply.size - 4, f"A reply to Produce has {length} bytes."
            self.answered += 1
        self._unread = data[whole:]


def _reply_layout(topic: str) -> struct.Struct:
    """Unpacks a whole reply to its length and its error code, which precedes the base offset."""
    outcome = produce.PartitionProduceResponse(index=0, base_offset=_MARK)
    reply = produce.ProduceResponse(
        responses=[produce.TopicProduceResponse(name=topic, partition_responses=[outcome])]
    )
    body = bytes(codec.encode(reply, usual_version(apis.PRODUCE), flexible=True))
    error_at = body.index(_LONG.pack(_MARK)) - 2
    return struct.Struct(f">i{_REPLY_HEADER_BYTES - 4 + error_at}xh{len(body) - error_at - 2}x")


class Reader:
    """Reads partitions from their offsets on, with one Fetch in flight as consumers have."""

    def __init__(self, wire: Wire, topic: str, offsets: Mapping[int, int]) -> None:
        self.socket = wire.socket
        self.offsets = dict(offsets)
        self.stored_bytes = 0  # of the whole batches so far
        self.arrived = 0.0  # the last reply, by `time.perf_counter`
        wanted = [
            fetch.FetchPartition(
                partition=n, fetch_offset=_MARK + n, partition_max_bytes=FETCH_BYTES
            )
            for n in offsets
        ]
        topics = [fetch.FetchTopic(topic=topic, partitions=wanted)]
        request = fetch.FetchRequest(max_wait_ms=500, min_bytes=1, topics=topics)
        self._frame = bytearray(wire.frame(request, FETCH_BY_NAME))
        self._offsets_at = {n: self._frame.index(_LONG.pack(_MARK + n)) for n in offsets}
        self._decode = codec.reader(fetch.FetchResponse, FETCH_BY_NAME, True)
        self._buffer = memoryview(bytearray((len(offsets) + 1) * FETCH_BYTES))

    def send(self) -> None:
        for partition, position in self._offsets_at.items():
            _LONG.pack_into(self._frame, position, self.offsets[partition])
        self.socket.sendall(self._frame)

    def receive(self) -> int:
        """Wait for the reply, move past its whole batches, and count their records."""
        filled = 0
        while filled < 4 or filled < 4 + int.from_bytes(self._buffer[:4]):
            received = self.socket.recv_into(self._buffer[filled:])
            if not received:
                raise ConnectionError("The broker closed the connection.")
            filled += received
        self.arrived = time.perf_counter()
        reply, _ = self._decode(self._buffer, _REPLY_HEADER_BYTES, filled)
        count = 0
        for found in reply.responses[0].partitions:
            check(found.error_code, "Fetch")
            if isinstance(found.records, memoryview):
                count += self._pass(found.partition_index, found.records)
        return count

    def _pass(self, partition: int, batches: memoryview) -> int:
        first = offset = self.offsets[partition]
        position = 0
        while position + _BATCH.size <= len(batches):
            base_offset, length, count = _BATCH.unpack_from(batches, position)
            if position + _BEFORE_LENGTH_COUNTS + length > len(batches):
                break
            assert base_offset == offset, f"Offset {base_offset} came for {offset}."
            position += _BEFORE_LENGTH_COUNTS + length
            offset += count
        self.stored_bytes += position
        self.offsets[partition] = offset
        return offset - first


def pipeline_s(address: str, topic: str, writes: Sequence[Write], count: int) -> float:
    """The time for that many requests on one connection. Each reply makes room for another."""
    with Wire(address) as wire:
        appender = Appender(wire, topic, writes)
        started = time.perf_counter()
        while appender.answered < count:
            if room := min(appender.answered + WINDOW, count) - appender.sent:
                appender.send(room)
            appender.receive()
        return time.perf_counter() - started


def crowd_s(crowd: Sequence[Appender], count: int) -> float:
    """The time for that many requests, with one in flight on each connection."""
    appenders = {appender.socket.fileno(): appender for appender in crowd[:count]}
    ready = select.poll()
    started = time.perf_counter()
    for descriptor, appender in appenders.items():
        ready.register(descriptor, select.POLLIN)
        appender.send()
    sent, answered = len(appenders), 0
    while answered < count:
        events = ready.poll(30_000)
        assert events, f"Only {answered} of {count} requests were answered."
        for descriptor, _ in events:
            appender = appenders[descriptor]
            appender.receive()
            if appender.answered == appender.sent:
                answered += 1
                if sent < count:
                    appender.send()
                    sent += 1
    return time.perf_counter() - started


def read_s(address: str, topic: str, offsets: Mapping[int, int], records: int) -> tuple[float, int]:
    """The time to read exactly that many records from `offsets` on, and their size as stored."""
    with Wire(address) as wire:
        reader, seen = Reader(wire, topic, offsets), 0
        started = time.perf_counter()
        while seen < records:
            reader.send()
            more = reader.receive()
            assert more, f"Only {seen} of {records} records came out."
            seen += more
        assert seen == records, f"More than {records} records came out."
        return time.perf_counter() - started, reader.stored_bytes
