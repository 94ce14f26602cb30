"""Copies partitions from one leader, by fetching like a consumer.

It keeps a fetch session, so a request names only the partitions that have moved. The leader
finds where the logs diverge from the last epoch that the fetch names, and only its answer makes
the follower truncate. The high watermark never does.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.cluster.registration import BrokerRegistration
from broker.config.broker_config import BrokerConfig
from broker.replication.partition import Partition
from broker.replication.throttle import ReplicationThrottle
from client.network.link import DEFAULT_TIMEOUT_MS, Caller
from common.settings import MAX_INT
from host import Host
from protocol.errors import Code, KafkaError, code_name
from protocol.extensions import wake_fetch_request
from protocol.frames import BufferPool
from protocol.messages import fetch
from protocol.names import by_topic

logger = logging.getLogger(__name__)

_THROTTLE_REVIEW_MS = 1000
_FIRST_PAUSE_MS = 10

# The leader has yet to hear what this broker has heard, or the other way round.
_PASSING = {
    Code.NOT_LEADER_OR_FOLLOWER,
    Code.FENCED_LEADER_EPOCH,
    Code.UNKNOWN_LEADER_EPOCH,
    Code.UNKNOWN_TOPIC_OR_PARTITION,
    Code.UNKNOWN_TOPIC_ID,
    Code.INCONSISTENT_TOPIC_ID,
}

Key = tuple[bytes, int]  # topic id and partition


class _Asked(NamedTuple):
    """What the leader's session holds for a partition."""

    partition: Partition
    leader_epoch: int
    offset: int


