"""What any client can do with the form of ListOffsets by which lag in time is found."""

import pytest

from client.consumer.offsets import listed_offsets
from controller.metadata.acls import Operation, Resource
from protocol.errors import Code
from protocol.extensions import NEXT_RECORDS_PER_REQUEST, next_records_request
from tests.harness.acl.stage import LOCKED, Acl, add_tenants, grant, log_in
from tests.harness.http.console import fill
from tests.harness.http.support import batch, operated
from tests.harness.wire import Wire

WRITTEN_MS = 1_700_000_000_000


@pytest.fixture(scope="module")
def ann(tmp_path_factory):
    """A connection of a user who may describe one of two topics."""
    port = operated(tmp_path_factory.mktemp("broker"), LOCKED)
    tenants = add_tenants(port.broker, "ann")
    with port.broker as broker, Wire(broker.address) as wire:
        for name in "orders", "salaries":
            fill(port, name, batch(b"a", b"b", timestamp=WRITTEN_MS))
        grant(wire, Acl(Operation.DESCRIBE, Resource.TOPIC, "orders"))
        with log_in(tenants, "ann") as own:
            yield own
    assert "Traceback" not in broker.log_text()


def ask(wire, topic, offsets, partition=0):
    response = wire.call(next_records_request([(topic, [(partition, at) for at in offsets])]))
    return [(p.error_code, p.offset, p.timestamp) for _, p in listed_offsets(response)]


def test_it_takes_describe_on_the_topic(ann):
    assert ask(ann, "orders", [1]) == [(0, 1, WRITTEN_MS)]
    for topic in "salaries", "absent":
        assert ask(ann, topic, [1]) == [(Code.TOPIC_AUTHORIZATION_FAILED, -1, -1)]


def test_an_offset_past_the_end_finds_the_end(ann):
    assert ask(ann, "orders", [2, 3, 1 << 32, (1 << 63) - 1000]) == [(0, 2, -1)] * 4
    assert ask(ann, "orders", [0], partition=1) == [(Code.UNKNOWN_TOPIC_OR_PARTITION, -1, -1)]


def test_one_request_gets_a_limited_number_of_searches(ann):
    *answered, refused = ask(ann, "orders", [0] * (NEXT_RECORDS_PER_REQUEST + 1))
    assert (set(answered), refused) == ({(0, 0, WRITTEN_MS)}, (Code.INVALID_REQUEST, -1, -1))
