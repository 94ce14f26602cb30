"""Compaction: its rate and memory, a log's size under steady writes, and many logs at once.

Records have a key of 16 bytes and a value of 34 to 134, in batches of about 16 KB. Rates count the
bytes of keys and values, before compression.
"""

import math
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random

import psutil

from benchmarks.frame import MB, peak_memory_mb, process_cpu_s
from benchmarks.stalls.stage import Stage, case
from protocol.messages import produce
from protocol.messages.admin.configs import (
    IncrementalAlterableConfig,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResource,
)
from protocol.records import compression
from protocol.records.batch import HEADER_BYTES, assemble, batches, read_header
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import base_offset, check, create_topic, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.wire import Wire

TOPIC = "compacted"
RECORD_BYTES = 100
FEW_KEYS = 10_000  # 1 MB of live data
GIVE_UP_AFTER_S = 1800
_KEY = b"key-" + b"#" * 12


def _few(number: int) -> int:
    return number % FEW_KEYS


def _half(number: int) -> int:
    """Every other record stays, so each batch has to be rebuilt."""
    return number if number % 2 else number % (2 * FEW_KEYS)


def _distinct(number: int) -> int:
    """One record in a thousand is superseded."""
    return number if number % 1000 else 0


def _batches(
    keys: Iterable[int], per_batch: int = 150, codec: int = compression.NONE
) -> Iterator[bytearray]:
    """Fill the keys into one batch again and again. What does not fill a batch is left out."""
    chance, now_ms = Random(1), int(time.time() * 1000)
    values = [chance.randbytes(chance.randint(17, 67)).hex().encode() for _ in range(per_batch)]
    model = build_batch(BatchRecord(n, now_ms + n // 20, _KEY, v) for n, v in enumerate(values))
    header = read_header(model)._replace(attributes=codec)
    pattern = bytes(model[HEADER_BYTES:]).replace(b"%", b"%%").replace(_KEY, b"key-%012d")
    for some in zip(*[iter(keys)] * per_batch, strict=False):
        yield assemble(header, compression.compress(codec, pattern % some))


def _metric(broker: Broker, name: str) -> float:
    url = f"http://127.0.0.1:{broker.properties['http.port']}/metrics"
    with urllib.request.urlopen(url, timeout=60) as response:
        lines = response.read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"klamm_{name} "))


def _stored_bytes(broker: Broker) -> int:
    """The size of all files of the first partition, the cleaner's copies among them."""
    while True:
        try:
            return sum(path.stat().st_size for path in (broker.data / f"{TOPIC}-0").iterdir())
        except FileNotFoundError:
            continue


def _stored_records(broker: Broker) -> int:
    paths = broker.data.glob(f"{TOPIC}-*/*.log")
    return sum(header.count_ for path in paths for header, _ in batches(path.read_bytes()))


def _compact_all(broker: Broker, is_done: Callable[[], bool]) -> float:
    """Turn compaction on, for the active segments too. Returns the seconds that it takes."""
    settings = {"cleanup.policy": "compact", "max.compaction.lag.ms": "1"}
    configs = [
        IncrementalAlterableConfig(name=name, config_operation=0, value=value)
        for name, value in settings.items()
    ]
    topic = IncrementalAlterConfigsResource(resource_type=2, resource_name=TOPIC, configs=configs)
    started = time.monotonic()
    with Wire(broker.address) as wire:
        answer = wire.call(IncrementalAlterConfigsRequest(resources=[topic], validate_only=False))
    check(answer.responses[0].error_code, "Turning compaction on")
    while not is_done():
        assert time.monotonic() - started < GIVE_UP_AFTER_S, "Compaction never finished."
        time.sleep(0.1)
    return time.monotonic() - started


