"""Keeps each of Python's garbage collections short, whatever the size of a broker's heap.

A collection holds the loop while it visits every object that is not frozen, which takes a quarter
of a second with 10,000 partitions. So once a full collection has become slow, its survivors are
frozen, and later ones visit only what is newer.

A frozen object is still freed when its last reference goes, but never as part of a reference cycle.
So whatever can come in great numbers, like a connection or a partition, must break its cycles when
it ends. In case something does not, a sample of the frozen objects is searched for dead cycles
whenever the heap has doubled. Only if it has them is the whole heap collected, with a warning.
"""

import asyncio
import gc
import logging
import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, filterfalse, islice, starmap
from random import Random

log = logging.getLogger(__name__)

_SLOW_S = 0.006  # a full collection that takes this long is followed by a freeze
_YOUNG_PER_FULL_S = 0.002  # young collections that add up to this are followed by a full one
# Python's own would let 85,000 objects gather between two full collections, and these 18,000. The
# first is above what some dozens of waiting requests hold, which saves 5% of their CPU.
_THRESHOLDS = 2500, 1, 1
_TICK_S = 0.2
_BUSY_TICK_S = 0.02  # the time between two ticks while one takes a twentieth of that

_SAMPLED_ONE_IN = 101  # a prime, since objects are made in patterns that repeat
_PROBES = 200  # how many of the sample are searched
_PROBES_PER_TICK = 4
_MIN_DEAD = 3  # so many dead cycles among those are a leak
_MAX_NEIGHBOURS = 500  # how many objects one search visits
_MAX_REFERENCES = 50  # an object with more to it or from it is taken to be shared, and alive
_CONTAINERS = dict, list, set, tuple, deque


class GarbageCollector:
    """Call `start` once, on the loop."""

    def __init__(self) -> None:
        self._began_s = self._young_s = 0.0
        self._sample: list[weakref.ref[object]] = []
        self._random = Random()
        self._probe_at_blocks = 2 * sys.getallocatedblocks()  # a size of the heap
        self._findings: list[str | None] = []  # the type of each probed object, if it is dead

    def start(self) -> None:
        gc.set_threshold(*_THRESHOLDS)
        gc.callbacks.append(self.on_collection)
        self._keep_ticking()

    def _keep_ticking(self) -> None:
        began_s = time.thread_time()
        self.tick()
        is_busy = time.thread_time() - began_s > _BUSY_TICK_S / 20
        delay_s = _BUSY_TICK_S if is_busy else _TICK_S
        asyncio.get_running_loop().call_later(delay_s, self._keep_ticking)

    def on_collection(self, phase: str, collection: Mapping[str, int]) -> None:
        """Python calls this before and after each collection, on whichever thread runs it."""
        if phase == "start":
            self._began_s = time.thread_time()
            return
        took_s = time.thread_time() - self._began_s
        self._young_s = self._young_s + took_s if collection["generation"] < 2 else 0
        if collection["generation"] == 2 and took_s >= _SLOW_S:
            self._freeze()

    def tick(self) -> None:
        """Collect the newest objects, and go on looking for a leak if the heap has doubled.

        Python starts a collection only when more objects have been made than freed. Where new ones
        replace old ones, as committed offsets do, any number of them could gather for the next.
        """
        gc.collect(2 if self._young_s >= _YOUNG_PER_FULL_S else 1)
        if self._findings or (self._sample and sys.getallocatedblocks() >= self._probe_at_blocks):
            self._probe()

    def _freeze(self) -> None:
        sample = self._sample
        for each in _some_objects(self._random.randrange(_SAMPLED_ONE_IN)):
            # Two looks for each addition keep most of the sample alive, without a walk through it.
            self._pick()
            self._pick()
            with suppress(TypeError):  # dicts and lists have no weak references
                sample.append(weakref.ref(each))
        gc.freeze()

    def _pick(self) -> "weakref.ref[object] | None":
        """Return one of the sample, or else drop it if its object has been freed."""
        if not (sample := self._sample):
            return None
        if (reference := sample[at := self._random.randrange(len(sample))])() is not None:
            return reference
        sample[at] = sample[-1]
        sample.pop()
        return None

    def _probe(self) -> None:
        for _ in range(_PROBES_PER_TICK):
            reference = self._pick()
            is_dead = reference and is_in_dead_cycle(reference)
            self._findings.append(_name(reference()) if reference and is_dead else None)
        if len(self._findings) < _PROBES:
            return
        dead, self._findings = Counter(filter(None, self._findings)), []
        if dead.total() < _MIN_DEAD:
            self._probe_at_blocks = sys.getallocatedblocks() * 5 // 4
            return
        names = ", ".join(name for name, _ in dead.most_common(3))
        log.warning("Collecting the whole heap, which holds dead reference cycles of %s", names)
        self._sample = []
        gc.unfreeze()
        gc.collect()
        self._probe_at_blocks = 2 * sys.getallocatedblocks()


def _some_objects(first: int) -> list[object]:
    """Return a sample of the objects that are not frozen, without tuples.

    Another thread may be filling a tuple, and gets a SystemError if anything else refers to it. So
    the list of all objects is made and dropped within one call, in which no other thread can run.
    """
    every = chain.from_iterable(starmap(gc.get_objects, [()]))
    return list(filterfalse(tuple.__instancecheck__, islice(every, first, None, _SAMPLED_ONE_IN)))


def _name(dead: object) -> str:
    return str(getattr(dead, "__qualname__", type(dead).__qualname__))


def is_in_dead_cycle(reference: "weakref.ref[object]") -> bool:
    """Whether only a reference cycle among its near neighbours keeps an object alive.

    It does in small what a collection does: an object that has more references than its neighbours
    account for is alive, and so is all that it leads to.
    """
    objects: list[object] = [reference(), []]  # the list shows what this search adds to each count
    edges = _explore(objects)
    counts = list(map(sys.getrefcount, objects))
    inner = Counter(target for targets in edges for target in targets)
    alive = [at for at, count in enumerate(counts) if count - inner[at] > counts[1]]
    seen = set(alive)
    for at in alive:
        alive += (targets := set(edges[at]) - seen)
        seen |= targets
    return 0 not in seen


def _explore(objects: list[object]) -> list[list[int]]:
    """Add the objects' neighbours to the list. Returns for each the indexes that it refers to."""
    indexes, edges = {id(each): at for at, each in enumerate(objects)}, []
    for each in objects:
        is_large = isinstance(each, _CONTAINERS) and len(each) > _MAX_REFERENCES
        targets = [] if is_large else gc.get_referents(each)[: 2 * _MAX_REFERENCES]
        for target in targets:
            is_own = gc.is_tracked(target) and sys.getrefcount(target) <= _MAX_REFERENCES
            if is_own and id(target) not in indexes and len(objects) < _MAX_NEIGHBOURS:
                indexes[id(target)] = len(objects)
                objects.append(target)
        edges.append([indexes[id(target)] for target in targets if id(target) in indexes])
    return edges
