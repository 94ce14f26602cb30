"""Work in steps gives what the same work gives at once, and no step takes on much."""

import random
import tracemalloc

import pytest

from protocol import apis, codec
from protocol.codec.generated import NUMBERS_IN_A_STEP
from protocol.errors import KafkaError, TooManyElementsError, WireError
from protocol.messages.admin import configs
from protocol.records import compression, legacy, record_walk
from protocol.records.batch import HEADER_BYTES
from protocol.records.record import BatchRecord, build_batch, read_records
from protocol.wire import FEW
from tests.harness.fuzz.long_requests import every_list, long_request

CODECS = range(compression.GZIP, compression.ZSTD + 1)


def run(steps):
    """Return the result of some work, and how many times it could have paused."""
    pauses = 0
    try:
        while True:
            next(steps)
            pauses += 1
    except StopIteration as end:
        return end.value, pauses


def test_every_list_of_every_request_is_read_and_written_in_steps():
    for api, path in every_list():
        version, flexible = api.max_version, api.max_version >= api.first_flexible
        request = long_request(api, path, 400)
        data = codec.encode(request, version, flexible=flexible)
        parts, pauses = run(codec.write_in_steps(request, version, flexible, bytearray()))
        assert (b"".join(parts), pauses >= 3) == (data, True), (api.name, path)
        steps = codec.read_in_steps(api.request, version, flexible, memoryview(data), 0, 1000)
        (decoded, elements), pauses = run(steps)
        assert decoded == codec.decode(api.request, version, data, flexible=flexible)
        tags = path == ("features",)  # a tagged field counts as an element too
        assert (elements, pauses > 0) == (400 + len(path) - 1 + tags, True), (api.name, path)
        with pytest.raises(TooManyElementsError):
            codec.writer(api.request, version, flexible)(request, bytearray(), 399)


def test_a_long_list_of_numbers_is_read_in_steps_and_found_short_if_it_is():
    api, count = apis.ELECT_LEADERS, 5 * NUMBERS_IN_A_STEP + 1
    request = long_request(api, ("topic_partitions", "partitions"), count)
    data = memoryview(codec.encode(request, 1))
    (decoded, _), pauses = run(codec.read_in_steps(api.request, 1, False, data, 0, 2 * count))
    assert (decoded, pauses) == (request, 6)
    with pytest.raises(WireError, match="ends early"):
        run(codec.read_in_steps(api.request, 1, False, data[:-9], 0, 2 * count))


def test_a_list_that_changes_during_a_pause_is_written_as_it_was():
    request = long_request(apis.DESCRIBE_GROUPS, ("groups",), 500)
    data = codec.encode(request, 0)
    steps = codec.write_in_steps(request, 0, False, bytearray())
    next(steps)
    request.groups.clear()
    assert run(steps)[0] == [data]


def test_a_list_past_its_own_limit_is_refused_by_name():
    resource = configs.DescribeConfigsResource(
        resource_type=2, resource_name="t", configuration_keys=["k"] * (FEW + 1)
    )
    data = codec.encode(configs.DescribeConfigsRequest(resources=[resource]), 1)
    with pytest.raises(WireError, match=f"{FEW + 1} configuration_keys in one list"):
        codec.decode(configs.DescribeConfigsRequest, 1, data)


@pytest.mark.parametrize("number", CODECS)
def test_no_step_of_a_decompression_gives_much_more_than_a_mebibyte(number):
    plain = bytes(16 << 20)
    packed, pauses = run(compression.compress_in_steps(number, plain))
    assert pauses >= 256
    steps, sizes = compression.decompress_in_steps(number, packed), [0]
    tracemalloc.start()
    try:
        for _ in steps:
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(map(int.__sub__, sizes[1:], sizes)) < 5 << 20
    assert run(compression.decompress_in_steps(number, packed))[0] == plain


def test_zstd_takes_checksums_and_frames_that_are_to_be_skipped():
    import zstandard

    plain = random.Random(1).randbytes(200_000) + bytes(200_000)
    frame = zstandard.ZstdCompressor(write_checksum=True).compress(plain)
    skipped = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    assert compression.decompress(compression.ZSTD, frame + skipped + frame) == 2 * plain


def test_a_walk_in_steps_agrees_with_a_walk_at_once(monkeypatch):
    for name, value in [("RUN", 40), ("RECORDS", 7), ("HEADERS", 5)]:
        monkeypatch.setattr(record_walk, f"_{name}_IN_A_STEP", value)
    chance, outcomes = random.Random(1), set()

    def outcome(walk):
        try:
            deltas = walk()
        except KafkaError as error:
            return error.message
        return deltas and frozenset(deltas)

    for _ in range(300):
        alike, count = chance.choice([0, 100]), chance.randrange(1, 30)
        records = [BatchRecord(n, 5, None, b"v") for n in range(alike)]
        for n in range(alike, alike + count):
            headers = ((b"h", None),) * chance.choice([0, 0, 1, 12])
            records.append(BatchRecord(n, chance.randrange(300), None, bytes(n % 3), headers))
        body = build_batch(records)[HEADER_BYTES:]
        if chance.random() < 0.5:
            body[chance.randrange(len(body))] = chance.randrange(256)
        given = bytes(body), len(records), False, 60
        at_once = outcome(lambda given=given: record_walk.timestamp_deltas(*given))
        walk = record_walk.timestamp_deltas_in_steps(*given)
        assert outcome(lambda walk=walk: run(walk)[0]) == at_once
        outcomes.add(type(at_once))
    assert outcomes == {str, frozenset, type(None)}


@pytest.mark.parametrize("records", [(20_000, 0), (1, 80_000)], ids=["records", "headers"])
def test_a_walk_pauses_among_many_records_and_among_one_record_s_headers(records):
    count, headers = records
    records = [
        BatchRecord(n, 0, None, bytes(n % 2), ((b"", None),) * headers) for n in range(count)
    ]
    body = bytes(build_batch(records)[HEADER_BYTES:])
    deltas, pauses = run(record_walk.timestamp_deltas_in_steps(body, count, False))
    assert (set(deltas), pauses >= 8) == ({0}, True)


@pytest.mark.parametrize("number", [compression.NONE, compression.GZIP])
def test_message_sets_are_converted_in_steps_both_ways(number):
    records = [BatchRecord(n, 1000 + n, None, b"%d" % n) for n in range(2000)]
    batch = build_batch(records, codec=number)
    message_set, pauses = run(legacy.to_message_set_in_steps(batch, 1, 0))
    assert pauses >= 20
    converted, pauses = run(legacy.to_batch_in_steps(message_set))
    assert (list(read_records(converted)), pauses >= 20) == (records, True)


def test_zstd_batches_that_are_under_way_together_do_not_disturb_each_other():
    plains = [random.Random(seed).randbytes(1000) * 400 for seed in range(2)]
    first, second = (compression.compress(compression.ZSTD, plain) for plain in plains)
    assert compression.decompress(compression.ZSTD, first) == plains[0]
    paused = compression.decompress_in_steps(compression.ZSTD, first)
    next(paused)
    with pytest.raises(WireError, match="cut short"):
        compression.decompress(compression.ZSTD, second[:-9])
    assert compression.decompress(compression.ZSTD, second) == plains[1]
    assert run(paused)[0] == plains[0]
