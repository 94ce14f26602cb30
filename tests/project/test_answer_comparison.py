"""The comparison itself notices what it should. Two klamm brokers stand in for the pair."""

import pytest

from protocol.messages.producer_ids import InitProducerIdResponse
from tests.harness.differential import build, servers
from tests.harness.differential.answers import CLOSED
from tests.harness.differential.ids import Ids
from tests.harness.differential.opening import make_topic, topic_ids
from tests.harness.differential.pair import Pair


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    with (
        servers.klamm(tmp_path_factory.mktemp("one"), secured=False) as one,
        servers.klamm(tmp_path_factory.mktemp("other"), secured=False) as other,
    ):
        yield one, other


@pytest.fixture
def pair(places):
    with Pair(*places) as fresh:
        yield fresh


def fields(pair):
    return [difference.mismatch.field for difference in pair.differences]


def test_other_ids_and_addresses_are_no_difference_but_other_records_are(pair):
    t = make_topic(pair, "t")
    pair.call(build.describe(t))
    pair.klamm.wire().call(build.write((t, 0, build.batch(key=b"one"))))
    pair.kafka.wire().call(build.write((t, 0, build.batch(key=b"two"))))
    pair.call(build.read((t, 0, 0), ids=topic_ids(pair)))
    assert fields(pair) == ["responses.partitions.records"]


def test_a_connection_that_only_one_broker_closes_is_a_difference(pair):
    t = pair.name("t")
    pair.klamm.wire().call(build.create_topics(build.new_topic(t)))
    pair.call(build.write((t, 0, build.batch()), acks=0))
    assert [difference.mismatch.kafka for difference in pair.differences] == [CLOSED]


def test_an_id_that_only_one_broker_reuses_has_no_partner():
    def given(producer_id):
        return InitProducerIdResponse(producer_id=producer_id, producer_epoch=0)

    ids = Ids()
    ids.learn(given(0), given(1000))
    ids.learn(given(0), given(1001))
    assert ids.from_kafka(given(1000)) == given(0) != ids.from_kafka(given(1001))
