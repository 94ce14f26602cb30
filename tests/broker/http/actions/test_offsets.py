"""Resetting a group's offsets."""

import pytest

from tests.harness.asking import trim
from tests.harness.groups import shares
from tests.harness.groups.consumers import Consumers
from tests.harness.groups.requests import Requests, offsets_in
from tests.harness.http.actions import done, previewed, refusal
from tests.harness.http.console import fill
from tests.harness.http.support import batch, commit, coordinator
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture
def wire(port, topic):
    """The topic has offsets 2 to 10, and those before 5 are older. Its group has committed 6."""
    fill(port, topic, batch(*[b"v"] * 5, timestamp=10**12), batch(*[b"v"] * 5))
    commit(port.broker.address, topic, topic, 6)
    with coordinator(port.broker.address, topic) as link:
        trim(link, topic, 2)
        yield link


def position(wire, topic):
    return offsets_in(wire.call(Requests(topic).fetch()))[topic, 0]


@pytest.mark.parametrize(
    ("target", "new", "skipped"),
    [
        ({"to": "earliest"}, 2, 0),
        ({"to": "latest"}, 10, 4),
        ({"to": "time", "time_ms": 10**12 + 1}, 5, 0),
        ({"to": "time", "time_ms": 10**13}, 10, 4),
        ({"to": "offset", "offset": " 7 "}, 7, 1),
        ({"to": "offset", "offset": "1,000"}, 10, 4),
        ({"to": "shift", "shift": "-3"}, 3, 0),
        ({"to": "shift", "shift": "-1,000"}, 2, 0),
    ],
)
def test_what_is_previewed_is_applied_and_skipping_takes_the_name(
    port, wire, topic, target, new, skipped
):
    form = previewed(port, topic, **target)
    [row] = form["topics"][0]["partitions"]
    assert (row["old"], row["new"], row["skipped"]) == (6, new, skipped)
    append(wire, topic, batch(b"later", timestamp=10**13))
    if skipped:
        row["skipped"] = form["loss"] = 0  # the broker does not go by these
        assert refusal(port, "offsets/reset", form)[0] == 428
        form["confirm"] = topic
    assert position(wire, topic) == 6
    for _ in range(2):
        done(port, "offsets/reset", form)
        assert position(wire, topic) == new


def test_a_preview_that_is_out_of_date_is_refused(port, wire, topic):
    def refused(form):
        status, text = refusal(port, "offsets/reset", form | {"confirm": topic})
        assert status == 409
        return text

    form = previewed(port, topic)
    commit(port.broker.address, topic, topic, 7)
    assert "The group has moved" in refused(form)
    form = previewed(port, topic)
    trim(wire, topic, 4)
    assert f"Offset 2 is not in {topic}-0 any more" in refused(form)
    assert position(wire, topic) == 7
    form = previewed(port, topic)
    create_topic(port.broker.address, f"{topic}.other")
    commit(port.broker.address, topic, f"{topic}.other", 0)
    delete_topic(port.broker.address, topic)
    fill(port, topic, batch(*[b"v"] * 10))
    assert "deleted and created again" in refused(form)


def test_one_topic_or_partition_is_reset_alone(port, wire, topic):
    other = f"{topic}.other"
    fill(port, other, batch(b"v"), partitions=2)
    assert (
        "no offset in"
        in refusal(
            port, "offsets/preview", {"group": topic, "topic": other, "to": "shift", "shift": 1}
        )[1]
    )
    done(port, "offsets/reset", previewed(port, topic, topic=f" {other} ", partition="1"))
    assert offsets_in(wire.call(Requests(topic).fetch())) == {(topic, 0): 6, (other, 1): 0}
    assert [each["topic"] for each in previewed(port, topic)["topics"]] == [topic, other]


def test_a_group_of_the_consumer_protocol_is_refused_while_it_has_a_member(port, wire, topic):
    form, group = previewed(port, topic), Consumers(topic, topic)
    assert not wire.call(group.enter("member")).error_code
    for action in "offsets/preview", "offsets/reset":
        status, text = refusal(port, action, form)
        assert (status, "The group has 1 member" in text) == (409, True)
    assert not wire.call(group.beat("member", -1)).error_code
    done(port, "offsets/reset", form)
    assert position(wire, topic) == 2


def test_a_share_group_gets_new_start_offsets_once_it_has_no_member(port, topic):
    fill(port, topic, batch(*[b"v"] * 10))
    with coordinator(port.broker.address, topic) as wire:

        def start():
            return shares.starts_in(wire.call(shares.starts(topic))).get((topic, 0), [None])[0]

        eventually(lambda: wire.call(shares.move(topic, (topic, 0, 6))) and start() == 6)
        assert not wire.call(shares.beat(topic, "member", 0, [topic])).error_code
        assert refusal(port, "offsets/preview", {"group": topic})[0] == 409
        assert not wire.call(shares.beat(topic, "member", -1)).error_code
        done(port, "offsets/reset", previewed(port, topic, to="shift", shift=-2))
        assert start() == 4


def test_a_group_that_does_not_exist_is_not_created(port, topic):
    create_topic(port.broker.address, topic)
    for group in topic, "g" * 40_000:
        assert refusal(port, "offsets/preview", {"group": group, "topic": topic})[0] == 404
    with Wire(port.broker.address) as wire:
        assert wire.call(Requests(topic).describe()).groups[0].group_state == "Dead"
