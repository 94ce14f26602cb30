"""Moves that write, read, search and trim logs."""

from tests.harness.differential import build
from tests.harness.differential.build import EARLIER_MS
from tests.harness.differential.ids import (
    NO_SUCH_SESSION,
    NO_SUCH_TOPIC,
)
from tests.harness.differential.opening import topic_ids
from tests.harness.differential.pair import ADMIN


class Logs:
    def __init__(self, walker):
        self._walker = walker
        self._sessions = {}  # the next epoch and the version of each
        self.moves = (
            *(self.write, self.read) * 3,
            *(self.follow, self.look_up) * 2,
            self.end_offset_for_epoch,
            self.trim,
        )

    def _offset(self):
        return self._walker.mostly(self._walker.pick(0, 0, 1, 2, 3, 5, 8), -1, 99)

    def _epoch(self):
        return self._walker.mostly(self._walker.pick(-1, 0), 1)

    def _ids(self):
        w = self._walker
        return dict.fromkeys((*w.topics, "a/b", ""), NO_SUCH_TOPIC) | topic_ids(w.pair)

    def write(self):
        w = self._walker

        def records():
            at_ms, key = w.pick(0, 10, 20), w.mostly(b"k", None)
            good = build.batch(w.pick(1, 2, 3), at_ms=at_ms, key=key, codec=w.mostly(0, 1, 2, 3))
            return w.mostly(good, good[:-1], good + good, good[:-1] + b"x")

        places = [(*place, records()) for place in w.places()]
        w.send(build.write(*places, acks=w.mostly(w.pick(-1, 1), 0, 2)), since=3)

    def _read(self, places, **fields):
        w = self._walker
        return build.read(
            *((*place, self._offset()) for place in places),
            ids=self._ids(),
            epoch=self._epoch(),
            isolation_level=w.pick(0, 1),
            **fields,
        )

    def read(self):
        w = self._walker
        places = w.places()
        limit = w.mostly(1 << 20, 0, 1, 200)
        w.send(self._read(places, limit=limit, last_epoch=w.mostly(-1, 0, 1)), since=4)

    def follow(self):
        w = self._walker
        session = w.mostly(w.pick(*self._sessions or [0]), 0, NO_SUCH_SESSION)
        epoch, version = self._sessions.get(session, (0, w.pick(7, 12, 17)))
        epoch = w.mostly(epoch, -1, 0, 99)
        places = [(w.anchor, 0), *w.places()] if epoch <= 0 else w.pick([], w.places())
        gone = [place for place in w.mostly([], w.places()) if place not in places]
        request = self._read(places, session_id=session, session_epoch=epoch, forget=gone)
        response = w.send(request, version, version, ADMIN)
        if epoch <= 0:
            self._sessions.pop(session, None)
        if response.session_id:
            self._sessions[response.session_id] = epoch + 1, version

    def look_up(self):
        w = self._walker
        at = w.pick(-1, -1, -2, -3, -4, -5, 0, *(EARLIER_MS + ms for ms in (1, 11, 22, 99)))
        places = [(*place, at) for place in w.places()]
        starts = w.pair.peek(build.list_offsets(*((t, index, -2) for t, index, _ in places)))
        if at == -3 and any(p.offset > 0 for t in starts.topics for p in t.partitions):
            return  # Kafka may name a deleted record
        request = build.list_offsets(*places, epoch=self._epoch(), isolation_level=w.pick(0, 1))
        w.send(request, since=at >= 0)

    def end_offset_for_epoch(self):
        w = self._walker
        places = [(*place, self._epoch()) for place in w.places()]
        w.send(build.epoch_ends(*places, current=self._epoch()))

    def trim(self):
        w = self._walker
        w.send(build.trim(*((*place, self._offset()) for place in w.places())))

    def review(self):
        w = self._walker
        places = [(topic, index) for topic in w.topics for index in range(3)]
        starts = w.pair.call(build.list_offsets(*((*place, -2) for place in places))).topics
        wanted = [(t.name, p.partition_index, p.offset) for t in starts for p in t.partitions]
        for level in (0, 1):
            w.pair.call(build.read(*wanted, isolation_level=level), 12)
        w.pair.call(build.producers(*places))
