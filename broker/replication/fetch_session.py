"""Fetch sessions (KIP-227). The classes here have the names of Kafka's.

A session remembers which partitions a client fetches, and from where. The client's next request
then names only the partitions that have moved, and the response only those with news.

A fetch reads only the partitions of its session that are due: those that the client has changed,
that have had news, or that the last fetch left unfinished. Idle partitions therefore cost nothing.
A fetch without a session gets one that lasts for that request, so both kinds are served alike.

With many partitions that work goes in time slices, and the session is busy until it ends. A busy
session serves no other request, and if it is dropped, its work goes on and closes it afterwards.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, cast

from broker.replication.partition import Partition
from common.settings import MAX_INT
from host import Host
from host.time_slice import Steps, finish_steps
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchableTopicResponse as _TopicResult
from protocol.messages.fetch import (
    FetchPartition,
    FetchPartitionData,
    FetchRequest,
    FetchTopic,
    ForgottenTopic,
)

MAX_PARTITIONS = 100_000  # in one session
ENTRY_BYTES = 600  # about what one of them costs in memory, beside its topic's name
PARTITIONS_IN_A_STEP = 100  # for work that takes about a microsecond for each
_EVICTABLE_AFTER_MS = 120_000

# The session epochs by which a request asks for a new session, and for none.
_INITIAL_EPOCH, _FINAL_EPOCH = 0, -1

Key = tuple[str, bytes, int]  # a topic's name or else its id, and a partition


class WaitingFetch(Protocol):
    """The delayed fetch of a session. There is at most one."""

    def wake(self) -> None:
        """Read again, since some partitions are due."""

    def complete(self) -> None:
        """Answer without waiting for more records."""


class CachedPartition:
    """One partition of a session. It is the `Watcher` that a `Partition` tells of news."""

    def __init__(self, session: "FetchSession", key: Key, wanted: FetchPartition) -> None:
        self.key = key
        self.wanted = wanted  # as in the last request that named it
        self.partition: Partition | None = None  # the one that it was last read from
        # The high watermark, last stable offset and log start offset that the client last got.
        self.sent_offsets: tuple[int, int, int] | None = None
        self._session = session

    def update(self, wanted: FetchPartition) -> None:
        if wanted.current_leader_epoch != self.wanted.current_leader_epoch:
            self.sent_offsets = None  # a follower discards what it asked for in the old epoch
        self.wanted = wanted

    def has_news(self, result: FetchPartitionData) -> bool:
        """Whether a result belongs in the response. Its offsets then count as sent."""
        offsets = result.high_watermark, result.last_stable_offset, result.log_start_offset
        has_content = result.records or result.error_code or result.preferred_read_replica >= 0
        has_news = has_content or result.diverging_epoch or offsets != self.sent_offsets
        self.sent_offsets = None if result.diverging_epoch else offsets  # a client ignores those
        return bool(has_news)

    def touch(self, wake: bool = True) -> None:
        self._session.mark_due(self, wake)

    def bind(self, partition: Partition) -> None:
        self.partition = partition

    def unbind(self) -> None:
        if self.partition:
            self.partition.unwatch(self)
            self.partition = None


class FetchSession:
    def __init__(self, host: Host, session_id: int, is_follower: bool, by_id: bool) -> None:
        self.id = session_id  # 0 if it lasts for one request
        self.is_follower = is_follower
        self.by_id = by_id  # whether its requests name topics by their ids
        self.epoch = _INITIAL_EPOCH  # that the next request must carry
        self.used_ms = 0
        self.size_bytes = 0
        self.counted_bytes = 0  # what the cache has counted of that
        self.entries: dict[Key, CachedPartition] = {}
        self.is_closed = False
        self.busy_count = 0  # how many pieces of work are using it in time slices
        self._host = host
        self._due: dict[CachedPartition, None] = {}  # in the order in which they will be read
        self._waiting: WaitingFetch | None = None

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the session whole, and other requests away, through a block that may pause."""
        self.busy_count += 1
        try:
            yield
        except GeneratorExit:  # its request has been dropped, and no other will close it
            for entry in () if self.id else self.entries.values():
                entry.unbind()
            raise
        finally:
            self.busy_count -= 1
            if self.is_closed:
                self.close()

    def update(self, request: FetchRequest) -> None:
        """Apply a request's changes."""
        for topic in request.topics:
            self._want(topic, topic.partitions)
        for forgotten in request.forgotten_topics_data:
            self._forget(forgotten, forgotten.partitions)

    def update_in_steps(self, request: FetchRequest) -> Steps[None]:
        for topic in request.topics:
            for start in range(0, len(topic.partitions) or 1, PARTITIONS_IN_A_STEP):
                self._want(topic, topic.partitions[start : start + PARTITIONS_IN_A_STEP])
                yield
        for forgotten in request.forgotten_topics_data:
            for start in range(0, len(forgotten.partitions) or 1, PARTITIONS_IN_A_STEP):
                self._forget(forgotten, forgotten.partitions[start : start + PARTITIONS_IN_A_STEP])
                yield

    def _want(self, topic: FetchTopic, partitions: Sequence[FetchPartition]) -> None:
        entries, due = self.entries, self._due
        for wanted in partitions:
            key = topic.topic, topic.topic_id, wanted.partition
            if entry := entries.get(key):
                entry.update(wanted)
            else:
                entry = entries[key] = CachedPartition(self, key, wanted)
                self.size_bytes += ENTRY_BYTES + len(topic.topic)
            due[entry] = None

    def _forget(self, topic: ForgottenTopic, indexes: Sequence[int]) -> None:
        for index in indexes:
            if entry := self.entries.pop((topic.topic, topic.topic_id, index), None):
                entry.unbind()
                self._due.pop(entry, None)
                self.size_bytes -= ENTRY_BYTES + len(topic.topic)

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    def mark_due(self, entry: CachedPartition, wake: bool) -> None:
        """Have a partition read again: with `wake`, by the delayed fetch, and else by the next."""
        self._due[entry] = None
        if wake and self._waiting:
            self._waiting.wake()

    def take_due(self) -> dict[CachedPartition, None]:
        due, self._due = self._due, {}
        return due

    def set_waiting(self, fetch: WaitingFetch | None) -> None:
        self._waiting = fetch

    def complete_waiting(self) -> None:
        """Have the delayed fetch, if there is one, answer: now, unless that makes it busy."""
        if self._waiting:
            self._waiting.complete()

    def add_news(
        self,
        topics: list[_TopicResult],
        results: Iterable[tuple[CachedPartition, FetchPartitionData]],
        unfinished: dict[CachedPartition, None],
        served: dict[CachedPartition, None],
    ) -> None:
        """Add to a response's topics the results that are news to the client.

        Partitions that get records move from `unfinished` to `served`.
        """
        partitions = cast(list[FetchPartitionData], topics[-1].partitions) if topics else []
        for entry, result in results:
            if self.id and not entry.has_news(result):
                continue
            if result.records:
                served[entry] = None
                unfinished.pop(entry, None)
            name, topic_id, _ = entry.key
            if not topics or topics[-1].topic != name or topics[-1].topic_id != topic_id:
                partitions = []
                topics.append(_TopicResult(topic=name, topic_id=topic_id, partitions=partitions))
            partitions.append(result)

    def finish_fetch(
        self, unfinished: dict[CachedPartition, None], served: dict[CachedPartition, None]
    ) -> None:
        """Note what is due next time. The session takes `unfinished` over."""
        if self.id and not self.is_closed:
            # Partitions that got records go last next time, so that none can starve the others.
            unfinished |= self._due
            unfinished |= served
            self._due = unfinished
        else:
            self.close()

    def end_with_request(self) -> None:
        """Make a new session one that is not kept. Its client goes on with full requests."""
        self.id = 0

    def close(self) -> None:
        """Stop watching the partitions, and let go of them: in time slices, if they are many."""
        self.is_closed = True
        if self.busy_count:
            return
        if len(self.entries) > PARTITIONS_IN_A_STEP:
            entries, self.entries = self.entries, {}
            self._host.tasks.spawn(finish_steps(self._host.clock, self._unbind_in_steps(entries)))
            return
        for entry in self.entries.values():
            entry.unbind()
        self.entries.clear()
        self._due.clear()

    def _unbind_in_steps(self, entries: dict[Key, CachedPartition]) -> Steps[None]:
        while entries:
            _, entry = entries.popitem()
            entry.unbind()
            self._due.pop(entry, None)
            if not len(entries) % PARTITIONS_IN_A_STEP:
                yield


