"""The quick check of similar records must accept exactly what the plain decoder accepts."""

from random import Random

import pytest

from protocol.errors import KafkaError
from protocol.records import record_walk
from protocol.records.record import BatchRecord
from protocol.steps import at_once
from tests.harness.protocol.samples import NOW_MS
from tests.protocol.records.test_record_walk import decoded, encoded, walked

# Contents are made of bytes that could pass for lengths, so that a misread field often fits.
LENGTH_LIKE = bytes([0, 1, 2, 4, 0x80, 0x82] * 43)[:256]


def similar(chance, count, keys=(3, 4), values=(40, 70), headers=((1, 2),), step_ms=0.1, odd=0.0):
    """Records with keys and values of any of these sizes. A share of them is unlike the others."""

    def content(size):
        return None if size is None else chance.randbytes(size).translate(LENGTH_LIKE)

    def record(number):
        key, value, sizes = chance.choice(keys), chance.choice(values), headers
        timestamp = NOW_MS + int(number * step_ms)
        if chance.random() < odd:
            key, value = chance.choice((key, None, 64)), chance.choice((value, None, 8200))
            sizes = chance.choice((sizes, (), sizes[::-1], [(b or 0, a) for a, b in sizes]))
            timestamp += chance.choice((0, -1, 64, 8192))
        names = [(b"n" * name, content(size)) for name, size in sizes]
        return BatchRecord(number, timestamp, content(key), content(value), names)

    return [record(number) for number in range(count)]


def in_steps(header, body, keyed):
    try:
        deltas = at_once(record_walk.timestamp_deltas_in_steps(body, header.count_, keyed))
    except KafkaError:
        return None
    return deltas and set(deltas)


@pytest.mark.parametrize("seed", range(4))
def test_batches_of_any_shape_are_judged_as_the_decoder_judges_them(seed):
    chance, verdicts = Random(seed), set()
    for _ in range(60):
        header, body = encoded(
            similar(
                chance,
                chance.choice((32, 33, 63, 64, 65, 130)),
                keys=chance.choice([(None,), (0, None), (2,), (1, 5, 63)]),
                values=chance.choice([(None, 0, 3), range(40, 70), (127, 128, 300), (8170, 8185)]),
                headers=chance.choice([(), ((0, None),), ((1, 2), (3, 0)), ((2, 64),)]),
                step_ms=chance.choice((0, 0.1, 2, -2, 200)),
                odd=chance.choice((0, 0.02, 0.3)),
            )
        )
        for changes in (0, *[1] * 10, 2, 3):
            damaged = bytearray(body)
            for _ in range(changes):
                position = chance.randrange(len(damaged))
                byte = damaged[position] ^ chance.choice((1, 2, 0x80, chance.randrange(256)))
                damaged[position : position + 1] = chance.choice([[byte]] * 8 + [[], [0x80, 0]])
            given = header, bytes(damaged), chance.random() < 0.3
            verdict = decoded(*given)
            assert walked(*given) == in_steps(*given) == verdict
            verdicts.add(verdict is None)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    "shape",
    [
        {"values": (0, 1, 2), "keys": (0, 1), "headers": ()},
        {"values": (0, 1, 64), "step_ms": 0},
        {"values": (0, 1, 2), "step_ms": 2.1},
    ],
    ids=["bare", "two widths of length", "two widths of timestamp"],
)
def test_every_changed_byte_and_every_cut_is_judged_as_the_decoder_judges_it(shape):
    chance = Random(1)
    header, body = encoded(similar(chance, 68, **shape))
    for position in range(len(body)):
        assert walked(header, body[:position], False) is None
        for bits in (1, 2, 0x80):
            damaged = bytearray(body)
            damaged[position] ^= bits
            given = header, bytes(damaged), chance.random() < 0.5
            assert walked(*given) == decoded(*given)


@pytest.mark.parametrize("headers", [(), ((6, 16), (11, 55))])
@pytest.mark.parametrize("count", [200, 8300])
def test_similar_records_are_not_left_to_the_general_walk(monkeypatch, headers, count):
    general, walk = [], record_walk._walk

    def counted(body, at, first, last, *rest):
        general.extend(range(first, last))
        return walk(body, at, first, last, *rest)

    monkeypatch.setattr(record_walk, "_walk", counted)
    header, body = encoded(similar(Random(1), count, (None, 9), range(150), headers, step_ms=0.5))
    assert walked(header, body, False) == decoded(header, body, False)
    assert general == [0, 128, 129, *range(8192, count)]  # at 128 the timestamps grow wider


@pytest.mark.parametrize("walk", ["timestamp_deltas", "timestamp_deltas_in_steps"])
def test_the_headers_of_similar_records_count_towards_the_limit(walk):
    body = encoded(similar(Random(1), 100, values=range(50), headers=((1, 1),) * 3))[1]

    def check(max_headers):
        result = getattr(record_walk, walk)(body, 100, False, max_headers)
        return result if isinstance(result, list) else at_once(result)

    assert check(300)
    with pytest.raises(KafkaError, match="over 299 headers"):
        check(299)
