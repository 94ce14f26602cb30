"""No path of the console tells a user more than the ACLs allow, or does more.

Bo may do nothing. His answers must be the same before and after the broker is filled with secrets,
which rules out names, totals and a difference between 403 and 404. Ann may use the topic and the
group `shared`, which the secrets touch, and may describe the topic and the group `described`.
"""

import json
import re
from urllib.parse import urlencode

import pytest

from broker.http.api.routes import ACTIONS, VIEWS
from controller.metadata.acls import Operation, Resource
from protocol.messages.groups.consumer_groups import ConsumerGroupHeartbeatRequest
from tests.harness.acl.stage import Acl, errors_in, grant
from tests.harness.http.console import fill
from tests.harness.http.login import by_basic, locked, logged_in
from tests.harness.http.support import batch, commit, coordinator
from tests.harness.ports import free_port
from tests.harness.quotas import set_quotas
from tests.harness.requests import append, create_topic
from tests.harness.servers.registry import Rest, record
from tests.harness.transactions.session import Session
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

NAME, ID = "<the topic's or the group's name>", "<the topic's id>"
NAMED, OF_RECORDS = {"name": NAME}, {"topic": NAME}
ON_TOPIC = {"topic": NAME, "topic_id": ID, "confirm": NAME}
MOVE = {"topic": NAME, "topic_id": ID, "partitions": [{"partition": 0, "old": 1, "new": 0}]}

# For each path, a request that a super user's page could send. The actions work in this order.
CASES = {
    "/api/status": {},
    "/api/cluster": {},
    "/api/topics": {},
    "/api/topic": NAMED,
    "/api/partitions": {},
    "/api/topic-groups": NAMED,
    "/api/settings": NAMED,
    "/api/groups": {},
    "/api/group": NAMED,
    "/api/records": OF_RECORDS,
    "/api/records/tail": OF_RECORDS,
    "/api/records/download": OF_RECORDS | {"partition": 0, "offset": 0, "part": "value"},
    "/api/schemas": {},
    "/api/subject": {"name": f"{NAME}-value"},
    "/api/schema": {"id": 1},
    "/api/transactions": {},
    "/api/acls": {},
    "/api/quotas": {},
    "/api/offers/topics": {},
    "/api/offers/topic": NAMED,
    "/api/offers/group": NAMED,
    "/api/record/subjects": NAMED,
    "/api/topic/create": {"topic": f"{NAME}-2"},
    "/api/topic/grow": ON_TOPIC | {"partitions": 5},
    "/api/settings/change": ON_TOPIC | {"setting": "segment.ms", "value": "9999999"},
    "/api/record/begin": ON_TOPIC,
    "/api/record/write": ON_TOPIC | {"producer_id": 999, "value": "x", "value_format": "text"},
    "/api/offsets/preview": {"group": NAME, "topic": NAME},
    "/api/offsets/reset": {"group": NAME, "topics": [MOVE], "confirm": NAME},
    "/api/topic/delete": ON_TOPIC,
}
VIEW_PATHS = [path for path in CASES if path in VIEWS]
ACTION_PATHS = [path for path in CASES if path in ACTIONS]
NAMES = "secret", "shared", "described"


def ask(port, path, name, topic_id=""):
    """Return the status and the text, without the clock and without the name that was asked for."""
    given = json.loads(json.dumps(CASES[path]).replace(NAME, name).replace(ID, topic_id))
    if path in ACTIONS:
        answer = port.post(path.removeprefix("/api/"), given)
    else:
        answer = port.get(f"{path}?{urlencode(given)}")
    text = answer.text if answer.status == 200 else answer.text.replace(name, "NAME")
    return answer.status, re.sub(r'"now_ms": \d+', "", text)


def bo_s_answers(bo, topic_id):
    answers = {path: ask(bo, path, "secret", topic_id) for path in VIEW_PATHS + ACTION_PATHS}
    return answers | {path: by_basic(bo, "bo").get(path)[:2] for path in ("/metrics", "/health")}


