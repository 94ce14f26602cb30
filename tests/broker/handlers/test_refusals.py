"""What a refusal under ACLs carries beside its code, as Kafka's does."""

import pytest

from protocol.errors import Code
from tests.harness.differential import build
from tests.harness.servers.broker import Broker
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    properties = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    with Broker(tmp_path_factory.mktemp("broker"), properties) as broker, Wire(broker.address) as w:
        yield w.call


def test_a_refused_join_names_no_member(call):
    response = call(build.join("g", "member"))
    assert (response.error_code, response.member_id) == (Code.GROUP_AUTHORIZATION_FAILED, "")


def test_a_refused_search_for_a_coordinator_says_why(call):
    assert "ACL" in call(build.find("g"), 3).error_message


def test_a_refused_reassignment_is_refused_for_each_partition_too(call):
    response = call(build.reassign(("t", 0, [1])))
    [[partition]] = (topic.partitions for topic in response.responses)
    assert response.error_code == partition.error_code == Code.CLUSTER_AUTHORIZATION_FAILED
