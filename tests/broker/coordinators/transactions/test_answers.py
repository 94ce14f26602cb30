"""What each request is answered. Every test runs against Apache Kafka too, so the codes are its."""

import pytest

from protocol.errors import Code
from protocol.messages.admin.transaction_admin import ListTransactionsRequest
from tests.harness.groups.requests import Requests
from tests.harness.requests import create_topic, end_offset
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.transactions.session import (
    Session,
    committed_values,
    fetch_committed,
    patiently,
    produced,
    producers,
    stable_offset,
)
from tests.harness.wire import Wire

PROPERTIES = {
    "transaction.state.log.num.partitions": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,  # Kafka's alone
}


@pytest.fixture(scope="module", params=[Broker, pytest.param(Kafka, marks=pytest.mark.conformance)])
def server(request, tmp_path_factory):
    running = request.param(tmp_path_factory.mktemp("server"), PROPERTIES).start()
    yield running
    running.kill()


@pytest.fixture
def wire(server):
    with Wire(server.address) as connection:
        yield connection


@pytest.fixture
def session(server, wire, topic):
    create_topic(server.address, topic, 2)
    return Session(wire, topic).start()


def test_records_show_once_committed_and_never_if_aborted(session, wire, topic):
    session.write(b"aborted")
    session.finish(False)
    session.write(b"committed")
    assert (stable_offset(wire, topic), end_offset(wire, topic)) == (2, 3)
    assert committed_values(wire, topic) == []
    session.finish(True)
    assert committed_values(wire, topic) == [b"committed"]
    [aborted] = fetch_committed(wire, topic).aborted_transactions
    assert (aborted.producer_id, aborted.first_offset) == (session.producer_id, 0)
    assert stable_offset(wire, topic) == 4


def test_bad_arguments_of_init(session, wire, topic):
    for timeout_ms in (-1, 0, 900_001):
        assert session.init(timeout_ms=timeout_ms) == Code.INVALID_TRANSACTION_TIMEOUT
    assert session.init(timeout_ms=900_000) == Code.NONE
    assert session.init(claim=(session.producer_id, -1)) == Code.INVALID_REQUEST
    assert session.init(claim=(-1, 0)) == Code.INVALID_REQUEST
    assert Session(wire, topic, "").init(timeout_ms=0) == Code.INVALID_REQUEST


def test_raising_an_epoch_is_safe_to_retry(session):
    first = session.identity
    for _ in range(2):
        assert session.init(claim=first) == Code.NONE
        assert session.identity == (first[0], 1)
    assert session.init(claim=session.identity) == Code.NONE
    assert session.init(claim=first) == Code.PRODUCER_FENCED
    assert session.init(claim=(first[0] + 1, 2)) == Code.PRODUCER_FENCED


def test_a_forgotten_id_gets_a_new_producer_id_whatever_it_claims(session, wire, topic):
    other = Session(wire, topic).start(claim=(session.producer_id, 7))
    assert other.producer_id != session.producer_id
    assert other.epoch == 0


def test_a_successor_aborts_the_open_transaction(session, wire, topic):
    session.write(b"zombie")
    successor = session.successor()
    assert successor.identity == (session.producer_id, 2)
    assert session.produce() == Code.INVALID_PRODUCER_EPOCH
    successor.write(b"successor")
    successor.finish(True)
    assert committed_values(wire, topic) == [b"successor"]


def test_a_fenced_producer_is_told_in_the_words_of_its_version(session):
    session.open_offsets()
    session.successor()
    old, new = Code.INVALID_PRODUCER_EPOCH, Code.PRODUCER_FENCED
    assert [session.add(version=v) for v in range(4)] == [old, old, new, new]
    assert [session.add_offsets(v) for v in range(5)] == [old, old, new, new, new]
    assert [session.end(True, v) for v in range(5)] == [old, old, new, new, new]
    assert [session.init(v, claim=session.identity) for v in (3, 4, 5)] == [old, new, new]
    assert [session.produce(version=v) for v in range(3, 12)] == [old] * 9
    assert [session.commit_offset(1, v) for v in range(5)] == [old] * 5
    assert session.verify(0) == {0: new}


