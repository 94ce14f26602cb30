"""What clients did and saw, and the anomalies that can be read from it.

Every value is unique, and a record without a value is known by its offset. Times are from one
clock. A write that was not acknowledged may have happened, unless it is marked as failed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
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
    leader_epoch: float = inf  # the partition's newest, when it was acknowledged
    transaction: object = None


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
    generation: float = inf


class Share(NamedTuple):
    generation: int
    member: str
    partitions: tuple
    received: float = inf


class Instance(NamedTuple):
    """A producer that took a transactional id, and the times of its InitProducerId."""

    transactional_id: str
    began: float
    ended: float


@dataclass(eq=False)
class Transaction:
    values: list = field(default_factory=list)
    commit_began: float = inf
    committed: bool = False  # and acknowledged
    instance: Instance | None = None
    reads: list = field(default_factory=list)  # the values that it polled, at read_committed
    offsets: dict = field(default_factory=dict)  # of its inputs, sent to the transaction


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
    final_stable: dict = field(default_factory=dict)  # by partition, its LSO and high watermark
    final_transacted: dict = field(default_factory=dict)  # the offsets that transactions left
    fetched_commits: list = field(default_factory=list)  # answers to OffsetFetch, as Commits
    instances: list = field(default_factory=list)
    inputs: list = field(default_factory=list)  # the values that had to be transformed
    outputs: dict = field(default_factory=dict)  # by value, the input that it was made from


def anomalies(history):
    """Pairs of an anomaly's name and its evidence."""
    checks = _commits, _identities, _transactions, _isolation, _zombies, _transformations
    found = [anomaly for check in checks for anomaly in check(history)]
    for name, final in history.final.items():
        sends = [send for send in history.sends if send.partition == name]
        polls = [poll for poll in history.polls if poll.partition == name]
        if name.topic in history.created:
            problems = _resurrections(sends, final, history.created[name.topic])
        else:
            compacted = name.topic in history.compacted
            ends = [end for end in history.ends if end.partition == name]
            problems = [
                *_contents(sends, [*final, *(record for poll in polls for record in poll.records)]),
                *(_compaction(sends, final) if compacted else _losses(sends, polls, final)),
                *_polls(polls, [] if compacted else final),
                *_order(sends),
                *_ends(ends, sends, final, compacted),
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
    for number, poll in enumerate(polls):
        runs[poll.run] += [(number, record.offset) for record in poll.records]
    for run, reads in runs.items():
        for (one, before), (other, after) in pairwise(reads):
            form = "int-" if one == other else ""
            if after <= before:
                yield f"{form}nonmonotonic-poll", f"{run} read {after} after {before}"
            elif before in ranks and after in ranks and ranks[after] > ranks[before] + 1:
                yield f"{form}poll-skip", f"{run} read {after} after {before}"


def _order(sends):
    last = {}
    for send in _acked(sends):
        if send.offset < (before := last.get(send.producer, send)).offset:
            within = send.transaction is not None and send.transaction == before.transaction
            yield "int-nonmonotonic-send" if within else "nonmonotonic-send", send
        last[send.producer] = send
    latest_start = -inf
    for send in sorted(_acked(sends), key=lambda send: send.offset):
        if send.ended < latest_start:
            yield "real-time-inversion", send
        latest_start = max(latest_start, send.began)


def _ends(ends, sends, final, compacted):
    for end in ends:
        earlier = [e for e in ends if e.ended < end.began and e.leader_epoch <= end.leader_epoch]
        acked = [s for s in sends if s.ended < end.began and s.leader_epoch <= end.leader_epoch]
        if any(other.offset > end.offset for other in earlier):
            yield "end-offset-regression", end
        elif any(send.offset >= end.offset for send in _acked(acked)):
            yield "end-offset-regression", f"{end} is below an acknowledged write"
        elif not compacted and end.offset > (final[-1].offset + 1 if final else 0):
            yield "end-offset-regression", f"the log is shorter than {end}"


def _commits(history):
    """OffsetFetch gives the last acknowledged commit, or one that may have come after it."""
    names = dict.fromkeys(commit.partition for commit in history.commits)
    finals = [Commit(name, history.final_commits.get(name), inf) for name in names]
    for answer in (*history.fetched_commits, *finals):
        name = answer.partition
        commits = [c for c in history.commits if c.partition == name and c.began < answer.ended]
        last_acked = max((c.began for c in commits if c.ended < answer.began), default=-inf)
        possible = [commit.offset for commit in commits if commit.ended >= last_acked]
        if answer.offset not in possible and (answer.offset, last_acked) != (None, -inf):
            yield "committed-offset-regression", f"{name} is at {answer.offset}, not in {possible}"


def _identities(history):
    owners = {}
    for generation, member, partitions, _ in history.shares:
        for name in partitions:
            if owners.setdefault((generation, name), member) != member:
                yield "double-ownership", f"{name} in generation {generation}"
    for commit in history.commits:
        newer = [share.received for share in history.shares if share.generation > commit.generation]
        if commit.ended < inf and commit.began > min(newer, default=inf):
            yield "double-ownership", f"a stale generation's {commit} was accepted"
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
    for name, (stable_offset, high_watermark) in history.final_stable.items():
        if stable_offset < high_watermark:
            yield "hanging-transaction", f"{name} is stable to {stable_offset} of {high_watermark}"


def _effective(history):
    """The transactions that were committed, whether or not their producers heard so."""
    final = set(history.final_committed)
    return [t for t in history.transactions if t.committed or not final.isdisjoint(t.values)]


def _isolation(history):
    """Only write-read edges count: Kafka lets transactions' writes interleave in any way."""
    for transaction in history.transactions:
        if own := [value for value in transaction.reads if value in transaction.values]:
            yield "precommitted-read", own
    effective = _effective(history)
    writers = {value: number for number, each in enumerate(effective) for value in each.values}
    read_from = {
        number: {writers[value] for value in each.reads if value in writers} - {number}
        for number, each in enumerate(effective)
    }
    try:
        TopologicalSorter(read_from).prepare()
    except CycleError as cycle:
        yield "G1c", [effective[number] for number in cycle.args[1]]


def _zombies(history):
    for transaction in _effective(history):
        if (own := transaction.instance) and any(
            other.transactional_id == own.transactional_id
            and own.ended < other.began
            and other.ended < transaction.commit_began
            for other in history.instances
        ):
            yield "zombie-commit", transaction


def _transformations(history):
    made = Counter(history.outputs.get(value) for value in history.final_committed)
    for value in history.inputs:
        if made[value] != 1:
            yield "exactly-once-breach", f"{value} has {made[value]} outputs"
    # A transaction with offsets alone leaves no trace by which to tell its outcome.
    doubtful = [t for t in history.transactions if not t.values and t.commit_began < inf]
    effective = _effective(history)
    for name in dict.fromkeys(name for each in history.transactions for name in each.offsets):
        due = max((each.offsets.get(name, -1) for each in effective), default=-1)
        found = history.final_transacted.get(name, -1)
        if found != due and not any(due < found == each.offsets.get(name) for each in doubtful):
            yield "torn-transaction", f"the offset of {name} is {found}, and its outputs say {due}"
