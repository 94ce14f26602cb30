"""A search through a million records, by the console's API and the command, beside a producer.

The records are JSON events in six partitions, in batches of the Java producer's 16 KB. The one
that is wanted is the oldest, and each search runs to its end. The broker is started anew for each
search by key: so it checks every batch for damage, and first has to start its helper processes.
The files are in the page cache. Meanwhile librdkafka writes 500 records a second to another topic,
each timed from when it was due to its acknowledgement.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import count, cycle

from confluent_kafka import Producer

from benchmarks.brokers import klamm
from benchmarks.frame import Figures, Run, Table, cpu_s, percentile
from benchmarks.loads import LARGE, SMALL, Event, Load
from protocol.records.batch import HEADER_BYTES, assemble, read_header
from protocol.records.record import BatchRecord, build_batch
from serdes import prefix
from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse
from tests.harness import processes
from tests.harness.http.records import found
from tests.harness.http.support import Port
from tests.harness.ports import free_port
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.security import KLAMM
from tests.harness.servers.registry import Rest, record
from tests.harness.wire import Wire

ROUNDS = 3
_LOADS = {
    "small": SMALL,
    "small-lz4": SMALL.compressed("lz4"),
    "large": LARGE,
    "large-lz4": LARGE.compressed("lz4"),
}
WORKLOADS = [*_LOADS, "avro"]
RECORDS = 1_000_000
PARTITIONS = 6
BATCH_BYTES = 16_384
WRITES_PER_S = 500
LIMITS = {"by key, s": 3.0, "producer's p99 meanwhile, ms": 20.0}

_KEY = "customer-200000"  # like the others, but no other has it
_VALUE = b'{"id":"0badc0de","at":1769999999999,"note":"Parcel left with a neighbour"}'
_DISTINCT_BATCHES = 301


def measure(run: Run) -> Table:
    loads = {name: load for name, load in _LOADS.items() if run.wants(name)}
    limits = {f"{load.name}: {row}": LIMITS[row] for load in loads.values() for row in LIMITS}
    table = Table("klamm", "limit", targets=dict.fromkeys(limits, 1))
    port = Port(klamm(run.directory / "broker", {}))
    for topic, load in loads.items():
        with port.broker as broker:
            create_topic(broker.address, f"beside-{topic}")
            _fill(broker.address, topic, load, run.scaled(RECORDS), _VALUE)
        run.alternate(table, {"klamm": port}, partial(_search_in_every_way, topic, load))
        with port.broker as broker:
            delete_topic(broker.address, topic)
    if run.wants("avro"):
        port.broker.properties["schema.registry.port"] = registry_port = free_port()
        with port.broker as broker:
            _fill_avro(broker.address, Rest(f"127.0.0.1:{registry_port}"), run.scaled(RECORDS))
            run.alternate(table, {"klamm": port}, _search_avro)
    table.add("limit", limits)
    return table


def _fill(address: str, topic: str, load: Load, records: int, wanted: bytes) -> None:
    create_topic(address, topic, PARTITIONS)
    each = load.records_in(BATCH_BYTES)
    batches, first_ms = cycle(load.batches(_DISTINCT_BATCHES, each)), int(time.time() * 1000)
    first_ms -= 3_600_000
    with Wire(address) as wire:
        oldest = BatchRecord(0, first_ms - 1, _KEY.encode(), wanted)
        append(wire, topic, build_batch([oldest]), PARTITIONS - 1)
        for number, batch in zip(range(-(-records // each)), batches, strict=False):
            header, at_ms = read_header(batch), first_ms + 5 * number
            last_ms = at_ms + header.max_timestamp - header.base_timestamp
            header = header._replace(base_timestamp=at_ms, max_timestamp=last_ms)
            append(wire, topic, assemble(header, batch[HEADER_BYTES:]), number % PARTITIONS)


def _fill_avro(address: str, registry: Rest, records: int) -> None:
    schema = record(id="string", at="long", note="string")
    mark = prefix.write_mark(registry.register("avro-value", schema)["id"])
    codec = codec_for(parse(SchemaType.AVRO, schema), {})

    def encoded(value: bytes) -> bytes:
        return mark + codec.from_json(value.decode())

    class AvroLoad(Load):
        @cached_property
        def events(self) -> list[Event]:
            return [each._replace(value=encoded(each.value)) for each in SMALL.events]

    _fill(address, "avro", AvroLoad("avro", SMALL.record_bytes), records, encoded(_VALUE))


def _search_avro(port: Port) -> Figures:
    """Digits may be a part of any number, so as text they have every record decoded."""
    conditions = {
        "text": {"text": "parcel left"},
        "JSON field": {"field": "at=1769999999999"},
        "digits as text": {"text": "1769999999999"},
    }
    search = partial(_find_in_console, port, "avro")
    return {f"Avro: by {n}, s": _timed_s(partial(search, **c)) for n, c in conditions.items()}


def _find_in_console(port: Port, topic: str, **condition: str) -> None:
    [match] = found(port, topic=topic, **condition)
    assert match["value"]["text"] == _VALUE.decode(), match


def _search_in_every_way(topic: str, load: Load, port: Port) -> Figures:
    in_console = partial(_find_in_console, port, topic)

    def by_command() -> None:
        options = "--key", _KEY, "--from-beginning", "--until-end"
        command = [*KLAMM, "consume", topic, *options, "--bootstrap-server", port.broker.address]
        assert processes.run(command).stdout == f"{_VALUE.decode()}\n"

    with port.broker as broker:
        port.api("topics")  # as a user does on the way to the search
        with _producing(broker.address, f"beside-{topic}") as latencies_s:
            before_s = cpu_s([broker])
            figures = {"by key, s": _timed_s(partial(in_console, key=_KEY))}
            used_s = cpu_s([broker]) - before_s
        figures["producer's p99 meanwhile, ms"] = percentile(latencies_s, 99) * 1000
        figures["CPU of the broker and its helpers meanwhile, s"] = used_s
        figures["by text, s"] = _timed_s(partial(in_console, text="parcel left"))
        figures["by JSON field, s"] = _timed_s(partial(in_console, field="id=0badc0de"))
        figures["klamm consume --key, s"] = _timed_s(by_command)
    port.broker.properties["schema.registry.port"] = free_port()
    with port.broker:
        port.api("topics")
        figures["by key, with a schema registry, s"] = _timed_s(partial(in_console, key=_KEY))
    del port.broker.properties["schema.registry.port"]
    return {f"{load.name}: {row}": figure for row, figure in figures.items()}


def _timed_s(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextmanager
def _producing(address: str, topic: str) -> Iterator[list[float]]:
    """Give a list that, after the block, has the latency of each record that was due within it."""
    latencies_s, over = list[float](), threading.Event()
    settings = {"acks": "all", "linger.ms": 0, "socket.nagle.disable": True}

    def acknowledged(due: float, error: object, message: object) -> None:
        assert not error, error
        latencies_s.append(time.perf_counter() - due)

    def produce() -> None:
        schedule = count(time.perf_counter(), 1 / WRITES_PER_S)
        for due, (key, value) in zip(schedule, cycle(SMALL.events)):
            while (wait_s := due - time.perf_counter()) > 0:
                producer.poll(max(wait_s, 0.001))
            producer.produce(topic, value, key, on_delivery=partial(acknowledged, due))
            if over.is_set():
                break
        assert not producer.flush(60)

    with (
        closing(Producer({"bootstrap.servers": address, **settings})) as producer,
        ThreadPoolExecutor(1) as thread,
    ):
        producer.produce(topic, SMALL.events[0].value)
        assert not producer.flush(60)
        producing = thread.submit(produce)
        try:
            yield latencies_s
        finally:
            over.set()
        producing.result()
