"""Large logs of the two internal topics, written straight into a stopped broker's files."""

import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from broker.coordinators.groups import records
from broker.coordinators.runtime.runtime import partition_for
from broker.coordinators.transactions import records as transaction_records
from broker.coordinators.transactions.metadata import TxnStatus
from protocol.records.batch import read_header, stamp
from protocol.records.record import BatchRecord, build_batch, build_marker
from storage.directories.meta_properties import CLEAN_MARKER

PARTITIONS = 50
BATCH_RECORDS = 5000
SEGMENT_BYTES = 8 << 20


def now_ms() -> int:
    return int(time.time() * 1000)


def commit_batches(
    group: str,
    partitions: Sequence[int],
    offset: int,
    topic_id: bytes,
    *,
    in_one: int = BATCH_RECORDS,
    producer_id: int = -1,
    time_ms: int | None = None,
) -> Iterator[bytearray]:
    """A group's commits for the topic `t`. With a producer, each batch is a whole transaction."""
    time_ms = now_ms() if time_ms is None else time_ms
    value = records.offset_value(
        records.OffsetCommitValue(offset=offset, metadata="", commit_timestamp=time_ms)
    )
    prefix, headers = records.offset_key(group, "t", 0)[:-4], records.offset_headers(topic_id)
    for start in range(0, len(partitions), in_one):
        some = [
            BatchRecord(number, now_ms(), prefix + struct.pack(">i", index), value, headers)
            for number, index in enumerate(partitions[start : start + in_one])
        ]
        if producer_id < 0:
            yield build_batch(some)
        else:
            yield build_batch(some, producer_id=producer_id, producer_epoch=0, transactional=True)
            yield build_marker(producer_id, 0, True, 0, now_ms())


def group_batch(group: str, members: int, session_ms: int = 45_000) -> bytearray:
    """A classic group at generation 1, whose members are called m0, m1 and so on."""
    stored = [
        records.GroupMetadataMember(
            id=f"m{number}",
            client_id="c",
            client_host="/127.0.0.1",
            rebalance_timeout_ms=session_ms,
            session_timeout_ms=session_ms,
        )
        for number in range(members)
    ]
    value = records.GroupMetadataValue(
        protocol_type="consumer",
        generation=1,
        protocol="range" if members else None,
        leader="m0" if members else None,
        current_state_timestamp=now_ms(),
        members=stored,
    )
    key = records.group_key(group)
    return build_batch([BatchRecord(0, now_ms(), key, records.group_value(value))])


def transaction_batch(txn_id: str, status: TxnStatus) -> bytearray:
    key, value = transaction_records.write_key(txn_id), transaction_records.write_value(status)
    return build_batch([BatchRecord(0, now_ms(), key, value)])


def write_logs(
    data: Path,
    topic: str,
    keys: Iterable[str],
    batches_of: Callable[[str], Iterable[bytearray]],
    repeats: int = 1,
) -> None:
    """Fill an empty internal topic. Each partition's batches are written `repeats` times over.

    The directory is left as after a crash, so that the next start indexes the segments.
    """
    by_partition = defaultdict(list)
    for key in keys:
        by_partition[partition_for(key, PARTITIONS)].append(key)
    for index, its_keys in by_partition.items():
        folder = data / f"{topic}-{index}"
        for path in folder.glob("0*"):
            path.unlink()
        found = [(b, read_header(b).count_) for key in its_keys for b in batches_of(key)]
        base_offset, offset, segment = 0, 0, bytearray()
        for _ in range(repeats):
            for batch, count in found:
                if len(segment) + len(batch) > SEGMENT_BYTES:
                    (folder / f"{base_offset:020}.log").write_bytes(segment)
                    base_offset, segment = offset, bytearray()
                stamp(batch, offset, 0)
                segment += batch
                offset += count
        (folder / f"{base_offset:020}.log").write_bytes(segment)
    (data / CLEAN_MARKER).unlink(missing_ok=True)
