"""Seeded random sequences.

Every value comes from a small pool, so requests meet. A walk remembers what klamm has answered
and mostly behaves, which takes it into deep states; now and then it gets one field wrong.
It stays clear of the kept differences after which the two brokers would hold different data.
"""

import random

from protocol import apis
from protocol.messages.group_admin import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from protocol.messages.metadata import DescribeClusterRequest, MetadataRequest
from tests.conformance.differential import build
from tests.conformance.differential.build import EARLIER_MS, TOPIC
from tests.conformance.differential.ids import (
    NO_SUCH_MEMBER,
    NO_SUCH_PRODUCER,
    NO_SUCH_SESSION,
    NO_SUCH_TOPIC,
)
from tests.conformance.differential.opening import make_topic, topic_ids
from tests.conformance.differential.pair import ADMIN, ALICE

STEPS = 200

_SETTINGS = (
    ("retention.ms", "-1"),
    ("retention.ms", "soon"),
    ("retention.bytes", "99999999"),
    ("leader.replication.throttled.replicas", "0:1"),
    ("leader.replication.throttled.replicas", "*"),
    ("unknown", "1"),
)


def walk(pair, seed):
    """Goes on until the first difference. On secured brokers a user with some ACLs takes part."""
    walker = _Walker(pair, random.Random(seed))
    themes = [_Logs(walker), _Groups(walker), _Transactions(walker), _Topics(walker)]
    if walker.is_secured:
        themes.append(_Permissions(walker))
    weights = [walker.pick(1, 1, 8) for _ in themes]
    for stem in ("a", "b"):
        make_topic(pair, stem, 2)
    while len(pair.steps) < STEPS and not pair.differences:
        [theme] = walker.random.choices(themes, weights)
        walker.pick(*theme.moves)()
    for theme in themes:
        if not pair.differences:
            theme.review()


class _Walker:
    def __init__(self, pair, source):
        self.pair = pair
        self.random = source
        self.is_secured = bool(pair.klamm.place.login_address)
        self.topics = [pair.name(stem) for stem in "abc"]
        self.anchor = make_topic(pair, "anchor")
        self.groups = [pair.name(stem) for stem in "gh"]
        self.transactions = [pair.name(stem) for stem in "xy"]

    def pick(self, *pool):
        return self.random.choice(pool)

    def mostly(self, usual, *odd):
        return self.pick(*odd) if self.random.random() < 0.12 else usual

    def topic(self):
        a, b, c = self.topics
        return self.mostly(self.pick(a, a, b), c, c, "a/b", "")

    def place(self):
        return self.topic(), self.mostly(self.pick(0, 0, 1), 2, 9, -1)

    def places(self):
        return list(dict.fromkeys(self.place() for _ in range(self.pick(1, 1, 2, 3))))

    def group(self):
        """Never one that does not exist, since a refused request would leave Kafka with it."""
        group = self.mostly(*self.groups)
        if self.pair.peek(DescribeGroupsRequest(groups=[group])).groups[0].group_state == "Dead":
            self.pair.call(build.commit(group, (self.anchor, 0, 0)))
        return group

    def send(self, request, since=0, until=None, user=None):
        version = self.pick(*build.versions(apis.of(type(request)), since, until))
        anyone = self.pick(ADMIN, ADMIN, ALICE) if self.is_secured else ADMIN
        return self.pair.call(request, version, user or anyone)


