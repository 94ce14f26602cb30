"""Metadata, topics, settings, leaders, and what brokers ask of each other."""

from protocol import apis
from protocol.messages import control_requests, controller
from protocol.messages.admin import topics
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.messages.metadata import DescribeClusterRequest, MetadataRequest, MetadataRequestTopic
from protocol.messages.producer_ids import AllocateProducerIdsRequest
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from tests.harness.differential import build
from tests.harness.differential.build import BROKER, LOGGER, TOPIC, create_topics, new_topic
from tests.harness.differential.ids import NO_SUCH_TOPIC
from tests.harness.differential.opening import make_topic, topic_ids

SET, DELETE, APPEND, SUBTRACT = range(4)


def a_client_connects(pair):
    for name, version in (("wire", "1.0"), ("", ""), ("a b", "1"), ("wire", "-1")):
        pair.each(ApiVersionsRequest(client_software_name=name, client_software_version=version))
    pair.each(SaslHandshakeRequest(mechanism="PLAIN"), SaslAuthenticateRequest(auth_bytes=b"x"))
    for kind in (0, 1, 2, 3):
        for wanted in (False, True):
            request = DescribeClusterRequest(
                include_cluster_authorized_operations=wanted, endpoint_type=kind
            )
            pair.each(request)
        pair.each(build.find("key", "", "key", kind=kind), build.find("", kind=kind))
    pair.call(build.describe("any"), apis.METADATA.max_version + 1)


def acls_are_off(pair):
    pair.each(
        build.describe_acls(pattern=3),
        build.grant(build.acl(TOPIC, "t", 3)),
        build.revoke({"pattern": 3}),
    )


