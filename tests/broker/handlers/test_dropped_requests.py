"""A request that is dropped in a pause gives back what it holds."""

import asyncio
from itertools import repeat
from types import SimpleNamespace

import pytest

from broker.handlers.records.delayed_produce import DelayedProduce
from broker.handlers.records.schema_validation import NoSchemas, SchemaValidator
from broker.handlers.records.unpacking_slots import MAX_UNPACKING, UnpackingSlots
from broker.replication.fetch_session import FetchSession
from protocol.records import compression
from storage.config import LogConfig
from tests.harness.asking import batch_of, fetch_request


class Unpacking:
    """A request that has a slot, or waits for one, and never ends."""

    def __init__(self, slots):
        self.produce = DelayedProduce(None, None)
        self.steps = slots.holding(self.produce, (None for _ in repeat(None)))
        next(self.steps)

    @property
    def has_slot(self):
        return self.produce.turn is None or self.produce.turn.done()


@pytest.mark.parametrize("moment", ["in line", "in line and cancelled", "just served"])
def test_a_request_that_waits_for_a_slot_takes_none_with_it(moment):
    async def scenario():
        slots = UnpackingSlots()
        holders = [Unpacking(slots) for _ in range(MAX_UNPACKING)]
        dropped, last = Unpacking(slots), Unpacking(slots)
        assert not dropped.has_slot
        if moment == "in line and cancelled":
            dropped.produce.turn.cancel()
        order = [dropped, holders[0]] if moment == "in line" else [holders[0], dropped]
        order[0].steps.close()
        assert not last.has_slot
        order[1].steps.close()
        assert last.has_slot
        for request in (*holders, last):
            request.steps.close()
        later = [Unpacking(slots) for _ in range(MAX_UNPACKING + 1)]
        assert [request.has_slot for request in later] == [True] * MAX_UNPACKING + [False]

    asyncio.run(scenario())


def test_a_quota_cannot_prolong_a_pause_in_which_a_batch_holds_a_slot_for_its_schemas():
    produce = DelayedProduce(SimpleNamespace(version=9), None)
    batch = memoryview(batch_of(bytes(8 << 20), codec=compression.GZIP))
    config = LogConfig({"confluent.value.schema.validation": "true"})
    validator = SchemaValidator(NoSchemas, SimpleNamespace(now_ms=lambda: 0), 32 << 20)
    steps = validator.check(produce, "t", config, batch)
    next(steps)
    assert produce.is_unpacking
    steps.close()
    assert not produce.is_unpacking


@pytest.mark.parametrize(("session_id", "watching"), [(0, 0), (7, 3)])
def test_a_fetch_stops_watching_unless_its_session_is_kept(session_id, watching):
    session, watchers = FetchSession(None, session_id, False, False), set()
    session.update(fetch_request("t", 0, partitions=range(3)))

    def read():
        with session.busy():
            for entry in session.take_due():
                entry.bind(SimpleNamespace(unwatch=watchers.remove))
                watchers.add(entry)
            yield

    steps = read()
    next(steps)
    steps.close()
    assert len(watchers) == watching