class FetchSessionCache:
    """All the sessions of a broker, limited in their number and, for consumers, in their memory."""

    def __init__(self, host: Host, slots: int, max_bytes: int) -> None:
        self._host = host
        self._slots = slots
        self._room_bytes = max_bytes  # left for consumers' sessions
        self._sessions: dict[int, FetchSession] = {}  # the least recently used first

    def resolve(self, request: FetchRequest, is_follower: bool, by_id: bool) -> FetchSession:
        """Return the request's session, in its next epoch. Raises KafkaError.

        The caller applies the request's changes to it, and then calls `count`.
        """
        session = self._sessions.get(request.session_id)
        if session:
            session.complete_waiting()
        if request.session_epoch in (_INITIAL_EPOCH, _FINAL_EPOCH):
            if session:
                self._drop(session)
            wants_session = request.session_epoch == _INITIAL_EPOCH and request.topics
            is_kept = wants_session and self._make_room(is_follower)
            session = FetchSession(self._host, self._new_id() if is_kept else 0, is_follower, by_id)
        elif not session:
            raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)
        elif request.session_epoch != session.epoch:
            raise KafkaError(Code.INVALID_FETCH_SESSION_EPOCH)
        elif by_id != session.by_id:
            raise KafkaError(Code.FETCH_SESSION_TOPIC_ID_ERROR)
        elif len(session.entries) > MAX_PARTITIONS or session.busy_count:
            self._drop(session)
            raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)
        else:
            del self._sessions[session.id]  # it goes back in as the most recently used
        if session.id:
            session.epoch = session.epoch % MAX_INT + 1
            session.used_ms = self._host.clock.monotonic_ms()
            self._sessions[session.id] = session
        return session

    def count(self, session: FetchSession, request: FetchRequest) -> None:
        """Count the memory of a session that a request has changed. Raises KafkaError."""
        if session.id and not session.is_follower and not session.is_closed:
            self._room_bytes -= session.size_bytes - session.counted_bytes
            session.counted_bytes = session.size_bytes
            if self._room_bytes < 0:
                self._fit(session, is_new=request.session_epoch == _INITIAL_EPOCH)

    def _new_id(self) -> int:
        while True:
            if (session_id := self._host.random.randint(1, MAX_INT)) not in self._sessions:
                return session_id

    def _fit(self, grown: FetchSession, is_new: bool) -> None:
        """Drop consumers' sessions, the largest first, until the rest fit in their memory."""
        while self._room_bytes < 0:
            consumers = (session for session in self._sessions.values() if not session.is_follower)
            largest = max(consumers, key=lambda session: session.counted_bytes)
            if largest is grown and is_new:
                self._forget(grown)
                grown.end_with_request()
                continue
            self._drop(largest)
            if largest is grown:
                raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)

    def _make_room(self, is_follower: bool) -> bool:
        """Free a slot if all are taken, and return whether one is free.

        A session that has long been quiet gives way to any other, and a consumer's to a follower's.
        """
        if len(self._sessions) < self._slots:
            return True
        quiet_since_ms = self._host.clock.monotonic_ms() - _EVICTABLE_AFTER_MS
        for session in self._sessions.values():
            if session.used_ms < quiet_since_ms or (is_follower and not session.is_follower):
                self._drop(session)
                return True
            if not is_follower:
                break  # the others have been used more recently still
        return False

    def _drop(self, session: FetchSession) -> None:
        session.complete_waiting()
        self._forget(session)
        session.close()

    def _forget(self, session: FetchSession) -> None:
        del self._sessions[session.id]
        self._room_bytes += session.counted_bytes
