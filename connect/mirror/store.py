"""Stores a flow's offset maps in a compacted topic on the target, and reads them back.

Partition 0 holds the maps. Partition 1 holds claims: a process writes one before it takes the
flow's transactional id. A process is fenced both by a successor and by a transaction that timed
out. It tells the two apart by whether another claim follows its own.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial

from client.admin.admin import Admin
from client.consumer.batches import BatchIterator, fetch_once
from client.consumer.consumer import Consumer
from client.network.cluster import ClusterClient
from client.producer.batch_builder import encode_content
from client.producer.producer import Producer
from client.producer.repack import BatchPacker
from connect.mirror.offset_map import Draft, Head, Page, PartitionOffsetMap
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord, read_records

PARTITIONS = 2
SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 << 20),  # a start reads the uncompacted heads and markers too
    "delete.retention.ms": str(600_000),
}

_KEY = struct.Struct(">iq")  # a partition and the start of a page; the topic's name follows
_HEAD = -1  # stands in a head's key where a page's key has its start
_BATCH_BYTES = 16 << 10  # small, since reading one page means fetching its whole batch
_CACHED_PAGES = 1024

_Maps = defaultdict[TopicPartition, PartitionOffsetMap]


class SupersededError(Exception):
    """Another process has taken over the flow."""


class OffsetMapStore:
    def __init__(self, cluster: ClusterClient, topic: str, timeout_ms: int) -> None:
        self.topic = topic
        self.maps: _Maps = defaultdict(PartitionOffsetMap)
        self._cluster = cluster
        self._timeout_ms = timeout_ms
        self._admin = Admin(cluster, timeout_ms)
        self._claimer = Producer(cluster, delivery_timeout_ms=timeout_ms)
        self._entries = TopicPartition(topic, 0)
        self._claims = TopicPartition(topic, 1)
        self._claim_offset: int | None = None
        self._pages: dict[int, Page] = {}  # a cache by offset, with the latest used at the end

    async def claim(self) -> None:
        """Claim the flow. Raises SupersededError if another process has done so since this one."""
        if self._claim_offset is not None:
            end = (await self._admin.list_offsets([self._claims], LATEST))[self._claims]
            if end > self._claim_offset + 1:
                raise SupersededError
            if end == self._claim_offset + 1:
                return
        self._claim_offset = await (await self._claimer.send(self.topic, b"", b"", partition=1))

    async def load(self) -> None:
        """Read the maps. Call it only once the flow's last transaction has ended."""
        end = (await self._admin.list_offsets([self._entries], LATEST))[self._entries]
        maps: _Maps = defaultdict(PartitionOffsetMap)

        def start_over(name: TopicPartition, position: int, sentence: str) -> None:
            raise KafkaError(Code.REQUEST_TIMED_OUT, sentence)  # the next session loads it anew

        with closing(Consumer(self._cluster, read_committed=True, on_reset=start_over)) as consumer:
            consumer.assign({self._entries: EARLIEST})
            while end and (position := consumer.positions[self._entries]) < end:
                for record in (await consumer.poll(self._timeout_ms)).get(self._entries, ()):
                    self._apply(maps, record)
                if consumer.positions[self._entries] == position:
                    raise KafkaError(Code.REQUEST_TIMED_OUT, f"Cannot read {self.topic}.")
        self.maps, self._pages = maps, {}

    async def write(
        self, producer: Producer, drafts: Mapping[TopicPartition, Draft]
    ) -> list[BatchRecord]:
        """Write the drafts in the open transaction. Once that has committed, `apply` the result."""
        records: list[BatchRecord] = []
        packer = BatchPacker(_BATCH_BYTES)
        now_ms = self._cluster.host.clock.now_ms()
        for (topic, index), draft in drafts.items():
            for start, value in draft.take_entries():
                key = _KEY.pack(index, _HEAD if start is None else start) + topic.encode()
                records.append(BatchRecord(len(records), now_ms, key, value))
                packer.add(records[-1].offset, now_ms, encode_content(key, value))
        batches = packer.finish()
        sent = (await producer.send_batches({self._entries: batches}))[self._entries]
        if sent.refusal:
            raise KafkaError(sent.refusal.code, f"{self.topic} refuses the map: {sent.refusal}")
        bases = zip(sent.offsets, batches, strict=True)
        places = (base + index for base, batch in bases for index in range(len(batch)))
        return [r._replace(offset=place) for r, place in zip(records, places, strict=True)]

    def apply(self, records: Iterable[BatchRecord]) -> None:
        for record in records:
            self._apply(self.maps, record)

    async def page(self, page: Page | int) -> Page:
        """Return a page, and read it from the topic if it is given by its offset there."""
        if isinstance(page, Page):
            return page
        place = page
        if not (found := self._pages.pop(place, None)):
            found = await self._cluster.retry(lambda: self._read(place), self._timeout_ms)
        self._pages[place] = found
        if len(self._pages) > _CACHED_PAGES:
            del self._pages[next(iter(self._pages))]
        return found

    async def _read(self, place: int) -> Page:
        call = partial(self._cluster.call, self._cluster.leader(self._entries)[0])
        topic_id = self._cluster.topics[self.topic].topic_id
        fetched = await fetch_once(call, self._entries, topic_id, place, _BATCH_BYTES, False)
        for _, batch, _ in BatchIterator(fetched):
            for record in read_records(batch):
                if record.offset == place and record.value:
                    return Page.decode(record.value)
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE, f"{self.topic} has lost its offset {place}.")

    def _apply(self, maps: _Maps, record: BatchRecord) -> None:
        key, value = record.key or b"", record.value
        try:
            index, start = _KEY.unpack_from(key)
            offsets = maps[TopicPartition(key[_KEY.size :].decode(), index)]
            if start == _HEAD:
                offsets.put_head(Head.decode(value or b""))
            else:
                offsets.put_page(start, Page.decode(value) if value else None, record.offset)
        except (struct.error, UnicodeDecodeError, WireError):
            problem = "is no entry of an offset map, or was written by a newer klamm"
            raise WireError(f"Offset {record.offset} of {self.topic} {problem}.") from None
