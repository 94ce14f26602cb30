"""Logins, ACLs and quotas, on brokers that have them switched on."""

from protocol import scram
from protocol.messages import control_requests, controller
from protocol.messages.admin import scram as users
from protocol.messages.api_versions import ApiVersionsRequest
from protocol.messages.producer_ids import AllocateProducerIdsRequest
from protocol.messages.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from tests.harness.differential import build
from tests.harness.differential.build import acl, describe_acls, grant, revoke
from tests.harness.differential.ids import NO_SUCH_MEMBER
from tests.harness.differential.opening import make_producer, make_topic
from tests.harness.differential.pair import ALICE
from tests.harness.differential.servers import PASSWORD

TOPIC, GROUP, CLUSTER, TRANSACTION, TOKEN, USER = range(2, 8)
ANY, MATCH, LITERAL, PREFIXED = range(1, 5)
READ, WRITE, CREATE = 3, 4, 5
PLENTY = 1e12  # a quota that slows nobody down


def a_client_logs_in(pair):
    def token(text):
        return SaslAuthenticateRequest(auth_bytes=text.encode())

    plain, good = SaslHandshakeRequest(mechanism="PLAIN"), token(f"\0alice\0{PASSWORD}")
    salted = SaslHandshakeRequest(mechanism="SCRAM-SHA-256")
    hello = ApiVersionsRequest(client_software_name="wire", client_software_version="1")
    for number, requests in enumerate(
        (
            [hello, plain, good, plain, good],
            [plain, token(f"alice\0alice\0{PASSWORD}")],
            [plain, token(f"bob\0alice\0{PASSWORD}")],
            [plain, token("\0alice\0wrong")],
            [plain, token("\0nobody\0wrong")],
            [plain, token("alice")],
            [plain, plain],
            [plain, build.describe()],
            [salted, token("nonsense")],
            [salted, token("n,,n=nobody,r=nonce")],
            [SaslHandshakeRequest(mechanism="GSSAPI")],
            [SaslHandshakeRequest(mechanism="plain")],
            [good],
        )
    ):
        for version in range(3):
            for request in (*requests, build.find("key")):
                is_token = isinstance(request, SaslAuthenticateRequest)
                pair.call(request, version if is_token else None, f"guest {number}.{version}")
    pair.call(SaslHandshakeRequest(mechanism="GSSAPI"), 0, "old guest")


def scram_users_come_and_go(pair):
    """Only the administrator describes them: Kafka never answers a user who may not."""
    ann, bob = pair.name("ann"), pair.name("b ob/é")

    def put(name, mechanism=1, iterations=4096, salt=b"salt"):
        password = scram.salted(f"SCRAM-SHA-{512 if mechanism == 2 else 256}", "secret", salt, 1)
        return users.ScramCredentialUpsertion(
            name=name,
            mechanism=mechanism,
            iterations=iterations,
            salt=salt,
            salted_password=password,
        )

    def drop(name, mechanism=1):
        return users.ScramCredentialDeletion(name=name, mechanism=mechanism)

    for deletions, upsertions in (
        ([], [put(ann), put(ann, 2, 16384), put(bob)]),
        ([], [put(ann, 1, 4095), put(bob, 1, 16385), put("")]),
        ([], [put(ann, 0), put(bob, 3)]),
        ([], [put(ann), put(ann)]),
        ([drop(ann)], [put(ann)]),
        ([drop(ann)], [put(ann, 2)]),
        ([drop(bob, 2), drop(""), drop(ann, 9)], []),
        ([drop(bob), drop(bob, 2)], []),
        ([drop(ann, 2), drop(bob)], []),
        ([], []),
    ):
        change = users.AlterUserScramCredentialsRequest(deletions=deletions, upsertions=upsertions)
        pair.call(change, user=ALICE)
        pair.call(change)
        for names in (None, [], [ann, bob, pair.name("nobody")], [ann, ann], [""]):
            wanted = names and [users.UserName(name=name) for name in names]
            pair.call(users.DescribeUserScramCredentialsRequest(users=wanted))


