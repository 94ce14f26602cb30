"""What clients did and saw, and the anomalies that can be read from it.

Every value is unique, and a record without a value is known by its offset. Times are from one
clock. A write that was not acknowledged may have happened, unless it is marked as failed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import NamedTuple

from protocol.names import TopicPartition


@dataclass
class Send:
    producer: str
    partition: TopicPartition
    content: tuple  # timestamp, key, value and headers
    began: float
    ended: float = inf  # when it was acknowledged
    offset: int | None = None
    failed: bool = False


class Poll(NamedTuple):
    run: object  # a consumer between two seeks or rebalances
    partition: TopicPartition
    records: list


class End(NamedTuple):
    """An answer to ListOffsets. A deposed leader may give an old one, under its old epoch."""

    partition: TopicPartition
    leader_epoch: int
    offset: int
    began: float
    ended: float


@dataclass
class Commit:
    partition: TopicPartition
    offset: int
    began: float
    ended: float = inf


class Share(NamedTuple):
    generation: int
    member: str
    partitions: tuple


@dataclass
class Transaction:
    values: list = field(default_factory=list)
    commit_began: float = inf
    committed: bool = False  # and acknowledged


@dataclass
class History:
    sends: list = field(default_factory=list)  # each producer's in its own order
    polls: list = field(default_factory=list)
    ends: list = field(default_factory=list)
    commits: list = field(default_factory=list)
    shares: list = field(default_factory=list)
    producer_ids: list = field(default_factory=list)
    compacted: set = field(default_factory=set)  # topics
    created: dict = field(default_factory=dict)  # for a topic that gets deleted, its last creation
    final: dict = field(default_factory=dict)  # by partition, all its records after healing
    final_commits: dict = field(default_factory=dict)
    transactions: list = field(default_factory=list)
    committed_reads: list = field(default_factory=list)  # pairs of a time and a value
    final_committed: list = field(default_factory=list)  # the values at read_committed


def anomalies(history):
    """Pairs of an anomaly's name and its evidence."""
    found = [*_commits(history), *_identities(history), *_transactions(history)]
    for name, final in history.final.items():
        sends = [send for send in history.sends if send.partition == name]
        polls = [poll for poll in history.polls if poll.partition == name]
        if name.topic in history.created:
            problems = _resurrections(sends, final, history.created[name.topic])
        else:
            compacted = name.topic in history.compacted
            problems = [
                *_contents(sends, [*final, *(record for poll in polls for record in poll.records)]),
                *(_compaction(sends, final) if compacted else _losses(sends, polls, final)),
                *_polls(polls, [] if compacted else final),
                *_order(sends),
                *_ends([end for end in history.ends if end.partition == name], final, compacted),
            ]
        found += [(kind, f"{name}: {evidence}") for kind, evidence in problems]
    return found


def _acked(sends):
    return [send for send in sends if send.offset is not None]


def _contents(sends, records):
    by_content = {send.content: send for send in sends}
    seen = [(send.offset, send.content) for send in _acked(sends)]
    for record in records:
        if not (send := by_content.get(record[1:])):
            yield "phantom", record
        elif send.failed:
            yield "aborted-read", record
        seen.append((record.offset, record[1:]))
    at_offset, of_content = {}, {}
    for offset, content in dict.fromkeys(seen):
        if at_offset.setdefault(offset, content) != content:
            yield "inconsistent-offsets", f"{offset} holds {at_offset[offset]} and {content}"
        if of_content.setdefault(content, offset) != offset:
            yield "duplicate", f"{content} is at {of_content[content]} and {offset}"


def _losses(sends, polls, final):
    kept = {record[1:] for record in final}
    last = final[-1].offset if final else -1
    for send in _acked(sends):
        if send.content not in kept:
            yield "lost-write" if send.offset <= last else "unseen", send
    for record in dict.fromkeys(record for poll in polls for record in poll.records):
        if record[1:] not in kept:
            yield "lost-read", record


def _compaction(sends, final):
    """Each key's last acknowledged write stands, unless a later one does."""
    newest = {record.key: record.offset for record in final}
    acked = {send.content[1]: send for send in sorted(_acked(sends), key=lambda s: s.offset)}
    doubtful_deletes = {s.content[1] for s in sends if s.offset is None and s.content[2] is None}
    for key, send in acked.items():
        deleted = send.content[2] is None
        if key in newest and newest[key] < send.offset:
            yield "resurrection" if deleted else "compaction-loss", send
        elif key not in newest and not deleted and key not in doubtful_deletes:
            yield "compaction-loss", send


def _resurrections(sends, final, created):
    earlier = {send.content for send in sends if send.ended < created}
    return [("resurrection", record) for record in final if record[1:] in earlier]


def _polls(polls, final):
    ranks = {record.offset: rank for rank, record in enumerate(final)}
    runs = defaultdict(list)
    for poll in polls:
        runs[poll.run] += [record.offset for record in poll.records]
    for run, offsets in runs.items():
        for before, after in pairwise(offsets):
            if after <= before:
                yield "nonmonotonic-poll", f"{run} read {after} after {before}"
            elif before in ranks and after in ranks and ranks[after] > ranks[before] + 1:
                yield "poll-skip", f"{run} read {after} after {before}"


def _order(sends):
    last = {}
    for send in _acked(sends):
        if send.offset < last.get(send.producer, -1):
            yield "nonmonotonic-send", send
        last[send.producer] = send.offset
    latest_start = -inf
    for send in sorted(_acked(sends), key=lambda send: send.offset):
        if send.ended < latest_start:
            yield "real-time-inversion", send
        latest_start = max(latest_start, send.began)


def _ends(ends, final, compacted):
    for end in ends:
        earlier = [e for e in ends if e.ended < end.began and e.leader_epoch <= end.leader_epoch]
        if any(other.offset > end.offset for other in earlier):
            yield "end-offset-regression", end
        elif not compacted and end.offset > (final[-1].offset + 1 if final else 0):
            yield "end-offset-regression", f"the log is shorter than {end}"


def _commits(history):
    by_partition = defaultdict(list)
    for commit in history.commits:
        by_partition[commit.partition].append(commit)
    for name, commits in by_partition.items():
        last_acked = max((c.began for c in commits if c.ended < inf), default=None)
        possible = [c.offset for c in commits if last_acked is None or c.ended >= last_acked]
        found = history.final_commits.get(name)
        if found not in possible and (found, last_acked) != (None, None):
            yield "committed-offset-regression", f"{name} is at {found}, not one of {possible}"


def _identities(history):
    owners = {}
    for generation, member, partitions in history.shares:
        for name in partitions:
            if owners.setdefault((generation, name), member) != member:
                yield "double-ownership", f"{name} in generation {generation}"
    for producer_id, count in Counter(history.producer_ids).items():
        if count > 1:
            yield "producer-id-reuse", producer_id


def _transactions(history):
    final = Counter(history.final_committed)
    owners = {value: each for each in history.transactions for value in each.values}
    for when, value in [*history.committed_reads, *((inf, value) for value in final)]:
        if value not in owners:
            yield "phantom", value
        elif owners[value].commit_began == inf:
            yield "aborted-read", value
        elif when < owners[value].commit_began:
            yield "early-visibility", value
        elif value not in final:
            yield "lost-read", value
    yield from (("duplicate", value) for value, count in final.items() if count > 1)
    for transaction in history.transactions:
        present = [value in final for value in transaction.values]
        if any(present) and not all(present):
            yield "torn-transaction", transaction
        elif transaction.committed and not all(present):
            yield "lost-commit", transaction
