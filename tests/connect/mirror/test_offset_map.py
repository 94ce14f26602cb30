"""The map against a plain dictionary of every record's offsets."""

import random

import pytest

from connect.mirror.offset_map import PAGE_RUNS, Draft, Head, Page, PartitionOffsetMap


class Stored:
    """A map, and the topic that it is a replay of."""

    def __init__(self):
        self.map = PartitionOffsetMap()
        self.log = []
        self.draft = Draft(self.map, Head(bytes(16), bytes(16), 0, 0, 0))

    def commit(self):
        for start, value in self.draft.take_entries():
            if start is None:
                self.map.head = Head.decode(value)
            else:
                self.map.put_page(start, value and Page.decode(value), len(self.log))
            self.log.append(value)

    def open(self, page):
        return Page.decode(self.log[page]) if isinstance(page, int) else page

    def translate(self, offset):
        target = self.open(self.map.page_for(offset)).target_of(offset)
        return self.map.head.end if target is None else target


@pytest.mark.parametrize("seed", range(6))
def test_each_offset_leads_to_the_next_record_that_was_copied(seed):
    rng, stored, copied = random.Random(seed), Stored(), {}
    source = target = 0
    for _ in range(700):
        source += rng.choice((0, 0, 1, 5))
        target += rng.choice((0, 0, 0, 300))
        length = rng.randint(1, 3)
        stored.draft.add(source, target, length)
        copied.update((source + step, target + step) for step in range(length))
        source, target = source + length, target + length
        if rng.random() < 0.1:
            stored.commit()
            target += 1
            if rng.random() < 0.2:  # a restart
                stored.draft = Draft(stored.map)
        if rng.random() < 0.005:  # the source loses its tail
            source = rng.choice(list(copied)[len(copied) // 3 :]) + 1
            stored.draft.rewind(source)
            copied = {offset: copy for offset, copy in copied.items() if offset < source}
    stored.commit()
    expected = target if not copied else stored.map.head.end
    for offset in range(source + 3, -1, -1):
        expected = copied.get(offset, expected)
        assert stored.translate(offset) == expected, offset


def filled(runs):
    stored = Stored()
    for number in range(runs):
        stored.draft.add(10 * number, 11 * number, 10)
        stored.commit()
    return stored


def test_batches_that_follow_on_both_sides_share_a_run():
    stored = Stored()
    for offset in range(0, 100_000, 100):
        stored.draft.add(offset, offset + 7, 100)
    stored.commit()
    assert list(stored.map.head.page.runs()) == [(0, 7, 100_000)]


def test_pages_go_when_the_target_has_deleted_their_records_or_they_are_too_many():
    stored = filled(5 * PAGE_RUNS + 1)
    assert not stored.draft.prune(11 * PAGE_RUNS - 2, 10**6)
    assert stored.draft.prune(11 * PAGE_RUNS - 1, 10**6)
    stored.commit()
    assert stored.map.page_for(10 * PAGE_RUNS - 1) is None
    assert stored.translate(10 * PAGE_RUNS) == 11 * PAGE_RUNS
    stored.draft.prune(0, 2 * PAGE_RUNS)
    stored.commit()
    assert list(stored.map.starts) == [30 * PAGE_RUNS, 40 * PAGE_RUNS]


@pytest.mark.parametrize(("target_end", "source"), [(0, 0), (5, 5), (11, 10), (2203, 2003)])
def test_the_end_of_a_truncated_target_leads_back_to_the_source(target_end, source):
    stored = filled(3 * PAGE_RUNS)
    assert stored.open(stored.map.page_with(target_end)).source_after(target_end) == source