class _Logs:
    def __init__(self, walker):
        self._walker = walker
        self._sessions = {}  # the next epoch and the version of each
        self.moves = (
            *(self.write, self.read) * 3,
            *(self.follow, self.look_up) * 2,
            self.end_of_epoch,
            self.trim,
        )

    def _offset(self):
        return self._walker.mostly(self._walker.pick(0, 0, 1, 2, 3, 5, 8), -1, 99)

    def _epoch(self):
        return self._walker.mostly(self._walker.pick(-1, 0), 1)

    def _ids(self):
        w = self._walker
        return dict.fromkeys((*w.topics, "a/b", ""), NO_SUCH_TOPIC) | topic_ids(w.pair)

    def write(self):
        w = self._walker

        def records():
            at_ms, key = w.pick(0, 10, 20), w.mostly(b"k", None)
            good = build.batch(w.pick(1, 2, 3), at_ms=at_ms, key=key, codec=w.mostly(0, 1, 2, 3))
            return w.mostly(good, good[:-1], good + good, good[:-1] + b"x")

        places = [(*place, records()) for place in w.places()]
        w.send(build.write(*places, acks=w.mostly(w.pick(-1, 1), 0, 2)), since=3)

    def _read(self, places, **fields):
        w = self._walker
        return build.read(
            *((*place, self._offset()) for place in places),
            ids=self._ids(),
            epoch=self._epoch(),
            isolation_level=w.pick(0, 1),
            **fields,
        )

    def read(self):
        w = self._walker
        places = w.places()
        limit = w.mostly(1 << 20, 0, 1, 200)
        w.send(self._read(places, limit=limit, last_epoch=w.mostly(-1, 0, 1)), since=4)

    def follow(self):
        w = self._walker
        session = w.mostly(w.pick(*self._sessions or [0]), 0, NO_SUCH_SESSION)
        epoch, version = self._sessions.get(session, (0, w.pick(7, 12, 17)))
        epoch = w.mostly(epoch, -1, 0, 99)
        places = [(w.anchor, 0), *w.places()] if epoch <= 0 else w.pick([], w.places())
        gone = [place for place in w.mostly([], w.places()) if place not in places]
        request = self._read(places, session_id=session, session_epoch=epoch, forget=gone)
        response = w.send(request, version, version, ADMIN)
        if epoch <= 0:
            self._sessions.pop(session, None)
        if response.session_id:
            self._sessions[response.session_id] = epoch + 1, version

    def look_up(self):
        w = self._walker
        at = w.pick(-1, -1, -2, -3, -4, -5, 0, *(EARLIER_MS + ms for ms in (1, 11, 22, 99)))
        places = [(*place, at) for place in w.places()]
        starts = w.pair.peek(build.list_offsets(*((t, index, -2) for t, index, _ in places)))
        if at == -3 and any(p.offset > 0 for t in starts.topics for p in t.partitions):
            return  # Kafka may name a deleted record
        request = build.list_offsets(*places, epoch=self._epoch(), isolation_level=w.pick(0, 1))
        w.send(request, since=at >= 0)

    def end_of_epoch(self):
        w = self._walker
        places = [(*place, self._epoch()) for place in w.places()]
        w.send(build.epoch_ends(*places, current=self._epoch()))

    def trim(self):
        w = self._walker
        w.send(build.trim(*((*place, self._offset()) for place in w.places())))

    def review(self):
        w = self._walker
        places = [(topic, index) for topic in w.topics for index in range(3)]
        starts = w.pair.call(build.list_offsets(*((*place, -2) for place in places))).topics
        wanted = [(t.name, p.partition_index, p.offset) for t in starts for p in t.partitions]
        for level in (0, 1):
            w.pair.call(build.read(*wanted, isolation_level=level), 12)
        w.pair.call(build.producers(*places))


