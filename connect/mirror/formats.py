"""Encodes heartbeats and checkpoints as MirrorMaker 2 does, so that its clients can read them.

Kafka's classes are Heartbeat and Checkpoint. A checkpoint pairs a group's offset on the source
(upstream) with its translation on the target (downstream).
"""

import struct

from client.admin.admin import Committed
from client.producer.producer import Outgoing
from protocol.names import TopicPartition

_VERSION = 0


def heartbeat(source: str, target: str, now_ms: int) -> Outgoing:
    key = _string(source) + _string(target)
    return Outgoing(struct.pack(">hq", _VERSION, now_ms), key, partition=0, timestamp_ms=now_ms)


def checkpoint(group: str, copy: TopicPartition, upstream: Committed, downstream: int) -> Outgoing:
    key = _string(group) + _string(copy.topic) + struct.pack(">i", copy.partition)
    offsets = struct.pack(">hqq", _VERSION, upstream.offset, downstream)
    return Outgoing(offsets + _string(upstream.metadata), key, partition=0)


def _string(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(2) + data
