"""Fetch sessions (KIP-227). The classes here have the names of Kafka's.

A session remembers which partitions a client fetches, and from where. The client's next request
then names only the partitions that have moved, and the response only those with news.

A fetch reads only the partitions of its session that are due: those that the client has changed,
that have had news, or that the last fetch left unfinished. Idle partitions therefore cost nothing.
A fetch without a session gets one that lasts for that request, so both kinds are served alike.
"""

from collections.abc import Iterable, Mapping
from typing import Protocol

from broker.replication.partition import Partition
from common.settings import MAX_INT
from host import Host
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchableTopicResponse as _TopicResult
from protocol.messages.fetch import FetchPartition, FetchPartitionData, FetchRequest

MAX_PARTITIONS = 100_000  # in one session
ENTRY_BYTES = 600  # about what one of them costs in memory, beside its topic's name
_EVICTABLE_AFTER_MS = 120_000

# The session epochs by which a request asks for a new session, and for none.
_INITIAL_EPOCH, _FINAL_EPOCH = 0, -1

Key = tuple[str, bytes, int]  # a topic's name or else its id, and a partition


class WaitingFetch(Protocol):
    """The delayed fetch of a session. There is at most one."""

    def wake(self) -> None:
        """Read again, since some partitions are due."""

    def complete(self) -> None:
        """Answer now."""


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
    def __init__(self, session_id: int, is_follower: bool, by_id: bool) -> None:
        self.id = session_id  # 0 if it lasts for one request
        self.is_follower = is_follower
        self.by_id = by_id  # whether its requests name topics by their ids
        self.epoch = _INITIAL_EPOCH  # that the next request must carry
        self.used_ms = 0
        self.size_bytes = 0
        self.entries: dict[Key, CachedPartition] = {}
        self._due: dict[CachedPartition, None] = {}  # in the order in which they will be read
        self._waiting: WaitingFetch | None = None

    def update(self, request: FetchRequest, now_ms: int) -> None:
        """Apply a request's changes, and move on to the next epoch."""
        self.epoch, self.used_ms = self.epoch % MAX_INT + 1, now_ms
        entries, due = self.entries, self._due
        for topic in request.topics:
            for wanted in topic.partitions:
                key = topic.topic, topic.topic_id, wanted.partition
                if entry := entries.get(key):
                    entry.update(wanted)
                else:
                    entry = entries[key] = CachedPartition(self, key, wanted)
                    self.size_bytes += ENTRY_BYTES + len(topic.topic)
                due[entry] = None
        for forgotten in request.forgotten_topics_data:
            for index in forgotten.partitions:
                if entry := entries.pop((forgotten.topic, forgotten.topic_id, index), None):
                    entry.unbind()
                    due.pop(entry, None)
                    self.size_bytes -= ENTRY_BYTES + len(forgotten.topic)

    def mark_due(self, entry: CachedPartition, wake: bool) -> None:
        """Have a partition read again: with `wake`, by the delayed fetch, and else by the next."""
        self._due[entry] = None
        if wake and self._waiting:
            self._waiting.wake()

    def take_due(self) -> Iterable[CachedPartition]:
        due, self._due = self._due, {}
        return due

    def set_waiting(self, fetch: WaitingFetch | None) -> None:
        self._waiting = fetch

    def complete_waiting(self) -> None:
        """Have the delayed fetch, if there is one, answer now."""
        if self._waiting:
            self._waiting.complete()

    def finish_fetch(
        self,
        results: Mapping[CachedPartition, FetchPartitionData],
        unfinished: dict[CachedPartition, None],
    ) -> list[_TopicResult]:
        """Return the results that are news to the client, and note what is due next time."""
        topics: list[_TopicResult] = []
        partitions: list[FetchPartitionData] = []
        served: dict[CachedPartition, None] = {}
        for entry, result in results.items():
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
        if self.id:
            # Partitions that got records go last next time, so that none can starve the others.
            self._due = unfinished | self._due | served
        else:
            self.close()
        return topics

    def end_with_request(self) -> None:
        """Make a new session one that is not kept. Its client goes on with full requests."""
        self.id = 0

    def close(self) -> None:
        for entry in self.entries.values():
            entry.unbind()
        self.entries.clear()
        self._due.clear()


class FetchSessionCache:
    """All the sessions of a broker, limited in their number and, for consumers, in their memory."""

    def __init__(self, host: Host, slots: int, max_bytes: int) -> None:
        self._host = host
        self._slots = slots
        self._room_bytes = max_bytes  # left for consumers' sessions
        self._sessions: dict[int, FetchSession] = {}  # the least recently used first

    def resolve(self, request: FetchRequest, is_follower: bool, by_id: bool) -> FetchSession:
        """Return the request's session, brought up to date. Raises KafkaError."""
        session = self._sessions.get(request.session_id)
        if session:
            session.complete_waiting()
        if request.session_epoch in (_INITIAL_EPOCH, _FINAL_EPOCH):
            if session:
                self._drop(session)
            wants_session = request.session_epoch == _INITIAL_EPOCH and request.topics
            is_kept = wants_session and self._make_room(is_follower)
            session = FetchSession(self._new_id() if is_kept else 0, is_follower, by_id)
        elif not session:
            raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)
        elif request.session_epoch != session.epoch:
            raise KafkaError(Code.INVALID_FETCH_SESSION_EPOCH)
        elif by_id != session.by_id:
            raise KafkaError(Code.FETCH_SESSION_TOPIC_ID_ERROR)
        elif len(session.entries) > MAX_PARTITIONS:
            self._drop(session)
            raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)
        else:
            del self._sessions[session.id]  # it goes back in as the most recently used
        earlier_bytes = session.size_bytes
        session.update(request, self._host.clock.monotonic_ms() if session.id else 0)
        if session.id:
            self._sessions[session.id] = session
            if not session.is_follower and session.size_bytes != earlier_bytes:
                self._room_bytes -= session.size_bytes - earlier_bytes
                self._fit(session, is_new=request.session_epoch == _INITIAL_EPOCH)
        return session

    def _new_id(self) -> int:
        while True:
            if (session_id := self._host.random.randint(1, MAX_INT)) not in self._sessions:
                return session_id

    def _fit(self, grown: FetchSession, is_new: bool) -> None:
        """Drop consumers' sessions, the largest first, until the rest fit in their memory."""
        while self._room_bytes < 0:
            consumers = (session for session in self._sessions.values() if not session.is_follower)
            largest = max(consumers, key=lambda session: session.size_bytes)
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
        if not session.is_follower:
            self._room_bytes += session.size_bytes
