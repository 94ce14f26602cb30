"""Incremental fetch sessions, as a consumer sees them."""

import pytest

from protocol.errors import Code
from protocol.messages import fetch
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import FETCH_BY_NAME, append, create_topic
from tests.harness.wire import Wire

BATCH = build_batch([BatchRecord(0, 1_700_000_000_000, None, b"value", ())])


class Session:
    def __init__(self, broker, topic):
        self.wire, self.topic = Wire(broker.address), topic
        self.id = self.epoch = 0

    def send(self, offsets=None, forget=(), **options):
        wanted = [
            fetch.FetchPartition(partition=index, fetch_offset=offset, partition_max_bytes=1000)
            for index, offset in (offsets or {}).items()
        ]
        request = fetch.FetchRequest(
            **{"max_wait_ms": 0, "min_bytes": 1, **options},
            session_id=self.id,
            session_epoch=self.epoch,
            topics=[fetch.FetchTopic(topic=self.topic, partitions=wanted)],
            forgotten_topics_data=[fetch.ForgottenTopic(topic=self.topic, partitions=forget)],
        )
        self.wire.send(request, FETCH_BY_NAME)

    def receive(self):
        """How many batches came for each partition that was listed, or the error."""
        response = self.wire.receive()
        self.id, self.epoch = response.session_id, self.epoch + 1
        listed = [partition for topic in response.responses for partition in topic.partitions]
        return response.error_code or {
            p.partition_index: len(p.records) // len(BATCH) for p in listed
        }

    def fetch(self, offsets=None, forget=(), **options):
        self.send(offsets, forget, **options)
        return self.receive()


@pytest.fixture
def session(broker, topic):
    create_topic(broker.address, topic, 3)
    session = Session(broker, topic)
    with session.wire:
        assert session.fetch({0: 0, 1: 0, 2: 0}) == {0: 0, 1: 0, 2: 0}
        assert session.id
        yield session


@pytest.fixture
def write(broker, topic):
    with Wire(broker.address) as wire:
        yield lambda partition: append(wire, topic, BATCH, partition)


def test_only_partitions_with_news_are_listed(session, write):
    assert session.fetch() == {}
    write(1)
    assert session.fetch() == {1: 1}
    assert session.fetch({1: 1}) == {}


def test_records_come_again_until_the_client_moves_on(session, write):
    write(1)
    assert session.fetch() == session.fetch() == {1: 1}


def test_a_waiting_fetch_is_woken_by_a_partition_that_it_did_not_name(session, write):
    session.send(max_wait_ms=600_000)
    write(2)
    assert session.receive() == {2: 1}


def test_a_forgotten_partition_is_left_out(session, write):
    assert session.fetch(forget=[1]) == {}
    write(1)
    assert session.fetch() == {}


def test_partitions_take_turns_under_a_byte_limit(session, write):
    for partition in (0, 1, 2):
        write(partition)
    turns = [session.fetch(max_bytes=1) for _ in range(3)]
    assert sorted(index for turn in turns for index, count in turn.items() if count) == [0, 1, 2]


def test_a_wrong_epoch_is_refused(session):
    session.epoch += 1
    assert session.fetch() == Code.INVALID_FETCH_SESSION_EPOCH


def test_a_closed_session_is_gone(session):
    closed, session.epoch = session.id, -1
    assert (session.fetch({0: 0}), session.id) == ({0: 0}, 0)
    session.id, session.epoch = closed, 1
    assert session.fetch() == Code.FETCH_SESSION_ID_NOT_FOUND


def test_without_a_free_slot_every_partition_is_listed_each_time(new_broker, topic):
    broker = new_broker({"max.incremental.fetch.session.cache.slots": 0})
    create_topic(broker.address, topic, 2)
    session = Session(broker, topic)
    with session.wire:
        assert (session.fetch({0: 0, 1: 0}), session.id) == ({0: 0, 1: 0}, 0)
