"""A read_committed fetch lists a bounded number of aborts, and a backlog lists each about once."""

from contextlib import closing

from benchmarks.stalls.reads import aborted, broker_with_log, read_committed
from benchmarks.stalls.stage import Stage
from tests.harness.wire import Wire

COUNT = 5000


def test_a_backlog_of_aborts_is_fetched_in_bounded_responses(tmp_path):
    with closing(Stage(tmp_path)) as stage:
        broker = broker_with_log(stage, aborted(COUNT))
        with Wire(broker.address) as wire:
            offset, listed = read_committed(wire, 0, 1024)
            assert listed == offset // 2 < 10
            offset, counts = 0, []
            while offset < 2 * COUNT + 2:
                offset, listed = read_committed(wire, offset, 50 << 20)
                counts.append(listed)
    assert counts == [2048, 2048, COUNT - 4096]