def _rate(
    key_of: Callable[[int], int], codec: int, per_batch: int, stage: Stage, records: int
) -> None:
    """One pass over a log whose records are all dirty."""
    records = max(records // per_batch, 1) * per_batch
    broker = stage.broker({"log.cleaner.backoff.ms": 100})
    broker.start()
    create_topic(broker.address, TOPIC)
    written_bytes = 0
    with Wire(broker.address) as wire:
        for batch in _batches(map(key_of, range(records)), per_batch, codec):
            base_offset(wire.call(produce_request(TOPIC, batch, acks=1)))
            written_bytes += len(batch)
    with stage.watch(broker):
        elapsed_s = _compact_all(
            broker, lambda: _metric(broker, "log_cleaner_cleaned_bytes_total") >= written_bytes
        )
    helpers = psutil.Process(broker.pid).children()
    size_mb, cpu_s = records * RECORD_BYTES / MB, sum(process_cpu_s(h.pid) for h in helpers)
    stage.figures["rate, MB/s"] = size_mb / elapsed_s
    stage.figures["rate by the helper's CPU, MB/s"] = size_mb / cpu_s
    stage.figures["the helper's peak memory, MB"] = max(map(peak_memory_mb, helpers))
    is_used = bytearray(records)
    for key in map(key_of, range(records)):
        is_used[key] = 1
    assert _stored_records(broker) == is_used.count(1)


for _name, _key_of, _codec in (
    ("few-keys", _few, compression.NONE),
    ("half-kept", _half, compression.NONE),
    ("distinct-keys", _distinct, compression.NONE),
    ("half-kept-lz4", _half, compression.LZ4),
):
    case(f"compaction-{_name}", size=2_000_000)(partial(_rate, _key_of, _codec, 150))
case("compaction-lone-records", size=100_000)(partial(_rate, _half, compression.NONE, 1))


def _writes(bytes_per_s: float, stage: Stage, total_bytes: int) -> None:
    """Writes go to a compacted topic with 1 MB of live data. All settings are the defaults."""
    broker = stage.broker()
    broker.start()
    create_topic(broker.address, TOPIC, settings={"cleanup.policy": "compact"})
    cycle = list(_batches(map(_few, range(3 * FEW_KEYS)), 1000))
    sent_bytes = count = peak_bytes = 0
    with stage.watch(broker), Wire(broker.address) as wire:
        started = time.monotonic()
        while sent_bytes < total_bytes:
            time.sleep(max(started + sent_bytes / bytes_per_s - time.monotonic(), 0))
            batch = cycle[count % len(cycle)]
            base_offset(wire.call(produce_request(TOPIC, batch, acks=1)))
            sent_bytes, count = sent_bytes + len(batch), count + 1
            if not count % 10:
                peak_bytes = max(peak_bytes, _stored_bytes(broker))
        elapsed_s = time.monotonic() - started
    stage.figures["written, MB/s"] = sent_bytes / MB / elapsed_s
    stage.figures["the log's largest size, MB"] = peak_bytes / MB
    stage.figures["throttled writes"] = _metric(broker, "log_cleaner_throttled_writes_total")


case("compaction-steady-writes", size=800 * MB)(partial(_writes, 40 * MB))
case("compaction-flood", size=2000 * MB)(partial(_writes, math.inf))


@case("compaction-many-logs", size=1000)
def many_logs(stage: Stage, partitions: int) -> None:
    """All partitions of a topic become dirty at once."""
    broker = stage.broker({"log.cleaner.backoff.ms": 100})
    broker.start()
    create_topic(broker.address, TOPIC, partitions)
    [batch] = _batches([0] * 10, 10)
    data = [
        produce.PartitionProduceData(index=index, records=memoryview(batch))
        for index in range(partitions)
    ]
    request = produce_request(TOPIC, batch, acks=1)
    request.topic_data[0].partition_data = data
    with Wire(broker.address) as wire:
        wire.call(request)
    # A scrape's own cost grows with the partitions, so this goes by the file, saved every 5 s.
    checkpoint = broker.data / "cleaner-offset-checkpoint"
    with stage.watch(broker):
        stage.figures["until all are clean, s"] = _compact_all(
            broker,
            lambda: checkpoint.exists() and checkpoint.read_text().count(TOPIC) == partitions,
        )
    assert _stored_records(broker) == partitions