def topics_are_described(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    topic_id = topic_ids(pair)[t]
    operations = {
        "include_topic_authorized_operations": True,
        "include_cluster_authorized_operations": True,
    }
    pair.each(
        MetadataRequest(),
        build.describe(),
        build.describe(t, t, "__consumer_offsets", "a/b", "", ".", "x" * 250, **operations),
        build.describe("a/b", create=True),
    )
    pair.each(build.describe(unknown, t, **operations), since=4)
    both = MetadataRequest(topics=[MetadataRequestTopic(name=unknown, topic_id=topic_id)])
    by_id = build.describe(topic_id, NO_SUCH_TOPIC, **operations)
    pair.each(by_id, both, build.describe(topic_id, unknown), build.describe(None), since=10)
    for version in (0, 4, 12):
        pair.call(build.describe(pair.name(f"auto-{version}"), create=True), version)
    make_topic(pair, "a.b")
    pair.call(build.describe(pair.name("a_b"), create=True))
    pair.call(MetadataRequest())


def topics_come_grow_and_go(pair):
    for version in build.versions(apis.CREATE_TOPICS):
        t = pair.name(f"t{version}")
        wanted = new_topic(t, 2, settings={"retention.ms": "-1"})
        pair.call(create_topics(wanted, validate_only=True), max(version, 1))
        for _ in range(2):
            pair.call(create_topics(wanted), version)
        pair.call(build.grow((t, 9), validate_only=True), min(version, 3))
        pair.call(build.grow((t, 3, [[1]] if version % 2 else None)), min(version, 3))
        pair.call(build.describe(t))
        doomed = topic_ids(pair)[t] if version == 7 else t
        for _ in range(2):
            pair.call(build.delete_topics(doomed), min(version, 6))
    pair.call(create_topics(new_topic(pair.name("defaults"), -1, -1)))
    pair.call(create_topics(new_topic(pair.name("placed"), -1, -1, None, [(1, [1]), (0, [1])])))
    pair.call(create_topics(new_topic(pair.name("hasty")), timeout_ms=0))


def a_new_topic_is_refused(pair):
    t, new = make_topic(pair, "a.b"), pair.name("new")
    assignments = [(1, [1])], [(0, [1, 1])], [(0, [])], [(0, [7])], [(0, [-1])], [(0, [1])] * 2
    settings = (
        {"retention": "1"},
        {"retention.ms": None},
        {"retention.ms": "soon"},
        {"cleanup.policy": "never"},
        {"min.insync.replicas": "0"},
        {"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"},
        {"remote.storage.enable": "true"},
    )
    for wanted in (
        *(new_topic(name) for name in ("", ".", "..", "a/b", "é", "x" * 250, t, pair.name("a_b"))),
        *(new_topic(new, *counts) for counts in ((0, 1), (-2, 1), (1, 0), (1, -2), (1, 2), (0, 0))),
        *(new_topic(new, -1, -1, assignment=one) for one in assignments),
        *(new_topic(new, settings=one) for one in settings),
        new_topic(new, assignment=[(0, [1])]),
        new_topic(new, 20_000),
        new_topic("__cluster_metadata"),
        new_topic("a/b", 0),
        new_topic(t, 0),
        new_topic(new, 0, settings={"retention": "1"}),
    ):
        for version in (1, 7):
            pair.call(create_topics(wanted, validate_only=True), version)
    pair.each(create_topics(new_topic(new), new_topic(new)), create_topics())


def a_topic_cannot_grow_or_go(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    for wanted in ((t, 2), (t, 1), (t, -1), (unknown, 3), ("a/b", 3), ("", 3)):
        pair.each(build.grow(wanted))
    for assignment in ([], [[1], [1]], [[7]], [[1, 1]], [[]]):
        pair.call(build.grow((t, 3, assignment), validate_only=True))
    pair.each(build.grow((t, 3), (t, 4)), build.grow())
    pair.each(build.delete_topics(unknown, "a/b", ""), build.delete_topics())
    both = topics.DeleteTopicState(name=t, topic_id=topic_ids(pair)[t])
    for request in (
        build.delete_topics(NO_SUCH_TOPIC),
        build.delete_topics(None),
        topics.DeleteTopicsRequest(topics=[both], timeout_ms=30_000),
        build.delete_topics(t, t),
    ):
        pair.call(request)


def a_topics_settings_change(pair):
    t = make_topic(pair, "t", settings={"retention.ms": "-1"})
    keys = ["retention.ms", "cleanup.policy", "segment.ms", "unknown"]
    pair.each(
        build.settings(TOPIC, t, include_synonyms=True, include_documentation=True),
        build.settings(TOPIC, t, keys),
        build.settings(TOPIC, t, []),
    )
    for edits in (
        [("retention.ms", SET, " 999999999 ")],
        [("retention.ms", DELETE, None), ("segment.ms", DELETE, "ignored")],
        [("cleanup.policy", APPEND, "compact")],
        [("cleanup.policy", APPEND, "compact,delete")],
        [("cleanup.policy", SUBTRACT, "delete")],
        [("cleanup.policy", SET, "compact, delete")],
        [("cleanup.policy", APPEND, "never")],
        [("retention.ms", APPEND, "1")],
        [("retention.ms", SET, None)],
        [("retention.ms", SET, "soon")],
        [("retention.ms", SET, "")],
        [("retention.ms", 9, "1")],
        [("retention.ms", SET, "-1")] * 2,
        [("unknown", SET, "1")],
        [("unknown", DELETE, None)],
        [("unknown", APPEND, "1")],
        [],
    ):
        pair.call(build.edit_settings(TOPIC, t, *edits, validate_only=True), 0)
        pair.call(build.edit_settings(TOPIC, t, *edits))
        pair.call(build.settings(TOPIC, t, keys, include_synonyms=True))
    pair.call(build.edit_settings(TOPIC, t, ("cleanup.policy", SET, "DELETE"), validate_only=True))
    for pairs in (
        [("segment.ms", "999999999")],
        [("segment.ms", None)],
        [("segment.ms", "0")],
        [("segment.ms", "999999998")] * 2,
        [("unknown", "1")],
        [],
    ):
        pair.each(build.replace_settings(TOPIC, t, *pairs))
        pair.call(build.settings(TOPIC, t, keys))


def every_topic_setting_has_its_limits(pair):
    t = make_topic(pair, "t")
    for config in pair.peek(build.settings(TOPIC, t)).results[0].configs:
        for value in ("", "x", "TRUE", "-3", "-1", "0", "1", "0.5", "23", str(1 << 31)):
            edit = config.name, SET, value
            pair.call(build.edit_settings(TOPIC, t, edit, validate_only=True))


def settings_belong_to_nothing(pair):
    owners = [(TOPIC, name) for name in (pair.name("unknown"), "a/b", "")]
    owners += [(BROKER, "9"), (BROKER, "one"), (LOGGER, "9"), (0, "1"), (16, "x"), (32, "g")]
    pair.call(build.edit_settings(*owners[0], ("unknown", APPEND, "1")))
    for owner in owners:
        pair.each(
            build.settings(*owner),
            build.replace_settings(*owner, ("retention.ms", "1"), validate_only=True),
            build.edit_settings(*owner, ("retention.ms", SET, "1"), validate_only=True),
        )


def a_brokers_settings_change(pair):
    pair.call(build.settings(BROKER, "1"))
    pair.call(build.settings(LOGGER, "1", ["root"]))
    name = "log.cleaner.delete.retention.ms"
    shown = build.settings(BROKER, "1", [name], include_synonyms=True)
    t = make_topic(pair, "t")
    for owner, operation, value, then in (
        ("", SET, "1000", "1000"),
        ("1", SET, "2000", "2000"),
        ("1", DELETE, None, "1000"),
        ("", DELETE, None, "86400000"),
    ):
        pair.call(build.edit_settings(BROKER, owner, (name, operation, value)))
        pair.prepare(shown, lambda r, then=then: r.results[0].configs[0].value == then)
        pair.each(shown, build.settings(BROKER, "", include_synonyms=True))
        pair.call(build.settings(TOPIC, t, ["delete.retention.ms"], include_synonyms=True))
    for edit in (
        (name, SET, "soon"),
        (name, APPEND, "1"),
        ("num.partitions", SET, "2"),
        ("log.cleanup.policy", APPEND, "compact"),
        ("num.io.threads", SET, "2"),
        ("unknown", SET, "1"),
    ):
        pair.call(build.edit_settings(BROKER, "1", edit, validate_only=True))
        pair.call(build.replace_settings(BROKER, "", edit[::2], validate_only=True))


def leaders_stay_where_they_are(pair):
    t, unknown = make_topic(pair, "reassigned", 2), pair.name("unknown")
    places = [(t, 0), (t, 2), (t, -1), (unknown, 0)]
    for wanted in (places, [], None):
        pair.each(*(build.elect(wanted, kind) for kind in (0, 1)), build.reassignments(wanted))
    pair.call(build.elect(places, 2))
    for replicas in (None, [], [1, 1], [7], [-1], [1]):
        pair.call(build.reassign(*((*place, replicas) for place in places)))
    pair.call(build.reassign())
    pair.call(build.describe(t))


def a_stale_broker_is_refused(pair):
    """Epoch 0 is older than any broker's or controller's."""
    for broker_epoch in (0, -1):
        stale = {"controller_id": 1, "controller_epoch": 0, "broker_epoch": broker_epoch}
        pair.each(
            control_requests.LeaderAndIsrRequest(**stale, topic_states=[], live_leaders=[]),
            control_requests.StopReplicaRequest(**stale, topic_states=[]),
            control_requests.UpdateMetadataRequest(**stale, topic_states=[], live_brokers=[]),
        )
    for broker_id in (1, 9):
        sender = {"broker_id": broker_id, "broker_epoch": 0}
        pair.each(
            controller.ControlledShutdownRequest(**sender),
            controller.AlterPartitionRequest(**sender, topics=[]),
            AllocateProducerIdsRequest(**sender),
        )
