"""Moves of idempotent and transactional producers."""

from tests.harness.differential import build
from tests.harness.differential.ids import (
    NO_SUCH_PRODUCER,
)
from tests.harness.differential.pair import ADMIN, ALICE
from tests.harness.differential.walks.groups import sender


class Transactions:
    def __init__(self, walker):
        self._walker = walker
        self._producers = {}  # by transactional id, and None for an idempotent one
        self.moves = (
            *(self.add, self.write, self.write) * 3,
            *(self.init, self.end, self.add_group, self.commit) * 2,
            self.describe,
        )

    def _name(self):
        return self._walker.mostly(*self._walker.transactions)

    def _producer(self, name):
        w = self._walker
        if name not in self._producers:
            self._take(name, w.pair.call(build.init(name)))
        own, epoch = self._producers[name]
        others = (own, max(epoch - 1, 0)), (own, epoch + 1), (NO_SUCH_PRODUCER, 0)
        return w.mostly((own, epoch), *others)

    def _owner(self, name):
        """A transaction's course is set over one connection."""
        w = self._walker
        return ALICE if w.is_secured and name == w.transactions[1] else ADMIN

    def _take(self, name, response):
        if not response.error_code:
            self._producers[name] = response.producer_id, response.producer_epoch

    def init(self):
        w = self._walker
        name = w.mostly(self._name(), None)
        claimed = w.pick((-1, -1), self._producer(name))
        [known] = w.pair.peek(build.describe_transactions(name or "")).transaction_states
        if known.transaction_state == "Ongoing":
            claimed = -1, -1
        self._take(name, w.send(build.init(name, claimed, w.mostly(build.LONG_MS, 0, 900_001))))

    def add(self):
        w, name = self._walker, self._name()
        request = build.add(
            name, self._producer(name), *w.places(), verify_only=w.pick(True, False)
        )
        w.send(request, user=self._owner(name))

    def write(self):
        w = self._walker
        name = w.pick(self._name(), self._name(), None)
        producer, place = self._producer(name), w.place()
        [[found]] = (t.partitions for t in w.pair.peek(build.producers(place)).topics)
        known = {(p.producer_id, p.producer_epoch): p for p in found.active_producers}
        own = self._producers[name]
        # Kafka holds a bad first batch against its transaction, and may then never end it.
        may_err = not name or (own in known and known[own].current_txn_start_offset >= 0)
        producer = producer if may_err else own
        due = known[producer].last_sequence + 1 if producer in known else 0
        sequence, within = due, bool(name)
        if may_err and producer == own:
            sequence, within = w.mostly(due, 0, max(due - 2, 0), due + 2), w.mostly(within, False)
        data = build.batch(2, producer=producer, sequence=sequence, transactional=within)
        w.send(build.write((*place, data), transactional_id=name), since=3)

    def add_group(self):
        w, name = self._walker, self._name()
        w.send(build.add_group(name, self._producer(name), w.group()), user=self._owner(name))

    def commit(self):
        w, name, group = self._walker, self._name(), self._walker.group()
        generation, member, instance = w.pick(sender(w, group), (-1, "", None))
        places = [(*place, w.pick(2, 4, 6)) for place in w.places()]
        fields = {"member": member, "generation": generation, "instance": instance}
        w.send(build.commit_in(name, self._producer(name), group, *places, **fields))

    def end(self):
        w, name = self._walker, self._name()
        w.send(build.end(name, self._producer(name), w.pick(True, False)), user=self._owner(name))

    def describe(self):
        w = self._walker
        listed = build.list_transactions(w.pick([], ["Ongoing"], ["CompleteAbort", "x"]))
        described = build.describe_transactions(*w.transactions)
        w.send(w.pick(listed, described, build.producers(*w.places())))

    def review(self):
        self._walker.pair.call(build.describe_transactions(*self._walker.transactions))