def test_an_epoch_from_the_future_is_fenced(session):
    assert session.add(producer_epoch=5) == Code.PRODUCER_FENCED
    session.write()
    assert session.end(True, producer_epoch=5) == Code.PRODUCER_FENCED


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"producer_id": 999_999}, Code.INVALID_PRODUCER_ID_MAPPING),
        ({"transactional_id": "unknown"}, Code.INVALID_PRODUCER_ID_MAPPING),
        ({"transactional_id": ""}, Code.INVALID_REQUEST),
    ],
)
def test_an_unknown_producer_is_refused(session, wrong, code):
    session.open_offsets()
    assert session.add(**wrong) == code
    assert session.add_offsets(**wrong) == code
    assert session.end(True, **wrong) == code
    assert session.produce(**wrong) == code
    assert session.commit_offset(1, **wrong) == code


def test_only_an_open_transaction_ends_but_an_end_may_be_repeated(session):
    assert session.end(True) == session.end(False) == Code.INVALID_TXN_STATE
    for commit in (True, False):
        session.write()
        session.finish(commit)
        assert session.end(commit) == Code.NONE
        assert session.end(not commit) == Code.INVALID_TXN_STATE


def test_one_unknown_partition_keeps_all_from_being_added(session):
    expected = {0: Code.OPERATION_NOT_ATTEMPTED, 9: Code.UNKNOWN_TOPIC_OR_PARTITION}
    assert session.add_all(0, 9) == expected
    assert session.describe().transaction_state == "Empty"


def test_a_partition_that_was_not_added_takes_nothing(session, wire, topic):
    session.write(partition=1)
    assert session.produce(version=10) == Code.INVALID_TXN_STATE
    assert session.produce(version=11) == Code.TRANSACTION_ABORTABLE
    for version in (4, 5):
        assert session.verify(0, 1, version=version) == {0: Code.TRANSACTION_ABORTABLE, 1: 0}
    assert end_offset(wire, topic) == 0


def test_a_batch_delayed_past_its_abort_opens_no_transaction(session, wire, topic):
    session.write()
    session.finish(False)
    assert session.produce(b"late") == Code.TRANSACTION_ABORTABLE
    assert stable_offset(wire, topic) == end_offset(wire, topic) == 2


def test_a_transactional_batch_needs_a_transactional_id(session):
    for _ in ("first", "later"):
        code = session.produce(transactional_id=None)
        assert code == Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        session.write()


def test_sequences_hold_within_and_across_transactions(session, wire):
    session.write()
    assert session.produce(sequence=2) == Code.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert session.produce(transactional=False) == Code.INVALID_TXN_STATE
    retry = produced(wire.call(session.produce_request(b"v", sequence=0)))
    assert (retry.error_code, retry.base_offset) == (Code.NONE, 0)
    session.finish(True)
    assert patiently(session.add) == Code.NONE
    assert session.produce(sequence=2) == Code.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert session.produce(sequence=1) == Code.NONE


def test_a_transaction_past_its_timeout_is_aborted_and_its_producer_fenced(session, wire, topic):
    session.start(timeout_ms=1000)
    session.write()
    session.wait_for("CompleteAbort")
    assert stable_offset(wire, topic) == 2
    assert session.end(True) == Code.PRODUCER_FENCED
    assert session.produce() == Code.INVALID_PRODUCER_EPOCH
    assert session.init(claim=session.identity) == Code.PRODUCER_FENCED


def test_offsets_show_only_once_their_transaction_commits(session):
    for offset, commit, before, after in [(5, True, -1, 5), (6, False, 5, 5), (7, True, 5, 7)]:
        session.open_offsets()
        assert session.commit_offset(offset) == Code.NONE
        assert session.offset() == before
        assert session.offset(stable=True) is Code.UNSTABLE_OFFSET_COMMIT
        session.finish(commit)
        assert session.offset(stable=True) == after


def test_offsets_need_their_group_in_the_transaction(session):
    session.open_offsets()
    session.finish(False)
    assert session.commit_offset(1, 3) == Code.INVALID_TXN_STATE
    assert session.commit_offset(1, 4) == Code.TRANSACTION_ABORTABLE
    assert session.offset(stable=True) == -1


