"""The checker finds each planted anomaly, and none in a sound history."""

import pytest

from protocol.names import TopicPartition
from protocol.records import Record
from tests.simulation.history import Commit, End, History, Poll, Send, Share, Transaction, anomalies

NAME = TopicPartition("topic", 0)


def record(offset, value, key=b"key"):
    return Record(offset, 0, key, value)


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
        ("poll-skip", {"polls": [Poll(1, NAME, [A, C])]}),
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
    ],
)
def test_a_planted_anomaly_is_found(kind, history):
    assert kind in kinds(**history)
