"""Transactions over time: restarts, expiry, cleaning, and requests that come early or late."""

import pytest

from broker.coordinators.transactions import records
from broker.coordinators.transactions.metadata import (
    ProducerIdAndEpoch,
    TransactionState,
    TxnStatus,
)
from protocol.errors import Code
from protocol.names import TRANSACTIONS_TOPIC
from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.requests import append, create_topic, delete_topic, end_offset, read
from tests.harness.servers.kafka import Kafka, run_tool
from tests.harness.transactions.session import (
    Session,
    committed_values,
    patiently,
    producers,
    stable_offset,
)
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

SMALL = {"transaction.state.log.num.partitions": 1, "offsets.topic.num.partitions": 1}


@pytest.fixture
def session(broker, topic):
    create_topic(broker.address, topic)
    with Wire(broker.address) as wire:
        yield Session(wire, topic).start()


@pytest.fixture
def start(new_broker, topic):
    """`start(properties, settings)` gives a broker of the test's own, and a session with it."""
    sessions = []

    def start(properties=None, settings=None):
        broker = new_broker({**SMALL, **(properties or {})})
        create_topic(broker.address, topic, settings=settings)
        sessions.append(Session(Wire(broker.address), topic).start())
        return broker, sessions[-1]

    yield start
    for session in sessions:
        session.wire.close()


def reconnect(broker, session):
    session.wire.close()
    session.wire = Wire(broker.address)
    patiently(lambda: session.describe().error_code)
    return session.wire


def plain(value):
    return build_batch([BatchRecord(0, -1, value, value)])


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_open_transaction_outlives_a_restart(start, topic, ending):
    broker, session = start()
    session.write(b"aborted")
    session.finish(False)
    session.write(b"open")
    session.open_offsets()
    assert session.commit_offset(9) == Code.NONE
    getattr(broker, ending)()
    wire = reconnect(broker.start(), session)
    assert (stable_offset(wire, topic), committed_values(wire, topic)) == (2, [])
    assert session.offset(stable=True) is Code.UNSTABLE_OFFSET_COMMIT
    assert session.produce(b"more") == Code.NONE
    session.finish(True)
    assert committed_values(wire, topic) == [b"open", b"more"]
    assert session.offset(stable=True) == 9
    assert Session(wire, topic).start().producer_id > session.producer_id


def test_a_restart_keeps_timeouts_and_the_retry_of_a_raised_epoch(start, topic):
    broker, session = start()
    first = session.identity
    assert session.init(claim=first) == Code.NONE
    Session(session.wire, topic).start(timeout_ms=1000).write()
    broker.kill()
    wire = reconnect(broker.start(), session)
    assert session.init(claim=first) == Code.NONE
    assert session.identity == (first[0], 1)
    eventually(lambda: stable_offset(wire, topic) == 2)
    assert committed_values(wire, topic) == []


@pytest.mark.parametrize("commit", [True, False])
def test_a_decision_that_was_logged_before_a_crash_is_carried_out(start, topic, commit):
    broker, session = start()
    session.write(b"decided")
    state = TransactionState.PREPARE_COMMIT if commit else TransactionState.PREPARE_ABORT
    log_status(
        broker,
        session,
        TxnStatus(ProducerIdAndEpoch(*session.identity), 60_000, state, ((topic, 0),)),
    )
    session.wait_for("CompleteCommit" if commit else "CompleteAbort")
    assert stable_offset(session.wire, topic) == 2
    assert committed_values(session.wire, topic) == [b"decided"] * commit


def log_status(broker, session, status):
    """Kill the broker, add a record to its coordinator's log, and start it again."""
    offset = end_offset(session.wire, TRANSACTIONS_TOPIC)
    now_ms = session.describe().transaction_start_time_ms
    broker.kill()
    value = records.write_value(status._replace(updated_ms=now_ms, started_ms=now_ms))
    batch = build_batch([BatchRecord(offset, now_ms, records.write_key(session.id), value)])
    batch[12:16] = bytes(4)  # leader epoch 0
    [segment] = (broker.data / f"{TRANSACTIONS_TOPIC}-0").glob("*.log")
    with segment.open("ab") as file:
        file.write(batch)
    reconnect(broker.start(), session)