def test_bad_offsets_are_refused(session):
    session.open_offsets()
    assert session.commit_offset(1, partition=9) == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert session.commit_offset(1, metadata="m" * 4097) == Code.OFFSET_METADATA_TOO_LARGE
    assert session.commit_offset(1, group_id="") == Code.INVALID_GROUP_ID
    assert session.commit_offset(1, generation_id=1, member_id="m") == Code.UNKNOWN_MEMBER_ID


def test_the_group_fences_the_offsets_of_a_zombie_member(session, wire):
    session.open_offsets()
    joined = wire.call(Requests(session.group).join("", "static"), 5)
    member, generation = joined.member_id, joined.generation_id

    def commit(member, generation, instance=None):
        return session.commit_offset(
            1, member_id=member, generation_id=generation, group_instance_id=instance
        )

    assert commit(member, generation + 1) == commit(member, -1) == Code.ILLEGAL_GENERATION
    assert commit("gone", generation) == commit("", generation) == Code.UNKNOWN_MEMBER_ID
    assert commit("gone", generation, "static") == Code.FENCED_INSTANCE_ID
    assert commit(member, generation, "static") == commit("", -1) == Code.NONE


def test_describing_a_transaction(session, wire, topic):
    found = session.describe()
    assert (found.transaction_state, found.transaction_start_time_ms) == ("Empty", -1)
    session.write(partition=1)
    found = session.describe()
    assert (found.transaction_state, found.transaction_timeout_ms) == ("Ongoing", 60_000)
    assert (found.producer_id, found.producer_epoch) == session.identity
    assert [(t.topic, t.partitions) for t in found.topics] == [(topic, [1])]
    session.finish(True)
    assert session.describe().transaction_start_time_ms == found.transaction_start_time_ms > 0
    assert session.describe().topics == []
    assert Session(wire, topic).describe().error_code == Code.TRANSACTIONAL_ID_NOT_FOUND
    assert Session(wire, topic, "").describe().error_code == Code.INVALID_REQUEST


def test_listing_transactions_by_state_producer_and_duration(session, wire, topic):
    idle = Session(wire, topic).start()
    session.write()

    def listed(states=(), ids=(session.producer_id, idle.producer_id), duration_ms=-1):
        request = ListTransactionsRequest(
            state_filters=states, producer_id_filters=ids, duration_filter=duration_ms
        )
        response = wire.call(request)
        found = {t.transactional_id: t.transaction_state for t in response.transaction_states}
        return found, response.unknown_state_filters

    assert listed() == ({session.id: "Ongoing", idle.id: "Empty"}, [])
    assert listed(["Ongoing", "Dead", "ongoing"]) == ({session.id: "Ongoing"}, ["ongoing"])
    assert listed(["Nonsense"]) == ({}, ["Nonsense"])
    assert listed(ids=[idle.producer_id]) == ({idle.id: "Empty"}, [])
    assert listed(["Ongoing"], duration_ms=3_600_000) == ({}, [])


def test_describing_producers(session, wire, topic):
    def state():
        [p] = producers(wire, topic).active_producers
        assert (p.producer_id, p.producer_epoch) == session.identity
        return p.last_sequence, p.current_txn_start_offset, p.coordinator_epoch

    session.write()
    session.write()
    assert state() == (1, 0, -1)
    session.finish(True)
    assert state() == (1, -1, 0)
    assert producers(wire, topic, 9).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert producers(wire, "no spaces").error_code == Code.INVALID_TOPIC_EXCEPTION


def test_an_operator_aborts_with_a_marker_that_epochs_fence(session, wire, topic):
    session.start()
    session.write()
    assert session.mark(False, producer_epoch=0) == Code.INVALID_PRODUCER_EPOCH
    assert session.mark(False, partition=9) == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert session.mark(False, coordinator_epoch=3) == Code.NONE
    assert session.mark(False, coordinator_epoch=2) == Code.TRANSACTION_COORDINATOR_FENCED
    assert (stable_offset(wire, topic), committed_values(wire, topic)) == (2, [])


def test_a_transaction_without_partitions_commits(session):
    session.wire.call(session.add_request(), 3)
    session.finish(True)