class _Groups:
    def __init__(self, walker):
        self._walker = walker
        self.moves = (
            *(self.join, self.join, self.sync, self.commit) * 3,
            *(self.heartbeat, self.leave, self.fetch, self.describe) * 2,
            self.forget,
            self.delete,
        )

    def _described(self, group):
        return self._walker.pair.peek(DescribeGroupsRequest(groups=[group])).groups[0]

    def join(self):
        w = self._walker
        group = w.group()
        described = self._described(group)
        present = [member.member_id for member in described.members]
        _, member, instance = sender(w, group)
        if w.pick(True, False, False):
            member, instance = "", w.pick(None, None, "i", "j")
        elif w.pick(True, False):
            member, instance = w.pick(*w.pair.ids.known("member")[-2:] or [""]), None
        if member not in present and len(present) > 1 and described.group_state[0] == "P":
            return  # a third member, and Kafka would choose the next leader by a hash of its ids
        instances = [one.group_instance_id for one in described.members]
        if not member and instance and instance in instances and len(present) > 1:
            return  # a kept difference, after which the two groups would have other members
        protocols, kind = w.pick(["range"], ["range", "sticky"]), "consumer"
        if present:
            protocols, kind = w.mostly(protocols, [], ["sticky"]), w.mostly(kind, "connect")
        request = build.join(
            group,
            member,
            instance=instance,
            protocols=protocols,
            about=build.subscription(w.topics[0]),
            protocol_type=kind,
            session_timeout_ms=w.mostly(build.LONG_MS, 1),
        )
        w.send(request, since=5 if instance else 0)

    def sync(self):
        w = self._walker
        group = w.group()
        generation, member, instance = sender(w, group)
        shares = {one: w.pick(b"", b"share") for one in w.pair.ids.known("member")[-3:]}
        name = w.mostly("range", "sticky", None)
        w.send(build.sync(group, member, generation, shares, instance=instance, protocol_name=name))

    def heartbeat(self):
        w = self._walker
        group = w.group()
        generation, member, instance = sender(w, group)
        w.send(build.heartbeat(group, member, generation, instance))

    def leave(self):
        w = self._walker
        group = w.group()
        w.send(build.leave(group, *(sender(w, group)[1:] for _ in range(w.mostly(1, 0, 2)))))

    def commit(self):
        w = self._walker
        group = w.group()
        generation, member, instance = w.pick(sender(w, group), (-1, "", None))
        request = build.commit(
            group,
            *((*place, w.pick(0, 1, 7, -1)) for place in w.places()),
            member=member,
            generation=generation,
            instance=instance,
            text=w.mostly("note", "", None, "x" * 4097),
            epoch=w.pick(-1, 0, 3),
        )
        w.send(request, since=1)

    def fetch(self):
        w = self._walker
        places = w.pick(None, w.places())
        request = build.committed(w.group(), places, stable=w.pick(True, False))
        w.send(request, since=1 if places else 2)

    def describe(self):
        w = self._walker
        described = DescribeGroupsRequest(groups=w.groups, include_authorized_operations=True)
        states = w.pick([], ["Stable"], ["empty", "PreparingRebalance"])
        w.send(w.pick(described, ListGroupsRequest(states_filter=states)))

    def forget(self):
        group, places = self._walker.group(), self._walker.places()
        described = self._described(group)
        if described.members or described.group_state == "Empty":  # else the last has just left
            self._walker.send(build.forget(group, *places))

    def delete(self):
        self._walker.send(DeleteGroupsRequest(groups_names=[self._walker.group()]))

    def review(self):
        w = self._walker
        w.pair.call(DescribeGroupsRequest(groups=w.groups))
        w.pair.call(build.committed(w.groups[0], None, w.groups[1], stable=True))


def sender(w, group):
    """A generation, a member id and an instance id: mostly those of a member."""
    generations = [
        answer.generation_id
        for step, answer in w.pair.answered
        if step.api is apis.JOIN_GROUP and step.request.group_id == group and not answer.error_code
    ]
    [described] = w.pair.peek(DescribeGroupsRequest(groups=[group])).groups
    instances = {member.member_id: member.group_instance_id for member in described.members}
    known = w.pair.ids.known("member")
    member = w.pick(*[one for one in known if one in instances] or [NO_SUCH_MEMBER])
    member = w.mostly(member, "", *known[-3:])
    generation = generations[-1] if generations else 0
    instance = w.mostly(instances.get(member), None, "i")
    return w.mostly(generation, generation - 1, generation + 1, -1), member, instance


