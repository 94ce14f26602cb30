"""Appends several clients' batches to one partition, with as few writes as it can.

Batches that follow each other and raise no question form a run. A run shares one write, one advance
of the high watermark, one wake-up of the fetches that wait, and one request for an fsync. Any other
batch is appended by itself, so each gets the outcome that it would get alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from broker.replication.partition import Partition
from protocol.errors import KafkaError
from protocol.records.batch import Header
from storage.log.log import Appended
from storage.producer_state.accounts import PrincipalAccount
from storage.producer_state.producers import is_next_batch


@dataclass(eq=False, slots=True)
class PendingBatch:
    """A client's batch on its way into a log. It is not part of a transaction."""

    data: memoryview
    acks: int
    account: PrincipalAccount
    header: Header = field(init=False)  # is known once its records have been checked
    outcome: Appended | KafkaError = field(init=False)

    def fail(self, error: KafkaError) -> None:
        """An error's traceback would lead back to this object, and so make a reference cycle."""
        error.__cause__ = error.__context__ = None
        self.outcome = error.with_traceback(None)


def append_in_runs(partition: Partition, batches: list[PendingBatch]) -> None:
    """Append checked batches in their order, and give each its outcome."""
    for run in _runs(partition, batches) if len(batches) > 1 else (batches,):
        if len(run) == 1 or not _append_together(partition, run):
            for batch in run:
                _append_alone(partition, batch)


def _runs(partition: Partition, batches: list[PendingBatch]) -> Iterator[list[PendingBatch]]:
    """Cut batches into runs. The caller must append each before it asks for the next.

    A batch is a run of its own if there is anything to decide about it: it may be a retry, out of
    order, from a fenced producer, or the first from a new one.
    """
    run: list[PendingBatch] = []
    latest: dict[int, Header] = {}  # in this run, by producer id
    for batch in batches:
        header = batch.header
        if (producer_id := header.producer_id) >= 0:
            earlier, producers = latest.get(producer_id), partition.log.producers
            if not (is_next_batch(earlier, header) if earlier else producers.expects(header)):
                yield from (run, [batch]) if run else ([batch],)
                run, latest = [], {}
                continue
            latest[producer_id] = header
        run.append(batch)
    if run:
        yield run


def _append_together(partition: Partition, run: list[PendingBatch]) -> bool:
    """Return False, with nothing done, if the partition cannot take these in one write."""
    data = bytearray().join([batch.data for batch in run])
    headers = [(batch.header, batch.account) for batch in run]
    try:
        appended = partition.append_run_to_leader(data, headers, min([each.acks for each in run]))
    except KafkaError as error:
        for batch in run:
            batch.fail(error)
        return True
    for batch, outcome in zip(run, appended, strict=False):
        batch.outcome = outcome
    return bool(appended)


def _append_alone(partition: Partition, batch: PendingBatch) -> None:
    try:
        batch.outcome = partition.append_records_to_leader(
            batch.data, batch.acks, account=batch.account, from_client=False
        )
    except KafkaError as error:
        batch.fail(error)
