"""Finds the transactional batches of a Produce, and checks each against its transaction."""

from broker.coordinators.transactions.verification import VerificationGuard
from broker.replication.partition import Partition
from host.time_slice import Steps
from protocol.errors import Code, KafkaError
from protocol.messages.produce import ProduceRequest
from protocol.records.batch import HEADER_BYTES, MAGIC, Header, read_header

_BATCHES_IN_A_STEP = 64


def transactional_batches(request: ProduceRequest) -> Steps[list[tuple[str, int, Header]]]:
    """Return the topic, the partition and the header of each transactional batch."""
    found, count = [], 0
    for topic in request.topic_data:
        for data in topic.partition_data or (None,):
            if data and data.records and (header := transactional_header(data.records)):
                found.append((topic.name, data.index, header))
            if not (count := count + 1) % _BATCHES_IN_A_STEP:
                yield
    return found


def transactional_header(batch: memoryview) -> Header | None:
    """Return a batch's header if it is transactional."""
    if len(batch) < HEADER_BYTES:
        return None
    header = read_header(batch)
    return header if header.magic == MAGIC and header.is_transactional else None


def check_transaction(
    request: ProduceRequest,
    guard: VerificationGuard | None,
    partition: Partition,
    batch: memoryview,
) -> None:
    """Raise KafkaError for a transactional batch that is not part of an open transaction."""
    if not (header := transactional_header(batch)):
        return  # it is malformed, and the append will say so
    if request.transactional_id is None:
        problem = "A transactional batch needs a request with a transactional id."
        raise KafkaError(Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, problem)
    if guard and header.producer_id >= 0:
        guard.confirm(partition, (header.producer_id, header.producer_epoch), header.base_sequence)
