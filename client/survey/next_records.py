"""Finds the next record at an offset by fetching, for brokers that lack `Survey.next_records`."""

from functools import partial
from itertools import islice

from client.consumer.batches import BatchIterator, fetch_once
from client.survey.survey import NextRecord, Survey
from protocol import extensions
from protocol.errors import WireError
from protocol.names import TopicPartition

_FETCH_BYTES = 16 << 10


async def fetch_next_record(
    survey: Survey, leader: int, name: TopicPartition, topic_id: bytes, offset: int
) -> NextRecord:
    """Read the batches' headers, which needs the permission Read. Raises KafkaError or OSError."""
    call = partial(survey.call, leader)
    batches_left, read_committed = extensions.NEXT_RECORD_BATCHES, True
    while batches_left:
        fetched = await fetch_once(call, name, topic_id, offset, _FETCH_BYTES, read_committed)
        if offset >= fetched.high_watermark:
            break
        if read_committed and offset >= fetched.last_stable_offset:
            read_committed = False  # the records of an open transaction are unread too
            continue
        before = offset
        try:
            for header, _, is_visible in islice(BatchIterator(fetched), batches_left):
                if is_visible and header.count_ and header.last_offset >= offset:
                    return NextRecord(max(offset, header.base_offset), header.timestamp_at(offset))
                offset, batches_left = max(offset, header.last_offset + 1), batches_left - 1
        except WireError:
            break
        if offset == before:
            break
    return NextRecord(offset)
