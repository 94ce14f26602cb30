"""Fetch sessions: what a client has asked for, so that its next request need only say what moved.

A session looks only at its partitions that are due: those that the client has changed, that have
had news, or that were left unfinished. Idle partitions cost it nothing. A fetch without a
session gets one that lasts for that request. When consumers' sessions take more memory than they
may, the largest is dropped; its client carries on with full requests.
"""

from collections.abc import Callable

from broker.replication.deadlines import Deadlines
from broker.replication.partition import Partition
from common.settings import MAX_INT
from host import Host
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartition, FetchRequest

MAX_PARTITIONS = 100_000  # in one session
ENTRY_BYTES = 600  # about what one costs, beside its topic's name
_EVICTABLE_AFTER_MS = 120_000
_OPEN, _NONE = 0, -1  # the session epochs that ask for a new session, and for none

Key = tuple[str, bytes, int]  # a topic's name or else its id, and a partition


class CachedPartition:
    """One partition of a session."""

    __slots__ = ("key", "partition", "sent", "session", "wanted")

    def __init__(self, session: "FetchSession", key: Key, wanted: FetchPartition) -> None:
        self.session = session
        self.key = key
        self.wanted = wanted
        self.sent: tuple[int, int, int] | None = None  # the offsets that the client last got
        self.partition: Partition | None = None  # the one that it watches

    def touch(self) -> None:
        session = self.session
        session.due[self] = None
        if wake := session.wake:
            session.wake = None
            wake()

    def committed(self) -> None:
        """A follower's fetch waits for records. It reads the new high watermark when it ends."""
        if self.session.awaits_commits:
            self.touch()
        else:
            self.session.due[self] = None

    def unwatch(self) -> None:
        if partition := self.partition:
            partition.consumers.pop(self, None)
            partition.followers.pop(self, None)
            self.partition = None


class FetchSession:
    __slots__ = (
        "awaits_commits",
        "by_id",
        "due",
        "entries",
        "epoch",
        "finish",
        "follows",
        "id",
        "size_bytes",
        "used_ms",
        "wake",
    )

    def __init__(self, follows: bool) -> None:
        self.id = 0
        self.by_id = False  # how its requests name topics
        self.epoch = 1  # of the next request
        self.follows = follows
        self.awaits_commits = False  # a follower does, if it has consumers of its own
        self.used_ms = 0
        self.size_bytes = 0
        self.entries: dict[Key, CachedPartition] = {}
        self.due: dict[CachedPartition, None] = {}
        self.wake: Callable[[], None] | None = None  # tells the fetch that waits of news
        self.finish: Callable[[], None] | None = None  # makes it answer now

    def update(self, request: FetchRequest) -> None:
        entries, due = self.entries, self.due
        for topic in request.topics:
            for wanted in topic.partitions:
                key = topic.topic, topic.topic_id, wanted.partition
                if entry := entries.get(key):
                    if wanted.current_leader_epoch != entry.wanted.current_leader_epoch:
                        entry.sent = None  # a follower discards what it asked for in the old epoch
                    entry.wanted = wanted
                else:
                    entry = entries[key] = CachedPartition(self, key, wanted)
                    self.size_bytes += ENTRY_BYTES + len(topic.topic)
                due[entry] = None
        for gone in request.forgotten_topics_data:
            for index in gone.partitions:
                if entry := entries.pop((gone.topic, gone.topic_id, index), None):
                    entry.unwatch()
                    due.pop(entry, None)
                    self.size_bytes -= ENTRY_BYTES + len(gone.topic)

    def close(self) -> None:
        for entry in self.entries.values():
            entry.unwatch()
        self.entries.clear()
        self.due.clear()


class FetchSessionCache:
    def __init__(self, host: Host, slots: int, max_bytes: int) -> None:
        self.deadlines = Deadlines(host)  # of the fetches that wait
        self._host = host
        self._slots = slots
        self._room_bytes = max_bytes  # for consumers' sessions
        self._sessions: dict[int, FetchSession] = {}  # the least recently used first

    def resolve(self, request: FetchRequest, follows: bool, by_id: bool = False) -> FetchSession:
        """The request's session, brought up to date. Raises KafkaError."""
        session = self._sessions.get(request.session_id) if request.session_id else None
        if session and session.finish:
            session.finish()
        if request.session_epoch in (_OPEN, _NONE):
            if session:
                self._drop(session)
            session = FetchSession(follows)
            session.by_id = by_id
            if request.session_epoch == _OPEN and request.topics and self._make_room(follows):
                while not session.id or session.id in self._sessions:
                    session.id = self._host.random.randint(1, MAX_INT)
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
            session.epoch = session.epoch % MAX_INT + 1
            del self._sessions[session.id]
        if session.id:
            session.used_ms = self._host.clock.monotonic_ms()
            self._sessions[session.id] = session
        earlier_bytes = session.size_bytes
        session.update(request)
        if session.id and not session.follows and session.size_bytes != earlier_bytes:
            self._room_bytes -= session.size_bytes - earlier_bytes
            self._fit(session, is_new=request.session_epoch == _OPEN)
        return session

    def _fit(self, grown: FetchSession, is_new: bool) -> None:
        while self._room_bytes < 0:
            consumers = (session for session in self._sessions.values() if not session.follows)
            largest = max(consumers, key=lambda session: session.size_bytes)
            if largest is grown and is_new:
                self._forget(grown)
                grown.id = 0
                continue
            self._drop(largest)
            if largest is grown:
                raise KafkaError(Code.FETCH_SESSION_ID_NOT_FOUND)

    def _make_room(self, follows: bool) -> bool:
        """A quiet session gives way to any other, and a consumer's to a follower's."""
        if len(self._sessions) < self._slots:
            return True
        quiet_since_ms = self._host.clock.monotonic_ms() - _EVICTABLE_AFTER_MS
        for session in self._sessions.values():
            if session.used_ms < quiet_since_ms or (follows and not session.follows):
                self._drop(session)
                return True
            if not follows:
                break
        return False

    def _drop(self, session: FetchSession) -> None:
        if session.finish:
            session.finish()
        self._forget(session)
        session.close()

    def _forget(self, session: FetchSession) -> None:
        del self._sessions[session.id]
        if not session.follows:
            self._room_bytes += session.size_bytes
