"""The console's search for records."""

from benchmarks.stalls.control import connect, page, wait_for_metrics
from benchmarks.stalls.stage import Stage, case
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import append, create_topic


@case("search-large-batch", size=80_000_000, ten_times=False)
def search_large_batch(stage: Stage, size_bytes: int) -> None:
    """A search and a download that meet one huge batch, whose leader is another broker."""
    settings = {"message.max.bytes": 2 * size_bytes}
    searcher, leader = (stage.broker(settings, in_cluster=True).start() for _ in range(2))
    wait_for_metrics(searcher, brokers=2)
    create_topic(searcher.address, "t", assignment=[[2]])
    with connect(leader) as wire:
        append(wire, "t", build_batch([BatchRecord(0, 0, None, b"x" * size_bytes + b"needle")]))
    page(searcher, "/api/status")
    with stage.watch(searcher):
        assert f'"size": {size_bytes + 6}' in page(searcher, "/api/records?topic=t&text=needle")
        value = page(searcher, "/api/records/download?topic=t&offset=0&part=value")
    assert value.endswith("needle")
