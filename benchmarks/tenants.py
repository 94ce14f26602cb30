"""A quiet client's latency beside a greedy tenant that has a quota, and by itself.

The greedy one ignores the throttle: on several connections it pipelines writes, and reads a
backlog without a pause. Its rates should be within 10% of its quotas, and the quiet client's p99
should stay under twice its usual. By itself, that client is beside an idle tenant.
"""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterator, MutableSequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from threading import Thread

from confluent_kafka import Producer

from benchmarks.brokers import klamm
from benchmarks.frame import MB, Figures, Run, Table, latency_figures
from benchmarks.loads import HEADER, LARGE, SMALL
from benchmarks.replay import pipeline_s, spread
from tests.harness.quotas import set_quotas
from tests.harness.requests import base_offset, create_topic, produce_request, read
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ROUNDS = 3
QUOTA_BYTES_PER_S = 2 * MB
MEASURED_S = 8
CONNECTIONS = 4  # for each direction
IN_FLIGHT = 8
FETCH_BYTES = 64 << 10
PAUSE_S = 0.002
GREEDY = "greedy"


def measure(run: Run) -> Table:
    with klamm(run.directory, {}) as broker:
        for topic in (GREEDY, "quiet"):
            create_topic(broker.address, topic)
        pipeline_s(broker.address, GREEDY, spread([LARGE.batch(16)]), 100)
        with Wire(broker.address) as wire:
            rate = QUOTA_BYTES_PER_S
            set_quotas(
                wire, {"client-id": GREEDY}, producer_byte_rate=rate, consumer_byte_rate=rate
            )
        sides = {"beside it": True, "by itself": False}
        table = Table(*sides)
        run.alternate(table, sides, partial(one_round, broker.address, MEASURED_S * run.scale))
    return table


def one_round(address: str, duration_s: float, crowded: bool) -> Figures:
    options = {"bootstrap.servers": address, "socket.nagle.disable": True, "linger.ms": 0}
    with closing(Producer(options)) as producer:
        write_s(producer)
        with greedy_tenant(address) if crowded else nullcontext([0, 0]) as moved_bytes:
            before, started = list(moved_bytes), time.perf_counter()
            samples_s = []
            while (elapsed_s := time.perf_counter() - started) < duration_s:
                samples_s.append(write_s(producer))
                time.sleep(PAUSE_S)
            allowed_bytes = QUOTA_BYTES_PER_S * elapsed_s
            written, fetched = (100 * (moved_bytes[i] - before[i]) / allowed_bytes for i in (0, 1))
    return {
        "greedy tenant writes, % of its quota": written,
        "greedy tenant reads, % of its quota": fetched,
        **latency_figures("quiet client's write", samples_s),
    }


def write_s(producer: Producer) -> float:
    started = time.perf_counter()
    key, value = random.choice(SMALL.events)
    producer.produce("quiet", value, key, partition=0, headers=[HEADER])
    assert producer.flush(30) == 0, "A write was never acknowledged."
    return time.perf_counter() - started


@contextmanager
def greedy_tenant(address: str) -> Iterator[MutableSequence[int]]:
    """Gives the bytes written and read so far, once the quota that it had saved is spent.

    It has a process of its own, so that its threads do not delay the client that is measured.
    """
    context = multiprocessing.get_context("spawn")
    moved_bytes: MutableSequence[int] = context.RawArray("q", 2)
    process = context.Process(target=be_greedy, args=(address, moved_bytes), daemon=True)
    process.start()
    try:
        eventually(lambda: min(moved_bytes) > 1.2 * QUOTA_BYTES_PER_S)
        yield moved_bytes
        assert process.is_alive(), "The greedy tenant has failed."
    finally:
        process.kill()
        process.join()


def be_greedy(address: str, moved_bytes: MutableSequence[int]) -> None:
    batch = LARGE.batch(16)
    request = produce_request(GREEDY, batch)

    def write(wire: Wire) -> None:
        for _ in range(IN_FLIGHT):
            wire.send(request)
        while True:
            base_offset(wire.receive())
            moved_bytes[0] += len(batch)
            wire.send(request)

    def fetch(wire: Wire) -> None:
        while True:
            size_bytes = len(read(wire, GREEDY, 0, max_bytes=FETCH_BYTES))
            moved_bytes[1] += size_bytes

    works: list[Callable[[Wire], None]] = [write, fetch] * CONNECTIONS
    threads = [Thread(target=work, args=[Wire(address, client_id=GREEDY)]) for work in works]
    for thread in threads:
        thread.start()
    threads[0].join()