class _Transactions:
    def __init__(self, walker):
        self._walker = walker
        self._producers = {}  # by transactional id, and None for an idempotent one
        self.moves = (
            *(self.add, self.write, self.write) * 3,
            *(self.init, self.end, self.add_group, self.commit) * 2,
            self.describe,
        )

    def _name(self):
        return self._walker.mostly(*self._walker.transactions)

    def _producer(self, name):
        w = self._walker
        if name not in self._producers:
            self._take(name, w.pair.call(build.init(name)))
        own, epoch = self._producers[name]
        others = (own, max(epoch - 1, 0)), (own, epoch + 1), (NO_SUCH_PRODUCER, 0)
        return w.mostly((own, epoch), *others)

    def _owner(self, name):
        """A transaction's course is set over one connection."""
        w = self._walker
        return ALICE if w.is_secured and name == w.transactions[1] else ADMIN

    def _take(self, name, response):
        if not response.error_code:
            self._producers[name] = response.producer_id, response.producer_epoch

    def init(self):
        w = self._walker
        name = w.mostly(self._name(), None)
        claimed = w.pick((-1, -1), self._producer(name))
        [known] = w.pair.peek(build.describe_transactions(name or "")).transaction_states
        if known.transaction_state == "Ongoing":
            claimed = -1, -1
        self._take(name, w.send(build.init(name, claimed, w.mostly(build.LONG_MS, 0, 900_001))))

    def add(self):
        w, name = self._walker, self._name()
        request = build.add(
            name, self._producer(name), *w.places(), verify_only=w.pick(True, False)
        )
        w.send(request, user=self._owner(name))

    def write(self):
        w = self._walker
        name = w.pick(self._name(), self._name(), None)
        producer, place = self._producer(name), w.place()
        [[found]] = (t.partitions for t in w.pair.peek(build.producers(place)).topics)
        known = {(p.producer_id, p.producer_epoch): p for p in found.active_producers}
        own = self._producers[name]
        # Kafka holds a bad first batch against its transaction, and may then never end it.
        may_err = not name or (own in known and known[own].current_txn_start_offset >= 0)
        producer = producer if may_err else own
        due = known[producer].last_sequence + 1 if producer in known else 0
        sequence, within = due, bool(name)
        if may_err and producer == own:
            sequence, within = w.mostly(due, 0, max(due - 2, 0), due + 2), w.mostly(within, False)
        data = build.batch(2, producer=producer, sequence=sequence, transactional=within)
        w.send(build.write((*place, data), transactional_id=name), since=3)

    def add_group(self):
        w, name = self._walker, self._name()
        w.send(build.add_group(name, self._producer(name), w.group()), user=self._owner(name))

    def commit(self):
        w, name, group = self._walker, self._name(), self._walker.group()
        generation, member, instance = w.pick(sender(w, group), (-1, "", None))
        places = [(*place, w.pick(2, 4, 6)) for place in w.places()]
        fields = {"member": member, "generation": generation, "instance": instance}
        w.send(build.commit_in(name, self._producer(name), group, *places, **fields))

    def end(self):
        w, name = self._walker, self._name()
        w.send(build.end(name, self._producer(name), w.pick(True, False)), user=self._owner(name))

    def describe(self):
        w = self._walker
        listed = build.list_transactions(w.pick([], ["Ongoing"], ["CompleteAbort", "x"]))
        described = build.describe_transactions(*w.transactions)
        w.send(w.pick(listed, described, build.producers(*w.places())))

    def review(self):
        self._walker.pair.call(build.describe_transactions(*self._walker.transactions))


