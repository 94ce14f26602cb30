"""An action takes the permissions that a Kafka client would need, and is offered only with them."""

import pytest

from controller.metadata.acls import Operation, PatternType, Resource
from tests.harness.acl.stage import LOCKED, Acl, grant, held, revoke
from tests.harness.http.actions import about, done, previewed, record_form, refusal
from tests.harness.http.console import fill
from tests.harness.http.login import locked, logged_in
from tests.harness.http.support import Port, batch, commit
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    shared = locked(tmp_path_factory.mktemp("broker"))
    with shared.broker:
        shared.root, shared.ann = logged_in(shared, "root"), logged_in(shared, "ann")
        yield shared
    assert "Traceback" not in shared.broker.log_text()


@pytest.fixture
def allow(port):
    with Wire(port.broker.address) as wire:
        yield lambda *acl: grant(wire, Acl(*acl))
        revoke(wire)


@pytest.mark.parametrize(
    ("verb", "action", "needed"),
    [
        ("grow", "topic/grow", Operation.ALTER),
        ("delete", "topic/delete", Operation.DELETE),
        ("change", "settings/change", Operation.ALTER_CONFIGS),
        ("write", "record/write", Operation.WRITE),
    ],
)
def test_an_action_on_a_topic_takes_its_own_permission(port, allow, topic, verb, action, needed):
    fill(port, topic)
    form = record_form(port.root, topic, confirm=topic, setting="retention.ms", value="5")
    form["partitions"] += verb == "grow"
    assert refusal(port.ann, action, form) == (404, f"There is no topic named {topic}.")
    allow(Operation.READ, Resource.TOPIC, topic)
    assert port.ann.api("offers/topic", name=topic)["allowed"] == []
    assert refusal(port.ann, action, form)[0] == 403
    allow(needed, Resource.TOPIC, topic)
    assert port.ann.api("offers/topic", name=topic)["allowed"] == [verb]
    done(port.ann, action, form)
    [line] = [each for each in port.broker.log_text().splitlines() if "console to" in each][-1:]
    assert "'User:ann' at 127.0.0.1" in line
    assert topic in line


def test_settings_are_shown_only_with_describe_configs(port, allow, topic):
    fill(port, topic)
    for operation, status in (Operation.DESCRIBE, 404), (Operation.DESCRIBE_CONFIGS, 403):
        assert port.ann.get(f"/api/settings?name={topic}").status == status
        allow(operation, Resource.TOPIC, topic)
    assert port.ann.api("settings", name=topic)["rows"]


def test_topics_are_created_only_under_the_allowed_prefix(port, allow):
    assert port.ann.api("offers/topics")["allowed"] == []
    allow(Operation.CREATE, Resource.TOPIC, "ann.", PatternType.PREFIXED)
    assert port.ann.api("offers/topics")["allowed"] == ["create"]
    done(port.ann, "topic/create", {"topic": "ann.new"})
    assert refusal(port.ann, "topic/create", {"topic": "bo.new"})[0] == 403
    assert about(port.root, "ann.new")


def test_a_reset_takes_read_on_the_group_and_its_topics_and_hides_the_others(port, allow, topic):
    secret = f"secret-{topic}"
    for name in topic, secret:
        fill(port, name, batch(b"v"))
        commit(port.broker.address, "g", name, 1)
    everything = previewed(port.root, "g")
    assert refusal(port.ann, "offsets/preview", {"group": "g"})[0] == 404
    allow(Operation.DESCRIBE, Resource.GROUP, "g")
    allow(Operation.DESCRIBE, Resource.TOPIC, topic)
    assert refusal(port.ann, "offsets/preview", {"group": "g"})[0] == 403
    allow(Operation.READ, Resource.GROUP, "g")
    assert port.ann.api("offers/group", name="g")["allowed"] == []
    status, text = refusal(port.ann, "offsets/preview", {"group": "g"})
    assert (status, topic in text) == (403, True)
    allow(Operation.READ, Resource.TOPIC, topic)
    assert port.ann.api("offers/group", name="g")["allowed"] == ["reset"]
    assert refusal(port.ann, "offsets/reset", everything)[0] == 404
    done(port.ann, "offsets/reset", previewed(port.ann, "g"))
    left = {t["topic"]: t["partitions"][0]["old"] for t in previewed(port.root, "g")["topics"]}
    assert left == {topic: 0, secret: 1}


@pytest.mark.soak
def test_what_another_broker_must_do_takes_the_rights_of_both(zookeeper, tmp_path):
    """The brokers are User:ANONYMOUS. They may do anything but where an ACL exists."""
    given = {"http.write.enable": True, "http.password": "own", "http.username": "ann"}
    given |= {"authorizer.class.name": LOCKED["authorizer.class.name"]}
    given |= {"offsets.topic.replication.factor": 2}
    cluster = Cluster(tmp_path, zookeeper, given | {"allow.everyone.if.no.acl.found": True}, 2)
    ports = {broker_id: Port(broker) for broker_id, broker in cluster.brokers.items()}
    with cluster:
        port = ports[3 - cluster.controller_id()]
        ann = logged_in(port, "ann", "own")
        for name in "theirs", "hers", "both":
            done(ann, "topic/create", {"topic": name})
        with Wire(port.broker.address) as wire:
            grant(
                wire,
                Acl(Operation.ALL, Resource.TOPIC, "theirs", principal="User:ANONYMOUS"),
                Acl(Operation.DESCRIBE, Resource.TOPIC, "theirs"),
                Acl(Operation.ALL, Resource.TOPIC, "hers"),
            )
        with Wire(cluster[cluster.controller_id()].address) as wire:
            eventually(lambda: len(held(wire)) == 3)

        def delete(name):
            return refusal(ann, "topic/delete", about(ann, name, confirm=name))

        assert delete("theirs")[0] == 403
        assert "the brokers' own user lacks the permission" in delete("hers")[1]
        assert delete("both")[0] == 200

        commit(port.broker.address, "g", "theirs", 0)
        eventually(lambda: ann.api("groups")["is_whole"])
        with Wire(port.broker.address) as wire:
            grant(wire, Acl(Operation.CLUSTER_ACTION, Resource.CLUSTER, principal="User:ANONYMOUS"))
        eventually(lambda: not ann.api("groups")["is_whole"])
        assert "not a super user" in "".join(ann.api("groups")["broker"]["notes"])