def test_a_producer_id_whose_epochs_are_used_up_is_replaced(start, topic):
    broker, session = start()
    session.write()
    session.epoch = 32_766
    last = session.identity
    log_status(
        broker,
        session,
        TxnStatus(ProducerIdAndEpoch(*last), 60_000, TransactionState.ONGOING, ((topic, 0),)),
    )
    assert session.init(claim=last) == Code.NONE
    replacement = session.identity
    assert replacement[0] != last[0]
    assert replacement[1] == 0
    assert (session.init(claim=last), session.identity) == (Code.NONE, replacement)
    assert (stable_offset(session.wire, topic), committed_values(session.wire, topic)) == (2, [])


def test_an_idle_id_expires_but_not_one_with_a_transaction_open(start, topic):
    _, busy = start({"transactional.id.expiration.ms": 500})
    eventually(lambda: busy.start().add() == Code.NONE)  # on a slow machine it expires in between
    busy.write()
    idle = Session(busy.wire, topic).start()
    eventually(lambda: idle.describe().error_code == Code.TRANSACTIONAL_ID_NOT_FOUND)
    assert idle.add() == Code.INVALID_PRODUCER_ID_MAPPING
    assert idle.successor().producer_id > idle.producer_id
    busy.finish(True)


def test_the_cleaner_drops_aborted_records_and_later_their_markers(start, topic):
    settings = {
        "cleanup.policy": "compact",
        "segment.bytes": 100,
        "min.cleanable.dirty.ratio": 0,
        "delete.retention.ms": 0,
    }
    broker, session = start({"log.cleaner.backoff.ms": 20}, settings)
    for value, commit in [(b"kept", True), (b"gone", False), (b"last", True)]:
        session.write(value)
        session.finish(commit)

    def stored():
        append(session.wire, topic, plain(b"filler"))
        found, offset = [], 0
        while offset < 6:
            for header, batch in batches(read(session.wire, topic, offset)):
                found += [record.offset for record in read_records(batch) if record.offset < 6]
                offset = header.last_offset + 1
        return found

    eventually(lambda: stored() == [0, 1, 4, 5])
    broker.kill()
    wire = reconnect(broker.start(), session)
    assert [v for v in committed_values(wire, topic) if v != b"filler"] == [b"kept", b"last"]
    assert patiently(session.add) == Code.NONE
    assert session.produce(sequence=9) == Code.OUT_OF_ORDER_SEQUENCE_NUMBER


def test_an_open_transaction_outlives_the_retention_of_its_records(start, topic):
    properties = {"log.retention.check.interval.ms": 20}
    broker, session = start(properties, {"segment.bytes": 100, "retention.bytes": 1})
    session.write(b"deleted")
    session.write(b"aborted")
    eventually(lambda: not (broker.data / f"{topic}-0" / f"{0:020}.log").exists())
    wire = reconnect(broker.restart(), session)
    assert stable_offset(wire, topic) == 1
    session.successor()
    assert stable_offset(wire, topic) == 3
    assert [p.producer_epoch for p in producers(wire, topic).active_producers] == [1]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_producer_is_remembered_after_its_records_and_a_restart(start, topic, ending):
    broker, zombie = start({"log.retention.check.interval.ms": 20}, {"retention.ms": 1})
    session = zombie.successor()
    session.write()
    session.finish(True)
    folder = broker.data / f"{topic}-0"
    eventually(lambda: [file.stem for file in folder.glob("*.log")] == [f"{2:020}"])
    getattr(broker, ending)()
    zombie.wire = session.wire = wire = reconnect(broker.start(), zombie)
    plainly = {"transactional": False, "transactional_id": None}
    assert zombie.produce(**plainly) == Code.INVALID_PRODUCER_EPOCH
    assert patiently(session.add) == Code.NONE
    assert session.produce(sequence=2) == Code.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert session.produce(sequence=0) == Code.NONE  # a retry
    assert end_offset(wire, topic) == 2
    assert session.produce(sequence=1) == Code.NONE
    assert end_offset(wire, topic) == 3