class _Topics:
    def __init__(self, walker):
        self._walker = walker
        self.moves = (
            *(self.create, self.describe, self.configure, self.administer) * 3,
            self.grow,
            self.delete,
        )

    def create(self):
        w = self._walker
        settings = w.pick({}, {"cleanup.policy": "compact"}, dict([w.pick(*_SETTINGS)]))
        name = w.mostly(w.pick(*w.topics), "a/b")
        wanted = build.new_topic(name, w.mostly(2, 0, -1, 1), w.mostly(1, 0, -1, 2), settings)
        w.send(build.create_topics(wanted, validate_only=w.mostly(False, True)))

    def describe(self):
        w = self._walker
        operations = {"include_topic_authorized_operations": w.pick(True, False)}
        if w.pick(True, False, False):
            ids = w.pair.ids.known("topic")
            w.send(build.describe(w.pick(*ids, NO_SUCH_TOPIC), **operations), since=12)
        else:
            w.send(build.describe(w.topic(), w.topic(), **operations), since=4)

    def configure(self):
        w = self._walker
        topic, (name, value), dry = w.topic(), w.pick(*_SETTINGS), w.mostly(False, True)
        edit = name, w.pick(0, 0, 1, 2, 3), w.mostly(value, None)
        w.send(build.edit_settings(TOPIC, topic, edit, validate_only=dry))
        w.send(build.settings(TOPIC, topic, [name], include_synonyms=w.pick(True, False)))

    def administer(self):
        w = self._walker
        places = w.mostly(w.places(), None)
        replicas = w.pick(None, [], [7], [1, 1])
        request = w.pick(
            build.elect(places, w.pick(0, 1)),
            build.reassign(*((*place, replicas) for place in places or ())),
            build.reassignments(places),
            build.move(w.pick(w.pair.klamm.place.data, "/nowhere"), *places or ()),
            build.find(w.group(), kind=w.pick(0, 1)),
            build.replace_settings(TOPIC, w.topic(), w.pick(*_SETTINGS), validate_only=True),
            DescribeClusterRequest(include_cluster_authorized_operations=True),
            MetadataRequest(),
        )
        w.send(request)

    def grow(self):
        w = self._walker
        w.send(build.grow((w.topic(), w.pick(2, 3)), validate_only=w.mostly(False, True)))

    def delete(self):
        w = self._walker
        if w.pick(True, False):
            w.send(build.delete_topics(w.pick(*w.topics, "a/b")))
        else:
            topic_id = topic_ids(w.pair).get(w.pick(*w.topics), NO_SUCH_TOPIC)
            w.send(build.delete_topics(topic_id), since=6)

    def review(self):
        self._walker.pair.call(MetadataRequest())


class _Permissions:
    def __init__(self, walker):
        self._walker = walker
        self.moves = self.grant, self.grant, self.grant, self.revoke, self.describe
        for _ in range(walker.pick(0, 4, 12)):
            self.grant()

    def _resource(self):
        """A type, a name and a pattern type."""
        w = self._walker
        kind, names = w.pick((2, w.topics), (2, w.topics), (3, w.groups), (5, w.transactions))
        own = w.pick((kind, names[0], 3), (kind, w.pair.prefix, 4), (kind, "*", 3))
        return w.mostly(own, (4, "kafka-cluster", 3))

    def grant(self):
        w = self._walker
        kind, name, pattern = self._resource()
        wanted = build.acl(
            kind,
            name,
            w.pick(3, 4, *range(2, 13)),
            pattern=pattern,
            permission=w.mostly(3, 2),
            principal=w.mostly("User:alice", "User:*", "User:bob"),
            host=w.mostly("*", "127.0.0.1", "192.0.2.1"),
        )
        w.send(build.grant(wanted), since=1)

    def _filter(self):
        w = self._walker
        kind, name, pattern = self._resource()
        return {
            "resource": w.mostly(kind, 1),
            "name": w.mostly(name, None),
            "pattern": w.pick(pattern, 1, 2),
            "operation": w.pick(1, 3, 4),
        }

    def revoke(self):
        self._walker.send(build.revoke(self._filter()), since=1)

    def describe(self):
        self._walker.send(build.describe_acls(**self._filter()), since=1)

    def review(self):
        self._walker.pair.call(build.describe_acls())
