"""What a broker has stored, read straight from its segment files."""

from protocol.records.batch import Header, batches
from tests.harness.servers.server import Server


def stored_batches(
    broker: Server, topic: str, partition: int = 0
) -> list[tuple[Header, memoryview]]:
    """Every whole batch of one partition, in order."""
    segments = sorted((broker.data / f"{topic}-{partition}").glob("*.log"))
    return [batch for segment in segments for batch in batches(segment.read_bytes())]
