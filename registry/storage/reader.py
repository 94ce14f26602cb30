"""Follows `_schemas`, and keeps the state equal to what the topic holds.

If the topic loses records, or compaction gets ahead of the reader, it is read anew. Until that is
done the old state is served, so that no schema seems to be gone.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from client.consumer import leader_epochs
from client.consumer.batches import BatchIterator
from client.consumer.fetcher import CompletedFetch, Fetcher, FetchPosition
from client.consumer.offsets import list_offset
from client.network.cluster import ClusterClient
from client.network.errors import is_retriable
from common.settings import MAX_INT
from host.time_slice import TimeSlice
from protocol.errors import KafkaError
from protocol.extensions import REGISTRY_PRODUCER_ID
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord, read_records
from registry.storage.records import StoreKeyType
from registry.storage.state import RegistryState

log = logging.getLogger(__name__)

WRITE_ID = "writeId"  # in the value of the NOOP record that ends each of our batches

_PAUSE_AFTER_ERROR_S = 1
_MAX_WARNINGS = 10  # about records that make no sense


@dataclass(eq=False)
class TopicReplay:
    """One reading of the topic from its start."""

    state: RegistryState
    position: FetchPosition = field(default=FetchPosition(EARLIEST))
    next_sequence: int = 0  # what the brokers expect of our producer id at the position


class SchemaTopicReader:
    def __init__(self, cluster: ClusterClient, topic: str) -> None:
        self.replay = TopicReplay(RegistryState())  # the latest that has been read to the end
        self.awaited: dict[str, bool] = {}  # ids of this instance's writes, and whether it was read
        self.batches_read = 0
        self._cluster = cluster
        self._name = TopicPartition(topic, 0)
        self._reading = TopicReplay(RegistryState())  # which is `replay`, except during a load
        self._fetcher = Fetcher(cluster, self._note_outcome, read_committed=True)
        self._error: KafkaError | None = None  # of the last fetch, if a retry would be futile
        self._advanced = asyncio.Event()
        self._warnings = 0

    async def run(self) -> None:
        while True:
            fetches = await self._fetcher.poll({self._name: self._reading.position})
            if fetch := fetches.get(self._name):
                try:
                    await self._take(fetch)
                except KafkaError as error:
                    self._note_outcome(error)
                    await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
                self._advanced.set()

    async def read_to_end(self) -> None:
        """Return once `replay` has every write that any instance has completed by now.

        This waits for as long as the brokers are away. Raises KafkaError if a retry is futile.
        """
        while True:
            reading = self._reading
            end = await self._cluster.retry(self._end_offset, MAX_INT)
            while reading is self._reading and reading.position.offset < end:
                if self._error:
                    raise self._error.with_traceback(None)
                self._advanced.clear()
                await self._advanced.wait()
            if reading is self._reading:
                self.replay = reading
                return

    async def _end_offset(self) -> int:
        self._cluster.check_not_deleted(self._name)
        return (await list_offset(self._cluster, self._name, LATEST, read_committed=True)).offset

    def _note_outcome(self, error: OSError | KafkaError | None) -> None:
        self._error = error if isinstance(error, KafkaError) and not is_retriable(error) else None
        self._advanced.set()

    async def _take(self, fetch: CompletedFetch) -> None:
        if fetch.error:
            raise fetch.error
        if fetch.reset_cause:
            log.error("%s The schemas are read anew.", fetch.reset_cause)
            return self._start_over()
        reading, time_slice = self._reading, TimeSlice(self._cluster.host.clock)
        reading.position = fetch.position
        for header, batch, is_visible in BatchIterator(fetch.data) if fetch.data else ():
            offset, epochs, topic_id = reading.position
            if header.last_offset < offset:
                continue
            if reading is self.replay and header.count_ <= header.last_offset - offset:
                return self._start_over()  # a tombstone may be among what compaction has taken
            is_ours = header.producer_id == REGISTRY_PRODUCER_ID
            for record in read_records(batch) if is_visible else ():
                if record.offset >= offset:
                    self._apply(reading.state, record)
                if not is_ours:  # ours are small, and must show at once
                    await time_slice.pause_if_over()
            if is_ours:
                reading.next_sequence = (header.last_sequence + 1) & MAX_INT
            epochs = leader_epochs.extended(epochs, header.leader_epoch, offset)
            reading.position = FetchPosition(header.last_offset + 1, epochs, topic_id)
            self.batches_read += 1
            await time_slice.pause_if_over()
        return None

    def _start_over(self) -> None:
        self._reading = TopicReplay(RegistryState(self._reading.state.highest_id))

    def _apply(self, state: RegistryState, record: BatchRecord) -> None:
        try:
            key, value = state.apply(record.key or b"", record.value)
        except ValueError as error:
            self._warnings += 1
            if self._warnings <= _MAX_WARNINGS:
                log.warning("Skipping offset %d of %s: %s", record.offset, self._name, error)
            return
        if value and key.key_type == StoreKeyType.NOOP and str(value.get(WRITE_ID)) in self.awaited:
            self.awaited[value[WRITE_ID]] = True