class ReplicaFetcher:
    def __init__(
        self,
        host: Host,
        config: BrokerConfig,
        metadata: MetadataCache,
        peers: Peers,
        registration: BrokerRegistration,
        throttle: ReplicationThrottle,
        source: int,
    ) -> None:
        self._tasks = host.tasks
        self._clock = host.clock
        self._config = config
        self._metadata = metadata
        self._peers = peers
        self._registration = registration
        self._throttle = throttle
        self._source = source
        self._pool = BufferPool(1, config.replica_fetch_response_max_bytes + (2 << 20))
        self._followed: dict[Key, Partition] = {}
        self._resting: set[Key] = set()  # after an error, for a flush or for the throttle
        self._pauses_ms: dict[Key, int] = {}  # grow while a partition keeps failing
        self._moved: dict[Key, None] = {}
        self._asked: dict[Key, _Asked] = {}
        self._session_id = self._session_epoch = 0
        self._parked_on: Caller | None = None
        self._due = asyncio.Event()
        self._task = host.tasks.supervise(f"fetching from broker {source}", self._run)

    def add(self, partition: Partition) -> None:
        key = _key(partition)
        self._followed[key] = partition
        self._pauses_ms.pop(key, None)
        self._resume(key)

    def remove(self, partition: Partition) -> bool:
        """Returns whether any are left."""
        key = _key(partition)
        del self._followed[key]
        self._pauses_ms.pop(key, None)
        self._moved[key] = None
        return bool(self._followed)

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        pause_ms = 0
        while True:
            if broker := self._metadata.brokers.get(self._source):
                link = self._peers.link(broker, self._pool)
                try:
                    while True:
                        await self._fetch(link)
                        pause_ms = 0
                except OSError as error:
                    if not pause_ms:
                        logger.info("Cannot fetch from broker %d: %s", self._source, error)
                finally:
                    self._parked_on = None
                    self._session_epoch = 0
                    link.close()
            pause_ms = self._longer(pause_ms)
            await asyncio.sleep(pause_ms / 1000)

    async def _fetch(self, link: Caller) -> None:
        request = self._request()
        if not self._asked and not request.forgotten_topics_data:
            self._due.clear()
            await self._due.wait()
            return
        self._parked_on = link
        response = await link.call(request, request.max_wait_ms + DEFAULT_TIMEOUT_MS)
        self._parked_on = None
        if response.error_code or not response.session_id:
            self._session_id = self._session_epoch = 0
        else:
            self._session_id = response.session_id
            self._session_epoch = self._session_epoch % MAX_INT + 1
        for topic in response.responses:
            for result in topic.partitions:
                self._take((topic.topic_id, result.partition_index), result)

    def _request(self) -> fetch.FetchRequest:
        if not self._session_epoch:
            self._asked.clear()
            self._moved = dict.fromkeys(self._followed)
        moved, self._moved = self._moved, {}
        wanted, forgotten = [], []
        for key in moved:
            partition = self._followed.get(key)
            if partition and partition.must_flush_before_fetch and key not in self._resting:
                partition.log.flush(self._rest(key))  # a fetch vouches for all below its offset
            if partition and key not in self._resting:
                log = partition.log
                self._asked[key] = _Asked(
                    partition, partition.leader_epoch, log.offsets.log_end_offset
                )
                position = fetch.FetchPartition(
                    partition=key[1],
                    current_leader_epoch=partition.leader_epoch,
                    fetch_offset=log.offsets.log_end_offset,
                    last_fetched_epoch=log.latest_epoch,
                    log_start_offset=log.offsets.log_start_offset,
                    partition_max_bytes=self._config.replica_fetch_max_bytes,
                )
                wanted.append((key[0], position))
            elif self._asked.pop(key, None):
                forgotten.append(key)
        registration = self._registration
        return fetch.FetchRequest(
            replica_state=fetch.ReplicaState(
                replica_id=registration.id, replica_epoch=registration.epoch
            ),
            max_wait_ms=self._config.replica_fetch_wait_max_ms,
            min_bytes=self._config.replica_fetch_min_bytes,
            max_bytes=self._config.replica_fetch_response_max_bytes,
            session_id=self._session_id,
            session_epoch=self._session_epoch,
            topics=[fetch.FetchTopic(topic_id=t, partitions=p) for t, p in by_topic(wanted)],
            forgotten_topics_data=[
                fetch.ForgottenTopic(topic_id=t, partitions=p) for t, p in by_topic(forgotten)
            ],
        )

    def _take(self, key: Key, result: fetch.FetchPartitionData) -> None:
        partition = self._followed.get(key)
        if not partition or self._asked.get(key) != (
            partition,
            partition.leader_epoch,
            partition.log.offsets.log_end_offset,
        ):
            return  # its role has changed since it was asked for
        partition.copied()
        log = partition.log
        try:
            if result.error_code == Code.OFFSET_OUT_OF_RANGE:
                logger.info("Restarting %s where its leader's log starts", partition.name)
                log.truncate_fully_and_start_at(result.log_start_offset)
            elif result.error_code:
                raise KafkaError(result.error_code)
            elif result.diverging_epoch:
                _truncate(partition, result.diverging_epoch)
            elif not self._append(key, partition, result):
                return
            self._moved[key] = None
        except KafkaError as error:
            if error.code not in _PASSING and key not in self._pauses_ms:
                reason = error.message or code_name(error.code)
                logger.warning("Cannot copy %s for now: %s", partition.name, reason)
            pause_ms = self._pauses_ms[key] = self._longer(self._pauses_ms.get(key, 0))
            self._tasks.later(pause_ms, self._rest(key))

    def _append(self, key: Key, partition: Partition, result: fetch.FetchPartitionData) -> bool:
        """Returns whether either end of the log has moved."""
        log, records = partition.log, result.records
        ends = log.offsets.log_start_offset, log.offsets.log_end_offset
        if isinstance(records, memoryview) and records:
            log.append_as_follower(records, self._clock.now_ms())
            if log.offsets.log_end_offset < result.high_watermark and self._throttle.covers(
                partition
            ):
                self._throttle.spend(len(records))
                if self._throttle.delay_ms():
                    self._throttle_until_paid(self._rest(key))
        log.advance_high_watermark(result.high_watermark)
        if result.log_start_offset > log.offsets.log_start_offset:
            log.advance_log_start_offset(result.log_start_offset)
        self._pauses_ms.pop(key, None)
        return ends != (log.offsets.log_start_offset, log.offsets.log_end_offset)

    def _throttle_until_paid(self, resume: "partial[None]") -> None:
        """It looks again now and then, since the rate may be raised."""
        if (delay_ms := self._throttle.delay_ms()) > _THROTTLE_REVIEW_MS:
            self._tasks.later(_THROTTLE_REVIEW_MS, partial(self._throttle_until_paid, resume))
        else:
            self._tasks.later(delay_ms, resume)

    def _rest(self, key: Key) -> "partial[None]":
        """Leave a partition out until the function that is returned is called."""
        self._resting.add(key)
        self._moved[key] = None
        return partial(self._resume, key)

    def _resume(self, key: Key) -> None:
        self._resting.discard(key)
        self._moved[key] = None
        self._due.set()
        if link := self._parked_on:
            self._parked_on = None
            self._tasks.spawn(self._cut_short(link))

    async def _cut_short(self, link: Caller) -> None:
        """A leader answers a waiting fetch at once when a ListOffsets queues behind it."""
        with suppress(OSError):
            await link.call(wake_fetch_request(self._registration.id))

    def _longer(self, pause_ms: int) -> int:
        return min(max(2 * pause_ms, _FIRST_PAUSE_MS), self._config.replica_fetch_backoff_ms)


def _key(partition: Partition) -> Key:
    return partition.log.topic_id, partition.name.partition


def _truncate(partition: Partition, leaders: fetch.DivergingEpoch) -> None:
    """Cut back to where both logs end the leader's epoch. It may take several rounds."""
    log = partition.log
    _, own_end = log.end_offset_for_epoch(leaders.epoch)
    offset = min(leaders.end_offset, own_end if own_end >= 0 else log.offsets.log_end_offset)
    if offset < log.offsets.log_end_offset:
        logger.info(
            "Truncating %s from %d to %d", partition.name, log.offsets.log_end_offset, offset
        )
    log.truncate_to(offset)
