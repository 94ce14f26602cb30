"""What a log derives from its batches must be what a fresh pass over its files would derive.

The files are read from the drive itself, so that looking meets no fault and warms no cache.
"""

from itertools import accumulate

from protocol.records.batch import batches, crc_matches
from protocol.records.record import read_marker
from storage.producer_state.producers import ProducerStates
from storage.segment.index import OFFSET_ENTRY, TIME_ENTRY


def check_rebuild(machine, log):
    where = f"{log.partition} on {machine.name}"
    contents = [batches_of(machine, segment) for segment in log.segments]
    everything = [item for content in contents for item in content]
    if log.damaged or not all(crc_matches(batch) for _, batch in everything):
        return
    for segment, content in zip(log.segments, contents, strict=True):
        _check_indexes(machine, segment, [header for header, _ in content], where)
    for header, _ in everything:
        if header.base_offset >= log.offsets.log_start_offset:
            epoch = log.epoch_at(header.base_offset)
            assert epoch == header.leader_epoch, f"wrong epoch cache: {where}, {header}"
    # Producers are remembered for longer than the batches that compaction, retention or rot takes.
    if (
        not log.config.compacts
        and sum(h.count_ for h, _ in everything) == log.offsets.log_end_offset
    ):
        _check_producers(log, everything, where)


def batches_of(machine, segment):
    data = bytes(machine.drive.find(segment.file.path).data[: segment.size_bytes])
    return list(batches(memoryview(data)))


def _check_indexes(machine, segment, headers, where):
    where = f"segment {segment.base_offset} of {where}"
    ends = [header.last_offset - segment.base_offset for header in headers]
    *positions, size_bytes = accumulate((header.size_bytes for header in headers), initial=0)
    newest = list(accumulate((header.max_timestamp for header in headers), max))
    assert size_bytes == segment.size_bytes, f"wrong size: {where}"
    assert segment.max_timestamp == max(newest, default=-1), f"wrong newest time: {where}"
    for index, entry, sound in (
        (segment.offset_index, OFFSET_ENTRY, zip(ends, positions, strict=True)),
        (segment.time_index, TIME_ENTRY, zip(newest, ends, strict=True)),
    ):
        entries = _entries(machine, index, entry)
        assert entries == [pair for pair in sound if pair in entries], f"wrong index: {where}"


def _entries(machine, index, entry):
    written = machine.drive.find(index.file.path).data if index._written else b""
    in_memory = list(zip(index._keys, index._values, strict=True))
    return [*entry.iter_unpack(written[: (index.count - len(in_memory)) * entry.size]), *in_memory]


def _check_producers(log, everything, where):
    rebuilt, aborts = ProducerStates(), []
    for header, batch in everything:
        if header.producer_id >= 0:
            marker = read_marker(batch) if header.is_control else None
            if abort := rebuilt.apply(header, header.base_offset, marker, 0):
                aborts.append(abort)
    assert _essence(log.producers) == _essence(rebuilt), f"wrong producer state: {where}"
    indexed = [abort for segment in log.segments for abort in segment.txn_index.since(0)]
    assert indexed == aborts, f"wrong transaction index: {where}"


def _essence(producers):
    return {
        producer_id: (
            p.epoch,
            p.coordinator_epoch,
            p.transaction_offset,
            [b[:4] for b in p.batches],
        )
        for producer_id, p in producers.items()
    }
