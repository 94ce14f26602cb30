"""Copies the committed records of some topics into a backup, as they stand at one moment.

That moment's ends are fixed for all partitions before any is read. The groups' positions are read
just before the ends, so a restored group may read a record again, but passes over none.

The ends can fall between the markers of one transaction. Nothing in the logs says which markers of
different partitions belong together, so such a transaction is kept in only some of them.

Compaction can remove a record meanwhile, in favour of a later one that lies beyond the ends. The
backup would then lack that key altogether. So if a log that has gaps has also grown, the backup
takes a later moment, and copies what has been added.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeAlias

from klamm.cli.admin.backups.contents import BackupContents, SavedPosition, SavedTopic
from klamm.cli.admin.backups.file import BackupWriter
from klamm.cli.admin.backups.log_ranges import RangePiece, RangeReader, TransactionOutcomes
from klamm.cli.admin.backups.schema_marks import TopicMarks
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.status_line import StatusLine
from protocol.errors import WireError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records.batch import Header, read_header
from protocol.records.record import read_records, rebuild_batch

_Offsets: TypeAlias = dict[TopicPartition, int]
_Batches: TypeAlias = list[tuple[Header, memoryview]]

_MOST_ROUNDS = 5
# Without a registry, a topic's first records are all looked at, and then a few of each fetch.
_FIRST_RECORDS, _SAMPLED_RECORDS = 2000, 10


@dataclass(eq=False)
class RecordSaver:
    brokers: CommandClient
    contents: BackupContents
    writer: BackupWriter
    status: StatusLine
    has_registry: bool
    wants_schemas: bool

    def __post_init__(self) -> None:
        topics = self.contents.topics
        self.marks = {topic.name: TopicMarks() for topic in topics}
        self._indexes = {topic.name: index for index, topic in enumerate(topics)}
        self._partitions = {
            TopicPartition(topic.name, index): each
            for topic in topics
            for index, each in enumerate(topic.partitions)
        }
        self._scanned = dict.fromkeys(self._indexes, 0)
        self._offsets_left = self._offsets_done = self._size_bytes = 0

    async def save(
        self,
        topic_ids: Mapping[str, bytes],
        find_positions: Callable[[], Awaitable[list[SavedPosition]]],
    ) -> None:
        reader = RangeReader(self.brokers, topic_ids, self.omit)
        names, admin = list(self._partitions), self.brokers.admin
        done = await admin.list_offsets(names, EARLIEST)
        for name, start in done.items():
            self._partitions[name].start = start
        for _ in range(_MOST_ROUNDS):
            self.contents.positions = await find_positions()
            stable = await admin.list_offsets(names, LATEST, read_committed=True)
            ends = await admin.list_offsets(names, LATEST)
            self._offsets_left = sum(ends.values()) - sum(done.values())
            compacted = await self._copy_stable(reader, _ranges(done, stable))
            done = {name: max(done[name], stable[name]) for name in names}
            now = await admin.list_offsets(compacted, LATEST, read_committed=True)
            if not (grown := [name for name in now if now[name] > ends[name]]):
                break
        else:
            self.omit(f"{grown[0]} was compacted as fast as it was read, and may lack some keys.")
        await self._copy_unstable(reader, _ranges(done, ends))
        for name, end in ends.items():
            self._partitions[name].end = end

    def omit(self, sentence: str) -> None:
        """Tell of something that the backup lacks, now and at each restore."""
        self.contents.omissions.append(sentence)
        self.status.note(sentence)

    async def _copy_stable(
        self, reader: RangeReader, ranges: Mapping[TopicPartition, range]
    ) -> set[TopicPartition]:
        """Returns the partitions in which it has met a gap."""
        compacted = set()
        async with aclosing(reader.read(ranges, read_committed=True)) as pieces:
            async for piece in pieces:
                count = sum([header.count_ for header, _, _ in piece.batches])
                before = (
                    max(0, piece.offsets.start - piece.batches[0][0].base_offset) if count else 0
                )
                if count - before < len(piece.offsets):
                    compacted.add(piece.name)
                self._add(piece, [(h, batch) for h, batch, visible in piece.batches if visible])
        return compacted

    async def _copy_unstable(
        self, reader: RangeReader, ranges: Mapping[TopicPartition, range]
    ) -> None:
        """Copy what is committed behind an open transaction."""
        outcomes = defaultdict[TopicPartition, TransactionOutcomes](TransactionOutcomes)
        async with aclosing(reader.read(ranges, read_committed=False)) as pieces:
            async for piece in pieces:
                for header, batch, _ in piece.batches:
                    outcomes[piece.name].learn(header, batch)
        async with aclosing(reader.read(ranges, read_committed=False)) as pieces:
            async for piece in pieces:
                keeps = outcomes[piece.name].is_committed
                self._add(
                    piece, [(h, b) for h, b, visible in piece.batches if visible and keeps(h)]
                )
        if held := [name for name, each in outcomes.items() if each.open]:
            more = f" and {len(held) - 1} more" * (len(held) > 1)
            self.omit(
                f"The records of open transactions in {min(held)}{more} are left out. If one was "
                "just committing, its records in other partitions may be kept."
            )

    def _add(self, piece: RangePiece, batches: _Batches) -> None:
        name, partition = piece.name, self._partitions[piece.name]
        topic = self.contents.topics[self._indexes[name.topic]]
        try:
            if batches and batches[0][0].base_offset < piece.offsets.start:
                batches[0] = _trimmed(*batches[0], piece.offsets.start)
            if batches := [each for each in batches if each[0].count_]:
                self._find_marks(topic, batches)
        except (WireError, IndexError):
            raise CommandError(
                f"{name} has a damaged record after {piece.offsets.start}."
            ) from None
        if batches:
            headers, data = zip(*batches, strict=True)
            self.writer.add_batches(self._indexes[name.topic], name.partition, data)
            partition.records += sum([header.count_ for header in headers])
            partition.size_bytes += (size_bytes := sum(map(len, data)))
            self._size_bytes += size_bytes
            times = [header.max_timestamp for header in headers] + [topic.oldest_ms]
            topic.oldest_ms = min((ms for ms in times if ms is not None and ms >= 0), default=None)
        self._offsets_done += len(piece.offsets)
        self._offsets_left -= len(piece.offsets)
        share = self._offsets_done / max(1, self._offsets_done + self._offsets_left)
        self.status.show_bytes(share, "saved", self._size_bytes)

    def _find_marks(self, topic: SavedTopic, batches: _Batches) -> None:
        marks = self.marks[topic.name]
        if self.has_registry:
            for header, batch in batches:
                marks.scan(header, batch, header.count_)
        elif self.wants_schemas:
            for header, batch in batches:
                if self._scanned[topic.name] >= _FIRST_RECORDS:
                    marks.scan(*batches[-1], _SAMPLED_RECORDS)
                    break
                marks.scan(header, batch, _FIRST_RECORDS)
                self._scanned[topic.name] += header.count_
            keys = marks.keys
            in_keys = keys.suspected() if keys.in_headers or not keys.has_unmarked else None
            if schema := marks.values.suspected() or in_keys:
                raise CommandError(
                    f"Records of {topic.name!r} seem to name schema {schema}, and could not be "
                    "decoded without it. Give --schema-registry URL, or else --no-schemas.",
                    ExitStatus.USAGE,
                )


def _ranges(starts: _Offsets, ends: _Offsets) -> dict[TopicPartition, range]:
    return {name: range(start, ends[name]) for name, start in starts.items()}


def _trimmed(header: Header, batch: memoryview, start: int) -> tuple[Header, memoryview]:
    """A log can start within a batch, whose earlier records count as deleted."""
    rest = rebuild_batch(header, (each for each in read_records(batch) if each.offset >= start))
    return read_header(rest), memoryview(rest)
