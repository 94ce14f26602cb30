"""One principal cannot fill a broker's memory with group or transaction state."""

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from protocol.errors import Code
from tests.harness.groups.consumers import Consumers, classic_assignment, outcome
from tests.harness.groups.requests import Requests, codes
from tests.harness.http.support import operated
from tests.harness.requests import create_topic
from tests.harness.transactions.session import Session, patiently
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

OFFSETS = "group.max.offset.bytes.per.principal"
MEMBERS = "group.max.member.bytes.per.principal"
IDS = "transaction.max.state.bytes.per.principal"
LIMIT = 50_000
REFUSED = Code.POLICY_VIOLATION


@pytest.fixture
def bench(new_bench):
    bench = new_bench({OFFSETS: LIMIT, MEMBERS: LIMIT, "offsets.retention.minutes": 1})
    bench.make_topic("t", b"t" * 16, 4)
    bench.principal = "User:ann"
    return bench


def used(bench):
    return [dict(limit.used_bytes) for limit in bench.coordinator.limits]


def until_refused(attempt):
    """Return how many attempts have succeeded. `attempt` gives an error code."""
    for number in range(1000):
        if attempt(number) == REFUSED:
            return number
    pytest.fail("Nothing was refused.")


def commit_as_new_group(bench):
    return lambda number: codes(bench.call(Requests(f"new-{number}").commit(1)))[0]


def test_new_groups_are_refused_first_and_existing_offsets_never(bench, caplog):
    bench.call(bench.commit(1))
    assert until_refused(commit_as_new_group(bench)) > 20
    assert until_refused(lambda n: codes(bench.call(bench.commit(1, partitions=[n])))[0]) > 20
    assert used(bench)[0]["User:ann"] <= LIMIT
    assert codes(bench.call(bench.commit(2, text="short"))) == [Code.NONE]
    assert codes(bench.call(bench.commit(3, text="long" * 1000))) == [REFUSED]
    assert bench.committed()["t", 0] == 2
    [warning] = caplog.messages
    assert "User:ann" in warning
    assert OFFSETS in warning


def test_the_limit_outlasts_a_reload_and_spares_other_principals(bench):
    number = until_refused(commit_as_new_group(bench))
    before = used(bench)
    bench.compact()
    bench.reload()
    assert (used(bench), commit_as_new_group(bench)(number)) == (before, REFUSED)
    bench.principal = "User:bo"
    assert commit_as_new_group(bench)(0) == Code.NONE
    assert used(bench) == before
    assert commit_as_new_group(bench)(number) == Code.NONE


def test_state_beyond_the_limit_loads_and_its_groups_go_on(bench, new_bench):
    bench.call(bench.commit(1, partitions=range(100)))
    small = new_bench({OFFSETS: 1})
    small.principal = bench.principal
    for batch in bench.partition.batches:
        small.partition.append_records_to_leader(batch)
    small.reload()
    (member,) = small.form(None)
    assert set(codes(small.call(small.commit(2, member, 2, partitions=range(100))))) == {Code.NONE}


@pytest.mark.parametrize("version", [3, 4], ids=["members", "unused ids"])
def test_classic_members_are_limited(bench, version):
    def join(_):
        answer = bench.send(bench.join(), version)
        return answer.done and answer.response.error_code

    assert until_refused(join) > 10
    assert used(bench)[1]["User:ann"] <= LIMIT + 2000


def test_large_subscriptions_and_assignments_count(bench):
    assert bench.enter(protocols={"range": bytes(LIMIT)}).response.error_code == REFUSED
    leader = bench.enter().response.member_id
    assert bench.call(bench.sync(leader, 1, {leader: bytes(LIMIT)})).error_code == REFUSED


def test_a_refused_member_of_the_consumer_protocol_is_told_why(bench):
    group = Consumers()
    until_refused(lambda number: bench.call(group.enter(f"m{number}")).error_code)
    assert MEMBERS in bench.call(group.enter("more")).error_message
    assert outcome(bench.call(group.beat("m0", 2))) == (2, None)


def test_a_principal_past_its_limit_gets_no_further_assignment(bench):
    group = Consumers()
    bench.make_topic("t", b"t" * 16, 200)
    bench.make_topic("u", b"u" * 16, 200)
    for topics in (["t"], ["t"], ["t", "u"]):
        bench.call(group.enter("a", topics))
        bench.time.advance(1000)
    assert LIMIT < used(bench)[1]["User:ann"] < 2 * LIMIT


def test_everything_is_given_back_when_groups_end_or_move(bench):
    old = bench.enter().response.member_id
    bench.call(bench.sync(old, 1, {old: classic_assignment("t", [0, 1])}))
    bench.call(bench.commit(5, old, 1, text="m" * 500))
    bench.call(Requests("pending").join())
    bench.principal = "User:bo"
    assert not bench.call(Consumers().enter("new", subscribed_topic_regex="t.*")).error_code
    assert set(used(bench)[1]) == {"User:ann", "User:bo"}
    bench.time.advance(1_300_000)
    assert (bench.group_ids(), used(bench)) == ([], [{}, {}])
    bench.form(None)
    bench.call(Requests("other").commit(1))
    bench.resign()
    assert used(bench) == [{}, {}]


def test_real_clients_are_shown_the_refusal_before_and_after_a_restart(tmp_path, topic):
    one = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    port = operated(tmp_path, {**one, OFFSETS: 1, IDS: 2000})
    with port.broker as broker:
        meet_the_limits(broker, topic)
        scrape = port.scrape()
    assert 1000 < scrape("principal_coordinator_bytes_max", state="transactions") < 1100
    assert scrape("coordinator_refusals_total", state="offsets") >= 2
    assert scrape("coordinator_refusals_total", state="members") == 0


def meet_the_limits(broker, topic):
    create_topic(broker.address, topic, 30)
    with Wire(broker.address) as wire:
        session = Session(wire, topic).start()
    broker.restart()
    with Wire(broker.address) as session.wire:
        assert patiently(session.init) == Code.NONE
        assert set(session.add_all(*range(30)).values()) == {REFUSED}
        session.write()
        session.finish(True)
    client = {"bootstrap.servers": broker.address}
    with pytest.raises(KafkaException, match="Policy violation"):
        Producer({**client, "transactional.id": "another"}).init_transactions(3)
    consumer = Consumer({**client, "group.id": "g"})
    with pytest.raises(KafkaException, match="Policy violation"):
        consumer.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
    consumer.subscribe([topic])
    assert "Policy violation" in eventually(
        lambda: (got := consumer.poll(0.1)) is not None and str(got.error())
    )
    consumer.close()
