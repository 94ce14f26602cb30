"""Creating, growing and deleting topics, and changing their settings."""

import pytest

from tests.harness.http.actions import about, done, own_settings, partition_counts, refusal
from tests.harness.requests import create_topic, delete_topic

COMPACT = {"cleanup.policy": "compact"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"topic": " "}, "Give the topic a name."),
        ({"topic": "my topic"}, "has characters other than"),
        ({"topic": ["t"]}, "must be text"),
        ({"topic": "\ud800"}, "half of a Unicode character"),
        ({"partitions": "1,5"}, "must be a whole number"),
        ({"partitions": "0"}, "must be at least 1"),
        ({"partitions": "2,000,000,000"}, "partitions"),
        ({"replicas": "3"}, "larger than available brokers"),
        ({"settings": "retention.ms 5"}, "Line 1 of the settings must have the form name=value."),
        ({"settings": "retention.mss=5"}, "Did you mean retention.ms?"),
        ({"settings": "segment.ms=1\nsegment.ms=2"}, "name segment.ms twice"),
        ({"settings": "cleanup.policy=" + "delete," * 5000}, "longer than 32,767 bytes"),
        ({"settings": "cleanup.policy=keep"}, "expected one of compact, delete"),
    ],
)
def test_a_slip_in_a_new_topic_is_refused_in_words(port, topic, fields, words):
    status, text = refusal(port, "topic/create", {"topic": topic} | fields)
    assert status == 400
    assert words in text
    assert port.get(f"/api/settings?name={topic}").status == 404


def test_a_request_that_is_repeated_changes_nothing_more(port, topic):
    done(port, "topic/create", {"topic": topic})
    assert refusal(port, "topic/create", {"topic": topic})[1] == f"Topic {topic} exists already."
    form = about(port, topic, partitions="3")
    done(port, "topic/grow", form)
    assert "already has 3 partitions" in refusal(port, "topic/grow", form)[1]
    assert partition_counts(port)[topic] == 3


def test_the_broker_checks_the_name_of_a_topic_that_is_deleted(port, topic):
    create_topic(port.broker.address, topic)
    for typed in None, "", topic.upper(), topic[:-1]:
        assert refusal(port, "topic/delete", about(port, topic, confirm=typed))[0] == 428
    done(port, "topic/delete", about(port, topic, confirm=f" {topic} "))
    assert topic not in partition_counts(port)
    assert f"at 127.0.0.1 asked the console to delete topic {topic}: done" in port.broker.log_text()


def test_a_topic_that_was_created_again_is_not_the_one_that_was_confirmed(port, topic):
    create_topic(port.broker.address, topic)
    form = about(port, topic, confirm=topic, partitions=1, setting="retention.ms", value="1")
    delete_topic(port.broker.address, topic)
    create_topic(port.broker.address, topic)
    for action in "topic/delete", "topic/grow", "settings/change", "record/write":
        status, text = refusal(port, action, form)
        assert (status, "deleted and created again" in text) == (409, True)
    assert refusal(port, "topic/delete", form | {"topic_id": ""})[0] == 400
    assert own_settings(port, topic) == {}


def test_the_topics_of_the_cluster_and_its_services_are_guarded(port):
    for name in "connect-offsets", "my_connect_configs":
        create_topic(port.broker.address, name, settings=COMPACT)
    for name in "_schemas", "connect-offsets", "my_connect_configs":
        assert port.api("offers/topic", name=name)["allowed"] == []
        for action in "topic/delete", "topic/grow", "settings/change", "record/write":
            status, text = refusal(port, action, about(port, name, confirm=name))
            assert (status, "holds the state of" in text) == (403, True)
    assert refusal(port, "topic/create", {"topic": "__transaction_state"})[0] == 403
    create_topic(port.broker.address, "disconnect-status")
    assert port.api("offers/topic", name="disconnect-status")["guarded"] is None


@pytest.mark.parametrize(
    ("own", "setting", "value", "loss"),
    [
        ({}, "retention.ms", "7", "older than 7 ms"),
        ({}, "retention.ms", "8 days", None),
        ({}, "retention.ms", "-1", None),
        ({"retention.ms": -1}, "retention.ms", None, "older than 7 days"),
        ({"retention.ms": 1000}, "retention.ms", None, None),
        ({}, "retention.bytes", "1 TB", "beyond 1 TB"),
        ({}, "cleanup.policy", "Compact", "all but the last record"),
        ({}, "unclean.leader.election.enable", "true", "loses them"),
        (COMPACT, "cleanup.policy", "compact, delete", "older than 7 days"),
        (COMPACT, "cleanup.policy", None, "older than 7 days"),
        (COMPACT, "retention.ms", "1", None),
        (COMPACT | {"retention.ms": -1}, "cleanup.policy", "delete", None),
        (COMPACT, "delete.retention.ms", "1 min", "Tombstones"),
        (COMPACT | {"min.compaction.lag.ms": 9}, "min.compaction.lag.ms", None, "earlier records"),
    ],
)
def test_a_change_that_drops_records_asks_for_the_name(port, topic, own, setting, value, loss):
    create_topic(port.broker.address, topic, settings=own)

    def rows():
        return port.api("settings", name=topic, show="changed")["rows"]

    before = rows()
    form = about(port, topic, setting=setting, value=value, to_default=value is None)
    if loss:
        status, text = refusal(port, "settings/change", form)
        assert (status, loss in text, rows()) == (428, True, before)
        form["confirm"] = topic
    done(port, "settings/change", form)
    assert rows() != before
