"""The checker finds each planted anomaly, and none in a sound history."""

import pytest

from protocol.names import TopicPartition
from protocol.records.record import BatchRecord
from tests.harness.simulation.history import (
    Commit,
    End,
    History,
    Instance,
    Poll,
    Send,
    Share,
    Transaction,
    anomalies,
)

NAME = TopicPartition("topic", 0)


def record(offset, value, key=b"key"):
    return BatchRecord(offset, 0, key, value)


def sent(value, offset, began, producer="one", **more):
    ended = {} if offset is None else {"ended": began + 1}
    return Send(producer, NAME, (0, b"key", value, ()), began, offset=offset, **ended, **more)


A, B, C = record(0, b"a"), record(1, b"b"), record(5, b"c")
SENDS = [sent(b"a", 0, 0), sent(b"b", 1, 2), sent(b"c", 5, 4)]
UNKNOWN = sent(b"d", None, 6)
COMMITS = [Commit(NAME, 1, 0, 1), Commit(NAME, 2, 2, 3), Commit(NAME, 6, 4)]
DONE = {"transactions": [Transaction([b"x", b"y"], 5, committed=True)]}
DOUBTFUL = {"transactions": [Transaction([b"x", b"y"], 5)]}
BOTH = {"final_committed": [b"x", b"y"]}
OLD, NEW = Instance("id", 0, 1), Instance("id", 2, 3)
NEXT_GENERATION = {"shares": [Share(2, "y", (NAME,), 5)], "final_commits": {NAME: 1}}


def pair(first_reads, second_reads):
    """Two committed transactions, which write x and y."""
    first = Transaction([b"x"], 5, committed=True, reads=first_reads)
    second = Transaction([b"y"], 5, committed=True, reads=second_reads)
    return BOTH | {"transactions": [first, second]}


def committed_by(instance, when, *others):
    transaction = Transaction([b"x", b"y"], when, instance=instance)
    return BOTH | {"transactions": [transaction], "instances": [instance, *others]}


def transformed(final, offset):
    """Two attempts to turn the input at offset 0 into an output."""
    return {
        "transactions": [Transaction([value], 5, offsets={NAME: 1}) for value in (b"x", b"y")],
        "inputs": [b"a"],
        "outputs": {b"x": b"a", b"y": b"a"},
        "final_committed": final,
        "final_transacted": {NAME: offset} if offset else {},
    }


def kinds(final=(A, B, C), sends=SENDS, **more):
    history = History(sends=sends, final={NAME: list(final)}, **more)
    return {kind for kind, _ in anomalies(history)}


@pytest.mark.parametrize(
    "history",
    [
        {"polls": [Poll(1, NAME, [A, B]), Poll(1, NAME, [C]), Poll(2, NAME, [B])]},
        {"sends": [*SENDS, UNKNOWN]},
        {"sends": [*SENDS, UNKNOWN], "final": [A, B, C, record(6, b"d")]},
        {"ends": [End(NAME, 2, 6, 0, 1), End(NAME, 1, 2, 2, 3)]},
        {"commits": COMMITS, "final_commits": {NAME: 2}},
        {"commits": COMMITS, "final_commits": {NAME: 6}},
        {"shares": [Share(1, "x", (NAME,)), Share(2, "y", (NAME,))]},
        {"compacted": {"topic"}, "final": [C]},
        {"created": {"topic": 3.5}, "final": [C]},
        DOUBTFUL,
        DOUBTFUL | BOTH,
        DONE | BOTH | {"committed_reads": [(6, b"x")]},
        pair([], [b"x"]),
        pair([], [b"x"]) | {"final_committed": [b"y", b"x"]},  # a cycle, with a write-write edge
        {  # interleaved, and in both orders: G0
            "transactions": [Transaction([b"a", b"c"], 7), Transaction([b"b"], 7)],
            "sends": [
                sent(b"a", 0, 0, transaction=0),
                sent(b"b", 1, 2, "two", transaction=1),
                sent(b"c", 5, 4, transaction=0),
            ],
            "final_committed": [b"a", b"b", b"c"],
        },
        {"polls": [Poll(1, NAME, [A]), Poll(2, NAME, [C]), Poll(3, NAME, [A])]},
        committed_by(OLD, 2.5, NEW),
        committed_by(NEW, 4, OLD),
        committed_by(OLD, 4, Instance("other", 2, 3)),
        transformed([b"y"], 1),
        {"transactions": [Transaction([], 5, offsets={NAME: 1})], "final_transacted": {NAME: 1}},
        {"final_stable": {NAME: (6, 6)}},
        {"sends": [*SENDS[:2], sent(b"c", 5, 4, leader_epoch=2)], "ends": [End(NAME, 1, 2, 6, 7)]},
        NEXT_GENERATION | {"commits": [Commit(NAME, 1, 4, 6, generation=1)]},
        NEXT_GENERATION | {"commits": [Commit(NAME, 1, 6, generation=1)]},
        {
            "commits": COMMITS,
            "final_commits": {NAME: 2},
            "fetched_commits": [Commit(NAME, 1, 2.5, 4), Commit(NAME, None, 0.5, 2)],
        },
    ],
)
def test_what_kafka_allows_is_no_anomaly(history):
    assert kinds(**history) == set()


