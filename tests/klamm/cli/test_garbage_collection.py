"""Full collections rest for longer as they take longer, and then resume."""

import gc
from types import SimpleNamespace

from klamm.cli import garbage_collection


def test_a_slow_full_collection_is_followed_by_a_rest_that_ends(monkeypatch):
    now_s, settings = [0.0], []
    clock = SimpleNamespace(monotonic=lambda: now_s[0], thread_time=lambda: now_s[0])
    monkeypatch.setattr(garbage_collection, "time", clock)
    monkeypatch.setattr(gc, "set_threshold", lambda *thresholds: settings.append(thresholds))
    pacer, usual = garbage_collection.FullCollectionLimiter(), gc.get_threshold()

    def collect(generation, length_s):
        pacer("start", {"generation": generation})
        now_s[0] += length_s
        pacer("stop", {"generation": generation})
        return settings[-1]

    assert collect(1, 0.25) == usual
    resting = collect(2, 0.25)
    assert resting[:2] == usual[:2]
    assert resting[2] > 1_000_000
    assert collect(0, 12) == resting
    assert collect(0, 1) == usual
