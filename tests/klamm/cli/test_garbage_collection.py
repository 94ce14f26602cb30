"""Collections visit few objects at any size of the heap, and dead cycles do not pile up."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from klamm.cli import garbage_collection
from klamm.cli.garbage_collection import GarbageCollector, is_in_dead_cycle

MOST_VISITED = 60_000


class Connection:
    def __init__(self, server=None):
        self.server, self.callbacks = server, [self.close]

    def close(self):
        self.callbacks.clear()


@pytest.fixture
def heap(monkeypatch):
    """A collector on a clock by which a collection takes 0.4 µs for each object that it visits."""
    visits, usual = [0], gc.get_threshold()

    def count(phase, collection):
        if phase == "start":
            generations = range(collection["generation"] + 1)
            visits.append(sum(len(gc.get_objects(generation)) for generation in generations))

    clock = SimpleNamespace(thread_time=lambda: sum(visits) * 0.4e-6)
    monkeypatch.setattr(garbage_collection, "time", clock)
    gc.freeze()
    gc.collect()  # or the heap that earlier tests left would put off the next full collection
    collector = GarbageCollector()
    gc.set_threshold(*garbage_collection._THRESHOLDS)
    gc.callbacks += collector.on_collection, count
    yield SimpleNamespace(collector=collector, visits=visits)
    del gc.callbacks[-2:]
    gc.set_threshold(*usual)
    gc.unfreeze()


def probe(collector):
    """Act as if the heap had doubled."""
    collector._probe_at_blocks = 0
    for _ in range(garbage_collection._PROBES):
        collector.tick()


def test_no_collection_grows_with_the_heap_and_a_heap_that_is_in_use_is_left_alone(heap):
    connections = [Connection() for _ in range(100_000)]
    probe(heap.collector)
    assert len(connections) > MOST_VISITED > max(heap.visits)


def test_objects_that_replace_frozen_ones_do_not_gather(heap):
    offsets = [[number] for number in range(200_000)]
    for number in range(len(offsets)):
        offsets[number] = [number + 1]
        if not number % 10_000:
            heap.collector.tick()
    gc.collect()
    assert max(heap.visits) < MOST_VISITED


def test_dead_cycles_among_the_frozen_are_collected_and_named(heap, caplog):
    connections = [Connection() for _ in range(50_000)]
    first = weakref.ref(connections[0])
    del connections
    gc.collect()
    assert first()
    probe(heap.collector)
    assert not first()
    assert "dead reference cycles of Connection" in caplog.text


def test_a_cycle_is_dead_only_when_nothing_outside_it_leads_to_it(heap):
    server = SimpleNamespace(connections=[])
    server.connections.append(Connection(server))
    reference = weakref.ref(server.connections[0])
    gc.freeze()
    assert not is_in_dead_cycle(reference)
    callbacks = server.connections.pop().callbacks
    assert not is_in_dead_cycle(reference)
    del callbacks
    assert is_in_dead_cycle(reference)


def test_a_freeze_does_not_disturb_a_thread_that_is_filling_a_tuple(heap, monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def items():
        has_begun.set()
        may_end.wait()
        yield "only"

    def let_it_end():
        may_end.set()
        filling.exception()

    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(tuple, items())
        has_begun.wait()
        monkeypatch.setattr(garbage_collection, "_SAMPLED_ONE_IN", 1)
        monkeypatch.setattr(heap.collector, "_pick", let_it_end)
        heap.collector._freeze()
        assert filling.result() == ("only",)