def test_kafkas_transactions_go_on_in_its_adopted_directory(new_broker, tmp_path, topic):
    with Kafka(tmp_path / "kafka", SMALL) as kafka, Wire(kafka.address) as wire:
        create_topic(kafka.address, topic)
        finished, going, abandoned, idle = (Session(wire, topic).start() for _ in range(4))
        for commit in (True, False):
            finished.write(b"committed" if commit else b"aborted")
            finished.finish(commit)
        going.write(b"open")
        going.open_offsets()
        assert going.commit_offset(9) == Code.NONE
        abandoned.write(b"abandoned")
    wire = reconnect(new_broker({"log.dirs": kafka.data}, adopt=True), going)
    finished.wire = abandoned.wire = wire
    with wire:
        assert (stable_offset(wire, topic), committed_values(wire, topic)) == (4, [b"committed"])
        assert going.offset(stable=True) is Code.UNSTABLE_OFFSET_COMMIT
        assert (going.produce(b"more"), going.commit_offset(10)) == (Code.NONE, Code.NONE)
        going.finish(True)
        abandoned.successor()
        finished.write(b"next")
        finished.finish(True)
        assert committed_values(wire, topic) == [b"committed", b"open", b"more", b"next"]
        assert going.offset(stable=True) == 10
        assert abandoned.end(True) == Code.PRODUCER_FENCED
        assert Session(wire, topic).start().producer_id > idle.producer_id


def test_kafka_reads_the_coordinators_log(start, topic):
    broker, session = start()
    assert session.init(claim=session.identity) == Code.NONE
    session.write()
    session.finish(True)
    broker.stop()
    [segment] = (broker.data / f"{TRANSACTIONS_TOPIC}-0").glob("*.log")
    arguments = "--transaction-log-decoder", "--files", segment
    text = run_tool("kafka.tools.DumpLogSegments", *arguments).stdout
    for expected in ("Empty", "Ongoing", "PrepareCommit", "CompleteCommit", session.id, topic):
        assert expected in text


def test_a_deleted_topic_does_not_hold_up_its_transaction(broker, session, topic):
    session.write()
    delete_topic(broker.address, topic)
    session.finish(True)


def test_the_next_transaction_is_held_rather_than_refused(session):
    session.write()
    session.wire.socket.sendall(
        session.wire.frame(session.end_request(True))
        + session.wire.frame(session.add_request(0), 3)
    )
    assert session.wire.receive().error_code == Code.NONE
    [added] = session.wire.receive().results_by_topic_v3_and_below[0].results_by_partition
    assert added.partition_error_code == Code.NONE
    assert session.describe().transaction_state == "Ongoing"


def test_a_fenced_producer_cannot_abort_its_successors_transaction(session):
    successor = session.successor()
    successor.write()
    assert session.init(claim=session.identity) == Code.PRODUCER_FENCED
    successor.finish(True)


def test_a_producer_may_raise_its_epoch_amid_a_transaction(session, topic):
    session.write(b"abandoned")
    assert session.init(claim=session.identity) == Code.NONE
    session.write(b"kept")
    session.finish(True)
    assert committed_values(session.wire, topic) == [b"kept"]


def test_an_open_transaction_takes_no_batch_of_an_epoch_never_given_out(session):
    session.write()
    assert session.produce(producer_epoch=5, sequence=0) == Code.INVALID_PRODUCER_EPOCH
    session.finish(True)


def test_a_request_holds_the_batches_of_one_producer(session, topic):
    other = Session(session.wire, topic).start()
    assert session.add() == other.add() == Code.NONE
    request = session.produce_request(b"mine")
    request.topic_data = [*request.topic_data, *other.produce_request(b"theirs").topic_data]
    codes = [t.partition_responses[0].error_code for t in session.wire.call(request).responses]
    assert codes == [Code.NONE, Code.INVALID_PRODUCER_ID_MAPPING]


def test_a_late_end_on_an_abandoned_connection_spares_the_next_transaction(broker, session, topic):
    session.write(b"first")
    old = session.wire
    with Wire(broker.address) as session.wire:
        session.finish(True)
        session.write(b"second")
        old.send(session.end_request(True))
        assert old.is_closed_by_peer()
        session.finish(False)
        assert committed_values(session.wire, topic) == [b"first"]