def fill_with_secrets(port, wire):
    address = port.broker.address
    registry = Rest(
        f"127.0.0.1:{port.broker.properties['schema.registry.port']}", ("root", "root-secret")
    )
    for name in NAMES:
        create_topic(address, name, 2, settings={"retention.ms": -1})
        hidden = b"public" if name == "shared" else b"secret"
        append(wire, name, batch(hidden, hidden, key=hidden, headers=[(hidden, hidden)]))
        registry.register(f"{name}-value", record("Secret" if name == "secret" else "Public"))
    for group in NAMES:
        for topic in NAMES:
            commit(address, group, topic, 1)
    for name in NAMES:
        Session(wire, name, f"secret-on-{name}").start(timeout_ms=600_000).write(partition=1)
    for group in "secret-live", "shared-live":
        with coordinator(address, group) as link:
            joining = ConsumerGroupHeartbeatRequest(
                group_id=group,
                member_id="member",
                member_epoch=0,
                rebalance_timeout_ms=600_000,
                subscribed_topic_names=["secret", "shared"],
                topic_partitions=[],
            )
            assert not errors_in(link.call(joining))
    set_quotas(wire, {"user": "secret"}, producer_byte_rate=1000)
    grant(
        wire,
        Acl(Operation.READ, Resource.TOPIC, "secret", principal="User:secret"),
        Acl(Operation.READ, Resource.GROUP, "shared-live"),
        *(Acl(Operation.READ, kind, "shared") for kind in (Resource.TOPIC, Resource.GROUP)),
        *(Acl(Operation.DESCRIBE, kind, "described") for kind in (Resource.TOPIC, Resource.GROUP)),
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The broker's port, and Bo's answers from while the broker was empty."""
    port = locked(tmp_path_factory.mktemp("secret"), {"schema.registry.port": free_port()})
    with port.broker, Wire(port.broker.address) as wire:
        root = logged_in(port, "root")
        eventually(lambda: root.get("/api/schemas").status == 200)
        before = bo_s_answers(logged_in(port, "bo"), "")
        fill_with_secrets(port, wire)
        yield port, before
    assert "Traceback" not in port.broker.log_text()


def id_of(root, topic):
    return root.api("offers/topic", name=topic)["topic_id"]


def state(root):
    """All that an action can change."""
    series = by_basic(root, "root").scrape().samples
    return [
        [each for each in series if each.name.endswith("_offset")],
        [root.api("settings", name=name)["rows"] for name in NAMES],
        [root.api("offers/topic", name=name)["partitions"] for name in NAMES],
        [
            root.post("offsets/preview", {"group": name}).text.partition('"broker"')[0]
            for name in NAMES
        ],
        root.api("topics")["total"],
    ]


def test_every_route_has_a_case():
    assert CASES.keys() == VIEWS.keys() | ACTIONS.keys()


def test_without_a_session_every_route_asks_for_one(site):
    port, _ = site
    for caller in port, by_basic(port, "root"):
        assert {ask(caller, path, "secret")[0] for path in VIEW_PATHS + ACTION_PATHS} == {401}


def test_a_user_without_rights_cannot_tell_the_broker_from_an_empty_one(site):
    port, before = site
    root = logged_in(port, "root")
    unchanged = state(root)
    after = bo_s_answers(logged_in(port, "bo"), id_of(root, "secret"))
    assert {
        path: (before[path], each) for path, each in after.items() if each != before[path]
    } == {}
    assert [path for path, (_, text) in after.items() if "secret" in text.lower()] == []
    assert state(root) == unchanged


def test_a_user_with_some_rights_learns_no_secret_through_them_and_changes_nothing(site):
    port, _ = site
    root, ann = logged_in(port, "root"), logged_in(port, "ann")
    unchanged, answers = state(root), {"/metrics": by_basic(port, "ann").get("/metrics")[:2]}
    for name in (*NAMES, "shared-live"):
        answers |= {(path, name): ask(ann, path, name) for path in VIEW_PATHS}
    for name in "secret", "described":
        answers |= {(path, name): ask(ann, path, name, id_of(root, name)) for path in ACTION_PATHS}
        assert {answers[path, name][0] for path in ACTION_PATHS} <= {403, 404}
    answers["preview"] = ann.post("offsets/preview", {"group": "shared"})[:2]
    assert {at: text for at, (_, text) in answers.items() if "secret" in text.lower()} == {}
    assert "public" in answers["/api/records", "shared"][1]
    assert state(root) == unchanged


def test_the_same_requests_work_for_a_super_user(site):
    """So the other users were refused for want of rights, and not for a fault in a case."""
    root = logged_in(site[0], "root")
    for path in VIEW_PATHS:
        assert ask(root, path, "secret")[0] == 200, path
    fill(root, "spare", batch(b"x"))
    commit(root.broker.address, "spare", "spare", 1)
    topic_id = id_of(root, "spare")
    for path in ACTION_PATHS:
        status, text = ask(root, path, "spare", topic_id)
        assert status == 200, (path, text)