@pytest.mark.parametrize(
    ("kind", "history"),
    [
        ("inconsistent-offsets", {"sends": [*SENDS, sent(b"d", 5, 6)]}),
        ("duplicate", {"final": [A, B, C, record(6, b"b")]}),
        ("lost-write", {"final": [A, C]}),
        ("unseen", {"final": [A, B]}),
        ("lost-read", {"sends": [*SENDS, UNKNOWN], "polls": [Poll(1, NAME, [record(6, b"d")])]}),
        ("aborted-read", {"sends": [*SENDS[:2], sent(b"c", None, 4, failed=True)]}),
        ("phantom", {"final": [A, B, C._replace(timestamp=1)]}),
        ("poll-skip", {"polls": [Poll(1, NAME, [A]), Poll(1, NAME, [C])]}),
        ("int-poll-skip", {"polls": [Poll(1, NAME, [A, C])]}),
        ("int-nonmonotonic-poll", {"polls": [Poll(1, NAME, [A, B, A])]}),
        (
            "int-nonmonotonic-send",
            {"sends": [sent(b"b", 1, 0, transaction=0), sent(b"a", 0, 0, transaction=0)]},
        ),
        ("nonmonotonic-poll", {"polls": [Poll(1, NAME, [A, B]), Poll(1, NAME, [B])]}),
        ("nonmonotonic-send", {"sends": [sent(b"b", 1, 0), sent(b"a", 0, 0), SENDS[2]]}),
        ("real-time-inversion", {"sends": [sent(b"a", 0, 9, "two"), *SENDS[1:]]}),
        ("end-offset-regression", {"ends": [End(NAME, 1, 6, 0, 1), End(NAME, 2, 2, 2, 3)]}),
        ("end-offset-regression", {"ends": [End(NAME, 1, 7, 0, 1)]}),
        ("committed-offset-regression", {"commits": COMMITS, "final_commits": {NAME: 1}}),
        ("committed-offset-regression", {"commits": COMMITS}),
        ("double-ownership", {"shares": [Share(1, "x", (NAME,)), Share(1, "y", (NAME,))]}),
        ("producer-id-reuse", {"producer_ids": [1, 2, 1]}),
        ("compaction-loss", {"compacted": {"topic"}, "final": [B]}),
        ("compaction-loss", {"compacted": {"topic"}, "final": []}),
        ("resurrection", {"compacted": {"topic"}, "sends": [*SENDS, sent(None, 6, 6)]}),
        ("resurrection", {"created": {"topic": 3.5}}),
        ("lost-commit", DONE),
        ("torn-transaction", DOUBTFUL | {"final_committed": [b"x"]}),
        ("aborted-read", BOTH | {"transactions": [Transaction([b"x", b"y"])]}),
        ("early-visibility", DONE | BOTH | {"committed_reads": [(4, b"x")]}),
        ("lost-read", DOUBTFUL | {"committed_reads": [(6, b"x")]}),
        ("duplicate", DONE | {"final_committed": [b"x", b"y", b"x"]}),
        ("precommitted-read", pair([b"x"], [])),
        ("G1c", pair([b"y"], [b"x"])),
        ("zombie-commit", committed_by(OLD, 4, NEW)),
        ("hanging-transaction", {"final_stable": {NAME: (1, 6)}}),
        ("exactly-once-breach", transformed([], 0)),
        ("exactly-once-breach", transformed([b"x", b"y"], 1)),
        ("torn-transaction", transformed([b"x"], 0)),
        ("torn-transaction", transformed([], 1)),
        ("double-ownership", NEXT_GENERATION | {"commits": [Commit(NAME, 1, 6, 7, generation=1)]}),
        (
            "end-offset-regression",
            {
                "sends": [*SENDS[:2], sent(b"c", 5, 4, leader_epoch=1)],
                "ends": [End(NAME, 1, 5, 6, 7)],
            },
        ),
        (
            "committed-offset-regression",
            {
                "commits": COMMITS,
                "final_commits": {NAME: 2},
                "fetched_commits": [Commit(NAME, 1, 4, 5)],
            },
        ),
        (
            "committed-offset-regression",
            {
                "commits": COMMITS,
                "final_commits": {NAME: 2},
                "fetched_commits": [Commit(NAME, 6, 1, 2)],
            },
        ),
    ],
)
def test_a_planted_anomaly_is_found(kind, history):
    assert kind in kinds(**history)
