"""Idempotent and transactional producers."""

from protocol import apis
from tests.harness.differential import build
from tests.harness.differential.build import add, add_group, batch, commit_in, end, init, write
from tests.harness.differential.ids import NO_SUCH_MEMBER, NO_SUCH_PRODUCER
from tests.harness.differential.opening import make_producer, make_topic


def _send(t, name, producer, sequence):
    data = batch(producer=producer, sequence=sequence, transactional=True)
    return write((t, 0, data), transactional_id=name)


def _look(pair, t, name):
    pair.call(build.describe_transactions(name))
    pair.call(build.producers((t, 0)))
    pair.call(build.read((t, 0, 0), isolation_level=1), 12)
    pair.call(build.list_offsets((t, 0, -1), isolation_level=1))


def sequences_are_checked(pair):
    t = make_topic(pair, "t")
    producer_id, _ = make_producer(pair)
    for epoch, sequence, count in (
        *((1, 5 + 2 * i, 2) for i in range(7)),
        *((1, sequence, 2) for sequence in (17, 9, 7, 18, 20, 0)),
        (1, 17, 1),
        (0, 19, 1),
        (2, 19, 1),
        (2, 0, 1),
        (1, 19, 1),
        (-1, 1, 1),
    ):
        pair.call(write((t, 0, batch(count, producer=(producer_id, epoch), sequence=sequence))))
    pair.call(build.trim((t, 0, -1)))
    for sequence in (5, 1):
        pair.call(write((t, 0, batch(producer=(producer_id, 2), sequence=sequence))))
    for sequence in ((1 << 31) - 2, 1, 1):
        pair.call(write((t, 0, batch(3, producer=(NO_SUCH_PRODUCER, 0), sequence=sequence))))
    pair.call(build.producers((t, 0), (t, 1), (pair.name("unknown"), 0), ("a/b", 0)))


def a_transaction_ends_in_every_version(pair):
    t, g, name = make_topic(pair, "t"), pair.name("g"), pair.name("x")
    for version in build.versions(apis.INIT_PRODUCER_ID):
        older = min(version, 4)
        response = pair.call(init(name), version)
        producer = response.producer_id, response.producer_epoch
        pair.call(add(name, producer, (t, 0)), version)
        pair.call(_send(t, name, producer, 0))
        pair.call(add_group(name, producer, g), older)
        pair.call(commit_in(name, producer, g, (t, 0, version)), older)
        _look(pair, t, name)
        pair.each(build.committed(g, [(t, 0)], stable=True), since=6)
        pair.call(build.committed(g, None, stable=True))
        for outcome in (version % 2, version % 2, not version % 2):
            pair.call(end(name, producer, bool(outcome)), older)
        _look(pair, t, name)
        pair.call(build.committed(g, None, stable=True))


def the_wrong_producer_is_refused(pair):
    t, g, name = make_topic(pair, "t", 2), pair.name("g"), pair.name("x")
    fenced = make_producer(pair, name)
    producer = make_producer(pair, name)
    pair.each(end(name, producer, True), commit_in(name, producer, g, (t, 0, 1)))
    pair.each(_send(t, name, producer, 0), since=3)
    pair.call(add(name, producer, (t, 0)), 3)
    for sender in (
        (name, fenced),
        (name, (producer[0], 9)),
        (name, (NO_SUCH_PRODUCER, 0)),
        (pair.name("unknown"), producer),
        ("", producer),
    ):
        pair.each(
            add(*sender, (t, 0)),
            add_group(*sender, g),
            end(*sender, False),
            commit_in(*sender, g, (t, 0, 1)),
        )
        pair.each(add(*sender, (t, 0), verify_only=True), since=4)
        pair.each(_send(t, *sender, 0), since=10)
    pair.each(add(name, producer, (t, 0), (t, 1), verify_only=True), since=4)
    for place in ((t, 2), (pair.name("unknown"), 0), ("__consumer_offsets", 0)):
        pair.each(add(name, producer, (t, 0), place))
    pair.call(_send(t, None, producer, 0))
    pair.call(_send(t, name, producer, 0))
    pair.call(write((t, 0, batch(producer=producer, sequence=1))))
    pair.call(add_group(name, producer, g))
    pair.each(
        commit_in(name, producer, g, (t, 0, 1), (t, 2, 1), text="x" * 4097),
        commit_in(name, producer, g, (t, 0, 1), member=NO_SUCH_MEMBER, generation=1),
        commit_in(name, producer, g, (t, 0, 1), generation=1),
        commit_in(name, producer, g),
    )
    _look(pair, t, name)


def a_producer_is_replaced_or_renewed(pair):
    t, name = make_topic(pair, "t"), pair.name("x")
    pair.each(*(init(name, timeout_ms=ms) for ms in (0, -1, 900_001)), init(""), init(timeout_ms=0))
    producer_id, _ = make_producer(pair, name)
    for claimed in (0, 0, 1, 0, 9, -1):
        pair.each(init(name, (producer_id, claimed)), since=3)
    pair.each(init(name, (NO_SUCH_PRODUCER, 0)), init(None, (producer_id, 0)), since=3)
    pair.call(init(pair.name("new"), (NO_SUCH_PRODUCER, 3)))
    producer = make_producer(pair, name)
    pair.call(add(name, producer, (t, 0)), 3)
    pair.call(_send(t, name, producer, 0))
    successor = make_producer(pair, name)
    pair.call(_send(t, name, producer, 1))
    _look(pair, t, name)
    pair.call(add(name, successor, (t, 0)), 3)
    pair.call(init(name, successor))


def a_refused_batch_is_skipped(pair):
    t, name = make_topic(pair, "skipped"), pair.name("x")
    producer = make_producer(pair, name)
    pair.call(_send(t, name, producer, 0))
    pair.call(add(name, producer, (t, 0)), 3)
    pair.call(_send(t, name, producer, 1))


def an_operator_aborts_a_transaction(pair):
    t, name = make_topic(pair, "t"), pair.name("x")
    make_producer(pair, name)
    producer = make_producer(pair, name)
    pair.call(add(name, producer, (t, 0)), 3)
    pair.call(_send(t, name, producer, 0))
    for states in ([], ["Ongoing"], ["ongoing", "Dead", "Empty"]):
        pair.each(build.list_transactions(states), build.list_transactions(states, [producer[0]]))
    pair.call(build.list_transactions(ids=[NO_SUCH_PRODUCER]))
    pair.call(build.list_transactions(duration_filter=build.LONG_MS))
    pair.call(build.describe_transactions(name, name, pair.name("unknown"), ""))
    pair.each(
        build.mark((producer[0], 0), (t, 0)),
        build.mark(producer, (t, 1), (pair.name("unknown"), 0)),
        build.mark(producer, (t, 0), coordinator_epoch=5),
        build.mark(producer, (t, 0), coordinator_epoch=4),
        build.mark((NO_SUCH_PRODUCER, 0), (t, 0), commit=True),
    )
    _look(pair, t, name)