def acls_come_and_go(pair):
    t = pair.name("topic")
    pair.each(
        grant(acl(TOPIC, t, READ), acl(TOPIC, t, READ), acl(TOPIC, "*", WRITE, permission=2)),
        grant(acl(GROUP, t, READ, principal="User:*", host="192.0.2.1"), acl(USER, t, 14)),
        grant(acl(CLUSTER, "other", READ), acl(TOPIC, "", READ), acl(TOKEN, t, 8)),
        grant(acl(TOPIC, t, READ, principal="alice")),
        grant(),
    )
    pair.each(grant(acl(TOPIC, pair.prefix, WRITE, pattern=PREFIXED)), since=1)
    for odd in (0, 1, 99):
        for wanted in (
            acl(odd, t, READ),
            acl(TOPIC, t, odd),
            acl(TOPIC, t, READ, pattern=odd),
            acl(TOPIC, t, READ, permission=odd),
        ):
            pair.call(grant(wanted))
    filters = (
        *({field: odd} for field in ("resource", "operation", "pattern") for odd in (0, 99)),
        {"resource": TOPIC, "name": pair.name("unknown"), "pattern": LITERAL},
        {"principal": "User:*"},
        {"host": "192.0.2.1"},
        {"name": t, "pattern": MATCH, "operation": WRITE},
        {"name": t, "permission": 3, "resource": TOPIC},
        {},
    )
    pair.each(describe_acls(pattern=LITERAL), revoke({"pattern": LITERAL, "resource": TOKEN}))
    for wanted in filters:
        pair.call(describe_acls(**wanted))
    for wanted in filters:
        pair.call(revoke(wanted))
    pair.each(describe_acls(pattern=3), grant(acl(TOPIC, t, 2)), revoke({"pattern": 3}), user=ALICE)


def quotas_come_and_go(pair):
    ann, app = ("user", pair.name("a nn/é")), ("client-id", pair.name("app"))
    anyone, address = ("user", None), ("ip", "192.0.2.1")
    rate = "producer_byte_rate"
    entities = [ann], [app], [ann, app], [anyone], [anyone, app], [ann, ("client-id", None)]
    for entity in entities:
        pair.each(build.set_quotas(entity, (rate, PLENTY), ("request_percentage", 9999.5)))
    for entity in ([], [ann, ann], [("user", "")], [("team", "x")], [address, ann], [("ip", "")]):
        pair.each(build.set_quotas(entity, (rate, PLENTY)))
    for edits in (
        *([(rate, value)] for value in (0, -1, 1.5, 1e19)),
        [(rate, PLENTY)] * 2,
        [("unknown", 1)],
        [("unknown", None)],
        [("connection_creation_rate", 100)],
        [("controller_mutation_rate", 100)],
        [],
    ):
        for entity in ([ann], [address]):
            pair.call(build.set_quotas(entity, *edits, validate_only=True))
    for filters in (
        [],
        [("user", 0, ann[1])],
        [("user", 1, None)],
        [("user", 2, None)],
        [("client-id", 2, None)],
        [("user", 2, None), ("client-id", 0, app[1])],
        [("user", 2, None)] * 2,
        [("user", 0, None)],
        [("user", 1, "x")],
        [("user", 9, None)],
        [("team", 2, None)],
        [("", 2, None)],
        [("ip", 2, None)],
        [("ip", 2, None), ("user", 2, None)],
    ):
        pair.each(build.describe_quotas(*filters), build.describe_quotas(*filters, strict=True))
    pair.each(build.describe_quotas(), build.set_quotas([ann], (rate, PLENTY)), user=ALICE)
    for entity in entities:
        pair.call(build.set_quotas(entity, (rate, None), ("request_percentage", None)))
    pair.call(build.describe_quotas())


def a_user_may_create_topics_and_nothing_else(pair):
    t, g = pair.name("t"), pair.name("g")
    pair.call(build.create_topics(build.new_topic(t)), user=ALICE)
    pair.call(grant(acl(CLUSTER, "kafka-cluster", CREATE)))
    pair.each(build.create_topics(build.new_topic(t)), since=5, user=ALICE)
    pair.each(
        build.describe(t),
        build.find(g),
        build.join(g, NO_SUCH_MEMBER),
        build.commit(g, (t, 0, 1)),
        build.init(g),
        build.delete_topics(t),
        build.log_dirs(None),
        user=ALICE,
    )


def a_transaction_is_ended_over_a_connection_that_its_producer_has_left(pair):
    t, name = make_topic(pair, "t", 2), pair.name("x")
    pair.call(grant(acl(TOPIC, t, WRITE), acl(TRANSACTION, name, WRITE)))
    producer = make_producer(pair, name)
    pair.call(build.add(name, producer, (t, 0)), 3)
    pair.call(build.add(name, producer, (t, 1)), 3, ALICE)
    pair.call(build.end(name, producer, True))


def a_user_poses_as_a_broker(pair):
    sender = {"broker_id": 1, "broker_epoch": 0}
    stale = {"controller_id": 1, "controller_epoch": 0, "broker_epoch": 0}
    pair.each(
        control_requests.LeaderAndIsrRequest(**stale, topic_states=[], live_leaders=[]),
        control_requests.StopReplicaRequest(**stale, topic_states=[]),
        control_requests.UpdateMetadataRequest(**stale, topic_states=[], live_brokers=[]),
        controller.ControlledShutdownRequest(**sender),
        controller.AlterPartitionRequest(**sender, topics=[]),
        AllocateProducerIdsRequest(**sender),
        build.mark((-1, 0), (pair.name("t"), 0)),
        build.read((pair.name("t"), 0, 0), replica_id=2),
        user=ALICE,
    )
